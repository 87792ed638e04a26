"""Who lives in each home, what they own, and when they are in and awake."""

from typing import NamedTuple

import numpy as np

from hushgrid_meter.sources.synthetic.climate import Climate
from hushgrid_meter.sources.synthetic.dice import Dice, Flags, Floats, Ints


class Kind(NamedTuple):
    name: str
    share: float
    size: float  # Scales what is owned, how often it is used, and the standing load.
    wake_h: float
    bed_h: float
    out_on_weekdays: float
    hours_out: float


KINDS = (
    Kind("single worker", 0.20, 0.55, 6.9, 23.2, 0.70, 9.5),
    Kind("working couple", 0.20, 1.00, 6.7, 22.8, 0.60, 9.0),
    Kind("family", 0.24, 1.60, 6.6, 22.6, 0.45, 6.5),
    Kind("retired", 0.24, 0.85, 7.6, 22.3, 0.40, 2.5),
    Kind("night owls", 0.12, 1.00, 9.3, 24.8, 0.40, 5.0),
)


class Equipment(NamedTuple):
    rating_w: int
    owned: float  # By this share of homes of size 1; 1 means by every home.
    spread: float = 0.15  # One home's rating lies within this share of the typical one.


# The first nine, and their ratings, are Table 2 of Zhang et al.
EQUIPMENT = {
    "microwave": Equipment(1500, 0.90),
    "stove": Equipment(1200, 0.70),
    "air_conditioner": Equipment(2000, 0.20),
    "furnace": Equipment(1000, 0.25),
    "electric_vehicle": Equipment(3000, 0.08),
    "refrigerator": Equipment(55, 1),
    "water_heater": Equipment(3500, 0.20),
    "dryer": Equipment(2100, 0.35),
    "dishwasher": Equipment(1200, 0.50),
    "kettle": Equipment(2600, 0.80),
    "washing_machine": Equipment(2000, 0.90),
    "shower": Equipment(8500, 0.12),
    "lighting": Equipment(140, 1, 0.7),
    "other": Equipment(1000, 1, 0.4),
    "standby": Equipment(115, 1, 0.8),
    "solar": Equipment(-3000, 0.12, 0.4),
}


class Households:
    """The lasting traits of some homes, each a column with one row a home."""

    def __init__(self, seed: int, indices: Ints) -> None:
        self.dice = Dice.seeded(seed, "homes").at(indices[:, None])
        _, shares, *traits = (np.array(column) for column in zip(*KINDS, strict=True))
        self.kind = np.searchsorted(np.cumsum(shares)[:-1], self.dice.uniform("kind"))
        size, wake_h, bed_h, self.out_on_weekdays, self.hours_out = (t[self.kind] for t in traits)
        self.size: Floats = size * self.dice.bell("size", 1, 0.5)
        shift_h = self.dice.bell("early or late", 0, 1.5)
        self.wake_h, self.bed_h = wake_h + shift_h, bed_h + shift_h
        self.dinner_h = self.dice.bell("dinner", 17.6, 1.5) + shift_h / 2

    def rating_w(self, name: str) -> Floats:
        """Return each home's rating of an appliance, or zero if it has none."""
        rating_w, owned, spread = EQUIPMENT[name]
        has = self.dice.uniform(f"owns {name}") < 1 - (1 - owned) ** self.size
        return has * rating_w * self.dice.uniform(f"rating of {name}", 1 - spread, 1 + spread)


class Routines:
    """Each home's days, in local hours, with one row a home and one column a day."""

    def __init__(self, homes: Households, climate: Climate) -> None:
        self._climate = climate
        self.dice = dice = homes.dice.at(climate.days)
        weekend = (climate.days + 3) % 7 >= 5
        trip = homes.dice.at((climate.days + homes.kind) // 4)
        self.in_town = trip.uniform("trip") > 0.06
        self.busy = homes.size * (0.3 + 2.4 * dice.uniform("busy") ** 2)
        self.wake_h = dice.bell("wake", homes.wake_h + 1.2 * weekend, 0.8)
        self.bed_h = dice.bell("bed", homes.bed_h + 0.3 * weekend, 1.0)
        goes_out = dice.uniform("out") < np.where(weekend, 0.45, homes.out_on_weekdays)
        hours_out = goes_out * np.where(weekend, 3.5, homes.hours_out) * dice.bell("long", 1, 0.3)
        self.leave_h = self.wake_h + 1 + dice.uniform("leave") * np.maximum(8 - hours_out, 0.6)
        self.back_h = np.minimum(self.leave_h + hours_out, self.bed_h - 1)
        dinner_h = np.maximum(dice.bell("dinner", homes.dinner_h, 1.2), self.back_h + 0.2)
        self.dinner_h = np.minimum(dinner_h, self.bed_h - 0.5)

    def is_in(self, cells: tuple[Ints, Ints], hour: Floats) -> Flags:
        """Say whether anyone is at home, for (row, day) cells."""
        in_town: Flags = self.in_town[cells]
        return in_town & ((hour < self.leave_h[cells]) | (hour >= self.back_h[cells]))

    def is_active(self, rows: Ints, ticks: Ints) -> Flags:
        """Say whether anyone is at home and awake."""
        cells, hour = (rows, self._climate.day_index[ticks]), self._climate.hour[ticks]
        wake_h = self.wake_h[cells]
        awake: Flags = np.where(hour < wake_h, hour + 24, hour) < self.bed_h[cells]
        return awake & self.is_in(cells, hour)
