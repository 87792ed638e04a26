"""The bodies of the small messages: acknowledgements, ticks and the operator's catalogue."""

import struct
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from hushgrid_protocol.errors import InvalidMessage, Reason
from hushgrid_protocol.terms import Terms

NO_GROUP = 0xFFFF_FFFF
TICK = struct.Struct(">q")  # the simulated time
PROGRESS = struct.Struct(">Iq")  # a meter, and the time up to which it is acknowledged
CATALOGUE = struct.Struct(">II")  # the newest tariff version and centres version
_ACK = struct.Struct(">BHIIq")


def unpack(layout: struct.Struct, body: bytes, offset: int = 0) -> tuple[Any, ...]:
    try:
        return layout.unpack_from(body, offset)
    except struct.error:
        raise InvalidMessage(Reason.MALFORMED) from None


class Handover(NamedTuple):
    """When an epoch ends, and each member's group in the next: `NO_GROUP` if it is revoked."""

    end_s: int
    groups: NDArray[np.uint32]
    terms: Terms


@dataclass(frozen=True, slots=True)
class Ack:
    """For each member of a group, everything before interval `marks[i]` is safely stored.

    Marks only rise, so a repeated or replayed acknowledgement says nothing new.
    """

    channel: int
    epoch: int
    group: int
    meters: NDArray[np.uint32]
    marks: NDArray[np.uint32]
    handover: Handover | None = None

    def encode(self) -> bytes:
        columns, end_s, terms = [self.meters, self.marks], 0, b""
        if self.handover:
            columns.append(self.handover.groups)
            end_s, terms = self.handover.end_s, self.handover.terms.model_dump_json().encode()
        head = _ACK.pack(self.channel, self.epoch, self.group, len(self.meters), end_s)
        return head + np.array(columns, ">u4").tobytes() + terms

    @classmethod
    def decode(cls, body: bytes) -> Self:
        channel, epoch, group, size, end_s = unpack(_ACK, body)
        width = 3 if end_s else 2
        try:
            table = np.frombuffer(body, ">u4", width * size, _ACK.size)
            rest = body[_ACK.size + table.nbytes :]
            columns = table.reshape(width, size).astype(np.uint32)
            handover = (
                Handover(end_s, columns[2], Terms.model_validate_json(rest)) if end_s else None
            )
        except (ValueError, ValidationError):
            raise InvalidMessage(Reason.MALFORMED) from None
        return cls(channel, epoch, group, columns[0], columns[1], handover)
