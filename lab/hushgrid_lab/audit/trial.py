"""One adversary, trained afresh and scored at one point of the sweep."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from hushgrid_lab.audit import scores
from hushgrid_lab.audit.adversaries import Adversary, Examples, Guess, Guesser, Seen
from hushgrid_lab.audit.adversaries.interface import Windows, sample
from hushgrid_lab.audit.data import DAY_MINUTES, AuditData, Fold, Ints
from hushgrid_lab.audit.results import Cell, Example, Point, Record
from hushgrid_lab.audit.scores import Floats
from hushgrid_lab.audit.views import rows_of
from hushgrid_protocol.errors import InputError

_CHECK_WINDOWS = 40_000
_EXAMPLES = 4


class Trial(Record):
    cells: list[Cell]
    examples: list[Example]


class Attack(NamedTuple):
    """`scores.moments` for each appliance and stretch, and a day of guesses for a few."""

    with_home: Floats
    without_home: Floats
    days_w: dict[tuple[int, int], list[float]]


def attack(adversary: Adversary, data: AuditData, real: Examples, absent: Seen | None) -> Attack:
    """Train on each fold, choose thresholds on its check rows, and guess its test rows."""
    count = len(data.stretches)
    sums = np.zeros((2, len(data.appliances), count, scores.MOMENTS))
    days_w = {}
    for number, fold in enumerate(data.folds):
        rng = np.random.default_rng([data.town.seed, number])
        checked = _windows(real, fold.check, _CHECK_WINDOWS, rng)
        tested = _windows(real, fold.test, data.scored_windows, rng)
        if not len(tested[0]):
            continue
        guesser = adversary(rows_of(real, fold.train), rows_of(real, fold.check), rng)
        known, on = np.isfinite(real.power_w[checked]).T, real.on[checked].T
        score = _ask(guesser, real.seen, checked, len(on)).score.T
        thresholds = [
            scores.best_threshold(s[k], o[k]) for s, o, k in zip(score, on, known, strict=True)
        ]
        true_w, on = real.power_w[tested].T, real.on[tested].T
        for side, seen in enumerate([real.seen] if absent is None else [real.seen, absent]):
            guess = _ask(guesser, seen, tested, len(on))
            for column, k in enumerate(np.isfinite(true_w)):
                said = guess.score[k, column] >= thresholds[column]
                truth, guessed_w = on[column, k], guess.power_w[k, column]
                sums[side, column] += scores.moments(
                    tested[0][k], count, truth, said, true_w[column, k], guessed_w
                )
        day = np.arange(DAY_MINUTES // real.seen.sigma_minutes)
        for column, row in _example_rows(data, fold) if absent is not None else ():
            guess = _ask(guesser, real.seen, (np.full_like(day, row), day), len(on))
            days_w[column, row] = np.rint(guess.power_w[:, column]).tolist()
    return Attack(sums[0], sums[1], days_w)


def judge(
    model: str, point: Point, found: Attack, clocks: list[Attack], data: AuditData, real: Examples
) -> Trial:
    cells, examples = [], {}
    for column, name in enumerate(data.appliances):
        sums = found.with_home[column], found.without_home[column]
        by_clock = [clock.with_home[column] for clock in clocks]
        if figures := scores.score(*sums, by_clock, data.stretches, data.town.seed):
            cells.append(
                Cell(**dict(point), model=model, appliance=name, homes=data.homes[name], **figures)
            )
    for (column, row), guessed_w in found.days_w.items():
        true_w = np.rint(real.power_w[row, : len(guessed_w), column]).tolist()
        examples[column] = Example(
            **dict(point),
            model=model,
            appliance=data.appliances[column],
            true_w=[None if np.isnan(power_w) else power_w for power_w in true_w],
            guessed_w=guessed_w,
        )
    return Trial(cells=cells, examples=list(examples.values()))


def _windows(real: Examples, rows: Ints, most: int, rng: np.random.Generator) -> Windows:
    picked, columns = sample(np.einsum("rwa->rw", np.isfinite(real.power_w[rows])), most, rng)
    return rows[picked], columns


def _ask(guesser: Guesser, seen: Seen, windows: Windows, appliances: int) -> Guess:
    """Show the guesser only the rows that it is asked about, and check its answer."""
    rows, renumbered = np.unique(windows[0], return_inverse=True)
    part = Seen(seen.power_w[rows], seen.day[rows], seen.sigma_minutes)
    guess = Guess(*map(np.asarray, guesser(part, (renumbered, windows[1]))))
    shape = len(renumbered), appliances
    if any(values.shape != shape or not np.isfinite(values).all() for values in guess):
        raise InputError(f"an adversary's guess must be two finite arrays of shape {shape}")
    return guess


def _example_rows(data: AuditData, fold: Fold) -> Iterator[tuple[int, int]]:
    """Yield some appliances, each with a test row of middling use. Scores play no part."""
    usual = ("kettle", "microwave", "dishwasher", "refrigerator", "electric_vehicle")
    for name in [name for name in usual if name in data.appliances][:_EXAMPLES]:
        column = data.appliances.index(name)
        energy = data.stretches.appliances_w[fold.test, :DAY_MINUTES, column].sum(axis=1)
        used = np.flatnonzero(energy > 0)
        if len(used):
            yield column, int(fold.test[used[np.argsort(energy[used])[len(used) * 2 // 3]]])
