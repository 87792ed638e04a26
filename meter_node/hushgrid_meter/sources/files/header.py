"""Where a table starts under its title rows, and what kind of cell each column holds."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice, zip_longest

from hushgrid_meter.sources.files import vocabulary
from hushgrid_meter.sources.files.layouts import known_layout
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.spellings import is_missing, is_number, name_key, try_stamp
from hushgrid_protocol.tables import MAX_TITLE_LINES, SEPARATORS, decode, find_row, split_rows

MAX_COLUMNS = 20_000
RANGE = r"(?i)^(.*?\d:\d\d\S*?(?: ?[ap]m)?)(?:\s+(?:to|bis|tot|[-–])\s+|\s*[/–]\s*)(.*\d:\d\d.*)$"
SHORT_RANGE = r"^((?:\S+ )?\d\d?:\d\d)-(\d\d?:\d\d)$"
TRANSPOSE = "the times run across the top; transpose the table, so that they run down"
_SAMPLE_CELLS = 20_000


class NoTable(InputError):
    """There are no rows of readings at all."""


def split_range(cell: str) -> list[str]:
    """Split `00:00 - 00:30` or `A to B` in two, and leave anything else whole."""
    match = re.match(SHORT_RANGE, cell) or re.match(RANGE, cell) if len(cell) < 100 else None
    if match and re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d-(0\d|10):00", cell):
        return [cell]  # An offset west of Greenwich.
    return list(match.groups()) if match else [cell]


@dataclass(frozen=True, eq=False)
class Column:
    index: int
    name: str
    cells: list[str]  # The first few that are not empty.

    @cached_property
    def kind(self) -> str:
        """One of stamp, date, clock, serial (a spreadsheet's day count), number, text, empty."""
        kinds = Counter(map(self._kind_of, self.cells[:12] + self.cells[-4:]))
        del kinds["empty"]
        if kinds["stamp"] and kinds["stamp"] + kinds["date"] > kinds["text"]:
            return "stamp"  # Spreadsheets drop the time at midnight.
        return kinds.most_common(1)[0][0] if kinds else "empty"

    @cached_property
    def _timely(self) -> bool:
        return vocabulary.TIME(self.name) and not vocabulary.unit_of(self.name)

    def _kind_of(self, cell: str) -> str:
        if is_number(cell):
            if not self._timely:
                return "number"
            if re.fullmatch(r"[3-6]\d{4}([.,]\d+)?", cell):
                return "serial"
        if stamp := try_stamp(split_range(cell)[0]):
            return "clock" if stamp.day is None else "date" if stamp.clock_s is None else "stamp"
        return "number" if is_number(cell) else "empty" if is_missing(cell) else "text"

    def __str__(self) -> str:
        return repr(self.name) if self.name else f"column {self.index + 1}"


@dataclass(frozen=True)
class Head:
    where: str
    separator: str
    titles: list[str]
    columns: list[Column]
    lines_above: int  # Everything before the first row of data.

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.where}: {cause}")

    def error_at(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.where}, line {line}: {cause}")

    def find(self, name: str) -> Column | None:
        key = name_key(name)
        named = [column for column in self.columns if name_key(column.name) == key]
        if not named and name.isdecimal() and 0 < int(name) <= len(self.columns):
            return self.columns[int(name) - 1]
        return named[0] if named else None

    def column(self, name: str, option: str) -> Column:
        if column := self.find(name):
            return column
        raise self.error(f"{option} {name!r} is not among the columns: {listed(self.columns)}")


def listed(columns: list[Column]) -> str:
    return ", ".join(map(str, columns[:8])) + (f" and {len(columns) - 8} more" * (len(columns) > 8))


def _is_data(cells: list[str]) -> bool:
    dated = [
        cell
        for cell in cells[:40] + cells[40:][-10:]
        if re.fullmatch(r"[3-6]\d{4}([.,]\d+)?", cell)
        or (len(cell) > 5 and (stamp := try_stamp(split_range(cell)[0])) and stamp.day is not None)
    ]
    if len(cells) < 2 or not dated:
        return False
    # In a header, homes' numbers can look like Unix times.
    return not all(map(is_number, dated)) or not any(map(vocabulary.TIME, cells[:3]))


