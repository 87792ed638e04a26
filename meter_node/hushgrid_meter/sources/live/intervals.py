"""One home's intervals as a block, some of them known only across a gap."""

from collections.abc import Iterable

import numpy as np

from hushgrid_meter.readings import Block, with_estimates
from hushgrid_meter.sources.cumulative import Interval


def block_of(intervals: Iterable[Interval], start_s: int, end_s: int, step_s: int) -> Block:
    """Lay out those of the intervals that start in [start_s, end_s)."""
    energy_wh = np.zeros((2, 1, (end_s - start_s) // step_s), np.int64)
    present, estimated = np.zeros(energy_wh.shape, np.bool_)
    for interval in intervals:
        if start_s <= interval.start_s < end_s:
            at = (interval.start_s - start_s) // step_s
            energy_wh[:, 0, at] = interval.import_wh, interval.export_wh
            present[0, at], estimated[0, at] = True, interval.estimated
    return with_estimates(Block(start_s, step_s, energy_wh[0], energy_wh[1], present), estimated)
