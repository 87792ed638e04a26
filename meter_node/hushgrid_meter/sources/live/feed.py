"""What the live sources share: samples that a thread hears and the meter's core takes."""

import logging
import time
from collections import Counter, deque
from typing import Self

from hushgrid_meter.sources.cumulative import Sample
from hushgrid_meter.sources.live.timekeeper import Timekeeper
from hushgrid_protocol.units import format_duration

log = logging.getLogger(__name__)

_MOST_WAITING = 10_000  # Registers are cumulative, so a sample that is dropped loses no energy.


class Feed:
    """Runs within `with`. `lag_s` is the longest usual wait for the next sample."""

    lag_s = 15

    def __init__(self, name: str, timekeeper: Timekeeper) -> None:
        self.name = name
        self.counts: Counter[str] = Counter()
        self._timekeeper = timekeeper
        self._samples: deque[Sample] = deque(maxlen=_MOST_WAITING)
        self._failure = ""
        self._heard_s = time.monotonic()
        self._latest_s: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Stop listening."""

    @property
    def problem(self) -> str:
        """Why no samples are coming, or nothing."""
        return f"{self.name}: {self._failure}" if self._failure else self._timekeeper.problem

    def take(self) -> list[Sample]:
        if not self._failure and time.monotonic() - self._heard_s > 2 * self.lag_s:
            tally = ", ".join(f"{n} {what}" for what, n in dict(self.counts).items())
            silence = format_duration(2 * self.lag_s)
            self._fail(f"no registers for {silence} ({tally or 'no message has come'})")
        return [self._samples.popleft() for _ in range(len(self._samples))]

    def _hear(self, sample: Sample) -> None:
        """Keep at most a sample a second. Its `time_s` is the meter's own, or 0 if it has none."""
        if self._failure:
            log.info("%s works again", self.name)
        self._failure, self._heard_s = "", time.monotonic()
        time_s = self._timekeeper.time_s(sample.time_s)
        if time_s is not None and time_s != self._latest_s:
            if self._latest_s is None:
                log.info("reading registers from %s", self.name)
            self._latest_s = time_s
            self._samples.append(sample._replace(time_s=time_s))

    def _fail(self, cause: str) -> None:
        if cause != self._failure:
            log.warning("%s: %s", self.name, cause)
        self._failure = cause
