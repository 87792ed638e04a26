"""When each appliance runs and what it draws, as stretches of constant power."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from hushgrid_meter.sources.synthetic.climate import Climate
from hushgrid_meter.sources.synthetic.dice import Dice, Floats, Ints
from hushgrid_meter.sources.synthetic.households import Households, Routines
from hushgrid_protocol.units import HOUR_S, MINUTE_S

When = Literal["morning", "lunch", "dinner", "evening", "awake", "chores", "parked", "any"]


class Runs(NamedTuple):
    """Arrays that broadcast against each other."""

    row: Ints
    start_s: Floats
    end_s: Floats
    power_w: Floats


class Programme(NamedTuple):
    """Something that people start: its chances each day, and its phases once started."""

    appliance: str
    chances: tuple[tuple[When, float], ...]
    phases: tuple[tuple[float, float, float], ...]  # Fewest and most minutes; share of the rating.


# fmt: off
PROGRAMMES = (
    Programme("microwave", (("morning", .3), ("lunch", .5), ("dinner", .6), ("awake", .3)),
              ((1, 5, 1),)),
    Programme("stove", (("lunch", .4), ("dinner", .75)),
              ((7, 15, 1), *[(1, 2, 0), (1.5, 4, 1)] * 6)),
    Programme("dishwasher", (("morning", .15), ("awake", .2), ("evening", .3)),
              ((5, 10, .07), (15, 22, 1), (22, 34, .07), (12, 18, 1), (8, 14, .04))),
    Programme("dryer", (("chores", .45),),
              ((22, 38, 1), *[(1.5, 3, .1), (3, 5, 1)] * 4, (5, 8, .1))),
    Programme("water_heater", (("morning", .95), ("awake", .7)), ((18, 45, 1),)),
    Programme("water_heater", (("any", .8),) * 2, ((5, 9, 1),)),
    Programme("electric_vehicle", (("parked", .6),), ((80, 270, 1), (8, 15, .45))),
    Programme("kettle", (("morning", .8), ("evening", .4), *(("awake", .55),) * 3), ((1, 3.5, 1),)),
    Programme("washing_machine", (("chores", .4),) * 2,
              ((2, 5, .03), (9, 20, 1), *[(8, 14, .09), (2, 4, .03)] * 3, (5, 9, .2))),
    Programme("shower", (("morning", .7), ("evening", .25)), ((4, 10, 1),)),
    # Screens and computers; an iron, vacuum cleaner or hair dryer; a toaster; an oven.
    Programme("other", (("dinner", .7), *(("awake", .6),) * 5), ((40, 220, .11),)),
    Programme("other", (("chores", .5),), ((3, 14, .9),)),
    Programme("other", (("morning", .35),), ((1.5, 3, .9),)),
    Programme("other", (("lunch", .1), ("dinner", .2)),
              ((8, 14, 2.3), *[(3, 5, .05), (1, 2.5, 2.3)] * 5)),
)
# fmt: on

# Loads that repeat by themselves, with the shortest and longest period in minutes.
CYCLES = {
    "refrigerator": (40, 75),
    "furnace": (25, 45),
    "air_conditioner": (20, 35),
    "lighting": (25, 50),
    "standby": (45, 90),
    "solar": (8, 12),
}


class Appliances:
    """The appliances of some homes over the span of a climate."""

    def __init__(self, homes: Households, climate: Climate) -> None:
        self._homes, self._climate = homes, climate
        self._routines = Routines(homes, climate)

    def runs(self, name: str) -> Iterator[Runs]:
        """Yield every run that overlaps the span, among others that do not."""
        rating_w = self._homes.rating_w(name)
        if name in CYCLES:
            yield self._cycles(name, rating_w)
        for number, programme in enumerate(PROGRAMMES):
            if programme.appliance == name:
                yield self._uses(programme, number, rating_w)

    def _uses(self, programme: Programme, number: int, rating_w: Floats) -> Runs:
        climate, routines = self._climate, self._routines
        fewest, most, share = np.array(programme.phases).T
        uses = []
        for turn, (when, chance) in enumerate(programme.chances):
            name = f"programme {number}, turn {turn}"
            likely = (rating_w > 0) * (1 - (1 - chance) ** routines.busy)
            row, day = np.nonzero(routines.dice.uniform(name) < likely)
            dice = routines.dice[row, day].at(np.array([100 * number + turn]))
            hour = self._hour(when, (row, day), dice.uniform("when"))
            start_s = np.floor(climate.day_starts_s[day] + hour * HOUR_S)
            near = (start_s < climate.end_s) & (start_s + most.sum() * MINUTE_S > climate.start_s)
            kept = near & ((when == "any") | routines.is_in((row, day), hour))
            uses.append((row[kept], start_s[kept], dice.keys[kept]))
        row, start_s, keys = (np.concatenate(column)[:, None] for column in zip(*uses, strict=True))
        phases = Dice(keys).at(np.arange(len(share)))
        length_s = np.floor(phases.uniform("length", fewest, most) * MINUTE_S)
        end_s = start_s + length_s.cumsum(axis=1)
        power_w = rating_w[row, 0] * share * phases.uniform("voltage", 0.98, 1.02)
        return Runs(row, end_s - length_s, end_s, power_w)

    def _hour(self, when: When, cells: tuple[Ints, Ints], share: Floats) -> Floats:
        """Place each use within its part of the day."""
        day = self._routines
        hour: Floats
        match when:
            case "morning":
                hour = day.wake_h[cells] + 0.9 * share
            case "lunch":
                hour = 11.8 + 2 * share
            case "dinner":
                hour = day.dinner_h[cells] + 0.5 * share
            case "evening":
                hour = day.dinner_h[cells] + share * (day.bed_h[cells] - day.dinner_h[cells])
            case "awake" | "chores":
                if when == "chores":
                    share = 0.03 + 0.7 * share
                out_h = day.back_h[cells] - day.leave_h[cells]
                hour = day.wake_h[cells] + share * (day.bed_h[cells] - day.wake_h[cells] - out_h)
                hour += out_h * (hour >= day.leave_h[cells])
            case "parked":
                on_timer = self._homes.dice[cells[0], 0].uniform("night tariff") < 0.55
                hour = np.where(on_timer, 0.5, day.dinner_h[cells] - 0.2) + 1.5 * share
            case "any":
                hour = 24 * share
        return hour

    def _cycles(self, name: str, rating_w: Floats) -> Runs:
        climate = self._climate
        row = np.nonzero(rating_w)[0][:, None]
        home, size = self._homes.dice[row, 0], self._homes.size[row, 0]
        shortest_s, longest_s = (minutes * MINUTE_S for minutes in CYCLES[name])
        period_s = home.uniform(f"period of {name}", shortest_s, longest_s).astype(np.int64)
        count = (climate.end_s - climate.start_s) // shortest_s + 2
        cycle = climate.start_s // period_s + np.arange(count)
        dice, tick = home.at(cycle), climate.tick(cycle * period_s)
        duty: Floats | float = 1.0
        level: Floats | float = 1.0
        match name:
            case "refrigerator":
                duty = home.uniform("insulation", 0.3, 0.5) + 0.004 * (climate.celsius[tick] - 15)
            case "furnace":
                wanted = home.uniform("heats below", 11, 16) - climate.celsius[tick]
                duty = (wanted - 5 * ~self._routines.is_active(row, tick)) / 11
            case "air_conditioner":
                wanted = climate.celsius[tick] - home.uniform("cools above", 19, 23)
                duty = (wanted - 4 * ~self._routines.is_active(row, tick)) / 9
            case "lighting":
                dark = np.clip(1 - 4 * climate.sun[tick] * climate.clearness[tick], 0.25, 1)
                level = self._routines.is_active(row, tick) * dark * dice.uniform("lamps", 0.4, 1.6)
                level = level * size
            case "standby":
                level = size * dice.uniform("wander", 0.9, 1.1)
            case "solar":
                clear = climate.clearness[tick]
                level = (
                    0.85 * climate.sun[tick] * (clear + (1 - clear) * dice.bell("cloud", 0, 0.3))
                )
        start_s = (cycle * period_s).astype(np.float64)
        if isinstance(duty, np.ndarray):  # A thermostat: no very short runs, and no exact rhythm.
            duty = np.where(duty < 0.12, 0, np.minimum(duty * dice.uniform(name, 0.85, 1.15), 1))
            start_s += (1 - duty) * period_s * dice.uniform(f"delay of {name}", 0, 0.4)
        return Runs(row, start_s, start_s + duty * period_s, rating_w[row, 0] * level)
