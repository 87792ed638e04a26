"""The two kinds of failure that are not bugs: the user's input, and a peer's message."""

from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class InputError(ValueError):
    """A file or setting is unusable. The message names the cause and the fix.

    Messages quote settings and counts, never readings, noise or key material.
    """


class Reason(StrEnum):
    """Why a message was dropped. Logs, metrics and tests share these names."""

    MALFORMED = "malformed"
    OVERSIZED = "oversized"
    UNKNOWN_METER = "unknown_meter"
    UNKNOWN_EPOCH = "unknown_epoch"
    WRONG_SHARD = "wrong_shard"
    NOT_AUTHENTIC = "not_authentic"
    DUPLICATE = "duplicate"
    OUT_OF_ORDER = "out_of_order"
    OUTSIDE_EPOCH = "outside_epoch"
    EARLY = "early"
    OVERLOADED = "overloaded"


class InvalidMessage(Exception):
    """A peer's message cannot be used."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(reason.value)
        self.reason = reason


def explain(error: "ValidationError", where: str = "") -> InputError:
    """Turn pydantic's findings into one message that names each setting but no value."""
    causes = []
    for finding in error.errors(include_input=False):
        name = ".".join(str(part) for part in finding["loc"])
        cause = finding["msg"].removeprefix("Value error, ")
        causes.append(f"{name}: {cause}" if name else cause)
    return InputError((f"{where}: " if where else "") + "; ".join(causes))
