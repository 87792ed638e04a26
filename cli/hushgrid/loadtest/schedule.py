"""Which meter sends which readings when. A schedule is fixed before its first frame leaves."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushgrid_protocol.roster import Epoch

Order = Literal["group", "random"]


class Load(NamedTuple):
    """`frames` is rounded up to whole windows. With no `rate`, all are due at once."""

    frames: int
    rate: float | None = None
    per_frame: int = 1
    order: Order = "group"


@dataclass(frozen=True)
class Schedule:
    """One entry per frame, in the order of sending. It covers intervals [first, stop)."""

    load: Load
    first: int
    stop: int
    positions: NDArray[np.int64]
    intervals: NDArray[np.int64]
    due_s: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def readings(self) -> int:
        return len(self) * self.load.per_frame


def rounds_in_cycle(per_frame: int, per_window: int) -> int:
    """Return the fewest frames in which a meter sends a whole number of windows."""
    return math.lcm(per_frame, per_window) // per_frame


def make_schedule(load: Load, epoch: Epoch, first: int, per_window: int) -> Schedule:
    """Have the meters send in rounds from interval `first`. The last may leave out some groups."""
    meters, rounds = len(epoch.numbers), rounds_in_cycle(load.per_frame, per_window)
    cycles, rest = divmod(math.ceil(load.frames / rounds), meters)
    senders = [meters] * cycles * rounds
    if rest:
        senders += [epoch.span(epoch.groups.item(rest - 1)).stop] * rounds
    arrange = np.random.default_rng().permutation if load.order == "random" else np.arange
    positions = np.concatenate([arrange(count) for count in senders])
    intervals = first + load.per_frame * np.repeat(np.arange(len(senders)), senders)
    due_s = np.arange(len(positions)) / (load.rate or math.inf)
    return Schedule(load, first, first + load.per_frame * len(senders), positions, intervals, due_s)
