"""Registers in MQTT messages: a bare number from Home Assistant, or Tasmota's JSON."""

import json
from collections.abc import Iterator
from decimal import Decimal
from typing import Any, NamedTuple, Self

from hushgrid_protocol.errors import InputError

MAX_PAYLOAD_BYTES = 16 << 10
MWH_PER_UNIT = {"wh": 10**3, "kwh": 10**6, "mwh": 10**9}
_LARGEST = 10**12
# The last parts of Tasmota's usual fields for import, each with its field for export.
_USUAL_FIELDS = (
    ("importactive", "exportactive"),
    ("total_in", "total_out"),
    ("e_in", "e_out"),
    ("energy.total", "energy.exportactive"),
)


class Unreadable(ValueError):
    """A message holds no register. The text never quotes a value."""


class Register(NamedTuple):
    topic: str
    field: str
    export: bool

    @classmethod
    def parse(cls, text: str, export: bool = False) -> Self:
        """Read `TOPIC` or `TOPIC#FIELD.PATH`. No topic has a `#` in its name."""
        topic, mark, field = text.partition("#")
        if not topic or "+" in topic or "\0" in topic or (mark and not field):
            raise InputError(f"{text!r} is not one topic; write TOPIC or TOPIC#FIELD, no wildcards")
        return cls(topic, field, export)


def decode(payload: bytes) -> Decimal | dict[str, Any] | None:
    """Return a number, an object's fields by their dotted paths, or None for an unknown state."""
    if payload.strip().lower() in (b"", b"unknown", b"unavailable"):
        return None
    if len(payload) > MAX_PAYLOAD_BYTES:
        raise Unreadable(f"a message is over {MAX_PAYLOAD_BYTES >> 10} KiB")
    try:
        value = json.loads(payload, parse_float=Decimal, parse_int=Decimal)
        return dict(_leaves(value, "")) if isinstance(value, dict) else _number(value)
    except (ValueError, ArithmeticError, RecursionError):
        raise Unreadable("a message is neither a register's value nor a JSON object") from None


def _leaves(value: dict[str, Any], path: str) -> Iterator[tuple[str, Any]]:
    for key, inner in value.items():
        if isinstance(inner, dict):
            yield from _leaves(inner, f"{path}{key.lower()}.")
        else:
            yield path + key.lower(), inner


def _number(value: Any) -> Decimal:
    """Tasmota gives some registers as a list, one number a phase."""
    parts = value if isinstance(value, list) and value else [value]
    try:
        numbers = [Decimal(part) if isinstance(part, str) else part for part in parts]
        if all(isinstance(n, Decimal) and 0 <= n < _LARGEST for n in numbers):
            return sum(numbers, Decimal())
    except ArithmeticError:
        pass
    raise Unreadable("a register is negative, too large or not a number")


def pick(fields: dict[str, Any], register: Register, alone: bool) -> list[tuple[bool, Decimal]]:
    """Return a register as (export, value). One that is `alone` brings its export along."""

    def ending(name: str) -> list[str]:
        return [path for path in fields if f".{path}".endswith(f".{name.lower()}")]

    exports: list[str]
    if register.field:
        found, exports = ending(register.field), []
    else:
        pairs = ((ending(pair[register.export]), ending(pair[1])) for pair in _USUAL_FIELDS)
        found, exports = next((pair for pair in pairs if pair[0]), ([], []))
    if len(found) != 1:
        names = ", ".join(list(found or fields)[:20])[:500]
        raise Unreadable(f"cannot tell the register; write TOPIC#FIELD with one of: {names}")
    chosen = [(register.export, found[0]), *((True, path) for path in exports[:1] if alone)]
    return [(export, _number(fields[path])) for export, path in chosen]
