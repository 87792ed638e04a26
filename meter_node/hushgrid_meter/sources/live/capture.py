"""A file of P1 telegrams as one home, placed in time by the telegrams' own stamps."""

import bisect
import itertools
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from hushgrid_meter.readings import Block
from hushgrid_meter.sources.cumulative import Accumulator, Interval, Sample
from hushgrid_meter.sources.live.intervals import block_of
from hushgrid_meter.sources.live.timekeeper import AGREEMENT_S
from hushgrid_meter.sources.telegrams import TelegramReader
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import DAY_S, format_time

MAX_GAP_S = 366 * DAY_S
_CHUNK_BYTES = 1 << 20


def _without_stray_stamps(samples: Iterable[Sample]) -> Iterator[Sample]:
    """Leave out a stamp that is later than the next, or that is last and a day after the rest."""
    kept = held = None
    for sample in samples:
        if held and (held.time_s <= sample.time_s or (kept and sample.time_s < kept.time_s)):
            yield (kept := held)
        held = sample
    if held and (kept is None or held.time_s - kept.time_s <= DAY_S):
        yield held


def _refusal(path: Path, sample: Sample, cause: str) -> InputError:
    return InputError(f"{path} has telegrams stamped {format_time(sample.time_s)}, {cause}")


class Capture:
    """A `Source` that can be read only at the step that it was made with."""

    def __init__(self, path: Path, step_s: int, zone: ZoneInfo) -> None:
        reader, accumulator = TelegramReader(zone), Accumulator(step_s)
        self._intervals: list[Interval] = []
        latest_s, now_s = None, time.time()
        with path.open("rb") as file:
            chunks = iter(lambda: file.read(_CHUNK_BYTES), b"")
            samples = itertools.chain.from_iterable(
                map(reader.feed, itertools.chain(chunks, [b"\n"]))
            )
            for sample in _without_stray_stamps(samples):
                if sample.time_s > now_s + AGREEMENT_S:
                    raise _refusal(path, sample, "in the future; check the clock and --stamp-zone")
                if latest_s and sample.time_s - latest_s > MAX_GAP_S:
                    raise _refusal(path, sample, "over a year after those before; split it there")
                latest_s = max(sample.time_s, latest_s or 0)
                self._intervals += accumulator.add(sample)
        self._intervals += accumulator.close()
        tally = reader.counts + accumulator.events
        self.summary = ", ".join(f"{n:,} {what}" for what, n in tally.items()) or "none is whole"
        if not self._intervals:
            raise InputError(
                f"{path} needs at least two P1 telegrams with a valid CRC and different times "
                f"(telegrams: {self.summary})"
            )
        self.meters = [path.stem]
        self.step_s = step_s
        first, last = self._intervals[0], self._intervals[-1]
        self.spans_s = np.array([[first.start_s, last.start_s + step_s]], np.int64)

    def read(self, start_s: int, end_s: int, step_s: int) -> Block:
        assert step_s == self.step_s
        first, stop = (bisect.bisect_left(self._intervals, (at_s,)) for at_s in (start_s, end_s))
        return block_of(self._intervals[first:stop], start_s, end_s, step_s)
