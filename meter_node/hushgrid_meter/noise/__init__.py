"""Exact integer noise from the operating system's generator. Nothing here can be seeded.

A scale is used exactly if its numerator and denominator are below 2⁴⁷. Any other is rounded up
to one that is, which only adds noise. Running time depends on the values drawn.
"""

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from hushgrid_meter.noise import kernels
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.mechanism import Noise

Scale = int | float | Fraction
Size = int | tuple[int, ...]

MAX_SCALE = 2**47
MAX_LOG_ODDS = 1000
MAX_SCORE = 2**61


@lru_cache(maxsize=256)
def _ratio(scale: Scale) -> tuple[int, int]:
    if not 0 < scale <= MAX_SCALE:
        raise InputError(f"the scale of the noise is {scale}; it must be above 0 and at most 2**47")
    exact = Fraction(scale.item() if isinstance(scale, np.generic) else scale)
    if max(exact.numerator, exact.denominator) <= MAX_SCALE:
        return int(exact.numerator), int(exact.denominator)
    denominator = MAX_SCALE // math.ceil(exact)
    return math.ceil(exact * denominator), denominator


def discrete_laplace(scale: Scale, size: Size = 1) -> NDArray[np.int64]:
    """Draw integers k with probability proportional to exp(-|k| / scale)."""
    out = np.empty(size, np.int64)
    kernels.fill_laplace(out.ravel(), *_ratio(scale))
    return out


def discrete_gaussian(sigma: Scale, size: Size = 1) -> NDArray[np.int64]:
    """Draw integers k with probability proportional to exp(-k² / 2σ²)."""
    out = np.empty(size, np.int64)
    kernels.fill_gaussian(out.ravel(), *_ratio(sigma))
    return out


def laplace_share(scale: Scale, shares: int, size: Size = 1) -> NDArray[np.int64]:
    """Draw differences of Pólya variables, any `shares` of which sum to one discrete Laplace."""
    if not 1 <= shares <= MAX_SCALE:
        raise InputError(f"noise cannot be split into {shares} shares")
    out = np.empty(size, np.int64)
    kernels.fill_shares(out.ravel(), *_ratio(scale), shares)
    return out


def draw_noise(noise: Noise, interval_s: int, alpha: int, size: Size) -> NDArray[np.int64]:
    """Draw what meters add to readings: full noise, or a share of it under distributed trust."""
    if noise.mechanism == "none":
        return np.zeros(size, np.int64)
    if noise.mechanism == "gaussian":
        return discrete_gaussian(noise.gaussian_share_wh(interval_s, alpha), size)
    if noise.shares(alpha) > 1:
        return laplace_share(noise.scale_wh(interval_s), alpha, size)
    return discrete_laplace(noise.scale_wh(interval_s), size)


def exponential_mechanism(
    scores: NDArray[np.int64], scale: Scale, max_log_odds: int = MAX_LOG_ODDS
) -> NDArray[np.int64]:
    """Choose a column of each row, with probability proportional to exp(score / scale).

    A score more than `max_log_odds` scales below its row's best is raised to that level. If a
    change in the data moves no two scores of a row apart by more than d, it costs ε = d / scale.
    """
    scores = np.asarray(scores)
    if scores.ndim != 2 or scores.shape[1] == 0 or scores.dtype.kind not in "iub":
        raise InputError("scores must be integers, with a row for each choice to be made")
    if scores.size and not -MAX_SCORE <= int(scores.min()) <= int(scores.max()) <= MAX_SCORE:
        raise InputError("scores must lie within ±2**61")
    if not 1 <= max_log_odds <= MAX_LOG_ODDS:
        raise InputError(f"max_log_odds must be from 1 to {MAX_LOG_ODDS}")
    scores = np.ascontiguousarray(scores, np.int64)
    out = np.empty(len(scores), np.int64)
    gaps = scores.max(axis=1, keepdims=True) - scores
    kernels.fill_choices(out, gaps, *_ratio(scale), max_log_odds)
    return out
