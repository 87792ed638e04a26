"""Readings on a regular UTC grid: what every source gives and every channel takes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, slots=True)
class Block:
    """One row per meter and one column per interval. Energy is zero wherever `present` is not.

    `estimated` holds absent intervals whose energy is known all the same: in part, or only across
    a gap. They are billed, but they are no load readings.
    """

    start_s: int
    step_s: int
    import_wh: NDArray[np.int64] = field(repr=False)
    export_wh: NDArray[np.int64] = field(repr=False)
    present: NDArray[np.bool_] = field(repr=False)
    estimated: "Block | None" = None

    @property
    def end_s(self) -> int:
        return self.start_s + self.step_s * int(self.present.shape[1])

    @property
    def starts_s(self) -> NDArray[np.int64]:
        return np.arange(self.start_s, self.end_s, self.step_s, dtype=np.int64)

    @property
    def net_wh(self) -> NDArray[np.int64]:
        return self.import_wh - self.export_wh

    def between(self, start_s: int, end_s: int) -> "Block":
        """Return a view of the intervals that start in [start_s, end_s)."""
        first, stop = (int(i) for i in np.searchsorted(self.starts_s, [start_s, end_s]))
        return self._mapped(lambda a: a[:, first:stop], self.start_s + first * self.step_s)

    def of_rows(self, rows: Sequence[int]) -> "Block":
        return self._mapped(lambda array: array[rows], self.start_s)

    def only(self, kept: NDArray[np.bool_]) -> "Block":
        """Return a copy in which the cells that are not `kept` are absent."""
        return self._mapped(lambda array: array * kept, self.start_s)

    def billable(self) -> "Block":
        """Return the readings and the estimates together."""
        if (extra := self.estimated) is None:
            return self
        energy_wh = self.import_wh + extra.import_wh, self.export_wh + extra.export_wh
        return Block(self.start_s, self.step_s, *energy_wh, self.present | extra.present)

    def _mapped(self, change: Callable[[NDArray[Any]], NDArray[Any]], start_s: int) -> "Block":
        return Block(
            start_s,
            self.step_s,
            change(self.import_wh),
            change(self.export_wh),
            change(self.present),
            self.estimated and self.estimated._mapped(change, start_s),
        )


def with_estimates(known: Block, estimated: NDArray[np.bool_]) -> Block:
    """Set the `estimated` cells of a block apart from its readings."""
    if not estimated.any():
        return known
    return replace(known.only(~estimated), estimated=known.only(estimated))


class Source(Protocol):
    """Homes whose readings can be asked for again, in any order, with the same answer."""

    @property
    def meters(self) -> Sequence[str]:
        """The homes' names, in row order."""

    @property
    def step_s(self) -> int:
        """The finest step at which every home can be read."""

    @property
    def spans_s(self) -> NDArray[np.int64]:
        """For each home, the start of its first reading and the end of its last."""

    def read(self, start_s: int, end_s: int, step_s: int) -> Block:
        """Read [start_s, end_s). Both are multiples of `step_s`, itself a multiple of ours."""


class Report(NamedTuple):
    """A meter's message to the operator, as signed integers that each fit in 40 bits.

    `stamp_s` is the start of the last interval that it covers. It rises strictly from one report
    to the next for a meter and channel.
    """

    row: int
    stamp_s: int
    slots: tuple[int, ...]

    def __repr__(self) -> str:
        return f"Report(row={self.row}, stamp_s={self.stamp_s})"
