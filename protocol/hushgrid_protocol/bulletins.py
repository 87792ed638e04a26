"""What the aggregator tells the operator. One signature covers many releases and reports."""

import hashlib
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pydantic import BaseModel, ValidationError

from hushgrid_protocol.errors import InvalidMessage, Reason
from hushgrid_protocol.frames import MAX_MESSAGE_BYTES
from hushgrid_protocol.messages import unpack

_FULL_BYTES = MAX_MESSAGE_BYTES // 2
_LENGTH = struct.Struct(">I")
_RELEASE = struct.Struct(">cHIqIIqHH")
_REPORT = struct.Struct(">cHBIIH")


class Release(NamedTuple):
    """A closed window. A suppressed one has no ciphertext.

    `meters` delivered all of it, and `delivered` has a bit for each, in the group's order.
    `received_us` is the wall time at which its last frame arrived.
    """

    epoch: int
    group: int
    start_s: int
    meters: int
    readings: int
    received_us: int
    delivered: bytes
    ciphertext: bytes

    def encode(self) -> bytes:
        head = _RELEASE.pack(b"W", *self[:-2], len(self.delivered), len(self.ciphertext))
        return head + self.delivered + self.ciphertext


class Forwarded(NamedTuple):
    """A meter's report, passed on unread. `body` is its ciphertexts and their MAC."""

    epoch: int
    channel: int
    meter: int
    interval: int
    body: bytes

    def encode(self) -> bytes:
        return _REPORT.pack(b"R", *self[:-1], len(self.body)) + self.body


class Tally(BaseModel):
    """The fate of every reading that a shard has acknowledged, and the frames that it dropped."""

    released: int = 0
    late: int = 0
    suppressed: int = 0
    rejected: int = 0
    pending: int = 0
    dropped: dict[Reason, int] = {}

    def drop(self, reason: Reason, frames: int = 1) -> None:
        self.dropped[reason] = self.dropped.get(reason, 0) + frames

    @property
    def readings(self) -> dict[str, int]:
        return self.model_dump(exclude={"dropped"})


class Status(BaseModel):
    """`serial` is the wall time of writing in µs, made strictly rising. `lost` spans are in s."""

    shard: int
    serial: int = 0
    now_s: int = 0
    tally: Tally = Tally()
    lost: list[tuple[int, int]] = []


class Bulletin(NamedTuple):
    status: Status
    releases: list[Release]
    reports: list[Forwarded]


def bundle(records: Iterable[Release | Forwarded]) -> Iterator[bytes]:
    """Encode records in runs that each fit in one bulletin."""
    run = bytearray()
    for record in records:
        run += record.encode()
        if len(run) >= _FULL_BYTES:
            yield bytes(run)
            run.clear()
    if run:
        yield bytes(run)


def encode_bulletin(status: Status, records: bytes) -> bytes:
    head = status.model_dump_json().encode()
    return _LENGTH.pack(len(head)) + head + records


def decode_bulletin(body: bytes) -> Bulletin:
    at = _LENGTH.size + unpack(_LENGTH, body)[0]
    try:
        bulletin = Bulletin(Status.model_validate_json(body[_LENGTH.size : at]), [], [])
    except ValidationError:
        raise InvalidMessage(Reason.MALFORMED) from None

    def take(size: int) -> bytes:
        nonlocal at
        at += size
        if at > len(body):
            raise InvalidMessage(Reason.MALFORMED)
        return body[at - size : at]

    while at < len(body):
        if body[at] == ord("W"):
            _, *fields, bitmap_bytes, size = _RELEASE.unpack(take(_RELEASE.size))
            bulletin.releases.append(Release._make((*fields, take(bitmap_bytes), take(size))))
        elif body[at] == ord("R"):
            _, *fields, size = _REPORT.unpack(take(_REPORT.size))
            bulletin.reports.append(Forwarded._make((*fields, take(size))))
        else:
            raise InvalidMessage(Reason.MALFORMED)
    return bulletin


def receipt_of(signed_bulletin: bytes) -> bytes:
    """Return what the operator signs to say that it has stored a bulletin."""
    return hashlib.sha256(signed_bulletin).digest()
