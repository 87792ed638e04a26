"""Sealed frames, made before the clock starts.

Encrypting every reading would take far longer than the test. So each reading is drawn at random
from a stock of ciphertexts of distinct values, and then sealed like any other. The servers' work
is the same, and a reading that is lost, doubled or misplaced still changes a sum.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushgrid.loadtest.schedule import Schedule
from hushgrid.machine import usable_cores
from hushgrid_protocol.frames import WIRE_VERSION, Channel, Header, seal_frame
from hushgrid_protocol.packing import pack_load
from hushgrid_protocol.roster import Epoch
from hushgrid_protocol.terms import Deployment
from hushgrid_protocol.topics import Message

STOCK_SIZE = 4_096
_EXPORTS = STOCK_SIZE // 8
_READINGS_AT_ONCE = 16_384


class Frames(NamedTuple):
    """`values_wh` has the plaintexts of each message in a row."""

    messages: list[Message]
    values_wh: NDArray[np.int64]


class Stock:
    def __init__(self, deployment: Deployment, epoch: Epoch) -> None:
        terms = epoch.terms
        self._epoch = epoch
        self._values_wh = np.r_[-_EXPORTS:0, 1 : STOCK_SIZE - _EXPORTS + 1]
        self._rows = terms.key.encrypt(pack_load(self._values_wh), threads=usable_cores()).rows
        digests = {name: terms.digest(deployment, name) for name in set(epoch.classes)}
        self._routes = [
            (deployment.topics.frames(terms.shard_of(group)), digests[name])
            for group, name in enumerate(epoch.classes)
        ]

    def seal(self, schedule: Schedule, progress: Callable[[float], None]) -> Frames:
        epoch, count = self._epoch, schedule.load.per_frame
        picks = np.random.default_rng().integers(STOCK_SIZE, size=(len(schedule), count))
        start = WIRE_VERSION, Channel.LOAD, epoch.terms.epoch, count
        messages = []
        for at in range(0, len(schedule), stride := _READINGS_AT_ONCE // count):
            progress(at / len(schedule))
            part = slice(at, at + stride)
            positions, intervals = schedule.positions[part], schedule.intervals[part]
            # A meter does not wait for its earlier frames, so each says what must precede it.
            afters = np.where(intervals > schedule.first, intervals, 0)
            groups, meters = epoch.groups[positions], epoch.numbers[positions]
            table = np.array([positions, groups, meters, intervals, afters]).T
            rows = zip(self._rows[picks[part]], table.tolist(), strict=True)
            for body, (position, group, *fields) in rows:
                topic, digest = self._routes[group]
                header, key = Header(*start, *fields), epoch.seal_key(position)
                messages.append(Message(topic, seal_frame(header, body.tobytes(), key, digest)))
        return Frames(messages, self._values_wh[picks])
