"""The mean day of a series, on the local clock."""

from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import ArrayLike

from hushgrid_operator.clustering.kmeans import Floats
from hushgrid_protocol.profile import wall_clock_s
from hushgrid_protocol.units import DAY_S, MINUTE_S


def daily_shapes(energy_wh: ArrayLike, *, start_s: int, window_s: int, zone: ZoneInfo) -> Floats:
    """Return each row's mean Wh in each local half hour, or each window if those are longer.

    `energy_wh` is [groups, windows] with NaN for gaps. A slot never seen takes the row's mean, and
    a row never seen is zero.
    """
    energy = np.asarray(energy_wh, float)
    slots = max(1, DAY_S // max(window_s, 30 * MINUTE_S))
    starts_s = start_s + window_s * np.arange(energy.shape[1], dtype=np.int64)
    slot_of = wall_clock_s(starts_s, zone) % DAY_S * slots // DAY_S
    member = (slot_of[:, None] == np.arange(slots)).astype(float)
    seen = np.isfinite(energy)
    totals, counts = np.where(seen, energy, 0) @ member, seen @ member
    overall = totals.sum(axis=1, keepdims=True) / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    means: Floats = np.where(counts > 0, totals / np.maximum(counts, 1), overall)
    return means * (DAY_S / slots / window_s)
