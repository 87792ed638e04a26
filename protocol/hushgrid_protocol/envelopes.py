"""The envelope of every message but a meter's frame: version, kind, body and proof of origin."""

import hmac
from enum import IntEnum

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from hushgrid_protocol.errors import InvalidMessage, Reason
from hushgrid_protocol.frames import WIRE_VERSION
from hushgrid_protocol.keys import Identity
from hushgrid_protocol.terms import Deployment

_SIGNATURE_BYTES = 64
_TAG_BYTES = 32


class Kind(IntEnum):
    """A message's second byte. Lower values are the channels of frames."""

    ACK = 16
    BULLETIN = 17
    RECEIPT = 32
    TARIFF = 33
    CENTRES = 34
    CATALOGUE = 35
    TICK = 48
    PROGRESS = 49
    END = 50
    REQUEST = 64


_FROM_AGGREGATOR = (Kind.ACK, Kind.BULLETIN)


def prefix(kind: Kind) -> bytes:
    return bytes((WIRE_VERSION, kind))


def sign(kind: Kind, body: bytes, deployment: Deployment, signer: Identity) -> bytes:
    message = prefix(kind) + body
    return message + signer.signing_key.sign(deployment.id + message)


def verified(kind: Kind, payload: bytes, deployment: Deployment) -> bytes:
    """Return the body of a message signed by the one party that may send this kind."""
    if len(payload) < 2 + _SIGNATURE_BYTES or not payload.startswith(prefix(kind)):
        raise InvalidMessage(Reason.MALFORMED)
    signer = deployment.aggregator if kind in _FROM_AGGREGATOR else deployment.operator
    message, signature = payload[:-_SIGNATURE_BYTES], payload[-_SIGNATURE_BYTES:]
    try:
        Ed25519PublicKey.from_public_bytes(signer.verify).verify(signature, deployment.id + message)
    except InvalidSignature:
        raise InvalidMessage(Reason.NOT_AUTHENTIC) from None
    return message[2:]


def tag(kind: Kind, body: bytes, deployment: Deployment) -> bytes:
    """Wrap a simulated clock's message. A deployment on the wall clock accepts none."""
    if deployment.clock is None:
        raise InvalidMessage(Reason.NOT_AUTHENTIC)
    message = prefix(kind) + body
    return message + hmac.digest(deployment.clock.key, message, "sha256")


def untagged(kind: Kind, payload: bytes, deployment: Deployment) -> bytes:
    body = payload[2:-_TAG_BYTES]
    if not hmac.compare_digest(payload, tag(kind, body, deployment)):
        raise InvalidMessage(Reason.NOT_AUTHENTIC)
    return body
