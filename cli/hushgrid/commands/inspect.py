"""`hushgrid inspect`: how data files are read."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hushgrid.command import print_json
from hushgrid.homes import HomeOptions
from hushgrid.options import Json
from hushgrid_protocol.units import MINUTE_S, format_duration, format_time

if TYPE_CHECKING:
    from hushgrid_meter.sources.files.store import FileHomes

_ALWAYS = ("missing_intervals", "empty_values", "duplicate_values", "conflicting_values")


def run(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Meter data.")],
    options: HomeOptions,
    json: Json = False,
) -> None:
    """Say how data files are read, and what they hold."""
    from hushgrid_meter.sources.files.reader import read_files

    limits = {"meters": options.meters, "days": options.days}
    summary = summarise(
        read_files(files, options.timezone, options.layout(), **limits, allow_empty=True)
    )
    if json:
        print_json(summary)
        return
    for file in summary.pop("files"):
        print(f"{file['file']}: {file['format']}")
        for name, text in [*file["conclusions"].items(), *(("note", n) for n in file["notes"])]:
            print(f"  {name:<15}{text}")
        print()
    for note in summary.pop("notes"):
        print(f"Note: {note}.\n")
    for name, value in summary.items():
        if value or (value == 0 and name in ("meters", "total_import_wh", "missing_intervals")):
            shown = f"{value:,}" if isinstance(value, int | float) else value
            label = name.replace("_wh", " (Wh)").replace("_utc", " (UTC)").replace("_", " ")
            print(f"{label:<26}{shown}")


def _plain(number: float) -> float:
    return int(number) if number == int(number) else round(number, 3)


def summarise(homes: "FileHomes") -> dict[str, Any]:
    from hushgrid_meter.sources.files.intervals import MJ_PER_WH
    from hushgrid_protocol.settings import default_interval_s

    minutes = sorted(_plain(length_s / MINUTE_S) for length_s, _ in homes.lengths_s.most_common(8))
    notes = [] if homes.meters else ["no interval has a reading (a register needs two samples)"]
    if homes.meters and not homes.on_grid:
        step = format_duration(homes.step_s)
        notes.append(
            f"readings do not lie on a UTC grid, so each is spread evenly over {step} steps"
        )
    usual_s = default_interval_s(homes.step_s)
    if partial_wh := homes.partly_covered_wh(usual_s):
        notes.append(
            f"at a step of {format_duration(usual_s)}, {partial_wh:,} Wh falls in intervals that "
            "are only partly covered: it is billed, but is in no load sum"
        )
    counts = dict.fromkeys(_ALWAYS, 0) | {name: n for name, n in homes.counts.items() if n}
    return {
        "meters": len(homes.meters) + counts.pop("meters_without_readings", 0) * (not homes.meters),
        "interval_minutes": minutes if len(minutes) > 1 else next(iter(minutes), None),
        "first_start_utc": format_time(int(homes.spans_s.min())) if homes.meters else None,
        "last_start_utc": format_time(homes.last_start_s) if homes.meters else None,
        "total_import_wh": _plain(homes.import_mj / MJ_PER_WH) if homes.meters else None,
        "total_export_wh": _plain(homes.export_mj / MJ_PER_WH) if homes.meters else None,
        **counts,
        "notes": notes,
        "files": [asdict(file) for file in homes.files],
    }
