"""The clock, the sun and the weather, which all the homes of a fleet share."""

from datetime import date, datetime, time
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

import numpy as np

from hushgrid_meter.sources.synthetic.dice import Dice, Floats, Ints
from hushgrid_protocol.units import DAY_S, HOUR_S

TICK_S = 900
_EPOCH_DAY = date(1970, 1, 1).toordinal()
# A day's appliances may still run this long after it ends, or start this early when clocks change.
_SPILL_S, _EARLY_S = 8 * HOUR_S, 2 * HOUR_S


@cache
def latitude_of(zone: str) -> float:
    """Return the latitude of the zone's city in whole degrees, or 40° north if it names none."""
    for line in files("tzdata.zoneinfo").joinpath("zone.tab").read_text("utf-8").splitlines():
        if line.split("\t")[2:3] == [zone]:
            return float(line.split("\t")[1][:3])
    return 40.0


class Climate:
    """Conditions at each quarter hour around a span. Days are local, counted from 1970."""

    def __init__(self, seed: int, zone: ZoneInfo, start_s: int, end_s: int) -> None:
        self.start_s, self.end_s = start_s, end_s
        self._first_tick = (start_s - _SPILL_S) // TICK_S
        ticks_s = np.arange(self._first_tick * TICK_S, end_s + _EARLY_S + TICK_S, TICK_S)
        moments = [datetime.fromtimestamp(tick_s, zone) for tick_s in ticks_s.tolist()]
        day = np.array([moment.toordinal() - _EPOCH_DAY for moment in moments])
        self.hour = np.array([moment.hour + moment.minute / 60 for moment in moments])
        self.days = np.arange(day.min(), day.max() + 1)
        self.day_index = day - self.days[0]
        noons = [
            datetime.combine(date.fromordinal(day + _EPOCH_DAY), time(12), zone)
            for day in self.days.tolist()
        ]
        # Counted back from noon, so that the waking hours are right on a day of 23 or 25.
        self.day_starts_s = np.array([noon.timestamp() - DAY_S / 2 for noon in noons])

        latitude = latitude_of(zone.key)
        year = 2 * np.pi * ticks_s / (365.2425 * DAY_S)
        tilt, place = -0.409 * np.cos(year + 0.17), np.radians(latitude)
        turn = np.cos(2 * np.pi * (self.hour - 12.5) / 24)
        self.sun = np.maximum(np.sin(place) * np.sin(tilt) + np.cos(place) * np.cos(tilt) * turn, 0)
        weather = Dice.seeded(seed, "weather")
        self.clearness = 0.25 + 0.75 * _drift(weather, "cloud", ticks_s / (DAY_S / 2))
        self.celsius = (
            30 - 0.37 * abs(latitude)
            - 0.18 * latitude * np.cos(year - 0.35)
            + 4 * np.cos(2 * np.pi * (self.hour - 15.5) / 24)
            + 8 * (_drift(weather, "warmth", ticks_s / (2 * DAY_S)) - 0.5)
        )  # fmt: skip

    def tick(self, times_s: Ints) -> Ints:
        """Return where each instant falls in the arrays of conditions."""
        return np.clip(times_s // TICK_S - self._first_tick, 0, len(self.hour) - 1)


def _drift(dice: Dice, name: str, position: Floats) -> Floats:
    """Join uniform draws at the whole positions by straight lines."""
    knots = np.arange(int(np.floor(position[0])), int(position[-1]) + 2)
    return np.interp(position, knots, dice.at(knots).uniform(name))
