"""The stored form of the registers: a magic, a format number, a JSON head, blobs and a CRC."""

import json
import struct
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.tariffs.lookup import Ints

FORMAT = 1
_MAGIC = b"HGRG"
_PREFIX = struct.Struct("<4sHI")
_COLUMN = struct.Struct("<qIB")


def pack_column(values: Ints) -> bytes:
    """Store each value's excess over the least in as few bytes as will do: often none."""
    least, most = (int(values.min()), int(values.max())) if len(values) else (0, 0)
    width = next(width for width in (0, 1, 2, 4, 8) if most - least < 1 << 8 * width)
    body = (values - least).astype(f"<u{width}").tobytes() if width else b""
    return _COLUMN.pack(least, len(values), width) + body


def unpack_column(blob: bytes) -> Ints:
    least, length, width = _COLUMN.unpack_from(blob)
    values = np.full(length, least, np.int64)
    if width:
        values += np.frombuffer(blob, f"<u{width}", offset=_COLUMN.size).astype(np.int64)
    return values


def pack(head: dict[str, Any], blobs: Sequence[bytes]) -> bytes:
    text = json.dumps([head, [len(blob) for blob in blobs]], separators=(",", ":")).encode()
    body = b"".join([_PREFIX.pack(_MAGIC, FORMAT, len(text)), text, *blobs])
    return body + zlib.crc32(body).to_bytes(4, "little")


def unpack(data: bytes) -> tuple[dict[str, Any], list[bytes]]:
    if not data.startswith(_MAGIC) or zlib.crc32(data[:-4]).to_bytes(4, "little") != data[-4:]:
        raise InputError("the stored billing registers are damaged; restore them from a backup")
    _, format_, length = _PREFIX.unpack_from(data)
    if format_ != FORMAT:
        raise InputError(f"the billing registers have format {format_}; upgrade hushgrid")
    at = _PREFIX.size + length
    head, lengths = json.loads(data[_PREFIX.size : at])
    return head, [data[at : (at := at + length)] for length in lengths]
