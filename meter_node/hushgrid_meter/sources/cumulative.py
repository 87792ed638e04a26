"""Cumulative registers to interval energy, through swaps, wraps, resets, glitches and gaps.

A sample that cannot follow the last one is held in doubt. If the registers come back, it was a
glitch and nothing is lost. If they go on counting from the new value, the count starts again
there and the jump itself adds nothing.
"""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import DAY_S, HOUR_S

STATE_VERSION = 1
MAX_POWER_W = 100_000
_KWH = 10**6  # In mWh, as are all amounts here.
_LATE_UPDATE = 20 * _KWH  # A register that was stuck may catch up by this much at once.
_JITTER = _KWH // 10
_WRAP_POWER_W = 25_000


class Sample(NamedTuple):
    """The registers at one instant. Tariff registers stay apart, since each wraps by itself."""

    time_s: int
    import_mwh: tuple[int, ...]
    export_mwh: tuple[int, ...] = ()
    serial: str = ""

    def __repr__(self) -> str:
        return f"Sample(time_s={self.time_s})"


class Interval(NamedTuple):
    """`estimated`: its share of a gap was spread evenly, or part of it was not observed."""

    start_s: int
    import_wh: int
    export_wh: int
    estimated: bool

    def __repr__(self) -> str:
        return f"Interval(start_s={self.start_s})"


def _rise(old: int, new: int, elapsed_s: int) -> int | None:
    """Return what one register counted, or None if it cannot have gone from old to new."""
    if new >= old:
        possible = _LATE_UPDATE + MAX_POWER_W * 1000 * elapsed_s // HOUR_S
        return new - old if new - old <= possible else None
    if old - new <= min(_JITTER, old // 100):
        return new - old
    modulus: int = 10 ** len(str(old))
    likely = min(modulus // 100, _KWH + _WRAP_POWER_W * 1000 * elapsed_s // HOUR_S)
    wrapped = new > 0 and modulus >= 1000 * _KWH and new + modulus - old <= likely
    return new + modulus - old if wrapped else None


def _rises(old: Sample, new: Sample) -> list[int | None]:
    before, after = old.import_mwh + old.export_mwh, new.import_mwh + new.export_mwh
    swapped = old.serial and new.serial and old.serial != new.serial
    if swapped or len(before) != len(after) or len(old.import_mwh) != len(new.import_mwh):
        return [None] * len(after)
    return [_rise(a, b, new.time_s - old.time_s) for a, b in zip(before, after, strict=True)]


class Accumulator:
    """Turns samples into intervals on a UTC grid. Fractions of a Wh carry over.

    `events` counts `swap`, `wrap`, `reset`, `glitch` and `stale` (a sample not after the last).
    A gap yields all of its intervals at once, so the caller bounds how far time may jump.
    """

    def __init__(self, step_s: int) -> None:
        self.step_s = step_s
        self.events: Counter[str] = Counter()
        self._last: Sample | None = None
        self._doubted: Sample | None = None
        self._owed_mwh = [0, 0]  # Import and export that are counted but not yet in an interval.
        self._open_s = 0
        self._seen_s = 0  # How much of the open interval the samples cover.
        self._spread = False

    def add(self, sample: Sample) -> list[Interval]:
        """Take the next sample and return the intervals that it completes."""
        last, doubted = self._last, self._doubted
        if last is None:
            return self._restart(sample)
        if sample.time_s <= (doubted or last).time_s:
            self.events["stale"] += 1
            return []
        rises = _rises(last, sample)
        if None not in rises:
            if doubted:
                self.events["glitch"] += 1
            return self._advance(last, sample, rises)
        since = _rises(doubted, sample) if doubted else [None]
        if doubted is None or None in since:
            if doubted:
                self.events["glitch"] += 1
            self._doubted = sample
            return []
        # A register stuck at zero proves nothing: it has to count again, or stay so for a day.
        counting = any(new for old, new in zip(rises, since, strict=True) if old is None)
        if not counting and sample.time_s - doubted.time_s <= DAY_S:
            return []
        if not counting and not any(sample.import_mwh + sample.export_mwh):
            return []
        return self._restart(doubted) + self._advance(doubted, sample, list(since))

    def close(self) -> list[Interval]:
        """End the data, and return the interval that is still open, if any of it was seen."""
        intervals = self._restart(self._doubted) if self._doubted else []
        self._last = None
        return [*intervals, self._emit()] if self._seen_s else intervals

    def _restart(self, sample: Sample) -> list[Interval]:
        if self._last:
            self.events["swap" if self._last.serial != sample.serial else "reset"] += 1
        self._last, self._doubted = sample, None
        start_s = sample.time_s - sample.time_s % self.step_s
        intervals = [self._emit()] if self._seen_s and start_s > self._open_s else []
        self._open_s = max(start_s, self._open_s)
        return intervals

    def _advance(self, last: Sample, sample: Sample, rises: list[int | None]) -> list[Interval]:
        before, after = last.import_mwh + last.export_mwh, sample.import_mwh + sample.export_mwh
        if any(b < a and (rise or 0) > 0 for a, b, rise in zip(before, after, rises, strict=True)):
            self.events["wrap"] += 1
        split = len(sample.import_mwh)
        left = [sum(filter(None, rises[:split])), sum(filter(None, rises[split:]))]
        intervals, now_s = [], last.time_s
        while now_s < sample.time_s:
            end_s = self._open_s + self.step_s
            until_s = min(end_s, sample.time_s)
            for side in (0, 1):
                share = left[side] * (until_s - now_s) // (sample.time_s - now_s)
                self._owed_mwh[side] += share
                left[side] -= share
            self._seen_s += until_s - now_s
            self._spread |= 2 * (sample.time_s - last.time_s) > 3 * self.step_s
            if until_s == end_s:
                intervals.append(self._emit())
            now_s = until_s
        self._last, self._doubted = sample._replace(serial=sample.serial or last.serial), None
        return intervals

    def _emit(self) -> Interval:
        """Close the open interval. A register that dipped is owed nothing until it recovers."""
        wh = [max(0, (owed + 500) // 1000) for owed in self._owed_mwh]
        self._owed_mwh = [owed - 1000 * paid for owed, paid in zip(self._owed_mwh, wh, strict=True)]
        interval = Interval(self._open_s, wh[0], wh[1], self._spread or self._seen_s < self.step_s)
        self._open_s, self._seen_s, self._spread = self._open_s + self.step_s, 0, False
        return interval

    def state(self) -> dict[str, Any]:
        """Return everything needed to go on, as plain values for JSON. It holds readings."""
        return {
            "version": STATE_VERSION,
            "step_s": self.step_s,
            "events": dict(self.events),
            "samples": [sample and list(sample) for sample in (self._last, self._doubted)],
            "owed_mwh": list(self._owed_mwh),
            "open": [self._open_s, self._seen_s, self._spread],
        }

    @classmethod
    def restore(cls, state: Mapping[str, Any]) -> Self:
        if state["version"] != STATE_VERSION:
            raise InputError("the registers were saved by a newer hushgrid; upgrade this one")
        self = cls(state["step_s"])
        self.events.update(state["events"])
        self._last, self._doubted = (
            Sample(saved[0], tuple(saved[1]), tuple(saved[2]), saved[3]) if saved else None
            for saved in state["samples"]
        )
        self._owed_mwh = list(state["owed_mwh"])
        self._open_s, self._seen_s, self._spread = state["open"]
        return self
