"""Column sums of BLOCK × BLOCK limb products, held in registers.

A tile is 2·BLOCK columns; column k has weight 2^(RADIX·k). IFMA gives the low and the high half
of a product by separate instructions, and each half has its own sum, so that fewer of them wait
for one another. Columns wrap mod 2⁶⁴ on the way to their totals. With IFMA a total is signed,
because carries within a block sum move value between columns; elsewhere it is never negative.
"""

import itertools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from hushgrid_protocol.paillier.lanes import (
    VECTOR,
    call,
    constant,
    emit_at,
    emit_load,
    emit_splat,
    emit_store,
    instruction,
    lanes_type,
)
from hushgrid_protocol.paillier.target import (
    BLOCK,
    IFMA,
    LANES,
    LIMB,
    MASK,
    RADIX,
    SPARE_BITS,
    bits_in,
    mask_of,
)

WIDTH = 2 * BLOCK
_ZERO = constant(0)
_STORED = ir.VectorType(ir.IntType(8 * LIMB.itemsize), LANES)
_IFMA_HALF = "llvm.x86.avx512.vpmadd52{}.uq.512"
_step = instruction(types.UniTuple(lanes_type, 2 * WIDTH))

# How many limb products one column can take, with room to spare for carries and addends.
COLUMN_CAPACITY = 400 if IFMA else 250


def _block(builder: Any, number: Any, rows: int = BLOCK) -> list[Any]:
    return [emit_load(builder, number, row) for row in range(rows)]


def _narrowly(builder: Any, operation: Any, a: Any, b: Any) -> Any:
    """Work at the width in which limbs are stored."""
    return builder.zext(operation(builder.trunc(a, _STORED), builder.trunc(b, _STORED)), VECTOR)


def _low_product(builder: Any, a: Any, b: Any) -> Any:
    """Return a value whose low RADIX bits are those of a·b."""
    if IFMA:
        return call(builder, _IFMA_HALF.format("l"), VECTOR, _ZERO, a, b)
    return _narrowly(builder, builder.mul, a, b)


def _block_sum(builder: Any, first: Any, second: Any) -> list[Any]:
    """Add two blocks, giving limbs that the multiplier takes whole."""
    both = zip(_block(builder, first), _block(builder, second), strict=True)
    sums = [_narrowly(builder, builder.add, a, b) for a, b in both]
    for k in range(1, BLOCK if IFMA else 0):  # IFMA ignores the bit that is carried out.
        sums[k] = builder.add(sums[k], builder.lshr(sums[k - 1], constant(RADIX)))
    return sums


class _Columns:
    """A tile while its instructions are being emitted."""

    def __init__(self, builder: Any, tile: Any = None) -> None:
        self.builder = builder
        sums = [_ZERO] * 2 * WIDTH if tile is None else cgutils.unpack_tuple(builder, tile)
        self.low = sums[:WIDTH]
        self.high = sums[WIDTH:] if IFMA else [_ZERO] * WIDTH

    def tile(self) -> Any:
        return cgutils.pack_array(self.builder, self.low + self.high, VECTOR)

    def multiply_add(self, k: int, a: Any, b: Any) -> None:
        """Add a·b to column k. IFMA reads 52 bits of each factor, and other CPUs 32."""
        builder = self.builder
        if IFMA:
            self.low[k] = call(builder, _IFMA_HALF.format("l"), VECTOR, self.low[k], a, b)
            self.high[k + 1] = call(builder, _IFMA_HALF.format("h"), VECTOR, self.high[k + 1], a, b)
        else:
            a, b = (builder.and_(factor, constant(0xFFFF_FFFF)) for factor in (a, b))
            self.add(k, builder.mul(a, b))

    def plus_product(self, a: list[Any], b: list[Any]) -> Any:
        for i, j in itertools.product(range(BLOCK), repeat=2):
            self.multiply_add(i + j, a[i], b[j])
        return self.tile()

    def add(self, k: int, value: Any) -> None:
        self.low[k] = self.builder.add(self.low[k], value)

    def total(self, k: int) -> Any:
        return self.builder.add(self.low[k], self.high[k])

    def double(self) -> None:
        self.low = [self.builder.add(value, value) for value in self.low]
        self.high = [self.builder.add(value, value) for value in self.high]

    def carry_from(self, k: int, total: Any) -> None:
        """Add what lies above limb k to the next column, or to the next block's first."""
        shift = self.builder.ashr if IFMA else self.builder.lshr
        if k == BLOCK - 1:  # From here on, weights count from the next block.
            upper = [self.total(j) for j in range(BLOCK, WIDTH)]
            self.low[BLOCK:] = [self.builder.shl(value, constant(SPARE_BITS)) for value in upper]
        self.add(k + 1, shift(total, constant(bits_in(k))))

    def upper_half(self) -> Any:
        upper = _Columns(self.builder)
        upper.low[:BLOCK] = self.low[BLOCK:]
        return upper.tile()


