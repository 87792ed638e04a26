"""Between big-endian bytes, one number after another, and limbs in lanes.

`index` holds, for each lane, which of the numbers it takes. Widths are multiples of 64 bytes.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from hushgrid_protocol.jit import kernel
from hushgrid_protocol.paillier.lanes import (
    I64,
    VECTOR,
    Pointer,
    at,
    call,
    emit_load,
    emit_store,
    instruction,
    load,
    routine,
    shuffle,
    splat,
    store,
    wide_numbers,
)
from hushgrid_protocol.paillier.target import BLOCK, BLOCK_BITS, LANES, bits_below, bits_in, mask_of

Bytes = NDArray[np.uint8]


def _transposed(builder: Any, vectors: list[Any]) -> list[Any]:
    """Transpose a square by swapping ever larger off-diagonal blocks."""
    vectors = list(vectors)
    for step in (1 << level for level in range(LANES.bit_length() - 1)):
        first = [LANES + k - step if k & step else k for k in range(LANES)]
        for i in (i for i in range(LANES) if not i & step):
            both = vectors[i], vectors[i + step]
            vectors[i] = shuffle(builder, *both, first)
            vectors[i + step] = shuffle(builder, *both, [k + step for k in first])
    return vectors


def _places(builder: Any, data: Any, index: Any, width: Any, offset: Any) -> list[Any]:
    chosen = (builder.load(builder.gep(index, [I64(lane)])) for lane in range(LANES))
    starts = (builder.add(builder.mul(number, width), offset) for number in chosen)
    pointer = ir.PointerType(VECTOR)
    return [builder.bitcast(builder.gep(data, [start]), pointer) for start in starts]


def _swapped(builder: Any, words: Any) -> Any:
    return call(builder, f"llvm.bswap.v{LANES}i64", VECTOR, words)


@instruction(types.void)
def _read_words(builder: Any, words: Any, *source: Any) -> None:
    vectors = [builder.load(place, align=1) for place in _places(builder, *source)]
    for row, vector in enumerate(reversed(_transposed(builder, vectors))):
        emit_store(builder, words, row, _swapped(builder, vector))


@instruction(types.void)
def _write_words(builder: Any, words: Any, *target: Any) -> None:
    vectors = [_swapped(builder, emit_load(builder, words, row)) for row in reversed(range(LANES))]
    for place, vector in zip(_places(builder, *target), _transposed(builder, vectors), strict=True):
        builder.store(vector, place, align=1)


@routine
def consecutive(index: Pointer, first: int, repeats: int, count: int) -> None:
    """Give each number from `first` on to `repeats` lanes. Spare lanes take the last number."""
    for lane in range(LANES):
        index[lane] = min(first + lane // repeats, count - 1)


@routine
def read(out: Pointer, rows: int, data: Pointer, index: Pointer, width: int) -> None:
    """Fill `rows` limbs, which must have room for `width` bytes."""
    words = wide_numbers(2)
    for word in range(0, width // 8, LANES):
        _read_words(at(words, word), data, index, width, width - 8 * (word + LANES))
    for word in range(width // 8, bits_below(rows) // 64 + 2):
        store(words, word, splat(0))
    for row in range(rows):
        word, shift = bits_below(row) >> 6, bits_below(row) & 63
        above = (load(words, word + 1) << 1) << (63 - shift)
        store(out, row, ((load(words, word) >> shift) | above) & mask_of(row))


@routine
def write(data: Pointer, index: Pointer, width: int, value: Pointer) -> None:
    """Write a value below 256^width. Lanes with the same index must hold the same value."""
    words, pending = wide_numbers(2), splat(0)
    for row in range(-(-8 * width // BLOCK_BITS) * BLOCK):
        word, shift = bits_below(row) >> 6, bits_below(row) & 63
        limb = load(value, row)
        pending = pending | (limb << shift)
        store(words, word, pending)
        if shift + bits_in(row) >= 64:
            pending = limb >> (64 - shift)
    for word in range(0, width // 8, LANES):
        _write_words(at(words, word), data, index, width, width - 8 * (word + LANES))


@kernel
def in_range_vartime(bound: Bytes, data: Bytes) -> NDArray[np.bool_]:
    """Say which numbers are above zero and below the bound. For public values only."""
    valid, last = np.empty(len(data), np.bool_), len(bound) - 1
    for number in range(len(data)):
        differs = nonzero = 0
        while differs < last and data[number, differs] == bound[differs]:
            differs += 1
        while nonzero < last and data[number, nonzero] == 0:
            nonzero += 1
        valid[number] = data[number, differs] < bound[differs] and data[number, nonzero] != 0
    return valid
