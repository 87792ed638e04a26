"""Delimited files as people save them, and the one CSV writer."""

import csv
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, TextIO, TypeVar

from hushgrid_protocol import spellings
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.spellings import clean, name_key

MAX_TABLE_BYTES = 64 << 20
MAX_TITLE_LINES = 100
SEPARATORS = ",;\t|"

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")
_T = TypeVar("_T")


def read_limited(path: Path, max_bytes: int) -> bytes:
    with path.open("rb") as file:
        data = file.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise InputError(f"{path} is larger than the limit of {max_bytes:,} bytes")
    return data


def decode(data: bytes, where: object) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError(f"{where} is not UTF-8 text; save it as CSV UTF-8") from None


def unix_lines(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def split_rows(
    lines: Iterable[str], separator: str, where: object, first_line: int = 1
) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each row that has any content."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = first_line
    try:
        for row in reader:
            cells = [clean(cell) for cell in row]
            if any(cells) and not cells[0].startswith("```"):
                yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise InputError(f"{where}, line {line}: {error}") from None


def find_row(
    lines: Sequence[str], wanted: Callable[[list[str]], bool], where: object
) -> tuple[int, str, list[str]] | None:
    """Find the first wanted row under any title: its line number, separator and cells."""
    for number, line in enumerate(lines[:MAX_TITLE_LINES], 1):
        found = [
            (number, separator, cells)
            for separator in SEPARATORS
            if separator in line or separator == SEPARATORS[0]
            for _, cells in split_rows([line], separator, where, number)
            if wanted(cells)
        ]
        if found:  # Commas also occur inside cells, so they lose a tie.
            return max(reversed(found), key=lambda row: len(row[2]))
    return None


class Row(NamedTuple):
    line: int
    cells: dict[str, str]  # Under every wanted name; empty where the file lacks the column.


@dataclass(frozen=True)
class Table:
    path: Path
    separator: str
    headers: dict[str, str]  # For each wanted column that is there, its name in the file.
    rows: list[Row]

    def error(self, row: Row, cause: str) -> InputError:
        return InputError(f"{self.path}, line {row.line}: {cause}")

    def texts(self, column: str) -> list[str]:
        return [row.cells[column] for row in self.rows]

    def numbers(self, column: str) -> list[Decimal | None]:
        """Read a column with either decimal mark. Empty cells give None."""
        try:
            mark = spellings.decimal_mark(self.texts(column), self.separator) or "."
        except ValueError as error:
            raise InputError(f"{self.path}: {error}; write one of them like 1.2340") from None
        return self._parsed(column, lambda text: spellings.parse_number(text, mark))

    def stamps(self, column: str) -> list[spellings.Stamp]:
        """Read a column of dates or times as written, in any usual spelling."""
        texts = dict.fromkeys(self.texts(column))
        try:
            order = spellings.only_order(spellings.date_orders(texts), texts)
        except ValueError as error:
            raise InputError(f"{self.path}: {error}; write dates like 2026-03-01") from None
        return self._parsed(column, lambda text: spellings.parse_stamp(text, order))

    def times_s(self, column: str, zone: tzinfo) -> list[int]:
        """Read a column as Unix times. `zone` places the stamps that have no offset."""
        stamps = self.stamps(column)
        falls = sum(a.wall_s > b.wall_s for a, b in pairwise(stamps))
        repeats = spellings.RepeatedHour(newest_first=2 * falls > len(stamps))
        times_s = []
        for row, stamp in zip(self.rows, stamps, strict=True):
            if stamp.day is None or stamp.day < 0:
                raise self.error(row, f"{self.headers[column]!r} needs a date from 1970 on")
            if stamp.offset_s is not None:
                times_s.append(stamp.wall_s - stamp.offset_s)
            elif instants := spellings.instants_s(stamp.wall_s, zone):
                times_s.append(instants[len(instants) > 1 and repeats.is_late(stamp.wall_s)])
            else:
                raise self.error(row, f"clocks in {zone} skip {row.cells[column]}; check the zone")
        return times_s

    def _parsed(self, column: str, parse: Callable[[str], _T]) -> list[_T]:
        values = []
        for row in self.rows:
            try:
                values.append(parse(row.cells[column]))
            except ValueError as error:
                raise self.error(row, f"{self.headers.get(column, column)!r} {error}") from None
        return values


def read_table(
    path: Path,
    columns: Mapping[str, Sequence[str]],
    *,
    optional: Collection[str] = (),
    max_bytes: int = MAX_TABLE_BYTES,
) -> Table:
    """Read a small table. `columns` maps each wanted name to its synonyms, best first.

    Names match whatever their case, spacing and punctuation, and `*` stands for any letters.
    """
    data = read_limited(path, max_bytes)
    lines = [line + "\n" for line in decode(unix_lines(data), path).split("\n")]
    required = [name for name in columns if name not in optional]

    def places(cells: list[str]) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        keys = [name_key(cell) for cell in cells]
        for name, synonyms in columns.items():
            for synonym in (name, *synonyms):
                pattern = ".*".join(map(name_key, synonym.split("*")))
                if matches := [i for i, key in enumerate(keys) if re.fullmatch(pattern, key)]:
                    found.setdefault(name, matches)
        return found

    # A title such as "Meter,123" can pass for a header, so the fullest match wins.
    for count in range(len(columns), max(len(required), 1) - 1, -1):

        def is_header(cells: list[str], count: int = count) -> bool:
            return len(found := places(cells)) >= count and found.keys() >= set(required)

        if header := find_row(lines, is_header, path):
            break
    else:
        raise InputError(f"{path} has no header row that names {', '.join(required or columns)}")
    number, separator, names = header
    found = places(names)
    for name, matches in found.items():
        if len(matches) > 1:
            raise InputError(f"{path}, line {number}: several columns could be {name}; keep one")
    table = Table(path, separator, {name: names[at] for name, [at] in found.items()}, [])
    for line, cells in split_rows(lines[number:], separator, path, number + 1):
        row = Row(line, dict.fromkeys(columns, ""))
        if any(cells[len(names) :]):
            raise table.error(row, f"more cells than the header; quote any with {separator!r}")
        row.cells.update({name: _unguard(cells[at]) for name, [at] in found.items() if cells[at:]})
        if cells != names:
            table.rows.append(row)
    return table


def _unguard(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _guard(cell: object) -> object:
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return "'" + cell
    return cell


def write_csv(
    target: Path | TextIO, header: Sequence[str], rows: Iterable[Iterable[object]]
) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    if isinstance(target, Path):
        with target.open("w", encoding="utf-8", newline="") as file:
            write_csv(file, header, rows)
        return
    writer = csv.writer(target, lineterminator="\n")
    writer.writerow(map(_guard, header))
    writer.writerows(map(_guard, row) for row in rows)
