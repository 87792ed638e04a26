"""The homes under audit, split so that a test never meets a home or a day used in training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import date, timedelta
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushgrid_lab.audit.appliances import PAPER_APPLIANCES
from hushgrid_meter.sources.synthetic import SyntheticHomes
from hushgrid_meter.sources.synthetic.households import EQUIPMENT
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.periods import midnight_s
from hushgrid_protocol.units import MINUTE_S, find_zone

Watts = NDArray[np.float32]
Ints = NDArray[np.int64]

DAY_MINUTES = 1440
STRETCH_DAYS = 2
STRETCH_MINUTES = STRETCH_DAYS * DAY_MINUTES
MAX_HOMES = 10_000
MAX_ALPHA = 500
# Every fourth day of 2025, counted from 1970, so that stretches neither overlap nor touch.
_DATES = 20_089 + 4 * np.arange(91)
_ROLES = np.resize(["train", "test", "train", "test", "train", "check"], len(_DATES))
STREETS = len(_DATES)
_FIRST_NEIGHBOUR = 500_000  # Synthetic homes below this number are targets.
_STREET_HOMES = 1024
_LAST_STREET = 1000


@dataclass(frozen=True)
class Stretches:
    """Homes at one-minute resolution from local midnight, one row each. NaN is not known.

    `day` is the local date, counted from 1970. Rows with the same `street` draw on the same
    synthetic neighbours. Scores are averaged over the values of `unit`.
    """

    day: Ints
    street: Ints
    unit: Ints
    mains_w: Watts = field(repr=False)
    appliances_w: Watts = field(repr=False)  # Rows × minutes × appliances.

    def __getitem__(self, rows: Any) -> "Stretches":
        return Stretches(*(getattr(self, each.name)[rows] for each in fields(self)))

    def __len__(self) -> int:
        return len(self.day)

    @property
    def block(self) -> Ints:
        """Rows with the same value share their weather and their neighbours."""
        return self.day * _LAST_STREET + self.street

    @staticmethod
    def join(parts: Sequence["Stretches"]) -> "Stretches":
        names = [each.name for each in fields(Stretches)]
        return Stretches(*(np.concatenate([getattr(p, name) for p in parts]) for name in names))


class Fold(NamedTuple):
    """Rows to learn from, rows for stopping and for choosing thresholds, and rows to score."""

    train: Ints
    check: Ints
    test: Ints


class Town:
    """The synthetic homes that serve as targets and as neighbours, under one sky."""

    def __init__(self, seed: int, timezone: str) -> None:
        self.seed, self.zone = seed, find_zone(timezone)
        count = _FIRST_NEIGHBOUR + _STREET_HOMES * _LAST_STREET
        self.homes = SyntheticHomes(count, None, seed, timezone).subset

    def span_s(self, day: int, minutes: int) -> tuple[int, int]:
        start_s = midnight_s(date(1970, 1, 1) + timedelta(int(day)), self.zone)
        return start_s, start_s + minutes * MINUTE_S

    def neighbours_w(self, targets: Stretches, alpha: int) -> tuple[Watts, Watts]:
        """Return for each target the sum of α − 1 neighbours, and a stranger to take its place."""
        others_w, stranger_w = np.empty((2, *targets.mains_w.shape), np.float32)
        pool = np.arange(2 * alpha + 8)
        for block in np.unique(targets.block):
            rows = np.flatnonzero(targets.block == block)
            street, day = targets.street[rows[0]], targets.day[rows[0]]
            homes = self.homes(_FIRST_NEIGHBOUR + street * _STREET_HOMES + pool)
            pool_w = homes.power_w(*self.span_s(day, others_w.shape[1]))
            rng = np.random.default_rng([self.seed, street, day])
            ranks = rng.permuted(np.tile(pool, (len(rows), 1)), axis=1)
            others_w[rows] = (ranks < alpha - 1).astype(np.float32) @ pool_w
            stranger_w[rows] = pool_w[ranks.argmax(axis=1)]
        return others_w, stranger_w

    def targets(self, count: int, appliances: Sequence[str]) -> tuple[Stretches, Fold]:
        """Draw different homes on dates all through a year, so that each appliance has owners."""
        wanted = [name for name in appliances if name in EQUIPMENT] or ["refrigerator"]
        candidates = np.arange(_FIRST_NEIGHBOUR // len(wanted))[: 50 * count // len(wanted) + 200]
        numbers = np.empty(count, np.int64)
        for turn, name in enumerate(wanted):
            own = candidates * len(wanted) + turn
            share = numbers[turn :: len(wanted)]
            share[:] = own[self.homes(own).owns(name)][: len(share)]
        street = np.arange(count) * STREETS // count
        made = Stretches(
            _DATES[street],
            street,
            np.zeros(count, np.int64),
            np.empty((count, STRETCH_MINUTES), np.float32),
            np.full((count, STRETCH_MINUTES, len(appliances)), np.nan, np.float32),
        )
        for each in np.unique(street):
            rows = np.flatnonzero(street == each)
            homes, span_s = self.homes(numbers[rows]), self.span_s(_DATES[each], STRETCH_MINUTES)
            made.mains_w[rows] = homes.power_w(*span_s)
            for column, name in enumerate(appliances):
                if name in EQUIPMENT and (owners := homes.owns(name)).any():
                    made.appliances_w[rows[owners], :, column] = homes.power_w(*span_s, [name])[
                        owners
                    ]
        return made, Fold(*(np.flatnonzero(_ROLES[street] == role) for role in Fold._fields))

    def weeks(self) -> Stretches:
        """Return a week each of some homes that are no appliance test's targets."""
        street = np.arange(96) // 8 * 7
        mains_w = [
            self.homes(_FIRST_NEIGHBOUR + (each + 1) * _STREET_HOMES - np.arange(1, 9)).power_w(
                *self.span_s(_DATES[each], 7 * DAY_MINUTES)
            )
            for each in np.unique(street)
        ]
        return bare(_DATES[street], street, np.concatenate(mains_w))


