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
from hushgrid_protocol.paillier.target import BLOCK, LANES, bits_below, bits_in, mask_of, size_for
from hushgrid_protocol.paillier.wire import Bytes

_OFFSET = 1 << 63  # Added to each plaintext, so that an int64 needs no sign.
_VECTORS = 8  # These go through the table together, to use each part while it is in the cache.
_PAIR_SPACE = 2 * _VECTORS


class Encrypter:
    def __init__(self, n: int, hs: int) -> None:
        self._n, bits = n, n.bit_length()
        size = size_for(bits)
        self._mod = to_rows([modulus_limbs(n, size)])
        r_square = (1 << 2 * bits_below(size)) % n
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
        whole, left = len(out) // LANES * LANES, len(out) % LANES
        spread = LANES >> (left - 1).bit_length()
        for part, share in (slice(whole), 1), (slice(whole, None), spread):
            if len(out[part]):
                fixed = self._table, self._windows, share, self._constants, self._mod
                _encrypt(out[part], plain[part], digits[part], *fixed)


@routine
def _fetch(
    ys: Pointer, linears: Pointer, digits: Pointer, vectors: int, table: NDArray[Any], window: int,
    share: int,
) -> None:  # fmt: skip
    """For each vector, fetch the entries of `share` windows: set y, and add l·R to its linear part.

    All the vectors use one block of the table before the next is read.
    """
    size, turns, zero = table.shape[1] // 2, lane_numbers() & (share - 1), splat(0)
    for turn in range(share):
        first, now = (window + turn) * 2 * size, splat(turn)
        for block in range(0, size, BLOCK):
            for vector in range(vectors):
                digit = load(digits, vector)
                y, linear = at(ys, vector * size + block), at(linears, vector * size + block)
                for row in range(BLOCK):
                    limb = look_up(address(table, (first + block + row) * ENTRIES), digit)
                    store(y, row, where_equal(turns, now, limb, load(y, row)) if turn else limb)
                    limb = look_up(address(table, (first + size + block + row) * ENTRIES), digit)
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
        store(total, row, carry & mask_of(row))
        carry = carry >> bits_in(row)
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
    entries, wanted = numbers(_PAIR_SPACE), wide_rows(_VECTORS)
    y, index = numbers(2), wide_rows(1)
    for first in range(0, count, _VECTORS * each):
        vectors = min(_VECTORS, -((first - count) // each))
        fill(linears, 0, vectors * size)
        for window in range(0, windows, 2 * share):
            for half in range(2):
                start = window + half * share
                for vector in range(vectors):
                    wire.consecutive(index, first + vector * each, share, count)
                    for lane in range(LANES):
                        turn = lane & (share - 1)
                        wanted[vector * LANES + lane] = digits[index[lane], start + turn]
                ys = at(entries, half * vectors * size)
                _fetch(ys, linears, wanted, vectors, table, start, share)
            for vector in range(vectors):
                x = at(products, 2 * size * vector)
                a, b = at(entries, vector * size), at(entries, (vectors + vector) * size)
                # Two entries make a pair for the price of one reduced product.
                pair = y if window else x
                montgomery(pair, at(pair, size), a, b, no, no, no, no, mod)
                if window:
                    pairs.multiply(x, y, mod)
        for vector in range(vectors):
            x, linear = at(products, 2 * size * vector), at(linears, size * vector)
            wire.consecutive(index, first + vector * each, share, count)
            _join_lanes(x, linear, share, mod)
            wire.read(y, size, address(plain, 0), index, plain.shape[1])
            _apply_linear(x, linear, y, address(constants, 0), mod)
            pairs.to_integer(y, x, mod)
            wire.write(address(out, 0), index, out.shape[1], y)
