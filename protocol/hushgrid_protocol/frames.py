"""A meter's frame: Paillier ciphertexts, sealed so that only the aggregator can open them."""

import hmac
import os
import struct
from enum import IntEnum
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from hushgrid_protocol.errors import InvalidMessage, Reason
from hushgrid_protocol.packing import MAX_REPORT_PLAINTEXTS

WIRE_VERSION = 1
MAX_READINGS = 256
MAX_MESSAGE_BYTES = 512 * 1024
MAC_BYTES = 16

_HEADER = struct.Struct(">BBHHIII")
_NONCE_AT = _HEADER.size
SEALED_AT = _NONCE_AT + 12
OVERHEAD_BYTES = SEALED_AT + 16


class Channel(IntEnum):
    """A load frame holds consecutive readings. Any other holds one report for the operator."""

    LOAD = 0
    BILLING = 1
    PROFILE = 2
    LABEL = 3
    REFUSAL = 4


CHANNELS = len(Channel)


class Header(NamedTuple):
    """`interval` is the first reading's start, or the report's stamp, divided by τ.

    The aggregator takes the frame only once it has everything before interval `after`. A sender
    that always starts from its oldest unacknowledged reading leaves that at 0.
    """

    version: int
    channel: int
    epoch: int
    ciphertexts: int
    meter: int
    interval: int
    after: int = 0

    def body_bytes(self, ciphertext_bytes: int) -> int:
        return self.ciphertexts * ciphertext_bytes + (MAC_BYTES if self.channel else 0)


def seal_frame(header: Header, body: bytes, key: bytes, terms_digest: bytes) -> bytes:
    return _seal_with_nonce(header, body, key, terms_digest, os.urandom(SEALED_AT - _NONCE_AT))


def _seal_with_nonce(header: Header, body: bytes, key: bytes, digest: bytes, nonce: bytes) -> bytes:
    clear = _HEADER.pack(*header)
    return clear + nonce + ChaCha20Poly1305(key).encrypt(nonce, body, clear + digest)


def read_header(frame: bytes) -> Header:
    """Return the header, which nothing vouches for until the frame has been opened."""
    if len(frame) < OVERHEAD_BYTES:
        raise InvalidMessage(Reason.MALFORMED)
    header = tuple.__new__(Header, _HEADER.unpack_from(frame))
    most = MAX_REPORT_PLAINTEXTS if header.channel else MAX_READINGS
    if (
        header.version != WIRE_VERSION
        or header.channel >= CHANNELS
        or not 0 < header.ciphertexts <= most
    ):
        raise InvalidMessage(Reason.MALFORMED)
    return header


def open_frame(frame: bytes, key: bytes, terms_digest: bytes) -> bytes:
    try:
        return ChaCha20Poly1305(key).decrypt(
            frame[_NONCE_AT:SEALED_AT], frame[SEALED_AT:], frame[:_NONCE_AT] + terms_digest
        )
    except InvalidTag:
        raise InvalidMessage(Reason.NOT_AUTHENTIC) from None


def report_mac(
    key: bytes, terms_digest: bytes, channel: int, meter: int, interval: int, ciphertexts: bytes
) -> bytes:
    """Bind a report to its meter for the operator, since anyone can alter a Paillier ciphertext."""
    covered = terms_digest + struct.pack(">BII", channel, meter, interval) + ciphertexts
    return hmac.digest(key, covered, "sha256")[:MAC_BYTES]
