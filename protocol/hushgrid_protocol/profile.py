"""The profile channel as both ends see it: weekly profiles, published centres and labels.

A profile's slots are the seconds of readings behind each sum, then one noisy sum for each part of
the local day. A label's slots are the version of the centres, then the index of one of them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import BaseModel, ConfigDict, Field, model_validator

from hushgrid_protocol.errors import InvalidMessage, Reason
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.settings import PLAUSIBLE_W
from hushgrid_protocol.tariffs.lookup import utc_offsets_s
from hushgrid_protocol.units import DAY_S, HOUR_S, MINUTE_S, round_up

Share = Literal["profile", "label", "none"]

MAX_SLOTS = 48
MAX_SLOT_VALUE = 2**39 - 1
MAX_CENTRES = 64

# No label is more than e⁸ times as likely as another, so each has a probability of at least
# e⁻⁸ / 64, and one label costs no more than this whatever the home did.
LABEL_LOG_ODDS = 8
LABEL_MAX_EPSILON = LABEL_LOG_ODDS + math.log(MAX_CENTRES)


def slot_width_s(interval_s: int) -> int:
    """Return half an hour, or else the next multiple of τ that divides a day."""
    widths = range(round_up(30 * MINUTE_S, interval_s), DAY_S + 1, interval_s)
    return next(width for width in widths if DAY_S % width == 0)


def slots_per_day(interval_s: int) -> int:
    return DAY_S // slot_width_s(interval_s)


def wall_clock_s(times_s: NDArray[np.int64], zone: ZoneInfo) -> NDArray[np.int64]:
    """Return instants as seconds since 1970 on the local wall clock."""
    return times_s + utc_offsets_s(times_s, zone)


@dataclass(frozen=True, slots=True)
class Profile:
    """Noisy net energy by local time of day, from midnight, summed over `days` days."""

    days: float
    sums_wh: NDArray[np.int64] = field(repr=False)


def decode_profile(slots: Sequence[int], interval_s: int, noise: Noise) -> Profile:
    """Read a profile's slots, or raise `InvalidMessage` if no honest meter could send them."""
    if len(slots) != 1 + slots_per_day(interval_s) or not 0 < slots[0] <= MAX_SLOT_VALUE:
        raise InvalidMessage(Reason.MALFORMED)
    covered_s, *sums_wh = slots
    # Evening out a slot that holds a single reading multiplies its noise too.
    noise_wh = math.ceil(100 * noise.laplace_scale_wh(interval_s)) * max(1, covered_s // interval_s)
    if max(map(abs, sums_wh)) > min(PLAUSIBLE_W * covered_s // HOUR_S + noise_wh, MAX_SLOT_VALUE):
        raise InvalidMessage(Reason.MALFORMED)
    return Profile(covered_s / slot_width_s(interval_s), np.array(sums_wh, np.int64))


def decode_label(slots: Sequence[int]) -> tuple[int, int]:
    """Return the version of the centres and the chosen index, or raise `InvalidMessage`."""
    if len(slots) != 2 or not 0 <= slots[0] <= MAX_SLOT_VALUE or not 0 <= slots[1] < MAX_CENTRES:
        raise InvalidMessage(Reason.MALFORMED)
    return slots[0], slots[1]


_Shape = Annotated[
    tuple[Annotated[float, Field(ge=-1, le=1, allow_inf_nan=False)], ...],
    Field(min_length=1, max_length=MAX_SLOTS),
]


class Centres(BaseModel):
    """The daily shapes that the operator publishes, each of length one. `version` only rises."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    version: int = Field(ge=0, le=MAX_SLOT_VALUE)
    shapes: tuple[_Shape, ...] = Field(min_length=1, max_length=MAX_CENTRES)

    @classmethod
    def of(cls, version: int, shapes: ArrayLike) -> Self:
        """Normalise one shape a row. A row of zeros becomes a flat day."""
        rows: NDArray[Any] = np.array(shapes, np.float64)
        rows[~rows.any(axis=1)] = 1
        rows /= np.linalg.norm(rows, axis=1, keepdims=True)
        return cls(version=version, shapes=rows.round(6).tolist())

    @model_validator(mode="after")
    def _unit_shapes(self) -> Self:
        if len({len(shape) for shape in self.shapes}) > 1:
            raise ValueError("the shapes differ in their number of slots")
        if any(abs(math.hypot(*shape) - 1) > 1e-3 for shape in self.shapes):
            raise ValueError("each shape must have length one")
        return self
