"""The table of powers of hs that encryption multiplies together, and its secret look-up.

Entry e of window w is R·hs^(e·ENTRIES^w) mod n², written as y·(1 − l·ν) with y < 2n (see `pairs`).
Then only the y need multiplying; the l just add up. The table holds y and l·R < 3n, indexed by
window, limb and entry, so that one limb of all the entries lies together.
"""

from typing import Any

import gmpy2
from llvmlite import ir
from numpy.typing import NDArray

from hushgrid_protocol.jit import kernel
from hushgrid_protocol.paillier import pairs
from hushgrid_protocol.paillier.lanes import (
    I32,
    I64,
    VECTOR,
    address,
    at,
    call,
    constant,
    emit_splat,
    instruction,
    lanes_type,
    numbers,
)
from hushgrid_protocol.paillier.montgomery import (
    aligned,
    copy,
    multiply,
    size_of,
    to_limbs,
    to_rows,
)
from hushgrid_protocol.paillier.target import AVX2, IFMA, LANES, MASK, NEON, TABLE_LIMB, bits_below

WINDOW_BITS = 6
ENTRIES = 1 << WINDOW_BITS
_SPAN = 16 if IFMA else 8 if AVX2 or NEON else 1  # Entries that one permute chooses among.


def build_table(n: int, hs: int, windows: int, mod: NDArray[Any]) -> NDArray[Any]:
    """Requires a multiple of LANES windows. Each lane fills one window at a time."""
    size, n_square = int(mod[0, 0]), gmpy2.mpz(n) ** 2
    r = gmpy2.mpz(1) << bits_below(size)

    def with_inverse(value: int, inverse: int) -> list[int]:
        return pairs.pair_limbs(value * r % n_square, n, size) + to_limbs(inverse * r % n, size)

    table = aligned((windows, 2 * size, ENTRIES), TABLE_LIMB)
    one = to_rows([with_inverse(1, 1)])
    base, inverse = hs, gmpy2.invert(hs, n)
    for first in range(0, windows, LANES):
        bases = []
        for _ in range(LANES):
            bases.append(with_inverse(base, inverse))
            base, inverse = gmpy2.powmod(base, ENTRIES, n_square), gmpy2.powmod(inverse, ENTRIES, n)
        _fill_windows(table[first : first + LANES], one, to_rows(bases), mod)
    return table


@kernel(_nrt=False)
def _fill_windows(
    table: NDArray[Any], one: NDArray[Any], bases: NDArray[Any], modulus: NDArray[Any]
) -> None:
    """l is x₁/x₀, so a running inverse mod n is kept beside each running power."""
    mod, base = address(modulus, 0), address(bases, 0)
    size, x, linear = size_of(mod), numbers(3), numbers(1)
    inverse = at(x, 2 * size)
    copy(x, address(one, 0), 3 * size)
    for entry in range(ENTRIES):
        multiply(linear, at(x, size), inverse, mod)
        for lane in range(LANES):
            for row in range(size):
                table[lane, row, entry] = x[row * LANES + lane]
                table[lane, size + row, entry] = linear[row * LANES + lane]
        pairs.multiply(x, base, mod)
        multiply(inverse, inverse, at(base, 2 * size), mod)


def _permuted(builder: Any, entries: Any, digits: Any) -> Any:
    """Give each lane entry number `digit mod _SPAN`, by moving values between registers."""

    def fetched(kind: Any, offset: int = 0) -> Any:
        place = builder.bitcast(builder.gep(entries, [I64(offset)]), kind.as_pointer())
        return builder.load(place, align=4)

    if IFMA:
        operands = fetched(VECTOR), digits, fetched(VECTOR, LANES)
        return call(builder, "llvm.x86.avx512.vpermi2var.q.512", VECTOR, *operands)
    if AVX2:  # The upper half of each lane is left as it falls.
        kind = ir.VectorType(I32, 8)
        both = fetched(kind), builder.bitcast(digits, kind)
        return builder.bitcast(call(builder, "llvm.x86.avx2.permd", kind, *both), VECTOR)
    if NEON:
        kind, narrow = ir.VectorType(ir.IntType(8), 16), ir.VectorType(I32, LANES)
        spread = builder.mul(builder.and_(digits, constant(_SPAN - 1)), constant(0x0404_0404))
        order = builder.trunc(builder.add(spread, constant(0x0302_0100)), narrow)
        values = fetched(kind), fetched(kind, 4), builder.bitcast(order, kind)
        return builder.bitcast(call(builder, "llvm.aarch64.neon.tbl2.v16i8", kind, *values), narrow)
    return emit_splat(builder, builder.load(entries))


@instruction(lanes_type)
def look_up(builder: Any, entries: Any, digits: Any) -> Any:
    """Give each lane the limb that its digit names. Every entry is read, whatever the digits."""
    spans = builder.lshr(digits, constant(_SPAN.bit_length() - 1))
    chosen = _permuted(builder, entries, digits)
    for span in range(1, ENTRIES // _SPAN):
        candidate = _permuted(builder, builder.gep(entries, [I64(span * _SPAN)]), digits)
        match = builder.icmp_unsigned("==", spans, constant(span))
        chosen = builder.select(match, candidate, chosen)
    return builder.and_(builder.zext(chosen, VECTOR), constant(MASK))
