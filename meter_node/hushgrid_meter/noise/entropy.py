"""Exact coins and dice for kernels, straight from the C library's `getentropy`.

A pool lives on the stack of one kernel call, so threads and forked processes never share bytes.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hushgrid_protocol.jit import kernel

Pool = Any

_POOL_BYTES = 256  # The most that one call may ask for. The byte after them is the cursor.
_BYTES = types.CPointer(types.uint8)
_getentropy = types.ExternalFunction("getentropy", types.intc(_BYTES, types.uintp))


@intrinsic  # type: ignore[untyped-decorator]
def new_pool(typing_context: Any = None) -> Any:
    """Return an empty pool that lasts until the calling kernel returns."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pool = cgutils.alloca_once(builder, cgutils.int8_t, size=_POOL_BYTES + 1)
        builder.store(cgutils.int8_t(0), cgutils.gep(builder, pool, _POOL_BYTES))
        return pool

    return _BYTES(), generate


@kernel(forceinline=True)
def _byte(pool: Pool) -> int:
    cursor = pool[_POOL_BYTES]
    if cursor == 0 and _getentropy(pool, _POOL_BYTES) != 0:
        raise OSError("the operating system gave no random bytes")
    pool[_POOL_BYTES] = cursor + 1  # It wraps to zero after the last byte.
    return types.int64(pool[cursor])  # type: ignore[no-any-return]


@kernel(forceinline=True)
def coin(pool: Pool, numerator: int, denominator: int) -> bool:
    """Return True with probability numerator / denominator.

    It compares the fraction with a uniform real number, revealed a byte at a time.
    Requires: 0 <= numerator <= denominator <= 2**54, so the products fit in int64.
    """
    while True:
        numerator = (numerator << 8) - _byte(pool) * denominator
        if (numerator <= 0) | (numerator >= denominator):
            return numerator > 0


@kernel(forceinline=True)
def die(pool: Pool, sides: int) -> int:
    """Return each of 0 to sides - 1 with equal probability. Requires: 1 <= sides <= 2**62."""
    mask = sides - 1
    for shift in range(6):
        mask |= mask >> (1 << shift)
    while True:
        value, missing = 0, mask
        while missing:
            value = (value << 8 | _byte(pool)) & mask
            missing >>= 8
        if value < sides:
            return value
