"""Random numbers that are looked up by name and position, so that no order of asking matters."""

import hashlib
from dataclasses import dataclass
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

_GOLDEN = 0x9E3779B97F4A7C15


def _mix(keys: NDArray[Any]) -> NDArray[np.uint64]:
    """Scramble in place with SplitMix64's finaliser."""
    keys ^= keys >> 30
    keys *= 0xBF58476D1CE4E5B9
    keys ^= keys >> 27
    keys *= 0x94D049BB133111EB
    keys ^= keys >> 31
    return keys


@dataclass(frozen=True, slots=True)
class Dice:
    """An array of independent streams. They are predictable: never use them for keys or noise."""

    keys: NDArray[np.uint64]

    @classmethod
    def seeded(cls, seed: int, purpose: str) -> "Dice":
        digest = hashlib.sha256(f"{purpose} {seed}".encode()).digest()
        return cls(np.frombuffer(digest, "<u8", count=1))

    def __getitem__(self, index: Any) -> "Dice":
        return Dice(self.keys[index])

    def at(self, positions: Ints) -> "Dice":
        """Branch into one stream for each position, such as a home or a day, by broadcasting."""
        keys = self.keys + positions.astype(np.uint64) * _GOLDEN
        return Dice(_mix(keys.view(np.uint64)))

    def uniform(self, name: str, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> Floats:
        bits = _mix(self.keys ^ (crc32(name.encode()) * _GOLDEN % 2**64)) >> 11
        spread: Floats = np.subtract(high, low) * 2.0**-53
        return np.add(bits.view(np.int64) * spread, low)

    def bell(self, name: str, middle: ArrayLike, reach: float) -> Floats:
        """Draw from the triangular distribution on middle ± reach."""
        return np.add(self.uniform(name, -reach, 0) + self.uniform(name + "'", 0, reach), middle)
