"""Readings in file order, parked on disk until they can be taken home by home."""

import os
import tempfile
import weakref
from bisect import bisect_left
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hushgrid_protocol.errors import InputError

MAX_HOMES = 1_000_000
MAX_READINGS = 2_000_000_000
MAX_HOME_READINGS = 20_000_000
MAX_TIME_S = 4_102_444_800  # The year 2100.
MAX_VALUE = 1e12
_BATCH = 1 << 17
_MARK_ROWS = 512  # A large home is cut at the times of some of its rows, this many apart.
_MARGIN = 8  # Marks on either side of a part, whose rows show the home's rhythm.
_MOST_PARTS = 32  # Rows in no order are all read again for each part.

Array = NDArray[Any]
Kind = Literal["energy", "power", "cumulative"]


class Scratch:
    """A temporary file without a name: nobody else can open it, and a kill leaves nothing."""

    def __init__(self, descriptor: int | None = None) -> None:
        if descriptor is None:
            with tempfile.TemporaryFile() as file:
                descriptor = os.dup(file.fileno())
        self._descriptor = descriptor
        weakref.finalize(self, os.close, descriptor)

    def write(self, index: int, values: Array) -> None:
        data, offset = values.data.cast("B"), index * values.itemsize
        while data:
            written = os.pwrite(self._descriptor, data, offset)
            data, offset = data[written:], offset + written

    def read_into(self, index: int, values: Array) -> Array:
        """Fill an array. What was never written reads as zero."""
        count = os.preadv(self._descriptor, [values.data], index * values.itemsize)
        if count < values.nbytes:
            values[count // values.itemsize :] = 0
        return values

    def __reduce__(self) -> tuple[Any, ...]:
        """Hand the open file to a child process."""
        from multiprocessing.reduction import DupFd

        return _adopt, (DupFd(self._descriptor),)


def _adopt(handed: Any) -> Scratch:
    return Scratch(handed.detach())


class Channel(NamedTuple):
    """One series of one home. A home's channels add up."""

    meter: str
    export: bool
    register: str = ""
    kind: Kind = "energy"
    stamps_end: bool = False


class Records(NamedTuple):
    """Values are in Wh or W, and NaN where empty. A length of zero is not known yet."""

    channel: Array
    time_s: Array
    length_s: Array
    value: Array
    line: Array

    def take(self, which: Any) -> "Records":
        return Records(*(column[which] for column in self))


class Batch(NamedTuple):
    """Whole homes, or the part of one large home that lies in `own_s`."""

    stretches: Array  # Each is a first row and an end row.
    loaded_s: tuple[int, int] | None = None
    own_s: tuple[int, int] = (0, MAX_TIME_S + 1)


_TYPES = (np.int32, np.uint32, np.int32, np.float64, np.uint32)


class Spool:
    def __init__(self, max_homes: int | None = None) -> None:
        self.meters: dict[str, int] = {}
        self.channels: dict[Channel, int] = {}
        self._max_homes = max_homes
        self._meter_of = np.zeros(64, np.int32)
        self._counts = np.zeros(64, np.int64)
        self._columns = [Scratch() for _ in _TYPES]
        self._size = 0
        self._runs: list[tuple[int, int]] = []  # Stretches of the columns that are sorted by home.
        self._files: list[str] = []
        self._first_lines: list[int] = []  # Lines are numbered straight through all files.
        self._last_line = 0

    @property
    def meter_of(self) -> Array:
        return self._meter_of[: len(self.channels)]

    def begin(self, where: str) -> None:
        self._files.append(where)
        self._first_lines.append(self._last_line)

    def place(self, line: int) -> str:
        index = bisect_left(self._first_lines, line) - 1
        return f"{self._files[index]}, line {line - self._first_lines[index]}"

    def channel(self, channel: Channel) -> int:
        """Number a channel, or return -1 if its home is not among those wanted."""
        if channel.meter not in self.meters and len(self.meters) == self._max_homes:
            return -1
        meter = self.meters.setdefault(channel.meter, len(self.meters))
        number = self.channels.setdefault(channel, len(self.channels))
        if meter >= MAX_HOMES or number >= 4 * MAX_HOMES:
            raise InputError(f"{self._files[-1]}: more than {MAX_HOMES:,} homes; pass --meters")
        if number == self._meter_of.size:
            self._meter_of = np.pad(self._meter_of, (0, number))
            self._counts = np.pad(self._counts, (0, number))
        self._meter_of[number] = meter
        return number

    def add(self, *columns: ArrayLike) -> None:
        """Take the columns of `Records`, with the current file's own line numbers."""
        self.write(*self.sort(Records(*np.broadcast_arrays(*columns))))

    def sort(self, records: Records) -> tuple[Records, Array]:
        """Check records, and return them by home, with their homes. Any thread may do this."""
        if records.channel.size and records.channel.min() < 0:
            records = records.take(records.channel >= 0)
        if records.channel.size:
            self._check(records)
        records = records._replace(line=records.line + self._first_lines[-1])
        records = Records(*map(np.ascontiguousarray, records, _TYPES))
        meter = self._meter_of.take(records.channel)
        if (meter[1:] >= meter[:-1]).all():
            return records, meter
        small = meter.max() < 1 << 16  # numpy sorts 16-bit keys by radix.
        order = np.argsort(meter.astype(np.uint16) if small else meter, kind="stable")
        return Records(*(column.take(order) for column in records)), meter.take(order)

    def write(self, records: Records, meter: Array) -> None:
        if not meter.size:
            return
        self._last_line = max(self._last_line, int(records.line.max()))
        for scratch, column in zip(self._columns, records, strict=True):
            if column is not records.length_s or column.any():
                scratch.write(self._size, column)
        firsts = run_starts(meter)
        self._counts[meter[firsts]] += np.diff(firsts, append=meter.size)
        self._runs.append((self._size, self._size + meter.size))
        self._size += meter.size
        if max(self._size, self._last_line) > MAX_READINGS:
            raise InputError(f"{self._files[-1]}: more than {MAX_READINGS:,} readings in all")
        if self._counts[meter[firsts]].max() > MAX_HOME_READINGS:
            raise InputError(f"{self._files[-1]}: a home has over {MAX_HOME_READINGS:,} readings")

    def _check(self, records: Records) -> None:
        limits = (
            (records.time_s, 86_400 * 2, MAX_TIME_S, "the time is not between 1970 and 2100"),
            (records.length_s, 0, 90_000, "the interval is negative or longer than a day"),
            (records.value, -MAX_VALUE, MAX_VALUE, "the value is impossibly large"),
        )
        for column, low, high, cause in limits:
            if np.fmin.reduce(column) < low or np.fmax.reduce(column) > high:
                line = records.line[((column < low) | (column > high)).argmax()]
                raise InputError(f"{self._files[-1]}, line {line}: {cause}")

    def batches(self) -> list[Batch]:
        """Split the records into sets that sort in memory, in the order of homes and then time."""
        if not self._size:
            return []
        size, counts = max(_BATCH, self._size >> 9), self._counts[: len(self.meters)]
        large = counts > 4 * size
        # A register's past decides what its next sample means, so it cannot be taken in parts.
        large[[self.meters[c.meter] for c in self.channels if c.kind == "cumulative"]] = False
        bounds = run_starts((np.cumsum(counts) - 1) // size)
        bounds = np.unique([*bounds, *np.flatnonzero(large) + 1, counts.size])
        edges = np.empty((bounds.size, len(self._runs)), np.int64)
        for run, (start, stop) in enumerate(self._runs):
            meters = self._meter_of.take(self._read(0, start, stop))
            edges[:, run] = start + meters.searchsorted(bounds)
        batches = []
        for home, (starts, stops) in zip(bounds, pairwise(edges), strict=False):
            stretches = np.stack((starts, stops), 1)[stops > starts]
            batches += self._parts(stretches, size) if large[home] else [Batch(stretches)]
        return batches

    def _parts(self, stretches: Array, size: int) -> list[Batch]:
        """Cut one home's time into parts, each loaded with some of the rows on either side."""
        samples_s, spans_s = [], []
        for start, stop in stretches.tolist():
            time_s = self._read(1, start, stop)
            samples_s += time_s[::_MARK_ROWS].tolist()
            spans_s.append((time_s.min(), time_s.max()))
        lows_s, highs_s = np.transpose(spans_s)
        marks_s = [0, *sorted(set(samples_s)), MAX_TIME_S + 1]
        stride, end = max(size // _MARK_ROWS, len(marks_s) // _MOST_PARTS), len(marks_s) - 1
        parts = []
        for first, last in pairwise([*range(0, end, stride), end]):
            low_s, high_s = marks_s[max(first - _MARGIN, 0)], marks_s[min(last + _MARGIN, end)]
            near = stretches[(highs_s >= low_s) & (lows_s < high_s)]
            parts.append(Batch(near, (low_s, high_s), (marks_s[first], marks_s[last])))
        return parts

    def _read(self, column: int, start: int, stop: int) -> Array:
        return self._columns[column].read_into(start, np.empty(stop - start, _TYPES[column]))

    def load(self, batch: Batch) -> Records:
        """Return a batch's records, each home's in file order."""
        if batch.loaded_s:
            parts = []
            for start, stop in batch.stretches.tolist():
                part = self.load(Batch(np.array([[start, stop]])))
                kept = within(part.time_s, batch.loaded_s)
                parts.append(part if kept.all() else part.take(kept))
            return Records(*map(np.concatenate, zip(*parts, strict=True)))
        total = int(np.diff(batch.stretches).sum())
        records, filled = Records(*(np.empty(total, kind) for kind in _TYPES)), 0
        for start, stop in batch.stretches.tolist():
            for scratch, column in zip(self._columns, records, strict=True):
                scratch.read_into(start, column[filled : filled + stop - start])
            filled += stop - start
        return records


def within(time_s: Array, span_s: tuple[int, int]) -> Array:
    return (time_s >= span_s[0]) & (time_s < span_s[1])


def run_starts(values: Array) -> Array:
    """Return where each run of equal values begins."""
    return np.concatenate(([0], np.flatnonzero(values[1:] != values[:-1]) + 1))
