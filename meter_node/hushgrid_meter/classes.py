"""A home's sensitivity factors, and its private choice of a privacy class."""

from fractions import Fraction
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from hushgrid_meter.noise import exponential_mechanism
from hushgrid_meter.readings import Block
from hushgrid_protocol.classes import CLASS_EPSILON, FACTORS, Classes
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.profile import wall_clock_s
from hushgrid_protocol.units import DAY_S, HOUR_S

Floats = NDArray[np.float64]


def _ratio(top: NDArray[Any], bottom: NDArray[Any]) -> Floats:
    """Divide, with zero for a home that has nothing to divide by."""
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom > 0)  # type: ignore[no-any-return]


def _mean(values: Floats, known: NDArray[Any]) -> Floats:
    return _ratio((values * known).sum(axis=1), known.sum(axis=1))


def _quantile(values: Floats, known: NDArray[np.bool_], share: float) -> Floats:
    """Like `numpy.nanquantile` by rows, which loops over them in Python."""
    counts = known.sum(axis=1)
    ordered = np.sort(np.where(known, values, np.inf))
    return np.where(counts > 0, ordered[np.arange(len(counts)), (counts * share).astype(int)], 0)


def sensitivity_factors(block: Block, zone: ZoneInfo) -> Floats:
    """Return each row's `FACTORS`, from hourly power so that any meter's can be compared.

    Export counts as activity, like import. Missing hours are left out, not taken for zero.
    """
    if block.present.shape[1] == 0:
        return np.zeros((len(block.present), len(FACTORS)))
    hours = np.arange(0, block.present.shape[1], -(-HOUR_S // block.step_s))
    covered_s = np.add.reduceat(block.present, hours, axis=1, dtype=np.int64) * block.step_s
    net_w = _ratio(np.add.reduceat(block.net_wh, hours, axis=1) * float(HOUR_S), covered_s)
    power_w, known = abs(net_w), covered_s > 0
    mean_w = _mean(power_w, known)
    day, clock_s = np.divmod(wall_clock_s(block.starts_s[hours], zone), DAY_S)

    def share(first_hour: int, last_hour: int) -> Floats:
        inside = (first_hour * HOUR_S <= clock_s) & (clock_s < last_hour * HOUR_S)
        return _ratio(_mean(power_w, known & inside), mean_w) * (last_hour - first_hour) / 24

    days = np.flatnonzero(np.diff(day, prepend=day[0] - 1))
    daily_hours = np.add.reduceat(known, days, axis=1, dtype=np.int64)
    daily_w = _ratio(np.add.reduceat(power_w, days, axis=1), daily_hours)
    steps_w = abs(net_w - np.roll(net_w, 1, axis=1))
    stepped = known & np.roll(known, 1, axis=1) & (hours > 0)
    factors = {
        "mean_w": mean_w,
        "peak_to_mean": _ratio(_quantile(power_w, known, 0.99), mean_w),
        "night_share": share(0, 6),
        "evening_share": share(17, 23),
        "daily_variation": _ratio(_mean((daily_w.T - mean_w).T ** 2, daily_hours) ** 0.5, mean_w),
        "step_w": _quantile(steps_w, stepped, 0.95),
        # The share of use above the base load, which goes when the people do.
        "absence_visibility": _ratio(mean_w - _quantile(power_w, known, 0.1), mean_w).clip(0),
    }
    return np.column_stack([factors[name] for name in FACTORS])


def nearest_class(classes: Classes, factors: Floats) -> NDArray[np.intp]:
    """Return the index of each home's nearest centre. This is not private."""
    centres = np.log1p([entry.centre for entry in classes.classes])
    offsets = (np.log1p(factors)[:, None] - centres) * classes.weights
    return np.asarray((offsets**2).sum(axis=2).argmin(axis=1))


def choose_classes(
    classes: Classes, block: Block, zone: ZoneInfo, floor: Noise | None = None
) -> list[str]:
    """Choose each row's class with the exponential mechanism. Store it: each call costs ε again.

    Factors such as the peak have no useful sensitivity, so the score is 1 for the nearest class
    and 0 for the others. A choice then costs `CLASS_EPSILON` whatever the home or the centres,
    or the ε of the meter's `floor` if that is less.
    """
    nearest = nearest_class(classes, sensitivity_factors(block, zone))
    names = classes.names
    scores = np.eye(len(names), dtype=np.int64)[nearest]
    epsilon = Fraction(CLASS_EPSILON)
    if floor:
        epsilon = min(epsilon, floor.epsilon)
    return [names[index] for index in exponential_mechanism(scores, 1 / epsilon)]
