"""`hushgrid plan`: α, σ and ε for an error target and a privacy target."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from hushgrid.command import print_json
from hushgrid.homes import Files, HomeOptions, open_homes
from hushgrid.options import Json, Out
from hushgrid_protocol.errors import explain
from hushgrid_protocol.units import parse_duration_s

if TYPE_CHECKING:
    from hushgrid_lab.planner import Targets


@dataclass(frozen=True)
class TargetOptions:
    """What a plan must meet."""

    max_error: Annotated[
        float, typer.Option(metavar="SHARE", help="RMS error over the mean window total.")
    ] = 0.10
    max_epsilon: Annotated[
        str, typer.Option(metavar="E", help="The largest ε for one reading.")
    ] = "2"
    sensitivity_w: Annotated[
        int, typer.Option(metavar="W", help="The change in power that ε hides.")
    ] = 1000
    mechanism: Annotated[
        Literal["laplace", "gaussian"], typer.Option(case_sensitive=False, help="The noise.")
    ] = "laplace"
    trust: Annotated[
        Literal["local", "distributed"],
        typer.Option(case_sensitive=False, help="Full noise at each meter, or a share of it."),
    ] = "local"
    min_alpha: Annotated[
        int | None,
        typer.Option(metavar="N", help="The smallest α. [default: 40, or what the fleet allows]"),
    ] = None
    max_alpha: Annotated[int, typer.Option(metavar="N", help="The largest α.")] = 10_000
    min_sigma: Annotated[
        str | None, typer.Option(metavar="DURATION", help="The shortest σ. [default: 30min, or τ]")
    ] = None
    max_sigma: Annotated[str, typer.Option(metavar="DURATION", help="The longest σ.")] = "1d"
    audit: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Judge α and σ by this audit, not by Zhang's Table 7."),
    ] = None

    def targets(self) -> "Targets":
        from pydantic import ValidationError

        from hushgrid_lab.audit.results import load_audit
        from hushgrid_lab.planner import Targets
        from hushgrid_protocol.mechanism import Noise

        given = {name: getattr(self, name) for name in ("mechanism", "trust", "sensitivity_w")}
        try:
            noise = Noise.model_validate({**given, "epsilon": self.max_epsilon})
        except ValidationError as error:
            raise explain(error) from None
        return Targets(
            max_error=self.max_error,
            noise=noise,
            min_alpha=self.min_alpha,
            max_alpha=self.max_alpha,
            min_sigma_s=parse_duration_s(self.min_sigma, "--min-sigma") if self.min_sigma else None,
            max_sigma_s=parse_duration_s(self.max_sigma, "--max-sigma"),
            level=load_audit(self.audit).level if self.audit else None,
        )


def run(
    wanted: TargetOptions,
    homes: HomeOptions,
    files: Files = None,
    mean_w: Annotated[
        float | None,
        typer.Option(metavar="W", help="A home's mean net use. [default: as in the data]"),
    ] = None,
    interval: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="τ. [default: 15min, or the data's step]"),
    ] = None,
    out: Out = Path("out/plan"),
    json: Json = False,
) -> None:
    """Choose α, σ and ε from data, or from a fleet's size (--meters) and mean use (--mean-w)."""
    from hushgrid_lab.planner import Fleet, plan, report

    targets = wanted.targets()
    interval_s = parse_duration_s(interval, "--interval") if interval else None
    if files:
        fleet = Fleet.of(
            open_homes(files, homes), homes.timezone or "UTC",
            meters=homes.meters, mean_w=mean_w, interval_s=interval_s,
        )  # fmt: skip
    else:
        meters, days = homes.meters or 200, homes.days or 7
        fleet = Fleet.like(meters, mean_w, days=days, interval_s=interval_s, seed=homes.seed)
    found = plan(fleet, targets, seed=homes.seed)
    report.write_plan(found, out)
    settings = out / report.SETTINGS_FILE
    if json:
        print_json({**found.summary(), "settings_file": str(settings) if found.feasible else None})
        return
    print("\n".join(report.describe(found)))
    if found.feasible:
        print(f"\nUse them with `hushgrid simulate --config {settings}`, or with `hushgrid init`.")
    else:
        print("\nRelax one target:", *found.relax, sep="\n  - ")
    print(f"The privacy ledger, and error against ε: {out / report.PAGE_FILE}")
