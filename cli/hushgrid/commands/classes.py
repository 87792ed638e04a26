"""`hushgrid classes`."""

from pathlib import Path
from typing import Annotated

import typer

from hushgrid.command import print_json
from hushgrid.homes import Files, HomeOptions, open_homes
from hushgrid.options import Json, Out, PrivacyOptions


def run(
    *,
    files: Files = None,
    out: Out = Path("out/classes"),
    k: Annotated[
        int | None, typer.Option("--k", "-k", min=1, help="How many classes. [default: 3 or 2]")
    ] = None,
    max_error: Annotated[
        float | None,
        typer.Option(
            help="The noise allowed in a group's total, as a share of it. "
            "[default: 0.1, or the floor's if larger]"
        ),
    ] = None,
    floor: PrivacyOptions,
    homes: HomeOptions,
    json: Json = False,
) -> None:
    """Sort a consenting sample into privacy classes, and recommend noise for each.

    The noise options give the meters' floor: no class gets less noise than that.
    """
    from hushgrid_lab.classes import fit_classes
    from hushgrid_lab.classes_report import recommendations, summary, write_classes
    from hushgrid_protocol.settings import default_interval_s

    source = open_homes(files, homes)
    interval_s = default_interval_s(source.step_s)
    settings = floor.settings(interval_s, timezone=homes.timezone or "UTC")
    study = fit_classes(source, settings, k=k, max_error=max_error, seed=homes.seed)
    write_classes(study, out, synthetic=not files)
    found = summary(study)
    if json:
        print_json(found | {"synthetic": not files, "file": str(out / "classes.toml")})
        return

    from rich.console import Console
    from rich.table import Table

    advice = recommendations(found)
    table = Table(*advice.columns, box=None)
    for row in advice.rows:
        table.add_row(*row)
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"Privacy classes of {found['homes']:,} {'' if files else 'synthetic '}homes\n")
    console.print(table, "", advice.caption, *found["warnings"], sep="\n")
    console.print(f"\nSee {out / 'classes.html'}, and then run:", soft_wrap=True)
    console.print(f"  hushgrid simulate --classes {out / 'classes.toml'}", soft_wrap=True)
