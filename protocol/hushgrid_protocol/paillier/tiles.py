"""Column sums of BLOCK × BLOCK limb products, held in registers.

A tile is 2·BLOCK columns; column k has weight 2^(RADIX·k). IFMA gives the low and the high half
of a product by separate instructions, and each half has its own sum, so that fewer of them wait
for one another. `_Columns.multiply_add` is the only arithmetic that differs between CPUs.
"""

import itertools
from typing import Any

from numba import types
from numba.core import cgutils

from hushgrid_protocol.paillier.lanes import (
    VECTOR,
    call,
    constant,
    emit_load,
    emit_splat,
    emit_store,
    instruction,
    lanes_type,
)
from hushgrid_protocol.paillier.target import BLOCK, IFMA, MASK, RADIX

_WIDTH = 2 * BLOCK
_ZERO = constant(0)
_step = instruction(types.UniTuple(lanes_type, 2 * _WIDTH))

# How many limb products one column can take, with room to spare for carries and addends.
COLUMN_CAPACITY = 2000 if IFMA else 250


class _Columns:
    """A tile while its instructions are being emitted."""

    def __init__(self, builder: Any, tile: Any = None) -> None:
        self.builder = builder
        sums = [_ZERO] * 2 * _WIDTH if tile is None else cgutils.unpack_tuple(builder, tile)
        self.low = sums[:_WIDTH]
        self.high = sums[_WIDTH:] if IFMA else [_ZERO] * _WIDTH

    def tile(self) -> Any:
        return cgutils.pack_array(self.builder, self.low + self.high, VECTOR)

    def block(self, number: Any) -> list[Any]:
        return [emit_load(self.builder, number, row) for row in range(BLOCK)]

    def multiply_add(self, k: int, a: Any, b: Any) -> None:
        """Add a·b to column k. Requires a, b < 2^RADIX."""
        builder = self.builder
        if IFMA:
            name = "llvm.x86.avx512.vpmadd52{}.uq.512"
            self.low[k] = call(builder, name.format("l"), VECTOR, self.low[k], a, b)
            self.high[k + 1] = call(builder, name.format("h"), VECTOR, self.high[k + 1], a, b)
        else:  # The masks tell LLVM that a 32 × 32 → 64-bit multiply will do.
            a, b = (builder.and_(factor, constant(0xFFFF_FFFF)) for factor in (a, b))
            self.add(k, builder.mul(a, b))

    def add(self, k: int, value: Any) -> None:
        self.low[k] = self.builder.add(self.low[k], value)

    def total(self, k: int) -> Any:
        return self.builder.add(self.low[k], self.high[k])

    def double(self) -> None:
        self.low = [self.builder.add(value, value) for value in self.low]
        self.high = [self.builder.add(value, value) for value in self.high]

    def carry(self, k: int) -> None:
        """Leave one limb in column k, and move the rest up."""
        total = self.total(k)
        self.low[k], self.high[k] = self.builder.and_(total, constant(MASK)), _ZERO
        self.add(k + 1, self.builder.lshr(total, constant(RADIX)))

    def upper_half(self) -> Any:
        upper = _Columns(self.builder)
        upper.low[:BLOCK] = [self.total(k) for k in range(BLOCK, _WIDTH)]
        return upper.tile()


@_step
def empty(builder: Any) -> Any:
    return _Columns(builder).tile()


@_step
def add_product(builder: Any, tile: Any, a: Any, b: Any) -> Any:
    columns = _Columns(builder, tile)
    for (i, left), (j, right) in itertools.product(*map(enumerate, map(columns.block, (a, b)))):
        columns.multiply_add(i + j, left, right)
    return columns.tile()


@_step
def doubled(builder: Any, tile: Any) -> Any:
    columns = _Columns(builder, tile)
    columns.double()
    return columns.tile()


@_step
def doubled_plus_square(builder: Any, tile: Any, a: Any) -> Any:
    columns = _Columns(builder, tile)
    limbs = columns.block(a)
    for i, j in itertools.combinations(range(BLOCK), 2):
        columns.multiply_add(i + j, limbs[i], limbs[j])
    columns.double()
    for i, limb in enumerate(limbs):
        columns.multiply_add(2 * i, limb, limb)
    return columns.tile()


@_step
def add_block(builder: Any, tile: Any, a: Any) -> Any:
    columns = _Columns(builder, tile)
    for k, limb in enumerate(columns.block(a)):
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
def relaxed(builder: Any, tile: Any) -> Any:
    """The same value, with every column small again."""
    columns = _Columns(builder, tile)
    for k in reversed(range(_WIDTH - 1)):
        columns.carry(k)
    return columns.tile()


@_step
def write_block(builder: Any, tile: Any, out: Any) -> Any:
    """Store the low BLOCK limbs, and return the rest, shifted down."""
    columns = _Columns(builder, tile)
    for k in range(BLOCK):
        columns.carry(k)
        emit_store(builder, out, k, columns.low[k])
    return columns.upper_half()


@_step
def cancel_block(builder: Any, tile: Any, quotient: Any, modulus: Any, inverse: Any) -> Any:
    """Store the multiple of the modulus that clears the low BLOCK limbs; return the rest.

    `inverse` is −1/modulus mod 2^RADIX. Only the modulus's lowest block is added here.
    """
    columns = _Columns(builder, tile)
    limbs = columns.block(modulus)
    for k in range(BLOCK):
        total = columns.total(k)
        product = _Columns(builder)
        product.multiply_add(0, total, inverse)  # Bits above RADIX cannot reach the low limb.
        digit = product.low[0] if IFMA else builder.and_(product.low[0], constant(MASK))
        emit_store(builder, quotient, k, digit)
        for j, limb in enumerate(limbs):
            columns.multiply_add(k + j, digit, limb)
        # With IFMA the column is just rounded up, which need not wait for the digit.
        cleared = builder.add(total, constant(MASK)) if IFMA else columns.total(k)
        columns.add(k + 1, builder.lshr(cleared, constant(RADIX)))
    return columns.upper_half()


@_step
def take_block_where(builder: Any, tile: Any, a: Any, digits: Any, wanted: Any) -> Any:
    """Replace the low columns by a's limbs, in the lanes whose digit is `wanted`."""
    columns = _Columns(builder, tile)
    match = builder.icmp_unsigned("==", digits, emit_splat(builder, wanted))
    for k, limb in enumerate(columns.block(a)):
        columns.low[k] = builder.select(match, limb, columns.low[k])
    return columns.tile()
