"""Arithmetic mod m² that only ever reduces mod m.

A *pair* is two consecutive numbers, x₀ < 2m and x₁ < R, standing for x₀ − x₁·ν mod m², where
ν = m/R. Since ν² ≡ 0, a product needs no x₁·y₁. And a Montgomery reduction mod m, which finds
t + q·m = u·R, says exactly that t/R is the pair (u, q). So a product takes five half-size
multiplications where plain Montgomery mod m² takes eight, and a square three and a half.
"""

from hushgrid_protocol.paillier.lanes import (
    Pointer,
    absent,
    at,
    load,
    numbers,
    routine,
    splat,
    store,
)
from hushgrid_protocol.paillier.montgomery import (
    copy,
    half_r_of,
    modulus_of,
    montgomery,
    reduce_once,
    size_of,
    square_of,
    subtract,
    to_limbs,
)
from hushgrid_protocol.paillier.target import BLOCK, bits_below, bits_in, mask_of


def pair_limbs(value: int, m: int, size: int) -> list[int]:
    upper, lower = divmod(value, m)
    return to_limbs(lower, size) + to_limbs((-upper << bits_below(size)) % m, size)


@routine
def _fold(quotient: Pointer, mod: Pointer) -> None:
    """Bring a quotient from below R to below R/2 + m, the same mod m. Carries are left in.

    Added to a reduced term below 5m, it then stays below R.
    """
    top, half_r = size_of(mod) - 1, half_r_of(mod)
    highest = load(quotient, top)
    over = splat(0) - (highest >> (bits_in(BLOCK - 1) - 1))
    store(quotient, top, highest & (mask_of(BLOCK - 1) >> 1))
    for row in range(top + 1):
        store(quotient, row, load(quotient, row) + (load(half_r, row) & over))


@routine
def multiply(x: Pointer, y: Pointer, mod: Pointer) -> None:
    """Set x = x·y/R. Requires that y is not x."""
    size, no = size_of(mod), absent()
    x0, x1, quotient = numbers(1), at(x, size), numbers(1)
    copy(x0, x, size)
    montgomery(x, quotient, x, y, no, no, no, no, mod)
    _fold(quotient, mod)
    montgomery(x1, numbers(1), x1, y, x0, at(y, size), no, quotient, mod)


@routine
def square(x: Pointer, mod: Pointer) -> None:
    """Set x = x²/R."""
    size, no = size_of(mod), absent()
    twice, x1, quotient = numbers(1), at(x, size), numbers(1)
    carry = splat(0)
    for block in range(0, size, BLOCK):
        for k in range(BLOCK):
            limb = load(x, block + k)
            store(twice, block + k, ((limb + limb) & mask_of(k)) | carry)
            carry = limb >> (bits_in(k) - 1)
    montgomery(x, quotient, x, no, no, no, no, no, mod)
    _fold(quotient, mod)
    montgomery(x1, numbers(1), x1, twice, no, no, no, quotient, mod)


@routine
def divide_by_r(x: Pointer, mod: Pointer) -> None:
    """Set x = x/R. Here x₀ may be up to 2R, with carries left in; from below R it ends ≤ m."""
    no, x1, quotient = absent(), at(x, size_of(mod)), numbers(1)
    montgomery(x, quotient, no, no, no, no, x, no, mod)
    _fold(quotient, mod)
    montgomery(x1, numbers(1), no, no, no, no, x1, quotient, mod)


@routine
def from_integer(x: Pointer, value: Pointer, mod: Pointer) -> None:
    """Set x = value/R, for a value of 2·size limbs below m·R."""
    size, no = size_of(mod), absent()
    montgomery(x, at(x, size), no, no, no, no, value, at(value, size), mod)


@routine
def to_integer(value: Pointer, x: Pointer, mod: Pointer) -> None:
    """Write what x stands for as 2·size limbs, below m²."""
    size, modulus, no, upper = size_of(mod), modulus_of(mod), absent(), numbers(1)
    montgomery(upper, numbers(1), no, no, no, no, at(x, size), no, mod)  # x₁/R, at most m.
    subtract(upper, modulus, upper, size)
    montgomery(value, no, upper, modulus, no, no, x, no, mod)
    reduce_once(value, square_of(mod), 2 * size)
