"""`hushgrid audit`: what an appliance-detecting adversary learns at given settings."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from hushgrid.command import print_json
from hushgrid.options import Json, Mechanism, Out, Seed, SensitivityW, Timezone, Trust
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import MINUTE_S, parse_duration_s

if TYPE_CHECKING:
    from hushgrid_lab.audit.results import Audit
    from hushgrid_lab.audit.sweep import Sweep

_WITHOUT_TORCH = "torch is not installed (pip install 'hushgrid[nilm]')"


def _list(metavar: str, text: str) -> Any:
    return typer.Option(metavar=f"{metavar},...", help=text)


def _items(text: str | None, option: str) -> list[str]:
    items = [item.strip().lower() for item in (text or "").split(",") if item.strip()]
    if text is not None and not items:
        raise InputError(f"{option} is empty; separate its values with commas")
    return items


@dataclass(frozen=True)
class SweepOptions:
    """The grid. The verdict is on the last value of each list, or else on hushgrid's default."""

    alpha: Annotated[str | None, _list("N", "Homes in a sum. [default: 1,10,40]")] = None
    sigma: Annotated[str | None, _list("DURATION", "Windows. [default: 1min,30min,8h]")] = None
    epsilon: Annotated[str | None, _list("E", "ε for one reading, or none. [default: none]")] = None
    interval: Annotated[
        str, typer.Option(metavar="DURATION", help="τ: how often a meter adds noise.")
    ] = "15min"
    sensitivity_w: SensitivityW = 1000
    mechanism: Mechanism = "laplace"
    trust: Trust = "local"

    def sweep(self) -> "Sweep":
        from hushgrid.options import PrivacyOptions
        from hushgrid_lab.audit.results import with_epsilon
        from hushgrid_lab.audit.sweep import DEFAULT, Sweep
        from hushgrid_protocol.settings import default_sigma_s

        texts = _items(self.alpha, "--alpha")
        if not all(re.fullmatch(r"[0-9]{1,9}", text) for text in texts):
            raise InputError(f"--alpha is {self.alpha!r}; write whole numbers such as 1,10,40")
        alphas = [int(text) for text in texts]
        sigmas_s = [parse_duration_s(text, "--sigma") for text in _items(self.sigma, "--sigma")]
        interval_s = parse_duration_s(self.interval, "--interval")
        noise = PrivacyOptions(
            sensitivity_w=self.sensitivity_w, mechanism=self.mechanism, trust=self.trust,
            allow_weak_privacy=True,
        ).settings(interval_s).noise  # fmt: skip
        epsilons = [
            None if text == "none" else float(with_epsilon(noise, text).epsilon)
            for text in _items(self.epsilon, "--epsilon")
        ]
        last = {
            "alpha": [DEFAULT.alpha, *alphas][-1],
            "sigma_minutes": [default_sigma_s(interval_s), *sigmas_s][-1] // MINUTE_S,
            "epsilon": [None if self.mechanism == "none" else DEFAULT.epsilon, *epsilons][-1],
        }
        return Sweep(
            alphas or Sweep.alphas,
            sigmas_s or Sweep.sigmas_s,
            epsilons or Sweep.epsilons,
            DEFAULT.model_copy(update=last),
            noise,
            interval_s,
        )


def run(
    grid: SweepOptions,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Homes' mains and appliances in W, or folders."),
    ] = None,
    model: Annotated[
        str | None,
        _list(
            "NAME", "trees, knn, cnn, gru, cnn-lstm or all. [default: trees; all for the verdict]"
        ),
    ] = None,
    size: Annotated[
        Literal["small", "paper"],
        typer.Option(case_sensitive=False, help="The networks' size; the paper's needs a GPU."),
    ] = "small",
    homes: Annotated[int, typer.Option(metavar="N", help="Synthetic homes to audit.")] = 1000,
    row_seconds: Annotated[
        float, typer.Option(metavar="S", help="Time between rows without stamps, as in REDD.")
    ] = 3.5,
    shuffle_labels: Annotated[
        bool, typer.Option("--shuffle-labels", help="Check the audit: nothing should be found.")
    ] = False,
    timezone: Timezone = None,
    seed: Seed = 0,
    out: Out = Path("out/audit"),
    json: Json = False,
) -> None:
    """Measure which appliances an adversary can find, over lists of α, σ and ε.

    The verdict is on the last value of each list that you give, and otherwise on hushgrid's
    default. A run that was stopped resumes from the same --out.
    """
    from rich.console import Console

    from hushgrid_lab.audit import report
    from hushgrid_lab.audit.adversaries import MODELS, built_in
    from hushgrid_lab.audit.data import synthetic_data
    from hushgrid_lab.audit.recorded import recorded_data
    from hushgrid_lab.audit.sweep import run_audit

    sweep, named = grid.sweep(), _items(model, "--model")
    wanted = [each for name in named or ["all"] for each in (MODELS if name == "all" else [name])]
    found, console = built_in(wanted, size), Console(stderr=True, markup=False, highlight=False)
    notes = []
    if missing := [name for name in wanted if name not in found]:
        notes.append(f"Left out {', '.join(missing)}: {_WITHOUT_TORCH}.")
        if not found:
            raise InputError(
                f"{', '.join(missing)} cannot run: {_WITHOUT_TORCH}; try --model trees"
            )
    out.mkdir(parents=True, exist_ok=True)
    with console.status("Preparing the homes") as status:
        zone = timezone or "UTC"
        data = (
            recorded_data(files, seed, zone, row_seconds)
            if files
            else synthetic_data(homes, seed, zone)
        )
        for note in [*data.notes[1:], *notes]:
            console.print(note, soft_wrap=True)

        def progress(done: int, steps: int, label: str) -> None:
            (status.update if console.is_terminal else console.print)(f"{done + 1}/{steps} {label}")

        audit = run_audit(
            data.shuffled() if shuffle_labels else data,
            sweep,
            found if named else {"trees": found["trees"]},
            for_verdict=found,
            resume=out / "steps",
            progress=progress,
        )
    audit = audit.model_copy(update={"notes": [*audit.notes, *notes]})
    report.write_audit(audit, out)
    if json:
        print_json(audit.model_dump(mode="json"))
    else:
        _summarise(audit)
        print(f"\nReport: {out / report.PAGE_FILE}")


def _summarise(audit: "Audit") -> None:
    from statistics import fmean

    from rich.console import Console
    from rich.table import Table

    from hushgrid_lab.audit.charts import strongest

    columns = "Release", "F1", "Baseline", "Leaks", "Level", "Table 7"
    table = Table(*columns, title=f"Means of the best models, on {audit.data}", box=None)
    best = strongest(audit.all_cells)
    for found in audit.boundary:
        if cells := [cell for cell in best if cell.point == found.point]:
            f1, baseline = fmean(c.f1 for c in cells), fmean(c.baseline_f1 for c in cells)
            leaks = f"{len(found.leaks)} of {len(cells)}"
            table.add_row(
                found.label,
                f"{f1:.2f}",
                f"{baseline:.2f}",
                leaks,
                found.level or "–",
                found.paper_level,
            )
    Console(highlight=False).print(table, "", *audit.verdict.text, sep="\n", markup=False)
