"""What a meter reports for a billing period, and its layout as integer slots."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from hushgrid_protocol.errors import InvalidMessage, Reason

FORMAT = 1
NO_VERSION = -1
MAX_NAMED_GAPS = 8

# Registers that belong to no band.
COST = -1
COST_AT_LOWEST = -2
UNPRICED = -3


class Register(NamedTuple):
    """A sum over intervals that are in no other register, of this statement or of any other."""

    version: int
    band: int
    import_wh: int
    export_wh: int
    covered_s: int
    credit: int = 0  # For a band, Wh of earlier net-metering surplus; for a cost, export's part.
    cost_minor: int = 0  # Net of export.


class Statement(NamedTuple):
    """Outside `registers`, the only energy is credit, which follows from earlier registers."""

    start_s: int
    end_s: int
    version: int  # In force at the period's end.
    newest_seen: int
    refused: int
    refusal: int
    late_s: int  # Priced by an older version, because the newer one came after it took effect.
    read_s: int
    estimated_s: int
    unpriced_s: int
    brought_s: int
    carried_s: int
    merged_s: int
    unbilled_s: int
    credit_wh: int
    expired_wh: int
    fixed: tuple[tuple[int, int], ...]  # (from_s, version), wherever the fixed charges change.
    gaps: tuple[tuple[int, int], ...]  # The first spans without a price.
    registers: tuple[Register, ...]

    def __repr__(self) -> str:
        return f"Statement(start_s={self.start_s}, end_s={self.end_s})"

    def to_slots(self) -> tuple[int, ...]:
        """Lay out a shape slot (a byte each for the format and three lengths), then the fields."""
        shape = bytes([FORMAT, len(self.fixed), len(self.gaps), len(self.registers)])
        lists = chain(*self.fixed, *self.gaps, *self.registers)
        return (int.from_bytes(shape, "little"), *self[:_SCALARS], *lists)  # type: ignore[arg-type]

    @staticmethod
    def from_slots(slots: Sequence[int]) -> "Statement":
        """Read a meter's slots, which may be padded with zeros."""
        if not slots or not 0 <= slots[0] < 1 << 32:
            raise InvalidMessage(Reason.MALFORMED)
        format_, *lengths = slots[0].to_bytes(4, "little")
        at = 1 + _SCALARS
        lists = []
        for length, width in zip(lengths, (2, 2, len(Register._fields)), strict=True):
            lists.append(tuple(zip(*[iter(slots[at : at + length * width])] * width, strict=False)))
            at += length * width
        if format_ != FORMAT or len(slots) < at or any(slots[at:]):
            raise InvalidMessage(Reason.MALFORMED)
        registers = tuple(map(Register._make, lists.pop()))
        return Statement._make((*slots[1 : 1 + _SCALARS], *lists, registers))


_SCALARS = Statement._fields.index("fixed")
