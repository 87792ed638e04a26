"""Modelled boards and links, which decide when a simulated meter's readings can leave it.

The model runs in simulated time, one reading interval at a step. Whatever gets through before the
next reading is due counts as on time.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushgrid_protocol.frames import OVERHEAD_BYTES
from hushgrid_protocol.units import DAY_S, HOUR_S, MINUTE_S

OUTBOX_S = 90 * DAY_S
_NEVER_S = 1 << 62


class Board(NamedTuple):
    """`encrypt_ms` is for one reading under a 3072-bit key. It is modelled, not measured."""

    encrypt_ms: float = 0.0
    cpu_share: float = 1.0
    outbox_s: int = OUTBOX_S


class Uplink(NamedTuple):
    """Outages strike each meter at random, and their lengths are exponentially distributed."""

    bits_per_s: float = math.inf
    delay_s: float = 0.0
    outages_a_day: float = 0.0
    mean_outage_s: int = 0


class Blackout(NamedTuple):
    """An outage of a share of the meters at once, from `after_s` after the deployment's start."""

    after_s: int = 0
    length_s: int = 0
    share: float = 1.0


# The times are those of benchmarks/paillier_pi_model.py, and so a floor. The Pi 5's is the Pi 4's
# at 2.4 GHz. Shares and outboxes are assumptions.
BOARDS = {
    "pi-zero-2w": Board(10.2, 0.25, 30 * DAY_S),
    "pi-4": Board(3.2, 0.25),
    "pi-5": Board(3.2 * 1.5 / 2.4, 0.25),
}
# Round figures of the right order, not measurements of any network.
UPLINKS = {
    "nb-iot": Uplink(20_000, 5.0, 0.1, 2 * HOUR_S),
    "mesh": Uplink(5_000, 30.0, 0.5, HOUR_S),
    "wifi": Uplink(10_000_000, 0.02, 0.05, 30 * MINUTE_S),
}


def frame_bytes(key_bits: int) -> int:
    """Return the size of a frame with one reading, as a meter that keeps up sends them."""
    return OVERHEAD_BYTES + key_bits // 4


@dataclass(frozen=True)
class Conditions:
    """By default the board and the link hold nothing up."""

    board: Board = Board()  # noqa: RUF009
    uplink: Uplink = Uplink()  # noqa: RUF009
    blackout: Blackout = Blackout()  # noqa: RUF009
    seed: int = 0

    def encrypt_s(self, key_bits: int) -> float:
        return self.board.encrypt_ms / 1000 * (key_bits / 3072) ** 3

    def sending_s(self, key_bits: int) -> float:
        """Return how long one reading occupies the board and the link."""
        on_air_s = 8 * frame_bytes(key_bits) / self.uplink.bits_per_s
        return self.encrypt_s(key_bits) / self.board.cpu_share + on_air_s


class Gates:
    """Follows a fleet through time, and says how far each meter's link has got."""

    def __init__(
        self, conditions: Conditions, meters: int, step_s: int, key_bits: int, origin_s: int
    ) -> None:
        self._conditions = conditions
        self._step_s = step_s
        self._rng = np.random.default_rng(conditions.seed)
        blackout, sending_s = conditions.blackout, conditions.sending_s(key_bits)
        self._dark = self._rng.permutation(meters) < round(blackout.share * meters)
        self._dark_s = origin_s + blackout.after_s, origin_s + blackout.after_s + blackout.length_s
        self._delay_s = int(conditions.uplink.delay_s) // step_s * step_s
        self._gain_s = step_s * step_s / sending_s if sending_s else math.inf
        self._back_s = np.zeros(meters)
        self._reached_s = np.full(meters, math.inf)

    def stride_end_s(self, cursor_s: int) -> int:
        """Time passes an interval at a step while any meter may be held up, so that it is late."""
        slow = self._delay_s or self._gain_s < self._step_s
        if slow or self._conditions.uplink.outages_a_day or self._reached_s.min() < cursor_s:
            return cursor_s + self._step_s
        start_s, end_s = self._dark_s
        if cursor_s >= end_s or start_s == end_s:
            return _NEVER_S
        return max(cursor_s + self._step_s, (start_s - 1) // self._step_s * self._step_s)

    def advance(self, start_s: int, end_s: int) -> NDArray[np.int64]:
        """Return, for each meter, the interval before which its readings get through by now."""
        uplink, step_s, meters = self._conditions.uplink, self._step_s, len(self._dark)
        self._reached_s = reached_s = np.minimum(self._reached_s, start_s)
        up = np.ones(meters, np.bool_)
        for now_s in range(start_s + step_s, end_s + step_s, step_s):
            struck = self._rng.random(meters) < uplink.outages_a_day * step_s / DAY_S
            lengths_s = self._rng.exponential(uplink.mean_outage_s, int(struck.sum()))
            self._back_s[struck] = np.maximum(self._back_s[struck], now_s + lengths_s)
            dark = self._dark & (self._dark_s[0] <= now_s < self._dark_s[1])
            up = (self._back_s <= now_s) & ~dark
            oldest_s = np.maximum(reached_s[up], now_s - self._conditions.board.outbox_s)
            reached_s[up] = np.minimum(oldest_s + self._gain_s, now_s - self._delay_s)
        return np.where(up, reached_s // step_s, 0).astype(np.int64)
