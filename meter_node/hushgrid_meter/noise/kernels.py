"""The samplers. The approach is that of Canonne, Kamath and Steinke's discrete Gaussian.

A scale is the fraction `top / bottom`, and both lie in [1, 2**47]. The only unbounded values are
counts of rounds. A product leaves int64 only once a count passes 2**15, with probability e⁻³²⁷⁶⁸.
"""

import numpy as np
from numpy.typing import NDArray

from hushgrid_meter.noise.entropy import Pool, coin, die, new_pool
from hushgrid_protocol.jit import kernel


@kernel(forceinline=True)
def _survives(pool: Pool, numerator: int, denominator: int) -> bool:
    """Return True with probability exp(-x), for x = numerator / denominator in [0, 1].

    Round k is passed with probability x / k, so the chance of first failing an odd round is the
    alternating series of exp(-x).
    """
    k = 1
    while coin(pool, numerator, denominator) and (k == 1 or coin(pool, 1, k)):
        k += 1
    return k & 1 == 1


@kernel(forceinline=True)
def _survives_one(pool: Pool) -> bool:
    """Return True with probability 1 / e: `_survives` at x = 1, without the certain coins."""
    k = 2
    while coin(pool, 1, k):
        k += 1
    return k & 1 == 1


@kernel
def _survives_any(pool: Pool, numerator: int, denominator: int) -> bool:
    """Return True with probability exp(-numerator / denominator), for any numerator >= 0."""
    while numerator > denominator:
        if not _survives_one(pool):
            return False
        numerator -= denominator
    return _survives(pool, numerator, denominator)


@kernel
def _geometric(pool: Pool, top: int, bottom: int) -> int:
    """Return k >= 0 with probability proportional to exp(-k / scale)."""
    value = die(pool, top)
    while not _survives(pool, value, top):
        value = die(pool, top)
    while _survives_one(pool):
        value += top
    return value if bottom == 1 else value // bottom


@kernel
def _laplace(pool: Pool, top: int, bottom: int) -> int:
    while True:
        size, negative = _geometric(pool, top, bottom), die(pool, 2)
        if size or not negative:  # Zero would otherwise come up twice as often.
            return size * (1 - 2 * negative)


@kernel
def _gaussian(pool: Pool, top: int, bottom: int) -> int:
    """Keep a Laplace draw y of scale σ with probability exp(-z² / 2), where z = ||y| / σ - 1|.

    With z = whole + x, that is exp(-whole² / 2 - whole·x)·exp(-x² / 2). The last factor is
    `_survives` with x²/2 as three coins, so no large number is ever squared.
    """
    while True:
        value = _laplace(pool, top, bottom)
        whole, part = divmod(abs(abs(value) * bottom - top), top)
        if whole and not (
            _survives_any(pool, whole * whole, np.int64(2))  # type: ignore[arg-type]
            and _survives_any(pool, whole * part, top)
        ):
            continue
        k = 1
        while coin(pool, 1, 2 * k) and coin(pool, part, top) and coin(pool, part, top):
            k += 1
        if k & 1:
            return value


@kernel
def _polya(pool: Pool, top: int, bottom: int, shares: int) -> int:
    """Return a negative binomial draw of shape 1 / shares: that part of a geometric draw.

    Shuffle a geometric number of items. The counts of cycles of each length are independent
    Poisson variables, so keeping each cycle with probability 1 / shares divides the shape.
    The cycle through any given item has a uniform length.
    """
    left, kept = _geometric(pool, top, bottom), 0
    while left:
        cycle = 1 + die(pool, left)
        left -= cycle
        kept += cycle * coin(pool, 1, shares)
    return kept


@kernel
def fill_laplace(out: NDArray[np.int64], top: int, bottom: int) -> None:
    pool = new_pool()
    for i in range(out.size):
        out[i] = _laplace(pool, top, bottom)


@kernel
def fill_gaussian(out: NDArray[np.int64], top: int, bottom: int) -> None:
    pool = new_pool()
    for i in range(out.size):
        out[i] = _gaussian(pool, top, bottom)


@kernel
def fill_shares(out: NDArray[np.int64], top: int, bottom: int, shares: int) -> None:
    pool = new_pool()
    for i in range(out.size):
        out[i] = _polya(pool, top, bottom, shares) - _polya(pool, top, bottom, shares)


@kernel
def fill_choices(
    out: NDArray[np.int64], gaps: NDArray[np.int64], top: int, bottom: int, cap: int
) -> None:
    """Pick column j of each row with probability proportional to exp(-min(gap / scale, cap)).

    Requires: gaps >= 0 with a zero in every row, and 1 <= cap <= 2**15.
    """
    pool = new_pool()
    widest = cap * top // bottom
    for row in range(out.size):
        while True:
            out[row] = die(pool, gaps.shape[1])
            gap = gaps[row, out[row]]
            if _survives_any(pool, gap * bottom if gap <= widest else cap * top, top):
                break
