"""One home's intervals as a block, some of them known only across a gap."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from hushgrid_meter.readings import Block
from hushgrid_meter.sources.cumulative import Interval


@dataclass(frozen=True, slots=True)
class MeteredBlock(Block):
    """An `estimated` interval is present, and is billed. It is no load reading."""

    estimated: NDArray[np.bool_] = field(repr=False)


def block_of(intervals: Iterable[Interval], start_s: int, end_s: int, step_s: int) -> MeteredBlock:
    """Lay out those of the intervals that start in [start_s, end_s)."""
    energy_wh = np.zeros((2, 1, (end_s - start_s) // step_s), np.int64)
    present, estimated = np.zeros(energy_wh.shape, np.bool_)
    for interval in intervals:
        if start_s <= interval.start_s < end_s:
            at = (interval.start_s - start_s) // step_s
            energy_wh[:, 0, at] = interval.import_wh, interval.export_wh
            present[0, at], estimated[0, at] = True, interval.estimated
    return MeteredBlock(start_s, step_s, energy_wh[0], energy_wh[1], present, estimated)
