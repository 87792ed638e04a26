"""Homes read from files: a `Source` over intervals that rest in temporary files."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hushgrid_meter.readings import Block, with_estimates
from hushgrid_meter.sources.files.intervals import MJ_PER_WH, Pieces
from hushgrid_meter.sources.files.spool import Array, Scratch, run_starts
from hushgrid_protocol.units import DAY_S, HOUR_S, round_up

_FENCE = 256


@dataclass
class Reading:
    """How one file was read, in words."""

    file: str
    format: str
    conclusions: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class FileHomes:
    """Each home's running totals are rounded, not its readings, so fractions of a Wh carry over.

    An interval that does not lie on the grid asked for is shared out evenly over its time.
    """

    def __init__(self) -> None:
        self.meters: list[str] = []
        self.files: list[Reading] = []
        self.counts: Counter[str] = Counter()
        self.lengths_s: Counter[int] = Counter()
        self.import_mj = self.export_mj = self.last_start_s = 0
        self.on_grid = True
        self._common_s = DAY_S
        self._columns = [Scratch() for _ in range(4)]  # Start, length and the two running totals.
        self._size = 0
        self._fence = np.empty(0, np.uint32)
        self._homes: list[list[int]] = []  # First row, end row, the span, and the totals before.

    @property
    def step_s(self) -> int:
        return math.lcm(*self.lengths_s) if self.on_grid else self._common_s

    @property
    def spans_s(self) -> NDArray[np.int64]:
        return np.array([home[2:4] for home in self._homes], np.int64).reshape(-1, 2)

    def append(self, pieces: Pieces, names: list[str]) -> None:
        """Add homes. The first may go on from the last that was added."""
        start_s, length_s = pieces.start_s, pieces.length_s
        firsts = run_starts(pieces.meter)
        stops = np.append(firsts[1:], start_s.size)
        meters = [names[meter] for meter in pieces.meter[firsts].tolist()]
        goes_on = self.meters[-1:] == meters[:1]
        self._columns[0].write(self._size, start_s)
        self._columns[1].write(self._size, length_s)
        before, totals = np.zeros((2, firsts.size), np.int64), [0, 0]
        for side, energy in enumerate(pieces[3:]):
            column = self._columns[2 + side]
            if goes_on:
                column.read_into(self._size - 1, before[side, :1])
            if energy is not None or before[side, 0]:
                # It may wrap; differences within a home do not.
                running = np.cumsum(np.zeros_like(pieces.import_mj) if energy is None else energy)
                running += before[side, 0]
                before[side, 1:] = running[firsts[1:] - 1]
                totals[side] = sum((running[stops - 1] - before[side]).tolist())
                column.write(self._size, running)
        self.import_mj, self.export_mj = self.import_mj + totals[0], self.export_mj + totals[1]
        spans = start_s[firsts], start_s[stops - 1] + length_s[stops - 1]
        homes = np.array([firsts + self._size, stops + self._size, *spans, *before]).T.tolist()
        if goes_on:
            last, (_, stop, first_s, end_s, *_) = self._homes[-1], homes[0]
            self.counts["missing_intervals"] += -((last[3] - first_s) // int(length_s[0]))
            last[1], last[3] = stop, end_s
        self._homes += homes[goes_on:]
        self.meters += meters[goes_on:]
        self.last_start_s = max(self.last_start_s, int(start_s[stops - 1].max()))
        self._fence = np.append(self._fence, start_s[-self._size % _FENCE :: _FENCE])
        self._size += start_s.size
        self._count(pieces, firsts)

    def _count(self, pieces: Pieces, firsts: Array) -> None:
        start_s, length_s = pieces.start_s, pieces.length_s
        breaks = (start_s[:-1] + length_s[:-1] != start_s[1:]) | (length_s[:-1] != length_s[1:])
        breaks[firsts[1:] - 1] = True
        runs = np.append(0, np.flatnonzero(breaks) + 1)
        sizes = np.diff(runs, append=start_s.size)
        start_s, length_s = start_s[runs].astype(np.int64), length_s[runs].astype(np.int64)
        holes_s = start_s[1:] - (start_s + sizes * length_s)[:-1]
        missing = -(-holes_s // np.minimum(length_s[1:], length_s[:-1]))
        self.counts["missing_intervals"] += int(missing[~np.isin(runs[1:], firsts)].sum())
        self.on_grid &= not (start_s % length_s).any() and not (DAY_S % length_s).any()
        self._common_s = math.gcd(self._common_s, *np.gcd.reduce([start_s, length_s], 1).tolist())
        length_s[abs(length_s - DAY_S) <= HOUR_S] = DAY_S  # Local days have 23 to 25 hours.
        lengths, which = np.unique(length_s, return_inverse=True)
        self.lengths_s.update(dict(zip(lengths.tolist(), np.bincount(which, sizes), strict=True)))

    def _running(self, home: list[int], edges_s: Array) -> Array:
        """Return the seconds covered, and the import and export in mJ, up to each edge."""
        first, stop, _, _, *before = home
        posts = range(-(-first // _FENCE), -(-stop // _FENCE))
        low, high = self._fence[posts.start : posts.stop].searchsorted(edges_s[[0, -1]], "right")
        begin = posts[low - 1] * _FENCE if low else first
        count = (posts[high] * _FENCE if high < len(posts) else stop) - begin
        start_s, length_s = (
            column.read_into(begin, np.empty(count, np.uint32)).astype(np.int64)
            for column in self._columns[:2]
        )
        running = np.zeros((3, count + 1), np.int64)
        if not count:
            return running[:, [0] * edges_s.size]
        np.cumsum(length_s, out=running[0, 1:])
        skip = int(begin == first)
        for side in (0, 1):
            self._columns[2 + side].read_into(begin - 1 + skip, running[1 + side, skip:])
            running[1 + side, skip:] -= before[side]
        at = np.maximum(start_s.searchsorted(edges_s, "right") - 1, 0)
        length_s = length_s[at]
        into_s = np.clip(edges_s - start_s[at], 0, length_s)
        result = running[:, at + (into_s == length_s)]
        if (inside := np.flatnonzero(into_s % length_s)).size:
            whole = running[:, at[inside] + 1] - result[:, inside]
            result[:, inside] += np.rint(whole * (into_s / length_s)[inside]).astype(np.int64)
        return result

    def _read_home(self, home: list[int], edges_s: Array) -> tuple[Array, Array]:
        running = self._running(home, edges_s)
        wh = (running[1:] + MJ_PER_WH // 2) // MJ_PER_WH
        present = running[0, 1:] - running[0, :-1] == edges_s[1] - edges_s[0]
        return wh[:, 1:] - wh[:, :-1], present

    def read(self, start_s: int, end_s: int, step_s: int) -> Block:
        edges_s = np.arange(start_s, end_s + 1, step_s, dtype=np.int64)
        shape = (len(self.meters), max(edges_s.size - 1, 0))
        wh, present = np.zeros((2, *shape), np.int64), np.zeros(shape, np.bool_)
        for row, home in enumerate(self._homes):
            if shape[1] and home[2] < end_s and home[3] > start_s:
                wh[:, row], present[row] = self._read_home(home, edges_s)
        partial = ~present & wh.any(0)
        return with_estimates(Block(start_s, step_s, wh[0], wh[1], present | partial), partial)

    def partly_covered_wh(self, step_s: int) -> int:
        """Return the import plus export in intervals of that step which are not wholly covered."""
        if self.on_grid and set(self.lengths_s) == {step_s}:
            return 0
        total = 0
        for home in self._homes:
            edges_s = np.arange(home[2] // step_s * step_s, round_up(home[3], step_s) + 1, step_s)
            wh, present = self._read_home(home, edges_s)
            total += int(wh[:, ~present].sum())
        return total
