"""The homes that a command works on: those in the user's files, or else synthetic ones."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from hushgrid.options import Seed, Timezone
from hushgrid_protocol.units import find_zone, parse_duration_s

if TYPE_CHECKING:
    from hushgrid_meter.readings import Source
    from hushgrid_meter.sources.files.layouts import Layout

Files = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[FILE]...", help="Meter data: CSV, xlsx, Parquet, XML, NEM12 or P1."),
]


def _choice(text: str) -> object:
    return typer.Option(case_sensitive=False, help=text)


@dataclass(frozen=True)
class HomeOptions:
    """Which homes to take, and whatever their files leave unsaid."""

    timezone: Timezone = None
    meters: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Homes; with files, the first N.")
    ] = None
    days: Annotated[
        int | None,
        typer.Option(metavar="D", min=1, max=36_500, help="Days; with files, the first D."),
    ] = None
    seed: Seed = 0
    unit: Annotated[
        Literal["kWh", "Wh", "MWh", "kW", "W"] | None, _choice("Files: the values' unit.")
    ] = None
    values: Annotated[
        Literal["interval", "cumulative"] | None, _choice("Files: use, or register readings.")
    ] = None
    stamps: Annotated[
        Literal["start", "end"] | None, _choice("Files: what a stamp marks in its interval.")
    ] = None
    date_order: Annotated[
        Literal["dmy", "mdy", "ymd"] | None, _choice("Files: how to read 01/02/03.")
    ] = None
    decimal: Annotated[Literal["point", "comma"] | None, _choice("Files: how to read 1,234.")] = (
        None
    )
    duplicates: Annotated[
        Literal["first", "last"] | None, _choice("Files: which conflicting row to keep.")
    ] = None
    stamp_zone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Files: the stamps' zone, if not the homes'.")
    ] = None
    row_step: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Files: the time that a value covers.")
    ] = None
    meter_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="Files: the column that names the home.")
    ] = None
    time_column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Files: the stamps; repeat for a date and a time."),
    ] = None
    direction_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="Files: the column that labels each row.")
    ] = None
    import_column: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Files: a column or row label to count as import."),
    ] = None
    export_column: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Files: likewise for export.")
    ] = None
    wide: Annotated[bool, typer.Option("--wide", help="Files: each column is a home.")] = False

    def layout(self) -> "Layout":
        """Gather what the user has said about the files."""
        from hushgrid_meter.sources.files.layouts import Layout

        given = asdict(self)
        for name in ("timezone", "meters", "days", "seed", "row_step"):
            del given[name]
        for name in ("time", "import", "export"):
            given[f"{name}_columns"] = tuple(given.pop(f"{name}_column") or ())
        step_s = parse_duration_s(self.row_step, "--row-step") if self.row_step else None
        return Layout(**given, step_s=step_s)


def open_homes(
    files: list[Path] | None,
    options: HomeOptions,
    *,
    default_meters: int = 200,
    default_days: int = 7,
) -> "Source":
    if files:
        from hushgrid_meter.sources.files.reader import read_files

        return read_files(
            files, options.timezone, options.layout(), meters=options.meters, days=options.days
        )
    from hushgrid_meter.sources.synthetic import SyntheticHomes

    count, days = options.meters or default_meters, options.days or default_days
    return SyntheticHomes(count, days, options.seed, find_zone(options.timezone or "UTC").key)
