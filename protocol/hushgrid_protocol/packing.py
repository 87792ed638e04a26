"""How integers are laid out in a Paillier plaintext."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from hushgrid_protocol.errors import InvalidMessage, Reason

COUNT_BITS = 24
SLOT_BITS = 40
SLOTS_PER_PLAINTEXT = 50  # 2,000 bits, which the smallest key holds.
MAX_REPORT_PLAINTEXTS = 4
_HALF_SLOT = 1 << (SLOT_BITS - 1)


def _require_slots(values: NDArray[np.int64]) -> None:
    if values.size and not -_HALF_SLOT <= int(values.min()) <= int(values.max()) < _HALF_SLOT:
        raise OverflowError(f"a value does not fit in {SLOT_BITS} bits")


def pack_load(values_wh: NDArray[np.int64]) -> NDArray[np.int64]:
    """Put a count of 1 under each signed value, so that a sum says how many readings it holds."""
    _require_slots(values_wh)
    return values_wh * (1 << COUNT_BITS) + 1


def unpack_load(plaintext: int) -> tuple[int, int]:
    """Return a sum's energy in Wh and its count."""
    return divmod(plaintext, 1 << COUNT_BITS)


def pack_report(slots: Sequence[int]) -> list[int]:
    """Write the number of slots, then the slots, as signed digits, least significant first."""
    digits = [len(slots), *map(int, slots)]
    _require_slots(np.array(digits, np.int64))
    if len(digits) > MAX_REPORT_PLAINTEXTS * SLOTS_PER_PLAINTEXT:
        raise OverflowError(f"a report of {len(slots)} slots is too long")
    return [
        sum(d << (SLOT_BITS * i) for i, d in enumerate(digits[at : at + SLOTS_PER_PLAINTEXT]))
        for at in range(0, len(digits), SLOTS_PER_PLAINTEXT)
    ]


def unpack_report(plaintexts: Sequence[int]) -> tuple[int, ...]:
    digits = []
    for rest in plaintexts:
        for _ in range(SLOTS_PER_PLAINTEXT):
            rest, shifted = divmod(rest + _HALF_SLOT, 1 << SLOT_BITS)
            digits.append(shifted - _HALF_SLOT)
        if rest:
            raise InvalidMessage(Reason.MALFORMED)
    if not digits or not 0 <= digits[0] < len(digits) or any(digits[digits[0] + 1 :]):
        raise InvalidMessage(Reason.MALFORMED)
    return tuple(digits[1 : digits[0] + 1])
