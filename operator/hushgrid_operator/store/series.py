"""The load of the fleet or of one group over time, with its best estimate."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import ArrayLike, NDArray

from hushgrid_operator.estimate import estimate_load
from hushgrid_operator.pages import Figure
from hushgrid_operator.pages.charts import completeness_chart, load_chart
from hushgrid_operator.store.core import Store
from hushgrid_operator.store.schema import POOLS, groups, totals, windows
from hushgrid_operator.store.windows import epochs
from hushgrid_protocol.units import WEEK_S, round_up

Floats = NDArray[np.float64]

FOREVER_S = 2**53
_MOST_HISTORY = 1000  # Windows before a span that its estimate may learn from.


class Series(NamedTuple):
    """One value a window. Energies are NaN where nothing was released.

    `readings` were released, and `withheld` ones fell in `suppressed` or `invalid` windows, of
    which these are counts. `energy_wh` is as decrypted. The estimate and its 95% band are for all
    `expected` readings.
    """

    starts_s: Floats
    window_s: Floats
    expected: Floats
    readings: Floats
    withheld: Floats
    suppressed: Floats
    invalid: Floats
    energy_wh: Floats
    noise_sd_wh: Floats
    estimate_wh: Floats
    low_wh: Floats
    high_wh: Floats

    def chart(self, true_wh: ArrayLike | None = None, caption: str = "") -> Figure:
        """Draw the estimate, and the decrypted sums scaled up for the readings that they lack."""
        return load_chart(
            self.starts_s, self.window_s, self.estimate_wh, self.low_wh, self.high_wh,
            decrypted_wh=self.energy_wh * self.expected / np.maximum(self.readings, 1),
            true_wh=true_wh, caption=caption,
        )  # fmt: skip

    def completeness_chart(self, caption: str = "") -> Figure:
        counts = self.expected, self.readings, self.withheld
        return completeness_chart(self.starts_s, self.window_s, *counts, caption=caption)


class _Counts(NamedTuple):
    readings: Floats
    withheld: Floats
    suppressed: Floats
    invalid: Floats
    energy_wh: Floats
    variance_wh2: Floats


class Span:
    """The windows of one epoch that start in [start_s, end_s), and some history before them."""

    def __init__(self, store: Store, epoch: Any, start_s: int, end_s: int, past_only: bool) -> None:
        self.epoch = epoch
        self._store, self._past_only = store, past_only
        since_s = start_s - min(WEEK_S, _MOST_HISTORY * epoch.sigma_s)
        t = totals.c
        query = sa.select(t.start_s, t.pool, *(t[name] for name in _Counts._fields))
        # Windows stored since `epoch` was read would fall outside its grid.
        query = query.where(t.start_s.between(epoch.oldest_s, epoch.newest_s))
        start, pool, *values = store.columns(
            query.where(t.epoch == epoch.number, t.start_s >= since_s, t.start_s < end_s)
        )
        self._stored_s: list[int] = np.unique(start).astype(np.int64).tolist()
        first_s = epoch.oldest_s + round_up(max(since_s - epoch.oldest_s, 0), epoch.sigma_s)
        self._starts_s = np.arange(first_s, min(end_s, epoch.newest_s + 1), epoch.sigma_s)
        self._shown = self._starts_s >= start_s
        self._pools = np.zeros((len(values), POOLS, len(self._starts_s)))
        self._pools[:, pool.astype(int), np.searchsorted(self._starts_s, start)] = values
        self._fleet = _Counts(*self._pools.sum(1))
        self._per_meter = epoch.sigma_s // store.settings.interval_s

    def of_fleet(self) -> Series:
        pool = (groups.c.group % sa.literal_column(str(POOLS))).label("pool")
        query = sa.select(pool, sa.func.sum(groups.c.size)).group_by(pool)
        pools, sizes = self._store.columns(query.where(groups.c.epoch == self.epoch.number))
        factor = _composition(_Counts(*self._pools[:, pools.astype(int)]), sizes)
        return self._estimated(self._fleet, self.epoch.meters, factor, None)

    def of_group(self, group: int, size: int) -> tuple[Series, Floats]:
        """Return the group's series, and how many meters delivered all of each window."""
        w = windows.c
        query = sa.select(
            w.start_s, w.meters, w.readings, w.energy_wh, w.noise_sd_wh, w.status == "invalid"
        ).where(w.epoch == self.epoch.number, w.group == group)
        table = np.zeros((1 + len(_Counts._fields), len(self._starts_s)))
        for first in range(0, len(self._stored_s), 4000):  # Each start is one look-up by key.
            start, meters, readings, energy_wh, sd_wh, invalid = self._store.columns(
                query.where(w.start_s.in_(self._stored_s[first : first + 4000]))
            )
            released = np.isfinite(energy_wh)
            table[:, np.searchsorted(self._starts_s, start)] = (
                meters, readings * released, readings * ~released, ~released - invalid, invalid,
                np.nan_to_num(energy_wh), sd_wh**2,
            )  # fmt: skip
        fleet = self._fleet.energy_wh, self._fleet.readings
        return self._estimated(_Counts(*table[1:]), size, 1.0, fleet), table[0, self._shown]

    def _estimated(
        self, counts: _Counts, meters: int, factor: Floats | float, fleet: Any
    ) -> Series:
        gaps = np.where(counts.readings > 0, 1, np.nan)
        energy_wh, sd_wh = counts.energy_wh * gaps, np.sqrt(counts.variance_wh2) * gaps
        expected = meters * self._per_meter
        estimate = estimate_load(
            energy_wh * factor, sd_wh * factor, counts.readings, expected,
            window_s=self.epoch.sigma_s, interval_s=self._store.settings.interval_s,
            past_only=self._past_only, fleet=fleet,
        )  # fmt: skip
        # The correction for which groups are absent is itself in doubt, by about a quarter.
        doubt_wh = (1 - 1 / factor) * estimate.wh / 4
        estimate = estimate._replace(sd_wh=np.hypot(estimate.sd_wh, doubt_wh))
        columns = np.broadcast_arrays(
            self._starts_s, self.epoch.sigma_s, expected, *counts[:4], energy_wh, sd_wh,
            estimate.wh[0], estimate.low_wh[0], estimate.high_wh[0],
        )  # fmt: skip
        return Series(*np.array(columns, np.float64)[:, self._shown])


