"""The best estimate of each group's load from its noisy sums. Post-processing costs no privacy.

Each window is first predicted from everything except its own sum: the windows beside it, the same
time on other days, and the other groups. Its noise is independent of all those, so least squares
on the noisy sums finds the weights that it would find on the true ones. What the prediction misses
beyond the known noise is the load's own variance, and the estimate lies between prediction and sum
in the ratio of the two variances.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hushgrid_protocol.units import DAY_S

Floats = NDArray[np.floating[Any]]

_Z_95 = 1.96
_DAYS = 14  # How far either way a window looks for the same time of day.
_BATCH = 16_384  # Groups are taken in batches of about this many windows, which stay in cache.
_REFIT = 24  # From the past only, the weights are refitted after this many windows.
_TINY = 1e-9

# Chosen on the first half of London's 2013 and the first three Swiss weeks.
_HOME_SPREAD = 1.5  # The variance between homes is their mean² now, plus this × its usual value.
_RIDGE = 30.0
_PEAK = 6.0  # Sums beyond this many times a group's mean size are capped for fitting.
_SPIKE = 3.5  # A miss of more SDs than this is taken to be real load.
_VARIES = 0.5  # The relative SD of the load's variance, from hour to hour.
_FEW = 8.0  # With about this few windows, the prediction is trusted no more than the sum.


class Estimate(NamedTuple):
    """Each whole group's load and its standard error. Both are NaN where nothing was released."""

    wh: Floats
    sd_wh: Floats

    @property
    def low_wh(self) -> Floats:
        """The lower edge of the 95% band."""
        return self.wh - _Z_95 * self.sd_wh

    @property
    def high_wh(self) -> Floats:
        return self.wh + _Z_95 * self.sd_wh


