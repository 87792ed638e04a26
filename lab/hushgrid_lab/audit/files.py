"""Files of one home's mains and appliances, as mean watts for each minute."""

import re
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from numpy.typing import NDArray

from hushgrid_lab.audit.data import Ints
from hushgrid_meter.sources.files.cells import Cells
from hushgrid_meter.sources.files.containers import Text, open_texts
from hushgrid_meter.sources.files.header import Column, Head
from hushgrid_meter.sources.files.layouts import Layout
from hushgrid_protocol import spellings, tables
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import MINUTE_S

MAINS = "mains"
MAX_ROWS = 20_000_000
MAX_COLUMNS = 100
MAX_WATTS = 1e6  # More is a logger's fault, and counts as missing.

# Column names without spaces, and what they mean. Any other name is an appliance of its own.
_NAMES = {
    "time": "(local|utc)?(date|time|datetime|timestamp)(utc)?|intervalstart|localminute|unix",
    MAINS: "mains?|aggregate|total|use|wholehouse",
    "microwave": "microwave(oven)?",
    "stove": "(electric)?(stove|hob|cooktop)",
    "dishwasher": "dishwasher",
    "dryer": "(washer|tumble|clothes)?dr[yi]er",
    "air_conditioner": "aircon(ditioner|ditioning)?|ac",
    "furnace": "furnace|(electric)?spaceheater",
    "electric_vehicle": "electric(vehicle|car)|ev(charger)?|car",
    "water_heater": "(water|immersion)heater",
    "refrigerator": "refrigerator|fridge(freezer)?",
    "washing_machine": "washingmachine|(clothes)?washer",
    "shower": "(electric)?shower",
}

Floats = NDArray[np.float64]


class Recording(NamedTuple):
    """`minute` counts local minutes from 1970, or from the first row if there are no stamps."""

    minute: Ints
    power_w: dict[str, Floats]
    stamped: bool


def _meaning(header: str) -> tuple[str, str]:
    """Return what a column holds, and the unit that its name gives."""
    words = spellings.words(header).split()
    unit = words.pop() if words and words[-1] in ("w", "watts", "kw", "wh", "kwh") else "w"
    known = (name for name, pattern in _NAMES.items() if re.fullmatch(pattern, "".join(words)))
    return next(known, "_".join(words)), unit


