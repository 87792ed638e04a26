"""Sums under encryption: products of ciphertexts mod n², one for each label.

The ciphertexts, ordered by label, are cut into LANES equal stretches, so every lane stays busy
however uneven the labels are. A lane multiplies along its stretch, one *piece* at a time: a run
of at most MAX_RUN ciphertexts with one label. Pieces of a label are then joined pairwise.

Reading a ciphertext and multiplying by it each divide by R, so a piece of k starts from R^(2k).
Joining divides by R once more, so every piece but a label's first starts from R^(2k+1).
Everything here is public, so branches and addresses follow the labels.
"""

from typing import Any

import gmpy2
import numpy as np
from numpy.typing import NDArray

from hushgrid_protocol.jit import kernel
from hushgrid_protocol.paillier import pairs, wire
from hushgrid_protocol.paillier.lanes import Pointer, address, numbers, routine, wide_rows
from hushgrid_protocol.paillier.montgomery import modulus_limbs, size_of, to_rows
from hushgrid_protocol.paillier.target import LANES, LIMB, bits_below, size_for
from hushgrid_protocol.paillier.wire import Bytes

MAX_RUN = 128

Indices = NDArray[np.int64]


class Adder:
    def __init__(self, n: int) -> None:
        size = size_for(n.bit_length())
        self._mod = to_rows([modulus_limbs(n, size)])
        self._powers = np.empty((2 * MAX_RUN + 2, 2 * size), LIMB)
        power, n_square = gmpy2.mpz(1), n * n
        for limbs in self._powers:
            limbs[:] = pairs.pair_limbs(power, n, size)
            power = (power << bits_below(size)) % n_square

    def sum_by(self, data: Bytes, labels: Indices, count: int) -> Bytes:
        """Requires 0 ≤ label < count for each row of data, and every row below n²."""
        out = np.zeros((count, data.shape[1]), np.uint8)
        out[:, -1] = 1
        if len(data):
            most = min(count, len(data)) + len(data) // MAX_RUN + LANES
            pieces = np.empty((most, self._powers.shape[1]), LIMB)
            order, ends = np.empty(len(data), np.int64), np.zeros(count + 1, np.int64)
            plan = np.empty((3, most + 1), np.int64)
            _sum_by(out, data, labels, order, ends, plan, pieces, self._powers, self._mod)
        return out


@routine
def _to_lane(x: Pointer, lane: int, pieces: NDArray[Any], piece: int) -> None:
    for row in range(pieces.shape[1]):
        x[row * LANES + lane] = pieces[piece, row]


@routine
def _from_lane(x: Pointer, lane: int, pieces: NDArray[Any], piece: int) -> None:
    for row in range(pieces.shape[1]):
        pieces[piece, row] = x[row * LANES + lane]


@routine
def _sort(order: Indices, ends: Indices, labels: Indices) -> None:
    """Counting sort. `ends` starts as zeros, and finishes as where each label's run ends."""
    for i in range(len(labels)):
        ends[labels[i] + 1] += 1
    for label in range(1, len(ends)):
        ends[label] += ends[label - 1]
    for i in range(len(labels)):
        order[ends[labels[i]]] = i
        ends[labels[i]] += 1


@routine
def _cut(starts: Indices, ranks: Indices, ends: Indices, stretch: int) -> int:
    """Note where each piece starts and its rank within its label. Return how many there are."""
    count = position = 0
    for label in range(len(ends) - 1):
        rank = 0
        while position < ends[label]:
            starts[count], ranks[count] = position, rank
            position = min(ends[label], position + MAX_RUN, (position // stretch + 1) * stretch)
            count, rank = count + 1, rank + 1
    starts[count] = position
    return count


@routine
def _multiply_stretches(
    pieces: NDArray[Any], data: Bytes, order: Indices, starts: Indices, ranks: Indices,
    stretch: int, powers: NDArray[Any], mod: Pointer,
) -> None:  # fmt: skip
    x, y, value = numbers(2), numbers(2), numbers(2)
    index, current = wide_rows(1), wide_rows(1)
    piece = 0
    for lane in range(LANES):
        while starts[piece] < min(lane * stretch, len(data)):
            piece += 1
        current[lane], index[lane] = piece, 0
        _to_lane(x, lane, powers, 0)
    for step in range(stretch):
        busy = (len(data) - step + stretch - 1) // stretch
        for lane in range(busy):
            position, piece = lane * stretch + step, current[lane]
            index[lane] = order[position]
            if position == starts[piece]:
                _to_lane(x, lane, powers, 2 * (starts[piece + 1] - position) + (ranks[piece] > 0))
        wire.read(value, 2 * size_of(mod), address(data, 0), index, data.shape[1])
        pairs.from_integer(y, value, mod)
        pairs.multiply(x, y, mod)
        for lane in range(busy):
            if lane * stretch + step + 1 == starts[current[lane] + 1]:
                _from_lane(x, lane, pieces, current[lane])
                current[lane] += 1


@routine
def _join(pieces: NDArray[Any], count: int, ranks: Indices, queue: Indices, mod: Pointer) -> None:
    """Leave each label's product in its first piece, doubling the gap each round."""
    x, y, gap = numbers(2), numbers(2), 1
    while gap < count:
        queued = 0
        for piece in range(gap, count):
            if ranks[piece] & (2 * gap - 1) == gap:
                queue[queued] = piece
                queued += 1
        for first in range(0, queued, LANES):
            for lane in range(LANES):
                piece = queue[min(first + lane, queued - 1)]
                _to_lane(x, lane, pieces, piece - gap)
                _to_lane(y, lane, pieces, piece)
            pairs.multiply(x, y, mod)
            for lane in range(min(LANES, queued - first)):
                _from_lane(x, lane, pieces, queue[first + lane] - gap)
        gap *= 2


@kernel(_nrt=False, error_model="numpy")
def _sum_by(
    out: Bytes, data: Bytes, labels: Indices, order: Indices, ends: Indices, plan: Indices,
    pieces: NDArray[Any], powers: NDArray[Any], modulus: NDArray[Any],
) -> None:  # fmt: skip
    mod, starts, ranks, queue = address(modulus, 0), plan[0], plan[1], plan[2]
    stretch = -(-len(data) // LANES)
    _sort(order, ends, labels)
    count = _cut(starts, ranks, ends, stretch)
    _multiply_stretches(pieces, data, order, starts, ranks, stretch, powers, mod)
    _join(pieces, count, ranks, queue, mod)
    queued = 0
    for piece in range(count):
        if ranks[piece] == 0:
            queue[queued] = piece
            queued += 1
    x, value, index = numbers(2), numbers(2), wide_rows(1)
    for first in range(0, queued, LANES):
        for lane in range(LANES):
            piece = queue[min(first + lane, queued - 1)]
            _to_lane(x, lane, pieces, piece)
            index[lane] = labels[order[starts[piece]]]
        pairs.to_integer(value, x, mod)
        wire.write(address(out, 0), index, out.shape[1], value)
