"""Encryption: c = (1 + m·n)·hsʳ mod n², with one table entry for each window of r.

No branch or address depends on r or m. A batch too small to fill the lanes gives each
ciphertext several: `share` lanes take its windows in turn, and their products are joined.
"""

import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushgrid_protocol.jit import kernel
from hushgrid_protocol.paillier import pairs, wire
from hushgrid_protocol.paillier.lanes import (
    Pointer,
    absent,
    address,
    at,
    lane_numbers,
    load,
    numbers,
    routine,
    splat,
    store,
    where_equal,
    wide_numbers,
    wide_rows,
)
from hushgrid_protocol.paillier.montgomery import (
    fill,
    modulus_limbs,
    montgomery,
    size_of,
    to_limbs,
    to_rows,
)
from hushgrid_protocol.paillier.table import ENTRIES, WINDOW_BITS, build_table, look_up
from hushgrid_protocol.paillier.target import LANES, MASK, RADIX, size_for
from hushgrid_protocol.paillier.wire import Bytes

_OFFSET = 1 << 63  # Added to each plaintext, so that an int64 needs no sign.
_VECTORS = 8  # These go through the table together, to use each part while it is in the cache.
_PAIR_SPACE = 2 * _VECTORS


class Encrypter:
    def __init__(self, n: int, hs: int) -> None:
        self._n, bits = n, n.bit_length()
        size = size_for(bits)
        self._mod = to_rows([modulus_limbs(n, size)])
        r_square = (1 << 2 * RADIX * size) % n
        self._constants = to_rows(
            [to_limbs(n - r_square, size) + to_limbs(_OFFSET * r_square % n, size)]
        )
        self._windows = -(-bits // 2 // WINDOW_BITS)
        padded = self._windows + -self._windows % (2 * LANES)
        self._table = build_table(n, hs, padded, self._mod)
        self._shifts = range(0, padded * WINDOW_BITS, WINDOW_BITS)
        self._digit_masks = self.digits_of((1 << bits // 2) - 1)

    def digits_of(self, r: int) -> Bytes:
        return np.array([r >> shift & ENTRIES - 1 for shift in self._shifts], np.uint8)

    def random_digits(self, count: int) -> Bytes:
        """A fresh, uniform r of half the key's length for each of `count` ciphertexts."""
        drawn = np.frombuffer(os.urandom(count * len(self._shifts)), np.uint8)
        return drawn.reshape(count, -1) & self._digit_masks

    def encrypt(self, out: Bytes, values: NDArray[np.int64] | list[int], digits: Bytes) -> None:
        if isinstance(values, list):
            width = out.shape[1] // 2
            joined = bytearray().join(((m + _OFFSET) % self._n).to_bytes(width) for m in values)
            plain = np.frombuffer(joined, np.uint8).reshape(-1, width)
        else:
            words = np.zeros((len(values), 8), ">u8")
            words[:, -1] = values.view(np.uint64) ^ np.uint64(_OFFSET)
            plain = words.view(np.uint8)
        done = 0
        while left := len(out) - done:
            share = 1 if left >= LANES - 1 else LANES >> left.bit_length() - 1
            part = slice(done, done + (left - left % LANES or min(left, LANES // share)))
            shared = self._table, self._windows, share, self._constants, self._mod
            _encrypt(out[part], plain[part], digits[part], *shared)
            done = part.stop


@routine
def _fetch(
    y: Pointer, linear: Pointer, table: NDArray[Any], window: int, share: int, digits: Bytes,
    index: Pointer,
) -> None:  # fmt: skip
    """Fetch the entries of `share` windows, one a lane: set y, and add their l·R to `linear`."""
    size, wanted = table.shape[1] // 2, wide_rows(1)
    for lane in range(LANES):
        wanted[lane] = digits[index[lane], window + (lane & (share - 1))]
    digit, turns, zero = load(wanted, 0), lane_numbers() & (share - 1), splat(0)
    for turn in range(share):
        first, now = (window + turn) * 2 * size, splat(turn)
        for row in range(size):
            limb = look_up(address(table, (first + row) * ENTRIES), digit)
            store(y, row, where_equal(turns, now, limb, load(y, row)))
        for row in range(size):
            limb = look_up(address(table, (first + size + row) * ENTRIES), digit)
            store(linear, row, load(linear, row) + where_equal(turns, now, limb, zero))


@routine
def _join_lanes(x: Pointer, linear: Pointer, share: int, mod: Pointer) -> None:
    """Give each of a ciphertext's lanes the product of all their x, and the sum of `linear`."""
    size, other, gap = size_of(mod), numbers(2), 1
    while gap < share:
        for i in range(2 * size * LANES):
            other[i] = x[i ^ gap]
        pairs.multiply(x, other, mod)
        for i in range(size * LANES):
            if i & gap:
                linear[i] = linear[i ^ gap] = linear[i] + linear[i ^ gap]
        gap *= 2


@routine
def _apply_linear(
    x: Pointer, linear: Pointer, plain: Pointer, constants: Pointer, mod: Pointer
) -> None:
    """Multiply by (1 − Σl·ν)·(1 + m·n), which is the pair (1, Σl − m·R), and divide by R."""
    size, no, total, factor = size_of(mod), absent(), numbers(2), numbers(2)
    carry = splat(0)
    for row in range(2 * size):
        if row < size:
            carry = carry + load(linear, row) + load(constants, size + row)
        store(total, row, carry & MASK)
        carry = carry >> RADIX
    fill(factor, 1, size)
    montgomery(at(factor, size), numbers(1), plain, constants, no, no, total, at(total, size), mod)
    pairs.multiply(x, factor, mod)


@kernel(_nrt=False, error_model="numpy")
def _encrypt(
    out: Bytes, plain: Bytes, digits: Bytes, table: NDArray[Any], windows: int, share: int,
    constants: NDArray[Any], modulus: NDArray[Any],
) -> None:  # fmt: skip
    mod, no, count, each = address(modulus, 0), absent(), len(out), LANES // share
    size, products, linears = size_of(mod), numbers(_PAIR_SPACE), wide_numbers(_VECTORS)
    a, b, y, index = numbers(1), numbers(1), numbers(2), wide_rows(1)
    fill(a, 0, size)
    fill(b, 0, size)
    for first in range(0, count, _VECTORS * each):
        vectors = min(_VECTORS, -((first - count) // each))
        fill(linears, 0, vectors * size)
        for window in range(0, windows, 2 * share):
            for vector in range(vectors):
                x, linear = at(products, 2 * size * vector), at(linears, size * vector)
                wire.consecutive(index, first + vector * each, share, count)
                _fetch(a, linear, table, window, share, digits, index)
                _fetch(b, linear, table, window + share, share, digits, index)
                # Two entries make a pair for the price of one reduced product.
                pair = y if window else x
                montgomery(pair, at(pair, size), a, b, no, no, no, no, mod)
                if window:
                    pairs.multiply(x, y, mod)
        for vector in range(vectors):
            x, linear = at(products, 2 * size * vector), at(linears, size * vector)
            wire.consecutive(index, first + vector * each, share, count)
            _join_lanes(x, linear, share, mod)
            wire.read(a, size, address(plain, 0), index, plain.shape[1])
            _apply_linear(x, linear, a, address(constants, 0), mod)
            pairs.to_integer(y, x, mod)
            wire.write(address(out, 0), index, out.shape[1], y)