def read_recording(path: Path, zone: ZoneInfo, row_s: float) -> Recording:
    """Read a table. A mains reading of zero is an outage, and such rows are dropped."""
    text = next(open_texts(path), None)
    if text is None:
        raise InputError(f"{path} has no sheet with a table")
    head = _head(text)
    clocks = []
    columns: dict[str, Column] = {}
    for column in head.columns:
        name, unit = _meaning(column.name)
        if name == "time":
            clocks.append(column)
        elif name in columns:
            raise head.error(f"{columns[name]} and {column} mean the same; keep one")
        elif unit.endswith("h"):
            raise head.error(f"{column} is energy; an audit needs mean power in W or kW")
        elif name and (column.kind != "text" or name in _NAMES):
            columns[name] = column
    stamps, values = _rows(text, head, clocks, list(columns.values()))
    values *= np.array([[1000 if _meaning(c.name)[1] == "kw" else 1] for c in columns.values()])
    values[np.abs(values) > MAX_WATTS] = np.nan
    mains_w = values[list(columns).index(MAINS)]
    live = np.isfinite(mains_w) & (mains_w != 0)
    if live.sum() < 2:
        raise head.error("there are no readings of the mains")
    if np.abs(mains_w[live]).max() < 50:
        raise head.error("the mains is not a home's power in W; if it is kW, name it 'mains kW'")
    times_s = _wall_s(path, stamps, zone) if clocks else np.arange(len(live)) * row_s
    if not np.ptp(times_s) or np.median(np.diff(np.unique(times_s))) > MINUTE_S:
        raise head.error("an audit needs a reading at least every minute")
    minute, row = np.unique((times_s[live] // MINUTE_S).astype(np.int64), return_inverse=True)
    power_w = {}
    for name, power in zip(columns, values[:, live], strict=True):
        counts = np.bincount(row, np.isfinite(power))
        power_w[name] = np.bincount(row, np.nan_to_num(power)) / np.where(counts, counts, np.nan)
    return Recording(minute, power_w, bool(clocks))


def _head(text: Text) -> Head:
    """Find the header by its mains column, since these files need not have dates."""
    top = tables.decode(next(text.chunks(), b""), text.where)
    lines = top.split("\n", 3 * tables.MAX_TITLE_LINES)[: 3 * tables.MAX_TITLE_LINES]

    def is_header(cells: list[str]) -> bool:
        named = any(_meaning(cell)[0] == MAINS for cell in cells[: MAX_COLUMNS + 1])
        return named and len(cells) > 1 and not any(map(spellings.is_number, cells))

    if not (found := tables.find_row(lines, is_header, text.where)):
        raise InputError(
            f"{text.where} has no column named mains or aggregate beside appliances; an audit "
            "needs one home in each file, with its mains and its appliances in watts"
        )
    above, separator, names = found
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{text.where} has more than {MAX_COLUMNS} columns")
    rows = [row for _, row in tables.split_rows(lines[above:], separator, text.where, above + 1)]
    columns = [
        Column(index, name, [row[index] for row in rows if any(row[index : index + 1])])
        for index, name in enumerate(names)
    ]
    return Head(text.where, separator, [], columns, above)


def _rows(
    text: Text, head: Head, clocks: list[Column], columns: list[Column]
) -> tuple[list[tables.Row], Floats]:
    """Return each row's stamp, and a row of numbers for each column."""
    # A date goes with the time beside it. Any other second clock repeats the first.
    clocks = clocks[: 1 + (bool(clocks) and clocks[0].kind in ("date", "clock"))]
    clocks.sort(key=lambda column: column.kind == "clock")
    cells = Cells(text, head, clocks, columns, Layout())
    stamps, blocks = [], [np.empty((len(columns), 0))]
    for frame, first_line in cells.chunks():
        lines = np.arange(first_line, first_line + frame.height)
        if first_line > MAX_ROWS:
            raise head.error(f"more than {MAX_ROWS:,} rows; split it into NAME_part1.csv and so on")
        cells.check_width(frame, lines)
        values, is_text = cells.numbers(frame)
        # Empty rows and repeated headers have no numbers.
        kept = np.isfinite(values).sum(axis=0) > 0
        if is_text is not None and (faults := np.argwhere(is_text.T & kept[:, None])).size:
            row, column = faults[0]
            raise InputError(f"{head.where}, line {lines[row]}: {columns[column]} is not a number")
        blocks.append(values[:, kept])
        if clocks:
            parts = pl.col([str(column.index) for column in clocks]).fill_null("")
            texts = frame.select(pl.concat_str(parts, separator=" ")).to_series().filter(kept)
            pairs = zip(lines[kept].tolist(), texts.to_list(), strict=True)
            stamps += [tables.Row(line, {"time": stamp}) for line, stamp in pairs]
    return stamps, np.concatenate(blocks, axis=1)


def _wall_s(path: Path, rows: list[tables.Row], zone: ZoneInfo) -> Floats:
    """Read stamps as local time. Those with an offset are moved into the zone."""
    table = tables.Table(path, ",", {}, rows)
    times_s = []
    for row, stamp in zip(rows, table.stamps("time"), strict=True):
        if stamp.day is None or not 0 < stamp.day < 47_000:
            raise table.error(row, "the time needs a date between 1970 and 2098")
        time_s = float(stamp.wall_s)
        if stamp.offset_s is not None:
            time_s -= stamp.offset_s
            offset = datetime.fromtimestamp(time_s, zone).utcoffset()
            time_s += offset.total_seconds() if offset else 0
        times_s.append(time_s)
    return np.array(times_s)
