"""Upper bounds on the privacy lost when `count` noisy sums each move by `shift_wh`.

dp-accounting composes the losses. It has no mechanism whose noise is a sum of Laplace draws, so
that one's loss distribution is built here. Every approximation errs towards a larger loss.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_TAIL_NATS = 45
_TAIL_MASS = 2 * math.exp(-_TAIL_NATS)
_MAX_OUTCOMES = 20_000
_MAX_DRAWS = 10**6  # Further noise is ignored.
_GRID_STEPS = 500
_MAX_CONVOLVED = 50_000  # Past this many sums, Chernoff's bound is close and far quicker.


class NoNoise:
    def epsilon(self, shift_wh: int, count: int, delta: float) -> float:
        return math.inf

    def advantage(self, shift_wh: int, count: int) -> float:
        """Bound the total variation distance: the best test's true minus false positive rate."""
        return 1.0


@dataclass(frozen=True)
class GaussianNoise:
    sd_wh: float

    def epsilon(self, shift_wh: int, count: int, delta: float) -> float:
        from dp_accounting import get_epsilon_gaussian

        distance = shift_wh * math.sqrt(count) / self.sd_wh
        if distance > 1000:  # The accountant loses precision here, and the tail bound is tight.
            return distance**2 / 2 + distance * math.sqrt(-2 * math.log(delta))
        with np.errstate(divide="ignore"):  # Its search passes through δ = 0.
            return float(get_epsilon_gaussian(1 / distance, delta))

    def advantage(self, shift_wh: int, count: int) -> float:
        return math.erf(shift_wh * math.sqrt(count / 8) / self.sd_wh)


@dataclass(frozen=True)
class LaplaceNoise:
    """The sum of `draws` independent discrete Laplace draws."""

    scale_wh: Fraction
    draws: int = 1

    def epsilon(self, shift_wh: int, count: int, delta: float) -> float:
        pure = float(shift_wh * count / self.scale_wh)
        delta = 0.999 * delta - count * _TAIL_MASS  # The margin covers floating point.
        if delta <= 0:
            return pure
        if count > _MAX_CONVOLVED:
            return min(pure, _chernoff_epsilon(*_losses(self, shift_wh), count, delta))
        # dp-accounting's own inverse loops in Python, and underflows at losses above 700.
        composed, low, high = _composed(self, shift_wh, count), 0.0, pure
        for _ in range(40):
            middle = (low + high) / 2
            if composed.get_delta_for_epsilon(middle) <= delta:
                high = middle
            else:
                low = middle
        return high

    def advantage(self, shift_wh: int, count: int) -> float:
        return min(1.0, float(_composed(self, shift_wh, count).get_delta_for_epsilon(0.0)))


def _log_pmf(rate: float, draws: int, last: int, run_up: int) -> Floats:
    """Return log P(k) for k from 0 to `last`, up to a constant, for a sum of Laplace draws.

    With p = exp(-rate) and n draws, the generating function gives
    p(k - 1 + n) P(k - 1) = (1 + p²) k P(k) - p(k + 1 - n) P(k + 1).
    Run downwards, this forgets its starting guess within `run_up` steps.
    """
    square, ratio, ratios = math.exp(-2 * rate), 0.0, []
    for k in range(last + run_up, 0, -1):
        ratio = (k - 1 + draws) / ((1 + square) * k - square * (k + 1 - draws) * ratio)
        ratios.append(ratio)  # P(k) / (p P(k - 1))
    return np.concatenate([[0], np.cumsum(np.log(ratios[: -last - 1 : -1]) - rate)])


@lru_cache(maxsize=32)
def _losses(noise: LaplaceNoise, shift_wh: int) -> tuple[Floats, Floats]:
    """Return the privacy loss and the probability of each outcome but the far tails.

    Wide noise is counted in units of several Wh. That is safe, because a discrete Laplace draw is
    `unit` times a narrower one plus an independent remainder, which can only hide more.
    """
    draws, scale_wh = min(noise.draws, _MAX_DRAWS), float(noise.scale_wh)
    reach_wh = scale_wh * (2 * math.sqrt(draws * _TAIL_NATS) + _TAIL_NATS)  # Bernstein's bound.
    unit_wh = math.ceil((reach_wh + shift_wh) / _MAX_OUTCOMES)
    shift, reach = -(-shift_wh // unit_wh), math.ceil(reach_wh / unit_wh)
    log_pmf = _log_pmf(unit_wh / scale_wh, draws, reach + shift, reach)
    outcomes = np.arange(-reach, reach + 1)
    here, moved = log_pmf[abs(outcomes)], log_pmf[abs(outcomes + shift)]
    weights = np.exp(here)
    return here - moved, weights / weights.sum()


def _composed(noise: LaplaceNoise, shift_wh: int, count: int) -> Any:
    """Put the losses on a grid, and compose them.

    Each outcome is split between its two grid points so that it keeps its probability under both
    inputs. Merging the parts again gives the true mechanism, so the grid's reveals no less.
    """
    from dp_accounting.pld.pld_pmf import DensePLDPmf

    losses, weights = _losses(noise, shift_wh)
    step = float(abs(losses).max()) / _GRID_STEPS
    below = np.floor(losses / step).astype(np.int64)
    upper = weights * (np.expm1(below * step - losses) / math.expm1(-step)).clip(0, 1)
    cells = below - below.min()
    grid = np.bincount(np.concatenate([cells, cells + 1]), np.concatenate([weights - upper, upper]))
    single = DensePLDPmf(step, int(below.min()), grid, _TAIL_MASS, pessimistic_estimate=True)
    return single if count == 1 else single.self_compose(count)


def _chernoff_epsilon(losses: Floats, weights: Floats, count: int, delta: float) -> float:
    """Return a total loss that is passed with probability at most `delta`."""
    worst = float(losses.max())
    orders: list[float] = (np.geomspace(1e-6, 10, 100) / worst).tolist()
    return min(
        count * (worst + math.log(weights @ np.exp(order * (losses - worst))) / order)
        - math.log(delta) / order
        for order in orders
    )
