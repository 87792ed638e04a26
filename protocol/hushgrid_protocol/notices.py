"""What the operator tells every meter: tariff versions and cluster centres.

The operator publishes a small catalogue now and then. A meter that finds itself behind asks, and
the operator publishes what is missing, so nothing rests on the broker's retained messages.
"""

import zlib
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from hushgrid_protocol.errors import InputError, InvalidMessage, Reason
from hushgrid_protocol.frames import MAX_MESSAGE_BYTES
from hushgrid_protocol.profile import Centres
from hushgrid_protocol.tariffs import MAX_TARIFF_BYTES, TariffVersion

TARIFF = TypeAdapter(TariffVersion)
CENTRES = TypeAdapter(Centres)

_Notice = TypeVar("_Notice")


def encode_notice(kind: TypeAdapter[_Notice], notice: _Notice) -> bytes:
    body = zlib.compress(kind.dump_json(notice))
    if len(body) > MAX_MESSAGE_BYTES - 100:
        raise InputError("the tariff is too large for one message; publish fewer months of prices")
    return body


def decode_notice(kind: TypeAdapter[_Notice], body: bytes) -> _Notice:
    try:
        return kind.validate_json(zlib.decompressobj().decompress(body, 2 * MAX_TARIFF_BYTES))
    except (zlib.error, ValidationError):
        raise InvalidMessage(Reason.MALFORMED) from None
