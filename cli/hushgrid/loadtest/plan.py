"""What a load test is asked to do."""

import math
from collections.abc import Generator
from dataclasses import dataclass
from typing import Literal

import psutil

from hushgrid.loadtest.schedule import Load, Order, rounds_in_cycle
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.frames import MAX_READINGS
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.units import format_duration, round_up

Shape = Literal["steady", "burst", "catch-up", "ramp"]

RAMP_BUDGET_MS = 250.0
_MOST_RAMP_STEPS = 12
_RAMP_PRECISION = 1.1
_FRAME_BYTES = 300  # What the generator holds for each frame, beside its ciphertexts.


@dataclass(frozen=True)
class Plan:
    """A ramp starts at `rate`, and holds each of its rates for `duration_s`."""

    shape: Shape
    rate: float
    duration_s: int
    order: Order
    per_frame: int
    outage_s: int
    loss: float
    connections: int
    max_p99_ms: float | None
    min_rate: float | None

    @property
    def budget_ms(self) -> float:
        return self.max_p99_ms or RAMP_BUDGET_MS

    def loads(self, meters: int, settings: Settings) -> Generator[Load, bool, None]:
        """Yield the loads to run. A ramp is sent whether each was sustained."""
        per_window = settings.sigma_s // settings.interval_s
        if self.shape == "burst":
            frames = rounds_in_cycle(self.per_frame, per_window)
            yield Load(meters * frames, None, self.per_frame, self.order)
        elif self.shape == "catch-up":
            missed = round_up(self.outage_s, settings.sigma_s) // settings.interval_s
            frames = math.ceil(missed / MAX_READINGS)
            per_frame = math.ceil(missed / frames)
            frames = round_up(frames, rounds_in_cycle(per_frame, per_window))
            yield Load(meters * frames, None, per_frame, self.order)
        elif self.shape == "steady":
            yield self._paced(self.rate)
        else:
            rate, passed, failed = self.rate, 0.0, math.inf
            for _ in range(_MOST_RAMP_STEPS):
                if (yield self._paced(rate)):
                    passed = rate
                else:
                    failed = rate
                rate = round(min(2 * rate, (passed + failed) / 2))
                if failed <= passed * _RAMP_PRECISION or rate < self.rate / 4:
                    return

    def _paced(self, rate: float) -> Load:
        return Load(math.ceil(rate * self.duration_s), rate, self.per_frame, self.order)


def require_room(load: Load, meters: int, settings: Settings) -> None:
    """Refuse a load that would not fit in memory, or that would outlast its first windows."""
    rounds = rounds_in_cycle(load.per_frame, settings.sigma_s // settings.interval_s)
    frames = max(load.frames, rounds * min(meters, settings.group_size))
    needed = frames * (_FRAME_BYTES + load.per_frame * (settings.key_bits // 4 + 50))
    if needed > (spare := psutil.virtual_memory().available // 2):
        raise InputError(
            f"{frames:,} frames sealed beforehand need {needed / 1e9:.1f} GB, and this machine "
            f"can spare {spare / 1e9:.1f}; lower --rate, --duration, --meters or --outage"
        )
    span_s = math.ceil(frames / rounds / meters) * rounds * load.per_frame * settings.interval_s
    if span_s >= settings.max_lateness_s:
        raise InputError(
            f"this load covers {format_duration(span_s)} of readings, and the deployment's "
            f"--max-lateness is {format_duration(settings.max_lateness_s)}; "
            "send fewer frames, or enrol more meters"
        )
