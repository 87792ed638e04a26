"""A live feed's samples to blocks, with the state that is committed beside each block."""

import json

import numpy as np
from numpy.typing import NDArray

from hushgrid_meter.readings import Block
from hushgrid_meter.routes import NEVER
from hushgrid_meter.sources.cumulative import Accumulator, Interval
from hushgrid_meter.sources.live.feed import Feed
from hushgrid_meter.sources.live.intervals import block_of

STATE = "live"  # Its name in the outbox.


def endless(step_s: int) -> NDArray[np.int64]:
    """Return the span of one home that has neither start nor end."""
    return np.array([[0, NEVER * step_s]], np.int64)


class LiveHome:
    """Unlike a `Source`, this gives each interval once.

    Nothing is stored between blocks. After a crash the registers, being cumulative, bridge the
    time from the stored sample to the next.
    """

    def __init__(self, feed: Feed, step_s: int) -> None:
        self.feed = feed
        self.spans_s = endless(step_s)
        self._step_s = step_s
        self._accumulator = Accumulator(step_s)
        self._complete: list[Interval] = []

    def restore(self, stored: bytes) -> None:
        self._accumulator = Accumulator.restore(json.loads(stored)["accumulator"])

    def to_bytes(self) -> bytes:
        """Return the state that goes with the block just taken. It holds readings."""
        state = {"source": self.feed.name, "counts": dict(self.feed.counts)}
        return json.dumps(state | {"accumulator": self._accumulator.state()}).encode()

    def listen(self, cursor_s: int) -> int:
        """Take what the feed has heard, and return how many intervals are complete."""
        for sample in self.feed.take():
            self._complete += (i for i in self._accumulator.add(sample) if i.start_s >= cursor_s)
        return len(self._complete)

    def take(self) -> Block:
        """Return every complete interval, so that the state never runs ahead of the blocks."""
        complete, self._complete = self._complete, []
        end_s = complete[-1].start_s + self._step_s
        return block_of(complete, complete[0].start_s, end_s, self._step_s)
