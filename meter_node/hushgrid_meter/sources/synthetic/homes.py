"""A fleet of synthetic homes as a source of readings."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, timedelta
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from hushgrid_meter.readings import Block
from hushgrid_meter.sources.synthetic.appliances import Appliances
from hushgrid_meter.sources.synthetic.climate import Climate
from hushgrid_meter.sources.synthetic.dice import Flags, Floats, Ints
from hushgrid_meter.sources.synthetic.households import EQUIPMENT, KINDS, Households
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.periods import local_date, midnight_s
from hushgrid_protocol.units import HOUR_S, MINUTE_S, WEEK_S, find_zone, round_up

FIRST_DAY = date(2025, 4, 7)  # A Monday.
NO_END_S = 253_370_764_800  # The year 9999.
MAX_HOMES = 10_000_000
MAX_DAYS = 36_500
_TILE_MINUTES = 1 << 20
_TILE_HOMES = 8192


class SyntheticHomes:
    """Homes whose every minute depends only on the seed, the zone, the home's number and the time.

    They start at `start_s`, by default local midnight on `FIRST_DAY`, and run for `days` local
    days, or without end if that is None. The zone sets their clock, daylight and climate.
    """

    step_s = MINUTE_S

    def __init__(
        self,
        count: int,
        days: int | None = 7,
        seed: int = 0,
        timezone: str = "UTC",
        start_s: int | None = None,
    ) -> None:
        if not 1 <= count <= MAX_HOMES:
            raise InputError(f"cannot make {count} synthetic homes; ask for 1 to {MAX_HOMES:,}")
        if days is not None and not 1 <= days <= MAX_DAYS:
            raise InputError(f"cannot make {days} days of readings; ask for 1 to {MAX_DAYS:,}")
        self._seed, self._zone = seed, find_zone(timezone)
        self._indices: Ints = np.arange(count)
        given_s = midnight_s(FIRST_DAY, self._zone) if start_s is None else start_s
        self.start_s, self.end_s = round_up(given_s, MINUTE_S), NO_END_S
        if days is not None:
            first = local_date(self.start_s, self._zone)
            into_day_s = self.start_s - midnight_s(first, self._zone)
            self.end_s = midnight_s(first + timedelta(days), self._zone) + into_day_s

    def subset(self, rows: Sequence[int] | Ints) -> "SyntheticHomes":
        """Return the homes in these rows, with their names and readings unchanged."""
        chosen = copy.copy(self)
        chosen._indices = self._indices[np.asarray(rows, dtype=np.int64)]
        vars(chosen).pop("meters", None)
        return chosen

    @cached_property
    def meters(self) -> Sequence[str]:
        return [f"home-{index + 1:04d}" for index in self._indices.tolist()]

    @property
    def spans_s(self) -> Ints:
        return np.tile(np.array([self.start_s, self.end_s], np.int64), (len(self._indices), 1))

    @property
    def kinds(self) -> list[str]:
        """Each home's type of household."""
        return [KINDS[kind].name for kind in Households(self._seed, self._indices).kind[:, 0]]

    def owns(self, appliance: str) -> Flags:
        return Households(self._seed, self._indices).rating_w(appliance)[:, 0].astype(np.bool_)

    def read(self, start_s: int, end_s: int, step_s: int) -> Block:
        """Read [start_s, end_s). An interval is present if it is wholly in the homes' span."""
        starts_s = np.arange(start_s, end_s, step_s)
        inside = (starts_s >= self.start_s) & (starts_s + step_s <= self.end_s)
        import_wh, export_wh = np.zeros((2, len(self._indices), len(starts_s)), np.int64)
        first_s = start_s + step_s * int(np.searchsorted(starts_s, self.start_s))
        for rows, climate in self._tiles(first_s, first_s + step_s * int(inside.sum()), step_s):
            net_wh = self._net_wh(self._indices[rows], climate)
            net_wh = net_wh.reshape(len(net_wh), -1, step_s // MINUTE_S)
            columns = slice(
                (climate.start_s - start_s) // step_s, (climate.end_s - start_s) // step_s
            )
            exporting = np.flatnonzero(net_wh.min(axis=(1, 2)) < 0)
            export_wh[rows.start + exporting, columns] = -np.minimum(net_wh[exporting], 0).sum(2)
            import_wh[rows, columns] = np.einsum("hij->hi", net_wh) + export_wh[rows, columns]
        return Block(start_s, step_s, import_wh, export_wh, np.tile(inside, (len(import_wh), 1)))

    def power_w(
        self, start_s: int, end_s: int, appliances: Iterable[str] = EQUIPMENT
    ) -> NDArray[np.float32]:
        """Return each home's mean power in each minute, summed over the appliances named.

        Solar is negative, so all of them together give the net power, which `read` rounds to Wh.
        """
        names = list(appliances)
        power_w = np.empty((len(self._indices), (end_s - start_s) // MINUTE_S), np.float32)
        for rows, climate in self._tiles(start_s, end_s, MINUTE_S):
            joules = _joules(Households(self._seed, self._indices[rows]), climate, names)
            first = (climate.start_s - start_s) // MINUTE_S
            power_w[rows, first : first + joules.shape[1]] = joules / MINUTE_S
        return power_w

    def _tiles(self, start_s: int, end_s: int, step_s: int) -> Iterator[tuple[slice, Climate]]:
        """Cut the work into pieces of bounded memory."""
        length_s = round_up(WEEK_S, step_s)
        for first_s in range(start_s, end_s, length_s):
            climate = Climate(self._seed, self._zone, first_s, min(first_s + length_s, end_s))
            minutes = (climate.end_s - first_s) // MINUTE_S
            height = min(max(_TILE_MINUTES // minutes, 1), _TILE_HOMES)
            for row in range(0, len(self._indices), height):
                yield slice(row, row + height), climate

    def _net_wh(self, indices: Ints, climate: Climate) -> Floats:
        """Round each minute to whole Wh, without bias and without needing the minutes before."""
        joules = _joules(Households(self._seed, indices), climate, EQUIPMENT)
        minutes = joules.shape[1]
        dither = np.arange(HOUR_S + minutes) * 2227 % HOUR_S + 0.5  # Steps of the golden ratio.
        phase = (climate.start_s // MINUTE_S + 7 * indices) % HOUR_S
        net_wh: Floats = sliding_window_view(dither, minutes)[phase]
        net_wh += joules
        net_wh *= 1 / HOUR_S
        return np.floor(net_wh, out=net_wh)


def _joules(homes: Households, climate: Climate, names: Iterable[str]) -> Floats:
    """Add up runs into each minute's energy. Seconds and watts are whole, so the sums are exact."""
    span_s = climate.end_s - climate.start_s
    width = span_s // MINUTE_S + 2
    changes = np.zeros(len(homes.size) * width)
    appliances = Appliances(homes, climate)
    for name in names:
        for runs in appliances.runs(name):
            power_w = np.rint(runs.power_w)
            for edge_s, step_w in ((runs.start_s, power_w), (runs.end_s, -power_w)):
                second = np.clip(edge_s.astype(np.int64) - climate.start_s, 0, span_s)
                minute = second // MINUTE_S
                cell = (runs.row * width + minute).ravel()
                late = step_w * (second - minute * MINUTE_S)
                np.add.at(changes, cell, (step_w * MINUTE_S - late).ravel())
                np.add.at(changes, cell + 1, late.ravel())
    # Every run ends within its row, so one running sum serves all the rows.
    return np.cumsum(changes, out=changes).reshape(-1, width)[:, :-2]
