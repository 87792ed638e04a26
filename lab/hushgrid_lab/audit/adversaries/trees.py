"""Gradient-boosted trees: a strong adversary that needs no torch, and the clock baseline."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from hushgrid_lab.audit.adversaries.features import (
    excess_w,
    programme,
    pulses,
    surroundings,
    usual_w,
)
from hushgrid_lab.audit.adversaries.interface import (
    Examples,
    Guess,
    Guesser,
    Seen,
    Windows,
    sample,
)
from hushgrid_lab.audit.data import Watts

Describe = Callable[[Seen, Windows], Watts]

# The most windows that one appliance learns from: on, off while much else runs, and other.
_WINDOWS = np.array([6000, 10_000, 5000])
_CLOCK_WINDOWS = np.array([8000, 0, 16_000])
_FEWEST = 10
_FINE_MINUTES = 10  # Single runs of an appliance have no shape in longer windows.
_LEVELS = 63


class _Lesson(NamedTuple):
    """Sampled windows. Each stands for `weight` windows of the whole."""

    features: Watts
    on: NDArray[np.bool_]
    power_w: Watts
    weight: NDArray[np.float64]


def train(examples: Examples, check: Examples, rng: np.random.Generator) -> Guesser:
    usual = usual_w(examples.seen)

    def describe(seen: Seen, windows: Windows) -> Watts:
        columns = [seen.clock(windows), *surroundings(seen, usual, windows)]
        if seen.sigma_minutes <= _FINE_MINUTES:
            columns += [pulses(seen, windows), *programme(seen, windows)]
        return np.column_stack(columns)

    return _boost(describe, examples, check, rng, _WINDOWS, leaves=24)


def train_on_clock(examples: Examples, check: Examples, rng: np.random.Generator) -> Guesser:
    """Guess from the hour, the weekend and the season, without looking at the release."""
    return _boost(Seen.clock, examples, check, rng, _CLOCK_WINDOWS, leaves=6)


def train_on_hour(examples: Examples, check: Examples, rng: np.random.Generator) -> Guesser:
    """Guess from the hour alone, which does better where the season only misleads."""
    return _boost(lambda seen, at: seen.clock(at)[:, :2], examples, check, rng, _CLOCK_WINDOWS, 6)


def _boost(
    describe: Describe,
    examples: Examples,
    check: Examples,
    rng: np.random.Generator,
    most: NDArray[np.int64],
    leaves: int,
) -> Guesser:
    lessons = _lessons(describe, examples, most, rng)
    exams = _lessons(describe, check, most // 2, rng)
    # Models this small gain little from threads, which spin on a busy machine.
    with threadpool_limits(1):
        models = [
            _Hurdle(lesson, exam, leaves) for lesson, exam in zip(lessons, exams, strict=True)
        ]

    def guess(seen: Seen, windows: Windows) -> Guess:
        features = describe(seen, windows).astype(np.float64)
        with threadpool_limits(1):
            guesses = np.array([model.guess(features) for model in models], np.float32)
        return Guess(guesses[:, 0].T, guesses[:, 1].T)

    return guess


def _lessons(
    describe: Describe, examples: Examples, most: NDArray[np.int64], rng: np.random.Generator
) -> list[_Lesson]:
    """Sample each appliance's windows, favouring those that are easy to get wrong."""
    excess = excess_w(examples.seen)
    busy = excess > np.quantile(excess[:, :: -(-excess.shape[1] // 100)], 0.85)
    picks, weights = [], []
    for column in range(examples.on.shape[2]):
        on = examples.on[..., column].copy()
        off = np.isfinite(examples.power_w[..., column]) & ~on
        kinds = on, off & busy, off & ~busy
        parts = [sample(kind, count, rng) for kind, count in zip(kinds, most, strict=True)]
        sizes = np.array([len(rows) for rows, _ in parts])
        picks.append(np.concatenate(parts, axis=1))
        weights.append(np.repeat(np.count_nonzero(kinds, (1, 2)) / np.maximum(sizes, 1), sizes))
    rows, columns = np.concatenate(picks, axis=1)
    described = _coarse(describe(examples.seen, (rows, columns)))
    features = np.split(described, np.cumsum([*map(len, weights)]))
    return [
        _Lesson(features[a], examples.on[(*at, a)], examples.power_w[(*at, a)], weights[a])
        for a, at in enumerate(picks)
    ]


def _coarse(features: Watts) -> Watts:
    """Snap to a few quantiles. scikit-learn's own binning of weighted samples is far slower."""
    columns = features.T.copy()
    for column in columns if len(features) else ():
        some = np.sort(column[:: len(column) // 4000 + 1])
        some = some[some != 0]  # Zero often means "none", and would use up the levels.
        ranks = np.linspace(0, len(some) - 1, _LEVELS - 1 if len(some) else 0).astype(int)
        levels = np.union1d(some[ranks], [0])
        column[:] = levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, column)]
    return columns.T


class _Hurdle:
    """One model says whether an appliance is on, and another how much it then draws."""

    def __init__(self, lesson: _Lesson, exam: _Lesson, leaves: int) -> None:
        def fitted(model: Any, rows: Callable[[_Lesson], tuple[Any, Any, Any]]) -> Any:
            features, targets, weights = rows(exam)
            stops = len(targets) >= _FEWEST and len(np.unique(targets)) > 1
            model.set_params(
                max_leaf_nodes=leaves, max_bins=_LEVELS, l2_regularization=1.0, random_state=0,
                early_stopping=stops, n_iter_no_change=5, max_features=0.4,
            )  # fmt: skip
            held_out = {"X_val": features, "y_val": targets, "sample_weight_val": weights}
            return model.fit(*rows(lesson), **(held_out if stops else {}))

        on, off = lesson.on, ~lesson.on
        ons, offs = lesson.weight[on].sum() + 0.5, lesson.weight[off].sum() + 0.5
        self._off_w = lesson.weight[off] @ lesson.power_w[off] / offs
        self._logit = np.log(ons / offs)
        self._whether = self._how_much = None
        if min(on.sum(), off.sum()) >= _FEWEST:
            # A rare appliance is made less rare for learning, and its odds are put back after.
            boost = max(offs / ons / 8, 1)
            self._logit = -np.log(boost)
            scale = len(on) / (offs + boost * ons)
            self._whether = fitted(
                HistGradientBoostingClassifier(learning_rate=0.2, max_iter=90, tol=2e-4),
                lambda each: (
                    each.features,
                    each.on,
                    each.weight * np.where(each.on, boost, 1) * scale,
                ),
            )
        if on.sum() >= _FEWEST:
            self._how_much = fitted(
                HistGradientBoostingRegressor(learning_rate=0.3, max_iter=12),
                lambda each: (each.features[each.on], each.power_w[each.on], None),
            )

    def guess(self, features: NDArray[np.float64]) -> tuple[Any, Any]:
        logit = np.full(len(features), self._logit)
        if self._whether is not None:
            logit += self._whether.decision_function(features)
        chance = expit(logit)
        on_w = 0 if self._how_much is None else self._how_much.predict(features)
        return chance, chance * on_w + (1 - chance) * self._off_w
