"""A table's rows as columns, a chunk at a time, with its values as numbers."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from hushgrid_meter.sources.files.containers import Text
from hushgrid_meter.sources.files.header import Column, Head
from hushgrid_meter.sources.files.layouts import Layout
from hushgrid_meter.sources.files.spool import Array
from hushgrid_protocol.spellings import decimal_mark, parse_number
from hushgrid_protocol.tables import decode

_In = TypeVar("_In")
_Out = TypeVar("_Out")
_MARKS = {"point": ".", "comma": ",", None: None}


def ahead(work: Callable[[_In], _Out], items: Iterable[_In]) -> Iterator[_Out]:
    """Map in order, a few items ahead on other threads. polars and numpy release the GIL."""
    workers = min(pl.thread_pool_size(), 4)
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[_Out]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class Chunk(NamedTuple):
    frame: pl.DataFrame  # Columns are named by their index.
    first_line: int


class Cells:
    def __init__(
        self, text: Text, head: Head, texts: list[Column], values: list[Column], layout: Layout
    ) -> None:
        self._text, self._head = text, head
        self._values = [str(column.index) for column in values]
        self._beyond = str(len(head.columns))
        self._wanted = {column.index for column in texts + values} | {len(head.columns)}
        self.mark = _MARKS[layout.decimal] or self._find_mark(
            c for v in values[:50] for c in v.cells
        )
        self._plain = True  # So far polars has read every value by itself.

    def _find_mark(self, cells: Iterable[str]) -> str | None:
        try:
            return decimal_mark(cells, self._head.separator)
        except ValueError as error:
            raise self._head.error(f"{error}; pass --decimal point or --decimal comma") from None

    def chunks(self) -> Iterator[Chunk]:
        line = self._head.lines_above + 1
        for frame in ahead(self._parse, self._bodies()):
            yield Chunk(frame, line)
            line += frame.height

    def _bodies(self) -> Iterator[bytes]:
        above = self._head.lines_above
        for number, data in enumerate(self._text.chunks()):
            if not number:
                data = data.removeprefix(b"\xef\xbb\xbf").split(b"\n", above)[-1]
            if data:
                yield data

    def _parse(self, data: bytes) -> pl.DataFrame:
        separator = self._head.separator
        if b'"' in data and f'{separator} "'.encode() in data:
            data = data.replace(f'{separator} "'.encode(), f'{separator}"'.encode())
        fast = self._plain and (self.mark == "." or (self.mark is None and separator == ","))
        schema = dict.fromkeys(map(str, range(len(self._head.columns) + 1)), pl.String())
        numbers = dict.fromkeys(self._values, pl.Float64())
        for types in [schema | numbers] * fast + [schema]:
            try:
                frame = pl.read_csv(
                    data, has_header=False, separator=separator, schema=types,
                    truncate_ragged_lines=True, missing_columns="insert", extra_columns="ignore",
                )  # fmt: skip
                return frame.select(map(str, sorted(self._wanted)))
            except pl.exceptions.PolarsError:
                self._plain = False
        decode(data, self._head.where)
        raise self._head.error('a quote (") is not closed, or is followed by other text')

    def check_width(self, frame: pl.DataFrame, lines: Array) -> None:
        beyond = frame[self._beyond]
        if beyond.null_count() < frame.height and (full := beyond.str.strip_chars() != "").any():
            raise self._head.error_at(
                lines[full.arg_true()[0]],
                "more cells than the header has; quote any number or text that contains "
                f"{self._head.separator!r}",
            )

    def numbers(self, frame: pl.DataFrame) -> tuple[Array, Array | None]:
        """Return the values, a row for each column, and any places that hold text instead."""
        shape = (len(self._values), frame.height)
        cells = pl.concat(frame.select(self._values), rechunk=True)
        if cells.dtype != pl.String:
            return cells.to_numpy().reshape(shape), None
        cells = cells.str.strip_chars()
        if self.mark is None:
            self.mark = self._find_mark(cells.filter(cells.str.contains("[.,]")).head(10_000))
        plain = cells
        if self.mark == ",":  # Then a point separates thousands, which only `parse_number` reads.
            plain = cells.str.replace(".", "x", literal=True).str.replace(",", ".", literal=True)
        values = plain.cast(pl.Float64, strict=False)
        odd = (values.is_null() & cells.is_not_null()).arg_true()
        numbers, is_text = values.to_numpy(writable=True), np.zeros(len(cells), np.bool_)
        if len(odd):
            parsed = {text: self._number(text) for text in cells.gather(odd).unique()}
            found = cells.gather(odd).replace_strict(parsed, return_dtype=pl.Float64)
            numbers[odd.to_numpy()], is_text[odd.to_numpy()] = found, found.is_null()
        return numbers.reshape(shape), is_text.reshape(shape) if is_text.any() else None

    def _number(self, text: str) -> float | None:
        try:
            number = parse_number(text, self.mark or ".")
        except ValueError:
            return None
        return np.nan if number is None else float(number)