def estimate_load(
    energy_wh: ArrayLike,
    noise_sd_wh: ArrayLike,
    readings: ArrayLike,
    expected: ArrayLike,
    *,
    window_s: int,
    interval_s: int,
    past_only: bool = False,
    fleet: tuple[ArrayLike, ArrayLike] | None = None,
) -> Estimate:
    """Estimate loads from decrypted sums [groups, windows], which are NaN where there is none.

    The other arrays broadcast against the sums; `expected` is the readings in a complete window.
    With `past_only`, a column depends on no later one. When only some groups are passed, `fleet`
    gives each window's energy and readings over all groups, those passed included. A group's
    estimate is then the same whichever others are passed with it.
    """
    energy, noise_sd, count, whole = np.broadcast_arrays(
        *(np.atleast_2d(np.asarray(a, float)) for a in (energy_wh, noise_sd_wh, readings, expected))
    )
    seen = np.isfinite(energy) & (count > 0)
    result = Estimate(np.full(seen.shape, np.nan), np.full(seen.shape, np.nan))
    if not seen.any():
        return result
    energy, count = np.where(seen, energy, 0), np.where(seen, count, 0)
    fleet_wh, fleet_count = (energy.sum(0), count.sum(0)) if fleet is None else fleet
    view = _View(DAY_S // window_s if DAY_S % window_s == 0 else 1, past_only)

    batch = max(1, _BATCH // seen.shape[1])
    for first in range(0, len(seen), batch):
        rows = slice(first, first + batch)
        own = seen[rows]
        scale = np.maximum(whole[rows] / np.maximum(count[rows], 1), 1)
        others = np.asarray(fleet_count) - count[rows]
        others_wh = (np.asarray(fleet_wh) - energy[rows]) / np.maximum(others, 1)
        load, variance = _denoise(
            _Series(energy[rows] * scale, own),
            np.where(own, noise_sd[rows] * scale, 0) ** 2,
            _Series(np.where(others > 0, others_wh, 0), others > 0),
            view,
        )
        # Absent homes tend to stay absent, so smoothing does not reduce the doubt about them.
        if (scale[own] > 1).any():
            homes = np.maximum(whole[rows] * interval_s / window_s, 1)
            variance += (scale - 1) / homes * (load**2 + _HOME_SPREAD * view.mean(load**2, own))
        np.copyto(result.wh[rows], load, where=own)
        np.copyto(result.sd_wh[rows], np.sqrt(variance), where=own)
    return result


class _Series(NamedTuple):
    """Values [groups, windows] that are zero wherever they were not seen."""

    wh: Floats
    seen: NDArray[np.bool_]


@dataclass(frozen=True)
class _View:
    """Which windows an estimate may look at."""

    per_day: int
    past_only: bool

    def near(self, values: Floats, reach: int, stride: int = 1) -> Floats:
        """Sum the values 1 to `reach` strides away along the last axis."""
        *lead, length = values.shape
        if reach <= _DAYS:
            total = np.zeros_like(values)
            for lag in range(stride, min(stride * reach + 1, length), stride):
                total[..., lag:] += values[..., :-lag]
                if not self.past_only:
                    total[..., :-lag] += values[..., lag:]
            return total
        reach = min(reach, length)  # Long reaches have a stride of 1, and use running sums.
        running = np.zeros((*lead, length + 2 * reach + 1))
        np.cumsum(values, axis=-1, dtype=float, out=running[..., reach + 1 : -reach])
        running[..., -reach:] = running[..., -reach - 1, None]
        until = (
            running[..., reach : -reach - 1] if self.past_only else running[..., -length:] - values
        )
        return np.asarray(until - running[..., :length], values.dtype)

    def total(self, values: Floats) -> Floats:
        """Sum each window with those of the weeks around it."""
        return values + self.near(values, max(7 * self.per_day, 200))

    def mean(self, values: Floats, seen: NDArray[np.bool_]) -> Floats:
        """Average over the same weeks. The values must be zero where they were not seen."""
        count = np.maximum(self.total(seen.astype(values.dtype)), 1)
        return np.asarray(self.total(values) / count)


class _Context:
    """What surrounds each window of a series. Only `size` and `capped` hold the window itself."""

    def __init__(self, series: _Series, view: _View) -> None:
        wh = series.wh.astype(np.float32)
        self.size = view.mean(np.abs(wh), series.seen) + _TINY
        self.capped = np.clip(wh, -_PEAK * self.size, _PEAK * self.size)
        pair = np.stack([self.capped, series.seen], dtype=np.float32)
        day_wh, day_count = view.near(pair, max(view.per_day, 8))
        self.level = day_wh / np.maximum(day_count, 1)
        self.usable = series.seen & (day_count > 0)
        sums = [view.near(pair, reach) for reach in (1, 2, 5)] + [view.total(pair) - pair]
        if view.per_day > 1:
            other_days = view.near(pair, _DAYS, view.per_day)
            reaches = [reach for reach in (1, 2, 5) if reach < view.per_day]
            sums += [other_days] + [view.near(other_days, reach) for reach in reaches]
        self.features = [(total - self.level * n) / np.maximum(n, 1) for total, n in sums]


def _denoise(series: _Series, noise: Floats, others: _Series, view: _View) -> tuple[Floats, Floats]:
    """Return the estimate and its variance, given the variance of the noise."""
    if not noise.any():
        return series.wh, noise
    own = _Context(series, view)
    features = own.features
    if others.seen.any():
        rest = _Context(others, view)
        ratio = own.size / rest.size
        theirs = [*rest.features, (rest.capped - rest.level) * rest.usable]
        features = features + [feature * ratio for feature in theirs]

    weight = own.usable / (noise + (own.size / 10) ** 2 + _TINY)
    predicted = own.level + _regress(own.capped - own.level, features, weight, view)
    shape = (np.abs(predicted) + 1.5 * own.size) ** 2 + _TINY  # Busy hours vary more.
    spread = _load_variance(own.capped - predicted, noise, shape, own.usable, view)

    miss = series.wh - predicted
    spread = np.maximum(spread, (miss / _SPIKE) ** 2 - noise)
    share = own.usable * noise / (spread + noise + _TINY)
    return series.wh - share * miss, (1 - share) * noise


def _regress(target: Floats, features: list[Floats], weight: Floats, view: _View) -> Floats:
    """Fit each group's target by weighted ridge regression."""
    groups, length = target.shape
    span = _REFIT if view.past_only else length
    blocks, width = -(-length // span), len(features)
    table = np.zeros((width + 2, groups, blocks * span), np.float32)
    table[..., :length] = [*features, target, np.sqrt(weight)]
    by_block = table.reshape(-1, groups, blocks, span).transpose(1, 2, 0, 3)
    weighted = by_block[..., :-1, :] * by_block[..., -1:, :]
    gram = (weighted @ weighted.mT).astype(float)
    if view.past_only:
        gram = np.concatenate([np.zeros_like(gram[:, :1]), gram[:, :-1].cumsum(axis=1)], axis=1)
    normal, diagonal = gram[..., :width, :width], np.arange(width)
    normal[..., diagonal, diagonal] *= 1 + 1e-5  # Outweighs the rounding of 32-bit products.
    normal[..., diagonal, diagonal] += _RIDGE
    fit = np.linalg.solve(normal, gram[..., :width, width:]).astype(np.float32)
    fitted: Floats = fit.mT @ by_block[..., :width, :]
    return fitted.reshape(groups, -1)[:, :length]


def _load_variance(
    miss: Floats, noise: Floats, shape: Floats, usable: NDArray[np.bool_], view: _View
) -> Floats:
    """Estimate the variance of the true load about its prediction.

    It is `shape` times a factor for the weeks around, and another for the hour. The first is
    raised by its standard error, which also makes up for the regression having seen these misses.
    """
    square = miss**2
    terms = np.stack([np.ones_like(miss), square, noise, shape], dtype=np.float32) * usable
    count, squares, noises, shapes = view.total(terms).astype(float)
    error = np.maximum(squares, noises) * np.sqrt(2 / np.maximum(count, 1))
    variance: Floats = (np.maximum(squares - noises, 0) + error) * shape / (shapes + _TINY)

    both = variance + noise + _TINY
    signal = usable * variance / both
    evidence = np.stack([(square / both - 1) * signal, signal**2], dtype=np.float32)
    other_days = view.near(evidence, _DAYS, view.per_day)
    pull, weight = other_days + view.near(other_days, 1) + view.near(evidence, 2)
    variance *= np.maximum(1 + pull / (weight + 2 / _VARIES**2), 0.25)
    variance += _FEW * noise / np.maximum(count - 1, _TINY)
    return variance