def _first_data(
    lines: list[str], where: str
) -> tuple[str, list[tuple[int, list[str]]], int] | None:
    """Find the separator, and the first real run of rows that have a date and a number."""
    best, found = (0, 0), None
    for separator in (mark for mark in SEPARATORS if any(mark in line for line in lines)):
        rows = list(islice(split_rows(lines, separator, where), MAX_TITLE_LINES + 20))
        for is_data, group in groupby(enumerate(rows), lambda row: _is_data(row[1][1])):
            run = list(islice(group, 20))
            if is_data and any(is_number(cell) for _, (_, cells) in run for cell in cells):
                score = (min(len(run), 4), len(run[-1][1][1]))
                if score[0] > best[0] or (score > best and found and found[0] != separator):
                    best, found = score, (separator, rows, run[0][0])
                if len(run) >= 4:
                    break
    return found


def read_head(chunk: bytes, where: str) -> Head:
    top = chunk[: chunk.find(b"\n", 1 << 19) + 1 or None]
    lines = decode(top, where).split("\n")[:5000]
    if max(map(len, lines)) > 100 * MAX_COLUMNS or "\0\0" in lines[0]:
        raise InputError(f"{where} is not a text table")
    if stampless := find_row(lines[:3], lambda row: bool(known_layout(row).first_stamp_s), where):
        above, separator, names = stampless
        titles: list[str] = []
    elif found := _first_data(lines, where):
        separator, rows, first = found
        names, titles, above = _header(rows, first)
    elif find_row(lines[:20], lambda row: len(row) > 12 and _is_data(row[-2:]), where):
        raise InputError(f"{where}: {TRANSPOSE}")
    else:
        raise NoTable(
            f"{where} has no rows with a date and a number, separated by commas, semicolons or "
            "tabs; the plainest form is meter,interval_start,import_kwh"
        )
    body = split_rows(lines[above:], separator, where, above + 1)
    sample = [cells for _, cells in islice(body, max(30, _SAMPLE_CELLS // max(len(names), 10)))]
    names = names or [""] * len(sample[0])
    if len(names) > MAX_COLUMNS:
        raise InputError(f"{where} has more than {MAX_COLUMNS:,} columns")
    columns = [
        Column(index, name, [row[index] for row in sample if row[index : index + 1] > [""]])
        for index, name in enumerate(names)
    ]
    return Head(where, separator, titles, columns, above)


def _header(rows: list[tuple[int, list[str]]], first: int) -> tuple[list[str], list[str], int]:
    """Return the column names, the cells of the title, and the lines that these take."""
    at = first - 1
    while at > 0 and _is_broken_row(rows[at][1], rows[first][1]):
        at -= 1
    if at < 0:
        return [], [], 0
    names, above = rows[at][1], rows[at + 1][0] - 1
    if at > 0 and _is_units_row(names) and sum(map(bool, rows[at - 1][1])) > 1:
        at -= 1
        pairs = zip_longest(rows[at][1], names, fillvalue="")
        names = [
            f"{name} {unit}".strip() if vocabulary.unit_of(unit) or not name else name
            for name, unit in pairs
        ]
    return names, [cell for _, cells in rows[:at] for cell in cells if cell], above


def _is_broken_row(cells: list[str], data: list[str]) -> bool:
    """A row of data whose stamp is faulty must not pass for the header."""
    numbers = [is_number(a) for a, b in zip(cells, data, strict=False) if is_number(b)]
    named = any(map(vocabulary.TIME, cells[:8])) or not cells[0]
    return len(cells) == len(data) and bool(numbers) and all(numbers) and not named


def _is_units_row(cells: list[str]) -> bool:
    unit = r"(?i)[(\[].*|.{0,4}|[ymdhs\W]+|\w+/\w+"
    return all(re.fullmatch(unit, cell) for cell in cells) and not any(
        vocabulary.TIME(cell) for cell in cells
    )
