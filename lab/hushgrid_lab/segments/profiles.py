"""Homes' readings, cut into local days or weeks."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Literal, Self
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hushgrid_meter.readings import Source
from hushgrid_meter.sources.files.store import FileHomes
from hushgrid_operator.clustering.kmeans import Floats, Labels
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.periods import local_date, midnight_s
from hushgrid_protocol.profile import slot_width_s
from hushgrid_protocol.units import DAY_S, MINUTE_S, find_zone

Per = Literal["day", "week"]

GRANULARITIES_S = tuple(minutes * MINUTE_S for minutes in (1, 5, 15, 30, 60, 120, 240))
MAX_DAYS = 20_000
MAX_PROFILES = 2_500_000
_FINE_PROFILES = 2048
_FINE_CELLS = 5_000_000
_LEAST_DAYS = {"day": 1, "week": 4}


@dataclass(frozen=True)
class Profiles:
    """Net Wh by local time of day, one row for each home and day, or week. No row is all zero.

    `homes` gives each row's place in `meters`, and `dates` its first day. `fine_wh` is a sample at
    the finest step that the data has.
    """

    meters: Sequence[str] = field(repr=False)
    homes: Labels = field(repr=False)
    dates: NDArray[np.datetime64] = field(repr=False)
    wh: Floats = field(repr=False)
    fine_wh: Floats = field(repr=False)
    per: Per = "day"
    left_out: int = 0
    timezone: str = "UTC"

    @classmethod
    def of(cls, wh: ArrayLike, per: Per = "day", first_day: date = date(2025, 4, 7)) -> Self:
        """Take an array [homes, slots] with one profile for each home, named by its row.

        `first_day` matters only to a tariff whose prices depend on the date.
        """
        rows = np.asarray(wh, float)
        if rows.ndim != 2 or not np.isfinite(rows).all() or not rows.any():
            raise InputError("profiles must be finite numbers, not all zero, in one row per home")
        homes = np.flatnonzero(rows.any(axis=1))
        names = [str(row) for row in range(len(rows))]
        dates = np.full(len(homes), first_day, "datetime64[D]")
        fine = rows[homes[:: -(-len(homes) // _FINE_PROFILES)]]
        return cls(names, homes, dates, rows[homes], fine, per, len(rows) - len(homes))

    @property
    def days(self) -> int:
        """How many days' energy a row holds."""
        return 7 if self.per == "week" else 1


def read_profiles(
    source: Source, timezone: str = "UTC", *, per: Per = "day", seed: int = 0
) -> Profiles:
    """Read every complete local day. A week needs four of them, and is scaled to seven.

    Days on which the clocks change, and profiles of zeros, are left out.
    """
    zone = find_zone(timezone)
    # Local days lie off the UTC grid, so a file of them is spread over a shorter step.
    daily = isinstance(source, FileHomes) and set(source.lengths_s) == {DAY_S}
    if daily or DAY_S % source.step_s or slot_width_s(source.step_s) == DAY_S:
        raise InputError("a day needs at least two readings to have a shape; use finer data")
    periods = _periods(source, zone, per)
    slot_s = slot_width_s(source.step_s)
    parts = []
    count = left_out = 0
    for days in periods:
        homes, wh, skipped = _read_period(source, zone, days, slot_s, per)
        parts.append((homes, np.full(len(homes), days[0], "datetime64[D]"), wh))
        count, left_out = count + len(homes), left_out + skipped
        if count > MAX_PROFILES:
            raise InputError(
                f"the data holds over {MAX_PROFILES:,} profiles; use --per week, --meters or --days"
            )
    if not count:
        need = "four complete days in one week" if per == "week" else "a complete day"
        raise InputError(
            f"no home has {need} with some use, from midnight to midnight in {zone.key}; "
            "check --timezone, or give more data"
        )
    homes, dates, wh = (np.concatenate(column) for column in zip(*parts, strict=True))

    finest_s = min(
        width_s
        for width_s in (*GRANULARITIES_S, slot_s)
        if width_s == slot_s
        or (width_s % source.step_s == 0 and len(source.meters) * DAY_S // width_s <= _FINE_CELLS)
    )
    rng = np.random.default_rng(seed)
    fine = wh
    if finest_s < slot_s:
        shuffled = (periods[at] for at in rng.permutation(len(periods)))
        batches = (_read_period(source, zone, days, finest_s, per)[1] for days in shuffled)
        fine = np.concatenate(list(_until(batches, 2 * _FINE_PROFILES)))
    fine = fine[rng.choice(len(fine), min(len(fine), _FINE_PROFILES), replace=False)]
    return Profiles(source.meters, homes, dates, wh, fine, per, left_out, zone.key)


def _until(batches: Iterator[Floats], rows: int) -> Iterator[Floats]:
    for batch in batches:
        yield batch
        if (rows := rows - len(batch)) <= 0:
            return


def _periods(source: Source, zone: ZoneInfo, per: Per) -> list[list[date]]:
    start_s, end_s = int(source.spans_s[:, 0].min()), int(source.spans_s[:, 1].max())
    if end_s - start_s > MAX_DAYS * DAY_S:
        raise InputError(f"the data spans more than {MAX_DAYS:,} days; use --days")
    first, last = local_date(start_s, zone), local_date(end_s - 1, zone)
    days = [first + timedelta(days=at) for at in range((last - first).days + 1)]
    if per == "day":
        return [[day] for day in days]
    return [list(week) for _, week in itertools.groupby(days, lambda day: day.isocalendar()[:2])]


def _read_period(
    source: Source, zone: ZoneInfo, days: list[date], width_s: int, per: Per
) -> tuple[Labels, Floats, int]:
    """Return the homes that have a profile, the profiles, and how many other homes had readings."""
    count, slots = len(source.meters), DAY_S // width_s
    total, complete, any_read = np.zeros((count, slots)), np.zeros(count), np.zeros(count, bool)
    for day in days:
        start_s, end_s = (midnight_s(day + timedelta(days=at), zone) for at in (0, 1))
        usual = end_s - start_s == DAY_S
        start_s -= start_s % source.step_s
        block = source.read(start_s, start_s + DAY_S, math.gcd(width_s, start_s))
        any_read |= block.present.any(axis=1)
        whole = block.present.all(axis=1) & usual
        total[whole] += block.net_wh[whole].reshape(-1, slots, width_s // block.step_s).sum(axis=2)
        complete += whole
    homes = np.flatnonzero((complete >= _LEAST_DAYS[per]) & total.any(axis=1))
    wh = total[homes] * ((7 if per == "week" else 1) / complete[homes, None])
    return homes, wh, int(any_read.sum()) - len(homes)
