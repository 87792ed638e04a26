"""Montgomery arithmetic on LANES numbers at once, each lane with its own modulus m.

Numbers have `size` limbs below 2^RADIX, and R = 2^bits_below(size) ≥ 16m. Results are not
fully reduced; each routine states its bound. Branches and addresses depend only on `size`.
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
    inlined,
    load,
    numbers,
    routine,
    splat,
    store,
    where_equal,
    wide_numbers,
)
from hushgrid_protocol.paillier.target import (
    BLOCK,
    LANES,
    LIMB,
    MASK,
    MAX_SIZE,
    RADIX,
    bits_below,
    mask_of,
)

_LAYOUT = [(bits_below(row), mask_of(row)) for row in range(2 * MAX_SIZE)]


def aligned(shape: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    """An uninitialised array that starts on a cache line."""
    length = int(np.prod(shape)) * dtype.itemsize
    raw = np.empty(length + 64, np.uint8)
    return np.ndarray(shape, dtype, raw, -raw.ctypes.data % 64)


def to_limbs(value: int, size: int) -> list[int]:
    value = int(value)
    return [value >> shift & mask for shift, mask in _LAYOUT[:size]]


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
        *to_limbs((1 << bits_below(size) - 1) % m, size),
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


@inlined
def _add_crossed(tile: Any, a: Pointer, b: Pointer, first: int, k: int) -> Any:
    while 2 * first < k:
        tile = tiles.add_product_of_sums(tile, a, b, first, k - first)
        first += BLOCK
    return tile


@routine
def _scan(
    out: Pointer, quotient: Pointer, a: Pointer, b: Pointer, c: Pointer, d: Pointer,
    low: Pointer, high: Pointer, mod: Pointer,
) -> None:  # fmt: skip
    """`montgomery`, provided that no column overflows.

    The result is built a block at a time, from the blocks aᵢ and bⱼ with i + j = k. Karatsuba's
    identity aᵢbⱼ + aⱼbᵢ = (aᵢ + aⱼ)(bᵢ + bⱼ) − aᵢbᵢ − aⱼbⱼ nearly halves the products, because
    the diagonal ones are made once. `diagonals` holds, at row 2i, their sum over blocks below i.
    The quotient's block k counts as zero until the rest of that column is known.
    """
    size, modulus, diagonals = size_of(mod), modulus_of(mod), wide_numbers(3)
    for row in range(2 * BLOCK):
        store(diagonals, row, splat(0))
    carried = tiles.empty()
    for k in range(0, 2 * size - BLOCK, BLOCK):
        first, stop = max(0, k + BLOCK - size), min(k + BLOCK, size)
        before, through = at(diagonals, 2 * first), at(diagonals, 2 * stop)
        middle = k % (2 * BLOCK) == 0  # Whether i = j occurs in this column.
        if k < size:
            tile = tiles.empty()
            if given(b):
                tile = tiles.add_product(tile, at(a, k), at(b, k))
            if given(c):
                tile = tiles.add_product(tile, at(c, k), at(d, k))
            tiles.save_sum(through, at(diagonals, 2 * k), tile)
            if given(quotient):
                tiles.write_block(tiles.empty(), at(quotient, k))
        tile = tiles.empty()
        if given(b):
            tile = _add_crossed(tile, a, b, first, k)
        elif given(a):
            i = first
            while 2 * i < k:
                tile = tiles.add_product(tile, at(a, i), at(a, k - i))
                i += BLOCK
            tile = tiles.doubled_plus_square(tile, at(a, i)) if middle else tiles.doubled(tile)
        if given(c):
            tile = _add_crossed(tile, c, d, first, k)
        if given(quotient):
            tile = _add_crossed(tile, quotient, modulus, first, k)
        tile = tiles.add_difference(tile, before, through, 0)
        if middle:  # This diagonal product belongs in the column, and was just taken out of it.
            tile = tiles.add_difference(tile, at(diagonals, k + 2 * BLOCK), at(diagonals, k), 1)
        if k < size and given(low):
            tile = tiles.add_block(tile, at(low, k))
        if k >= size and given(high):
            tile = tiles.add_block(tile, at(high, k - size))
        tile = tiles.add_carried(tile, carried)
        if k < size and given(quotient):
            carried = tiles.cancel_block(tile, at(quotient, k), modulus, load(mod, 1))
            tile = tiles.add_product(tiles.empty(), at(quotient, k), at(modulus, k))
            tiles.save_sum(through, through, tile)
        else:
            carried = tiles.write_block(tile, at(out, k - size if given(quotient) else k))
    if given(high):
        carried = tiles.add_block(carried, at(high, size - BLOCK))
    tiles.write_block(carried, at(out, (size if given(quotient) else 2 * size) - BLOCK))


@routine
def montgomery(
    out: Pointer, quotient: Pointer, a: Pointer, b: Pointer, c: Pointer, d: Pointer,
    low: Pointer, high: Pointer, mod: Pointer,
) -> None:  # fmt: skip
    """With t = a·b + c·d + low + high·R, set out = (t + quotient·m) / R < t/R + m.

    The quotient is the one below R that makes the division exact. Any term may be `absent()`.
    Without b, a is squared. Without a quotient, out gets the 2·size limbs of t itself; with one,
    out may be any of the inputs.
    Requires: t < R² and the result fits; limbs of `low` and `high` are below 2^(RADIX+1).
    """
    size, no, partial = size_of(mod), absent(), numbers(2)
    # Each product, and the quotient's, adds up to `size` terms to a column. Those that might
    # overflow it are summed in a pass of their own.
    if given(c) and 3 * size > tiles.COLUMN_CAPACITY:
        _scan(partial, no, c, d, no, no, low, high, mod)
        c, low, high = no, partial, at(partial, size)
    if given(a) and given(quotient) and 2 * size > tiles.COLUMN_CAPACITY:
        _scan(partial, no, a, b, no, no, low, high, mod)
        a, b, low, high = no, no, partial, at(partial, size)
    _scan(out, quotient, a, b, c, d, low, high, mod)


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
        store(out, row, difference & mask_of(row))
        borrow = difference >> 63
    return borrow


@routine
def reduce_once(x: Pointer, bound: Pointer, rows: int) -> None:
    """Bring x from below 2·bound to below bound. Takes up to 2·size rows."""
    less = numbers(2)
    borrow = subtract(less, x, bound, rows)
    for row in range(rows):
        store(x, row, where_equal(borrow, splat(0), load(less, row), load(x, row)))
