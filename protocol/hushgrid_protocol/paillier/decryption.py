"""Decryption by the Chinese remainder theorem: even lanes work mod p², odd lanes mod q².

In a lane with prime p, c^(p−1) = 1 − m·q·p mod p², which is the pair (1, m·q·R). The lane turns
that into its share of the plaintext, q·(m/q mod p), and the two shares add up to m mod n.
No branch or address in the kernel depends on the primes or the plaintext.
"""

from typing import Any

import gmpy2
import numpy as np
from numpy.typing import NDArray

from hushgrid_protocol.jit import kernel
from hushgrid_protocol.paillier import pairs, tiles, wire
from hushgrid_protocol.paillier.lanes import (
    Lanes,
    Pointer,
    absent,
    address,
    at,
    load,
    numbers,
    routine,
    splat,
    store,
    wide_rows,
)
from hushgrid_protocol.paillier.montgomery import (
    copy,
    fill,
    modulus_limbs,
    modulus_of,
    montgomery,
    multiply,
    reduce_once,
    size_of,
    to_limbs,
    to_rows,
)
from hushgrid_protocol.paillier.target import BLOCK, LANES, bits_below, size_for
from hushgrid_protocol.paillier.wire import Bytes

_WINDOW_BITS = 4
_POWERS = 1 << _WINDOW_BITS


class Decrypter:
    def __init__(self, p: int, q: int) -> None:
        self._n, bits = p * q, p.bit_length()
        size = size_for(bits)

        def constants(prime: int, other: int) -> list[int]:
            powers = ((1 << bits_below(size) * k) % prime**2 for k in (1, 6))
            limbs = [limb for power in powers for limb in pairs.pair_limbs(power, prime, size)]
            inverse = gmpy2.powmod_sec(other, prime - 3, prime)  # 1/other², by Fermat.
            return limbs + to_limbs(inverse, size) + to_limbs(other, size)

        shifts = range(0, bits, _WINDOW_BITS)[::-1]
        self._mod = to_rows([modulus_limbs(prime, size) for prime in (p, q)])
        self._constants = to_rows([constants(p, q), constants(q, p)])
        self._digits = to_rows([[prime - 1 >> s & _POWERS - 1 for s in shifts] for prime in (p, q)])

    def decrypt(self, data: Bytes) -> list[int]:
        """Centred plaintexts. A multiple of p or q gives 0, since half an answer shows the key."""
        shares = np.empty((len(data), 2, data.shape[1] // 2), np.uint8)
        faults = np.empty((len(data), 2), np.int64)
        _decrypt(shares, faults, data, self._digits, self._constants, self._mod)
        shares[faults.any(axis=1)] = 0
        n, half = self._n, self._n // 2
        return [(int.from_bytes(a) + int.from_bytes(b) + half) % n - half for a, b in shares]


@routine
def _enter(x: Pointer, value: Pointer, r_sixth: Pointer, mod: Pointer) -> None:
    """Set x = value·R, for a value of 4·size limbs."""
    size = size_of(mod)
    fill(x, 0, 2 * size)
    for quarter in range(4):
        for row in range(size):
            store(x, row, load(x, row) + load(value, quarter * size + row))
        pairs.divide_by_r(x, mod)
    pairs.multiply(x, r_sixth, mod)


@routine
def _choose(out: Pointer, powers: Pointer, digit: Lanes, rows: int) -> None:
    """Copy, in each lane, the power that its digit names. Every power is read."""
    for row in range(0, rows, BLOCK):
        tile = tiles.empty()
        for power in range(_POWERS):
            tile = tiles.take_block_where(tile, at(powers, power * rows + row), digit, power)
        tiles.write_block(tile, at(out, row))


@routine
def _raise(x: Pointer, one: Pointer, digits: Pointer, windows: int, mod: Pointer) -> None:
    """Raise x to the exponent with these digits, most significant first, in Montgomery form."""
    rows, y = 2 * size_of(mod), numbers(2)
    powers = numbers(_POWERS)  # A pair mod p² takes half the room of one mod n².
    copy(powers, one, rows)
    copy(y, x, rows)
    for power in range(1, _POWERS):
        if power > 1:
            pairs.multiply(y, x, mod)
        copy(at(powers, power * rows), y, rows)
    _choose(x, powers, load(digits, 0), rows)
    for window in range(1, windows):
        for _ in range(_WINDOW_BITS):
            pairs.square(x, mod)
        _choose(y, powers, load(digits, window), rows)
        pairs.multiply(x, y, mod)


@kernel(_nrt=False, error_model="numpy")
def _decrypt(
    shares: Bytes, faults: NDArray[np.int64], data: Bytes, digits: NDArray[Any],
    constants: NDArray[Any], modulus: NDArray[Any],
) -> None:  # fmt: skip
    """A fault is non-zero where c^(p−1) is not 1 mod p."""
    mod, one, no = address(modulus, 0), address(constants, 0), absent()
    size, x, value = size_of(mod), numbers(2), numbers(2)
    r_sixth, inverse, other = at(one, 2 * size), at(one, 4 * size), at(one, 5 * size)
    index, fault = wide_rows(1), wide_rows(1)
    for first in range(0, len(data), LANES // 2):
        wire.consecutive(index, first, 2, len(data))
        wire.read(value, 4 * size, address(data, 0), index, data.shape[1])
        _enter(x, value, r_sixth, mod)
        _raise(x, one, address(digits, 0), len(digits), mod)
        pairs.divide_by_r(x, mod)
        differs = splat(0)
        for row in range(size):
            differs = differs | (load(x, row) - (0 if row else 1))
        store(fault, 0, differs)
        multiply(x, at(x, size), inverse, mod)
        reduce_once(x, modulus_of(mod), size)
        montgomery(value, no, x, other, no, no, no, no, mod)
        for lane in range(LANES):
            faults[index[lane], lane & 1] = fault[lane]
            index[lane] = 2 * index[lane] + (lane & 1)
        wire.write(address(shares, 0), index, shares.shape[2], value)
