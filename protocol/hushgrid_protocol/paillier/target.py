"""What the CPU that numba compiles for decides: vector width, limb size and storage types."""

import numpy as np
from numba.core import codegen, config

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

BLOCK = 5  # Limbs on each side of the square of products that is held in registers.
SLACK_BITS = 4  # R is at least 16 times the modulus.


def size_for(bits: int) -> int:
    """Return the number of limbs, a whole number of blocks, for a modulus of this length."""
    return -(-(bits + SLACK_BITS) // (RADIX * BLOCK)) * BLOCK


MAX_SIZE = size_for(4096)
