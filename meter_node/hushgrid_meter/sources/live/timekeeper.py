"""The time of a live sample. A reading is noised once, so a wrong time can never be taken back.

A Raspberry Pi has no battery clock: it boots at the time that it last saved. So this machine's
clock is believed only once the meter's clock or a time server vouches for it. From then on the
time since boot carries on through any jump that the meter's clock does not share.
"""

import ctypes
import logging
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from hushgrid_protocol.units import DAY_S, MINUTE_S, format_time

log = logging.getLogger(__name__)

AGREEMENT_S = 5 * MINUTE_S
_SMALL_STEP_S = MINUTE_S
_TIME_ERROR = 5
_LIBC = ctypes.CDLL(None)


class Clocks(NamedTuple):
    """`uptime_s` is never set. `synchronised` says that a time server keeps `wall_s`."""

    wall_s: float
    uptime_s: float
    synchronised: bool


def system_clocks() -> Clocks:
    if sys.platform != "linux":
        return Clocks(time.time(), time.monotonic(), False)
    # With a zeroed struct timex, adjtimex only reads. `timedatectl` asks the same question.
    state = _LIBC.adjtimex(ctypes.create_string_buffer(512))
    return Clocks(time.time(), time.clock_gettime(time.CLOCK_BOOTTIME), 0 <= state < _TIME_ERROR)


class Timekeeper:
    """With `trusted`, the owner vouches for this machine's clock as it is at the start."""

    def __init__(self, trusted: bool = False, clocks: Callable[[], Clocks] = system_clocks) -> None:
        self.problem = ""
        self._trusted = trusted
        self._clocks = clocks
        self._booted_s: float | None = None
        self._jumped = False

    def time_s(self, stamp_s: int = 0) -> int | None:
        """Return the time now, or None if it is not known. `stamp_s` is the meter's, if any."""
        wall_s, uptime_s, synchronised = self._clocks()
        apart_s = abs(stamp_s - wall_s) if stamp_s else None
        agreed = apart_s is not None and apart_s <= AGREEMENT_S
        if self._booted_s is None:
            # A meter in another zone, or one that drifts, is out by less than a day.
            if not (agreed or self._trusted or (synchronised and (apart_s or 0) < DAY_S)):
                self._wait(wall_s, stamp_s)
                return None
        elif not agreed and abs(self._booted_s + uptime_s - wall_s) > _SMALL_STEP_S:
            if not self._jumped:
                log.warning("this machine's clock has jumped; going on by the time since boot")
            self._jumped = True
            return int(self._booted_s + uptime_s)
        self._booted_s, self._jumped, self.problem = wall_s - uptime_s, False, ""
        return int(wall_s)

    def _wait(self, wall_s: float, stamp_s: int) -> None:
        witness = f"the meter's {format_time(stamp_s)}" if stamp_s else "no time server keeps it"
        problem = (
            f"waiting for a sane clock: this machine's says {format_time(int(wall_s))}, and "
            f"{witness}; if this machine's is right, pass --trust-clock"
        )
        if not self.problem:
            log.warning("%s", problem)
        self.problem = problem
