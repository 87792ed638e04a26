"""Montgomery arithmetic on LANES numbers at once, each lane with its own modulus m.

Numbers have `size` limbs below 2^RADIX, and R = 2^(RADIX·size) ≥ 16m. Results are not fully
reduced; each routine states its bound. Branches and addresses depend only on `size`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushgrid_protocol.paillier import tiles
from hushgrid_protocol.paillier.lanes import (
    Lanes,
    Pointer,
    absent,
    at,
    given,
    load,
    numbers,
    routine,
    splat,
    store,
    where_equal,
)
from hushgrid_protocol.paillier.target import BLOCK, LANES, LIMB, MASK, RADIX


def aligned(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """An uninitialised array that starts on a cache line."""
    length = int(np.prod(shape)) * dtype.itemsize
    raw = np.empty(length + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:length].view(dtype).reshape(shape)


def to_limbs(value: int, size: int) -> list[int]:
    value = int(value)
    return [value >> shift & MASK for shift in range(0, RADIX * size, RADIX)]


def to_rows(lanes: Sequence[list[int]]) -> NDArray[Any]:
    """Lay lists of limbs side by side, repeating them in turn to fill the lanes."""
    rows = aligned((len(lanes[0]), LANES), LIMB)
    rows[:] = np.tile(np.array(lanes).T, LANES // len(lanes))
    return rows


def modulus_limbs(m: int, size: int) -> list[int]:
    """One lane of a `mod` argument: size, −1/m mod 2^RADIX, m, R/2 mod m, and m²."""
    return [
        size,
        -pow(m & MASK, -1, 1 << RADIX) & MASK,
        *to_limbs(m, size),
        *to_limbs((1 << RADIX * size - 1) % m, size),
        *to_limbs(m * m, 2 * size),
    ]


@routine
def size_of(mod: Pointer) -> int:
    return np.int64(mod[0])  # type: ignore[return-value]


@routine
def modulus_of(mod: Pointer) -> Pointer:
    return at(mod, 2)


@routine
def half_r_of(mod: Pointer) -> Pointer:
    return at(mod, 2 + size_of(mod))


@routine
def square_of(mod: Pointer) -> Pointer:
    return at(mod, 2 + 2 * size_of(mod))


@routine
def montgomery(
    out: Pointer, quotient: Pointer, a: Pointer, b: Pointer, c: Pointer, d: Pointer,
    low: Pointer, high: Pointer, mod: Pointer,
) -> None:  # fmt: skip
    """With t = a·b + c·d + low + high·R, set out = (t + quotient·m) / R < t/R + m.

    The quotient is the one below R that makes the division exact. This is finely integrated
    product scanning (Koç, Acar and Kaliski, 1996), a block of limbs at a time.

    Any term may be `absent()`. Without b, a is squared. Without a quotient, out gets the
    2·size limbs of t itself; with one, out may be any of the inputs.
    Requires: the result fits; limbs of `low` and `high` are below 2^(RADIX+1).
    """
    size, modulus = size_of(mod), modulus_of(mod)
    carried = tiles.empty()
    for k in range(0, 2 * size, BLOCK):
        first, stop = max(0, k + BLOCK - size), min(k + BLOCK, size)
        tile = tiles.empty()
        if given(b):
            i = first
            while i < stop:
                tile = tiles.add_product(tile, at(a, i), at(b, k - i))
                i += BLOCK
        elif given(a):
            i = first
            while 2 * i < k:
                tile = tiles.add_product(tile, at(a, i), at(a, k - i))
                i += BLOCK
            tile = tiles.doubled_plus_square(tile, at(a, i)) if 2 * i == k else tiles.doubled(tile)
        # Each term, and then the quotient, adds at most `size` products to a column.
        if 2 * size > tiles.COLUMN_CAPACITY:
            tile = tiles.relaxed(tile)
        if given(c):
            i = first
            while i < stop:
                tile = tiles.add_product(tile, at(c, i), at(d, k - i))
                i += BLOCK
            if 3 * size > tiles.COLUMN_CAPACITY:
                tile = tiles.relaxed(tile)
        if given(quotient):
            i = first
            while i < min(k, size):
                tile = tiles.add_product(tile, at(quotient, i), at(modulus, k - i))
                i += BLOCK
        if k < size and given(low):
            tile = tiles.add_block(tile, at(low, k))
        if k >= size and given(high):
            tile = tiles.add_block(tile, at(high, k - size))
        tile = tiles.add_carried(tile, carried)
        if k < size and given(quotient):
            carried = tiles.cancel_block(tile, at(quotient, k), modulus, load(mod, 1))
        else:
            carried = tiles.write_block(tile, at(out, k - size if given(quotient) else k))


@routine
def multiply(out: Pointer, a: Pointer, b: Pointer, mod: Pointer) -> None:
    """Set out ≡ a·b/R, below a·b/R + m."""
    no = absent()
    montgomery(out, numbers(1), a, b, no, no, no, no, mod)


@routine
def copy(out: Pointer, a: Pointer, rows: int) -> None:
    for row in range(rows):
        store(out, row, load(a, row))


@routine
def fill(out: Pointer, value: int, rows: int) -> None:
    """Set every lane to a value below 2^RADIX."""
    for row in range(rows):
        store(out, row, splat(0 if row else value))


@routine
def subtract(out: Pointer, a: Pointer, b: Pointer, rows: int) -> Lanes:
    """Set out = a − b, wrapping, and return 1 in the lanes where a < b."""
    borrow = splat(0)
    for row in range(rows):
        difference = load(a, row) - load(b, row) - borrow
        store(out, row, difference & MASK)
        borrow = difference >> 63
    return borrow


@routine
def reduce_once(x: Pointer, bound: Pointer, rows: int) -> None:
    """Bring x from below 2·bound to below bound. Takes up to 2·size rows."""
    less = numbers(2)
    borrow = subtract(less, x, bound, rows)
    for row in range(rows):
        store(x, row, where_equal(borrow, splat(0), load(less, row), load(x, row)))
