"""What the CPU that numba compiles for decides: vector width, limb size and storage types."""

import numpy as np
from numba.core import codegen, config
from numba.extending import register_jitable

_FEATURES = (
    codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
).split(",")

IFMA = "+avx512ifma" in _FEATURES
AVX2 = "+avx2" in _FEATURES and not IFMA
NEON = "+neon" in _FEATURES
NAME = (
    "avx512-ifma" if IFMA else "portable-avx2" if AVX2 else "portable-neon" if NEON else "portable"
)

LANES = 8 if IFMA else 4
RADIX = 52 if IFMA else 28  # Bits in a limb.
MASK = (1 << RADIX) - 1
# NEON multiplies packed 32-bit values; x86 wants each in the low half of 64 bits.
LIMB = np.dtype(np.int32 if NEON else np.int64)
TABLE_LIMB = np.dtype(np.int64 if IFMA else np.int32)

BLOCK = 4 if AVX2 else 5  # Limbs in a block. The products of two blocks must fit the registers.
# The sum of two blocks must still be a valid factor. A 32-bit multiplier has room in every limb;
# IFMA has none, so there the last limb of each block is one bit short.
SPARE_BITS = 1 if IFMA else 0
BLOCK_BITS = BLOCK * RADIX - SPARE_BITS
SLACK_BITS = 4  # R is at least 16 times the modulus.


def size_for(bits: int) -> int:
    """Return the number of limbs, a whole number of blocks, for a modulus of this length."""
    return -(-(bits + SLACK_BITS) // BLOCK_BITS) * BLOCK


@register_jitable  # type: ignore[untyped-decorator]
def bits_below(row: int) -> int:
    """Limb number `row` has weight 2^bits_below(row)."""
    return RADIX * row - SPARE_BITS * (row // BLOCK)


@register_jitable  # type: ignore[untyped-decorator]
def bits_in(row: int) -> int:
    return RADIX - SPARE_BITS * (row % BLOCK == BLOCK - 1)


@register_jitable  # type: ignore[untyped-decorator]
def mask_of(row: int) -> int:
    return MASK >> SPARE_BITS * (row % BLOCK == BLOCK - 1)


MAX_SIZE = 2 * size_for(2048)  # Room for the largest n, or for a pair mod the square of its prime.
