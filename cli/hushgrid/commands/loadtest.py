import sys
from dataclasses import dataclass
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from hushgrid.command import print_json, stop_like_ctrl_c
from hushgrid.deployment_options import BrokerOptions, Connections, Shards
from hushgrid.options import Json, Loss, Out
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import DAY_S, MINUTE_S, parse_duration_s

if TYPE_CHECKING:
    from hushgrid.loadtest.plan import Plan
    from hushgrid.loadtest.study import Running, Throwaway

MAX_RATE = 10_000_000
_INTERVAL_S = 15 * MINUTE_S


def _option(metavar: str, text: str, **limits: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, **limits)


@dataclass(frozen=True)
class LoadOptions:
    shape: Annotated[
        Literal["steady", "burst", "catch-up", "ramp"],
        typer.Option(
            case_sensitive=False,
            help="A fixed rate; every meter at once; every meter at once after an outage; "
            "or a search for the highest rate within the p99 budget.",
        ),
    ] = "steady"
    rate: Annotated[float, _option("FRAMES_PER_S", "The steady rate, or a ramp's first.")] = 2_000
    duration: Annotated[str, _option("DURATION", "Of a steady load, or of a ramp's step.")] = "5s"
    order: Annotated[
        Literal["group", "random"],
        typer.Option(case_sensitive=False, help="Groups take turns, as meters do, or mingle."),
    ] = "group"
    readings_per_frame: Annotated[int, _option("N", "Except in a catch-up.", min=1, max=256)] = 1
    outage: Annotated[str, _option("DURATION", "What a catch-up makes up for.")] = "6h"
    loss: Loss = 0.0
    connections: Connections = 2
    max_p99_ms: Annotated[
        float | None, _option("MS", "Exit with status 1 above this. A ramp's budget [default: 250]")
    ] = None
    min_rate: Annotated[float | None, _option("FRAMES_PER_S", "Exit with status 1 below.")] = None

    def plan(self) -> "Plan":
        from hushgrid.loadtest.plan import Plan

        given = {"rate": self.rate, "max-p99-ms": self.max_p99_ms, "min-rate": self.min_rate}
        for name, value in given.items():
            if value is not None and not 1 <= value <= MAX_RATE:
                raise InputError(f"--{name} is {value:g}; give a number from 1 to {MAX_RATE:,}")
        return Plan(
            self.shape, self.rate, parse_duration_s(self.duration, "--duration"), self.order,
            self.readings_per_frame, parse_duration_s(self.outage, "--outage"), self.loss,
            self.connections, self.max_p99_ms, self.min_rate,
        )  # fmt: skip


@dataclass(frozen=True)
class TargetOptions:
    meters: Annotated[int | None, _option("N", "[default: 10000]", min=1, max=5_000_000)] = None
    shards: Shards = None
    alpha: Annotated[int | None, _option("N", "α: the fewest homes in a sum. [default: 40]")] = None
    sigma: Annotated[str | None, _option("DURATION", "σ. [default: 15min, which is τ]")] = None
    key_bits: Annotated[int | None, _option("B", "2048, 3072 or 4096. [default: 3072]")] = None
    deployment: Annotated[
        Path | None, _option("DIR", "Test this running deployment of simulated meters instead.")
    ] = None
    database: Annotated[
        str | None, _option("URL", "That deployment's store, if it is not in DIR. It is only read.")
    ] = None

    def target(self) -> "Throwaway | Running":
        from hushgrid.loadtest.study import Running, Throwaway
        from hushgrid_protocol.settings import Settings

        if self.deployment:
            for name in ("meters", "shards", "alpha", "sigma", "key_bits"):
                if getattr(self, name) is not None:
                    option = name.replace("_", "-")
                    raise InputError(f"a --deployment has its own settings; leave out --{option}")
            return Running(self.deployment, self.database)
        if self.database:
            raise InputError("--database names the store of a --deployment; give both or neither")
        chosen = {"alpha": self.alpha, "key_bits": self.key_bits}
        settings = {
            "interval_s": _INTERVAL_S,
            "sigma_s": parse_duration_s(self.sigma, "--sigma") if self.sigma else _INTERVAL_S,
            "max_lateness_s": 3_650 * DAY_S,  # A test may send years of readings in seconds.
            "allow_weak_privacy": True,  # The readings are made up.
        } | {name: value for name, value in chosen.items() if value is not None}
        return Throwaway(Settings.checked(settings), self.meters or 10_000, self.shards or 1)


def run(
    *,
    load: LoadOptions,
    target: TargetOptions,
    broker: BrokerOptions,
    out: Out = Path("out"),
    json: Json = False,
) -> None:
    """Measure aggregation latency under load.

    It starts an aggregator, an operator and, without --broker, a broker. It sends them sealed
    frames on a fixed schedule, and checks every stored total against the plaintexts.
    """
    from hushgrid.loadtest.report import describe, write_report
    from hushgrid.loadtest.study import load_test
    from hushgrid.progress import progress_bar

    plan, tested = load.plan(), target.target()
    out.mkdir(parents=True, exist_ok=True)
    stop_like_ctrl_c()
    with progress_bar() as progress:
        summary, outcome = load_test(plan, tested, broker, progress)
    write_report(out / "loadtest.html", summary, outcome)
    (out / "loadtest.json").write_text(dumps(summary, indent=2) + "\n")
    if json:
        print_json(summary)
    else:
        print(f"{describe(summary)}\nReport: {out / 'loadtest.html'}")
    for failure in summary["failures"]:
        print(f"hushgrid: load test failed: {failure}", file=sys.stderr)
    if summary["failures"]:
        raise typer.Exit(1)