def _composition(pools: _Counts, sizes: Floats) -> Floats:
    """Return, for each window, the fleet's usual use per reading over that of those released.

    Without this the total would dip whenever a heavy group is late. What is usual comes from the
    earlier windows in which every pool that ever reports did so.
    """
    seen = pools.readings > 0
    comparable = (seen == np.logical_or.accumulate(seen, axis=1)).all(0)
    use = np.abs(pools.energy_wh) / np.maximum(pools.readings, 1) * comparable
    mean = use.sum(0) / np.maximum(seen.sum(0), 1)
    weight = np.cumsum(np.where(seen, use, mean), axis=1) + 1
    released = (weight * pools.readings).sum(0) / np.maximum(pools.readings.sum(0), 1)
    whole = sizes @ weight / max(sizes.sum(), 1)
    return np.divide(whole, released, out=np.ones_like(whole), where=released > 0)  # type: ignore[no-any-return]


def spans(store: Store, start_s: int, end_s: int, past_only: bool) -> Iterator[Span]:
    for epoch in epochs(store):
        if epoch.newest_s is not None and epoch.newest_s >= start_s and epoch.oldest_s < end_s:
            yield Span(store, epoch, start_s, end_s, past_only)


def _joined(parts: list[Series]) -> Series:
    return Series(*np.concatenate([np.empty((len(Series._fields), 0)), *parts], axis=1))


def fleet_series(
    store: Store, start_s: int = 0, end_s: int = FOREVER_S, past_only: bool = False
) -> Series:
    """Return the whole fleet's load, estimated also for the groups that a window lacks."""
    return _joined([span.of_fleet() for span in spans(store, start_s, end_s, past_only)])


def group_series(
    store: Store, group: int, start_s: int = 0, end_s: int = FOREVER_S, past_only: bool = False
) -> Series:
    """Return the load of whichever homes had this group's number, epoch by epoch."""
    query = sa.select(groups.c.epoch, groups.c.size)
    known = [epoch.number for epoch in epochs(store)]
    sizes = dict(store.rows(query.where(groups.c.epoch.in_(known), groups.c.group == group)))
    return _joined(
        [
            span.of_group(group, sizes[span.epoch.number])[0]
            for span in spans(store, start_s, end_s, past_only)
            if span.epoch.number in sizes
        ]
    )