def bare(day: Ints, street: Ints, mains_w: Watts) -> Stretches:
    """Make stretches that have no appliances."""
    return Stretches(day, street, np.zeros_like(day), mains_w, mains_w[..., None][..., :0])


@dataclass(frozen=True)
class AuditData:
    """`weeks` serves the membership test. `homes` counts the test homes with each appliance.

    A fold with more than `scored_windows` to test is sampled evenly, as adjacent ones add little.
    """

    description: str
    notes: Sequence[str]
    appliances: Sequence[str]
    homes: Mapping[str, int]
    stretches: Stretches
    folds: Sequence[Fold]
    weeks: Stretches
    town: Town
    scored_windows: int

    def shuffled(self) -> "AuditData":
        """Give each row the appliances of another home and day, as a check on the audit itself."""
        rng = np.random.default_rng(self.town.seed)
        rows = self.stretches
        # Rows trade only within their side of each split, which keeps the sides apart.
        sides = np.array([np.isin(np.arange(len(rows)), s) for fold in self.folds for s in fold])
        side = np.unique(sides, axis=1, return_inverse=True)[1]
        order = np.arange(len(rows))
        for each in np.unique(side):
            order[side == each] = rng.permutation(order[side == each])
        return replace(
            self,
            description=f"{self.description}, with labels shuffled between homes and days",
            stretches=replace(rows, unit=rows.unit[order], appliances_w=rows.appliances_w[order]),
        )


def synthetic_data(homes: int = 1000, seed: int = 0, timezone: str = "UTC") -> AuditData:
    """Audit the paper's nine appliances on two days each of this many synthetic homes."""
    if not STREETS <= homes <= MAX_HOMES:
        raise InputError(f"an audit takes {STREETS} to {MAX_HOMES:,} synthetic homes, not {homes}")
    town, names = Town(seed, timezone), list(PAPER_APPLIANCES)
    stretches, fold = town.targets(homes, names)
    owners = np.isfinite(stretches.appliances_w[fold.test, 0]).sum(axis=0)
    note = (
        f"The adversary learns from {len(fold.train) + len(fold.check)} synthetic homes and is "
        f"scored on {len(fold.test)} others, on other dates and among other neighbours. Each "
        "appliance is scored on the homes that own one. Ratings are the paper's, such as 3 kW for "
        "a car charger; larger appliances are easier to find."
    )
    counts = dict(zip(names, owners.tolist(), strict=True))
    return AuditData(
        "synthetic homes", [note], names, counts, stretches, [fold], town.weeks(), town, 60 * homes
    )
