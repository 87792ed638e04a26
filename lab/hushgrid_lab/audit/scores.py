"""F1 and Pearson's ρ beside their baselines, with intervals from a paired bootstrap."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushgrid_lab.audit.data import Ints, Stretches, Watts
from hushgrid_lab.audit.results import DETECTABLE, LEAK_MARGIN, Interval

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

RESAMPLES = 400
MOMENTS = 9


def best_threshold(score: Watts, on: Flags) -> float:
    """Return the score from which saying "on" gives the highest F1."""
    if not on.any():
        return np.inf
    order = np.argsort(-score)
    ranked = score[order]
    f1 = 2 * np.cumsum(on[order]) / (np.arange(1, len(on) + 1) + on.sum())
    f1[:-1][ranked[:-1] == ranked[1:]] = 0  # A threshold cannot part equal scores.
    return -np.inf if f1.argmax() == len(on) - 1 else float(ranked[f1.argmax()])


def moments(
    rows: Ints, count: int, on: Flags, said: Flags, true_w: Watts, guess_w: Watts
) -> Floats:
    """Sum, for each of `count` rows, all that F1 and ρ need of its windows."""
    x, y = true_w.astype(np.float64), guess_w.astype(np.float64)
    terms = (None, on, said, on & said, x, y, x * x, y * y, x * y)
    return np.column_stack([np.bincount(rows, term, count) for term in terms])


def resampled(blocks: Ints, seed: int) -> Floats:
    """Return rows' weights: first all ones, then as if their blocks were drawn again."""
    distinct, block = np.unique(blocks, return_inverse=True)
    chances = np.full(len(distinct), 1 / len(distinct))
    drawn = np.random.default_rng(seed).multinomial(len(distinct), chances, RESAMPLES)
    return np.vstack([np.ones(len(blocks)), drawn[:, block]])


def interval(values: Floats) -> Interval:
    """Return the 95% interval of a figure under the weights of `resampled`."""
    low, high = np.nanquantile(values, [0.025, 0.975])
    return rounded(low), rounded(high)


def rounded(value: Any) -> float:
    return round(float(value), 4) + 0.0


def _metrics(sums: Floats, weights: Floats, unit: Ints) -> Floats:
    """Return F1, ρ and the F1 of "always on" for each weighting, averaged over the units."""
    total, units = np.zeros((3, len(weights))), np.zeros(len(weights))
    for each in np.unique(unit):
        n, on, said, hits, x, y, xx, yy, xy = (weights[:, unit == each] @ sums[unit == each]).T
        spreads = np.maximum(n * xx - x * x, 0), np.maximum(n * yy - y * y, 0)
        varies = (spreads[0] > 1e-9 * n * xx) & (spreads[1] > 1e-9 * n * yy)
        with np.errstate(invalid="ignore", divide="ignore"):
            pearson = np.where(varies, (n * xy - x * y) / np.sqrt(spreads[0] * spreads[1]), 0)
            total += np.where(on > 0, [2 * hits / (on + said), pearson, 2 * on / (on + n)], 0)
        units += on > 0
    return total / np.where(units, units, np.nan)


def score(
    model: Floats, without_home: Floats, clocks: list[Floats], rows: Stretches, seed: int
) -> dict[str, Any] | None:
    """Turn sets of `moments` into a cell's figures, or None if the appliance never ran.

    Rows of one date share their weather and neighbours, so whole dates are resampled.
    """
    scored = model[:, 0] > 0
    if not model[:, 1].any():
        return None
    weights = resampled(rows.block[scored], seed)
    (f1, pearson, always_on), (absent_f1, absent_pearson, _), *by_clock = (
        _metrics(sums[scored], weights, rows.unit[scored])
        for sums in (model, without_home, *clocks)
    )
    clock_f1, clock_pearson, _ = np.max(by_clock, axis=0)
    baseline_f1, baseline_pearson = np.maximum(always_on, clock_f1), np.maximum(clock_pearson, 0)
    ranged = {
        "f1": f1,
        "pearson": pearson,
        "advantage_f1": f1 - baseline_f1,
        "advantage_pearson": pearson - baseline_pearson,
        "exposure_f1": f1 - np.maximum(baseline_f1, absent_f1),
        "exposure_pearson": pearson - np.maximum(baseline_pearson, absent_pearson),
    }
    plain = {
        "baseline_f1": baseline_f1,
        "baseline_pearson": baseline_pearson,
        "always_on_f1": always_on,
        "clock_f1": clock_f1,
        "without_home_f1": absent_f1,
        "without_home_pearson": absent_pearson,
    }
    detectable = bool(f1[0] > DETECTABLE and pearson[0] > DETECTABLE)
    exposures = ranged["exposure_f1"], ranged["exposure_pearson"]
    return {
        **{name: rounded(values[0]) for name, values in (ranged | plain).items()},
        **{f"{name}_interval": interval(values) for name, values in ranged.items()},
        "detectable": detectable,
        "leaks": detectable and any(e[0] >= LEAK_MARGIN and interval(e)[0] > 0 for e in exposures),
    }