@_step
def empty(builder: Any) -> Any:
    return _Columns(builder).tile()


@_step
def add_product(builder: Any, tile: Any, a: Any, b: Any) -> Any:
    return _Columns(builder, tile).plus_product(_block(builder, a), _block(builder, b))


@_step
def add_product_of_sums(builder: Any, tile: Any, a: Any, b: Any, i: Any, j: Any) -> Any:
    """Add (aᵢ + aⱼ)·(bᵢ + bⱼ), for the blocks that start at rows i and j."""
    sums = (_block_sum(builder, emit_at(builder, x, i), emit_at(builder, x, j)) for x in (a, b))
    return _Columns(builder, tile).plus_product(*sums)


@instruction(types.void)
def save_sum(builder: Any, out: Any, saved: Any, tile: Any) -> None:
    """Set out = saved + tile. A saved tile is WIDTH rows of 64-bit columns."""
    columns = _Columns(builder, tile)
    for k, value in enumerate(_block(builder, saved, WIDTH if IFMA else WIDTH - 1)):
        emit_store(builder, out, k, builder.add(value, columns.total(k)))


@_step
def add_difference(builder: Any, tile: Any, plus: Any, minus: Any, shift: Any) -> Any:
    """Add 2^shift times the difference of two saved tiles."""
    columns = _Columns(builder, tile)
    for k in range(WIDTH if IFMA else WIDTH - 1):
        difference = builder.sub(emit_load(builder, plus, k), emit_load(builder, minus, k))
        columns.add(k, builder.shl(difference, emit_splat(builder, shift)))
    return columns.tile()


@_step
def doubled(builder: Any, tile: Any) -> Any:
    columns = _Columns(builder, tile)
    columns.double()
    return columns.tile()


@_step
def doubled_plus_square(builder: Any, tile: Any, a: Any) -> Any:
    columns = _Columns(builder, tile)
    limbs = _block(builder, a)
    for i, j in itertools.combinations(range(BLOCK), 2):
        columns.multiply_add(i + j, limbs[i], limbs[j])
    columns.double()
    for i, limb in enumerate(limbs):
        columns.multiply_add(2 * i, limb, limb)
    return columns.tile()


@_step
def add_block(builder: Any, tile: Any, a: Any) -> Any:
    columns = _Columns(builder, tile)
    for k, limb in enumerate(_block(builder, a)):
        columns.add(k, limb)
    return columns.tile()


@_step
def add_carried(builder: Any, tile: Any, carried: Any) -> Any:
    """Add what `write_block` or `cancel_block` left of the tile before."""
    columns = _Columns(builder, tile)
    for k, value in enumerate(_Columns(builder, carried).low[:BLOCK]):
        columns.add(k, value)
    return columns.tile()


@_step
def write_block(builder: Any, tile: Any, out: Any) -> Any:
    """Store the low BLOCK limbs, and return the rest, shifted down."""
    columns = _Columns(builder, tile)
    for k in range(BLOCK):
        total = columns.total(k)
        emit_store(builder, out, k, builder.and_(total, constant(mask_of(k))))
        columns.carry_from(k, total)
    return columns.upper_half()


@_step
def cancel_block(builder: Any, tile: Any, quotient: Any, modulus: Any, inverse: Any) -> Any:
    """Store the multiple of the modulus that clears the low BLOCK limbs; return the rest.

    `inverse` is −1/modulus mod 2^RADIX. Only the modulus's lowest block is added here.
    """
    columns = _Columns(builder, tile)
    limbs = _block(builder, modulus)
    for k in range(BLOCK):
        total = columns.total(k)
        digit = _low_product(builder, total, inverse)
        whole = IFMA and bits_in(k) == RADIX
        digit = digit if whole else builder.and_(digit, constant(mask_of(k)))
        emit_store(builder, quotient, k, digit)
        for j, limb in enumerate(limbs):
            columns.multiply_add(k + j, digit, limb)
        # A whole IFMA column is just rounded up, which need not wait for the digit.
        columns.carry_from(k, builder.add(total, constant(MASK)) if whole else columns.total(k))
    return columns.upper_half()


@_step
def take_block_where(builder: Any, tile: Any, a: Any, digits: Any, wanted: Any) -> Any:
    """Replace the low columns by a's limbs, in the lanes whose digit is `wanted`."""
    columns = _Columns(builder, tile)
    match = builder.icmp_unsigned("==", digits, emit_splat(builder, wanted))
    for k, limb in enumerate(_block(builder, a)):
        columns.low[k] = builder.select(match, limb, columns.low[k])
    return columns.tile()
