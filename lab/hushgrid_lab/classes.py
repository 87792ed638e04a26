"""Zhan et al.'s scheme: sort a consenting sample into privacy classes, and give each its noise."""

import math
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans

from hushgrid_meter.classes import Floats, sensitivity_factors
from hushgrid_meter.readings import Source
from hushgrid_protocol.classes import CLASS_EPSILON, FACTORS, MAX_CLASSES, Classes, PrivacyClass
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.mechanism import MIN_EPSILON, Noise
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.units import HOUR_S, WEEK_S, round_up

_MEAN, _STEP, _ABSENCE = map(FACTORS.index, ("mean_w", "step_w", "absence_visibility"))
_RUNGS = 20  # ε is recommended in twentieths of the floor's.


@dataclass(frozen=True)
class ClassStudy:
    """The classes, and the sample behind them. Only `classes` is meant to be published."""

    classes: Classes
    settings: Settings
    max_error: float
    meters: list[str] = field(repr=False)
    factors: Floats = field(repr=False)
    nearest: NDArray[np.intp] = field(repr=False)
    expected_homes: list[float]  # Of the sample, once each meter has chosen privately.
    errors: list[float]  # The noise in a group's window total, over that total.
    left_out: int  # Homes with no use at all.


def chance_of_nearest(k: int) -> float:
    """Return the probability that a meter's private choice is its nearest class of k."""
    return 1 / (1 + (k - 1) * math.exp(-CLASS_EPSILON))


def fit_classes(
    source: Source,
    settings: Settings,
    *,
    k: int | None = None,
    max_error: float | None = None,
    seed: int = 0,
) -> ClassStudy:
    """Fit classes whose noise is never weaker than `settings.noise`, the meters' floor.

    Without `k`, there are three classes if each would fill a group from this sample, else two.
    Without `max_error`, the target is what the floor gives an average group, and at least 10%.
    """
    if settings.noise.mechanism == "none":
        raise InputError("classes recommend noise, so the floor cannot be --mechanism none")
    if max_error is not None and not 0 < max_error <= 1:
        raise InputError(f"--max-error is {max_error}; give a share above 0, such as 0.1 for 10%")
    if k is not None and not 1 <= k <= MAX_CLASSES:
        raise InputError(f"--k is {k}; there can be from 1 to {MAX_CLASSES} classes")
    every = _typical_factors(source, settings)
    used = every[:, _MEAN] > 0
    factors = every[used]
    different = len(np.unique(factors, axis=0))
    if not different:
        raise InputError("no home in the sample uses any energy, so there is nothing to sort")
    if different < (k or 2):
        raise InputError(
            f"{k or 2} classes need as many homes that differ and use energy, "
            f"but the sample has {different}; give more homes or a smaller --k"
        )
    logs = np.log1p(factors)
    spread = logs.std(axis=0)
    weights = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-6)
    for count in [k] if k else [min(3, different), 2]:
        labels = KMeans(count, n_init=10, random_state=seed % 2**32).fit_predict(logs * weights)
        centres = np.expm1([logs[labels == index].mean(axis=0) for index in range(count)])
        order = centres[:, _MEAN].argsort()
        centres, nearest = centres[order], order.argsort()[labels]
        chances = np.where(np.eye(count)[nearest], 1, math.exp(-CLASS_EPSILON))
        chances *= chance_of_nearest(count)
        homes = chances.sum(axis=0)
        if homes.min() >= settings.group_size:
            break
    max_error = max_error or max(0.1, _error(settings, settings.noise, factors[:, _MEAN].mean()))
    entries, errors = [], []
    means_w = factors[:, _MEAN] @ chances / homes
    for number, (centre, mean_w) in enumerate(zip(centres, means_w, strict=True), 1):
        absent = centre[_ABSENCE] > np.median(factors[:, _ABSENCE])
        noise, why = _recommend(settings, max_error, mean_w, None if absent else centre[_STEP])
        name = f"{'absence' if absent else 'appliances'}-{number}"
        entries.append(PrivacyClass(name=name, why=why, centre=_short(centre), noise=noise))
        errors.append(_error(settings, noise, mean_w))
    return ClassStudy(
        Classes(weights=_short(weights), classes=tuple(entries)),
        settings,
        max_error,
        [name for name, kept in zip(source.meters, used, strict=True) if kept],
        factors,
        nearest,
        homes.tolist(),
        errors,
        int((~used).sum()),
    )


def _short(values: Floats) -> tuple[float, ...]:
    return tuple(float(f"{value:.4g}") for value in values)


def _typical_factors(source: Source, settings: Settings) -> Floats:
    """Average each home's factors over its weeks, since a meter chooses from about one week."""
    step_s = round_up(HOUR_S, source.step_s)
    week_s = round_up(WEEK_S, step_s)
    first_s = int(source.spans_s.min()) // step_s * step_s
    end_s = round_up(int(source.spans_s.max()), step_s)
    logs, hours = np.zeros((len(source.meters), len(FACTORS))), np.zeros((len(source.meters), 1))
    for start_s in range(first_s, end_s, week_s):
        block = source.read(start_s, min(start_s + week_s, end_s), step_s)
        read = block.present.sum(axis=1, keepdims=True)
        logs += read * np.log1p(sensitivity_factors(block, settings.zone))
        hours += read
    return np.expm1(logs / np.maximum(hours, 1))


def _error(settings: Settings, noise: Noise, mean_w: float) -> float:
    readings = settings.group_size * settings.sigma_s // settings.interval_s
    total_wh = readings * float(mean_w) * settings.interval_s / HOUR_S
    return noise.sum_sd_wh(settings.interval_s, settings.alpha, readings) / total_wh


def _recommend(
    settings: Settings, max_error: float, mean_w: float, step_w: float | None
) -> tuple[Noise, str]:
    """Hide a step of `step_w` as the floor hides its own, or with None hide as much as possible.

    At equal error, Laplace noise hides one reading better, and Gaussian noise hides a long
    stretch better, because its cost grows with the square root of the length.
    """
    floor = settings.noise

    def affordable(mechanism: str) -> list[Noise]:
        """List the choices within the error target, strongest first."""
        epsilons = (floor.epsilon * Fraction(rung, _RUNGS) for rung in range(1, _RUNGS + 1))
        noises = (
            floor.model_copy(update={"mechanism": mechanism, "epsilon": epsilon})
            for epsilon in epsilons
            if epsilon >= MIN_EPSILON
        )
        return [noise for noise in noises if _error(settings, noise, mean_w) <= max_error]

    if not (choices := affordable(floor.mechanism)):
        return floor, "Use is low, so the floor's noise already exceeds the error target."
    if step_w is None:
        strongest = (affordable("gaussian") or choices)[0]
        return strongest, "Absence shows clearly, so it gets all the noise that the target allows."
    step = f"Appliances step by about {float(f'{step_w:.2g}'):,.0f} W"
    enough = [n for n in choices if n.epsilon * step_w <= floor.epsilon * floor.sensitivity_w]
    if not enough:
        return choices[0], f"{step}; the error target allows no more noise than this."
    return enough[-1], f"{step}, which this hides at the floor's ε or better."
