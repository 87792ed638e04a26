"""What the operator has verified and decrypted, as it is handed to the store.

`_s` is Unix seconds on the deployment's clock, and `_us` is microseconds on the wall clock.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from hushgrid_operator.billing import Bill


class Member(NamedTuple):
    """A meter in one epoch's roster. Its number is the same in every epoch."""

    number: int
    name: str
    feeder: str
    group: int


class Status(StrEnum):
    RELEASED = "released"
    SUPPRESSED = "suppressed"
    INVALID = "invalid"


class Window(NamedTuple):
    """The fate of one group's readings over one window.

    `meters` counts those that delivered all of it. `delivered` has a bit for each member, in
    ascending meter number, packed with the little bit first. Only a released window has energy.
    """

    epoch: int
    group: int
    start_s: int
    end_s: int
    status: Status
    meters: int
    readings: int
    expected_readings: int
    energy_wh: int | None
    noise_sd_wh: float
    delivered: bytes
    received_us: int  # The last frame that the window needed reached the aggregator.
    released_us: int
    arrived_us: int  # The release reached the operator.


class Billed(NamedTuple):
    meter: int
    stamp_s: int
    bill: "Bill"

    def __repr__(self) -> str:
        return f"Billed(meter={self.meter}, stamp_s={self.stamp_s})"


class Profile(NamedTuple):
    """A home's noisy sums by time of day, over `days` days."""

    meter: int
    stamp_s: int
    days: float
    sums_wh: "ArrayLike"

    def __repr__(self) -> str:
        return f"Profile(meter={self.meter}, stamp_s={self.stamp_s})"


class Label(NamedTuple):
    """A home's private choice among the centres of one version."""

    meter: int
    stamp_s: int
    version: int
    cluster: int


class Refusal(NamedTuple):
    """A meter would not be billed under this version of the tariff."""

    meter: int
    stamp_s: int
    version: int
    reason: str


class Lost(NamedTuple):
    """A span that a shard will never release, because its state was lost or restored."""

    shard: int
    start_s: int
    end_s: int


class Tally(NamedTuple):
    """A shard's running counts: readings by their fate, and dropped frames by their reason."""

    shard: int
    serial: int
    now_s: int
    readings: Mapping[str, int]
    dropped: Mapping[str, int]


Record = Window | Billed | Profile | Label | Refusal | Lost | Tally
