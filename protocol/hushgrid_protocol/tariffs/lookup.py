"""A tariff as arrays: which band or price applies at each instant."""

from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from hushgrid_protocol.tariffs.model import DAY_MINUTES, Rule, Tariff
from hushgrid_protocol.tariffs.statement import COST, UNPRICED
from hushgrid_protocol.units import DAY_S, MINUTE_S

Ints = NDArray[np.int64]
_QUARTER_S = 15 * MINUTE_S  # Clocks change on a quarter hour.


def cells(rule: Rule) -> tuple[NDArray[np.intp], ...]:
    """Index a (month, weekday, minute) table where a rule applies."""
    length = (rule.to_minute - rule.from_minute) % DAY_MINUTES or DAY_MINUTES
    minutes = (rule.from_minute + np.arange(length)) % DAY_MINUTES
    return np.ix_(np.array(rule.months, np.intp) - 1, np.array(rule.days, np.intp), minutes)


def calendar(tariff: Tariff) -> NDArray[np.int8]:
    """Return the band for each month, weekday and minute of the local clock."""
    table = np.zeros((12, 7, DAY_MINUTES), np.int8)
    for rule in tariff.rules:
        table[cells(rule)] = rule.band
    return table


def utc_offsets_s(instants_s: Ints, zone: ZoneInfo) -> Ints:
    quarters, where = np.unique(instants_s // _QUARTER_S * _QUARTER_S, return_inverse=True)
    offsets = [datetime.fromtimestamp(at_s, zone).utcoffset() for at_s in quarters.tolist()]
    return np.array([offset.total_seconds() if offset else 0 for offset in offsets], np.int64)[
        where
    ]


class Lookup:
    """`steps` holds (band, import price, export price) for each step of a tariff's series.

    It has one unpriced row at each end, which stands for all earlier and all later time.
    """

    def __init__(self, tariff: Tariff, zone: ZoneInfo) -> None:
        self._zone = zone
        self._series = tariff.prices or tariff.schedule
        self._calendar = calendar(tariff) if tariff.rules else None
        unpriced = (UNPRICED, 0, 0)
        rows = []
        if tariff.prices:
            rows = [(COST, *pair) if pair else unpriced for pair in tariff.prices.per_kwh]
        elif tariff.schedule:
            rows = [unpriced if band is None else (band, 0, 0) for band in tariff.schedule.bands]
        self.steps: Ints = np.array([unpriced, *rows, unpriced], np.int64)

    def at(self, instants_s: Ints) -> Ints:
        """Return a row (band or COST or UNPRICED, import price, export price) per instant."""
        if self._series:
            step = (instants_s - self._series.start_s) // self._series.step_s + 1
            return self.steps.take(step, axis=0, mode="clip")
        found = np.zeros((len(instants_s), 3), np.int64)
        if self._calendar is not None:
            day, second = np.divmod(instants_s + utc_offsets_s(instants_s, self._zone), DAY_S)
            month = day.astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12
            found[:, 0] = self._calendar[month, (day + 3) % 7, second // MINUTE_S]
        return found
