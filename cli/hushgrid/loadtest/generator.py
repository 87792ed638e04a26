"""Sending frames when they are due, whatever has become of the earlier ones."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushgrid.loadtest.schedule import Schedule
from hushgrid_meter.core import Tuning
from hushgrid_meter.network import Unreliable
from hushgrid_protocol.backoff import backoff_s
from hushgrid_protocol.envelopes import Kind, tag
from hushgrid_protocol.errors import InputError, InvalidMessage
from hushgrid_protocol.link import Broker, Link
from hushgrid_protocol.messages import TICK, Ack
from hushgrid_protocol.roster import Epoch
from hushgrid_protocol.terms import Deployment
from hushgrid_protocol.topics import Message

PATIENCE_S = 30.0  # The test gives up when nothing has moved for this long.
BEAT_S = 0.1
_PACE_S = 0.002
_CONNECT_S = 20.0
_MOST_DOUBLINGS = 2  # of the wait before a resend
_READINGS_AT_ONCE = 1_024
_ACK_BODY = slice(2, -64)  # Signatures go unchecked: the verdict rests on the operator's store.


@dataclass
class Sending:
    """Times count from `began_s` on the wall clock. `left_s` is when each frame was first sent.

    `blocked_s` is the time for which the broker would take no more.
    """

    began_s: float
    left_s: NDArray[np.float64]
    sent: int = 0
    resent: int = 0
    acknowledged: int = 0
    blocked_s: float = 0.0


class Generator:
    def __init__(
        self, deployment: Deployment, epoch: Epoch, broker: Broker, connections: int
    ) -> None:
        self._deployment = deployment
        self._epoch = epoch
        self._links = [Link(broker, [deployment.topics.all_acks])]
        self._links += [Link(broker) for _ in range(connections - 1)]
        self._marks = np.zeros(len(epoch.numbers), np.int64)
        self._resends = np.zeros_like(self._marks)  # since each meter's mark last moved
        self._jitter = np.array([backoff_s(1, 0) for _ in range(len(epoch.numbers))])

    @asynccontextmanager
    async def connected(self) -> AsyncIterator[None]:
        tasks = []
        try:
            for link in self._links:
                tasks.append(asyncio.create_task(link.run()))
                deadline_s = time.monotonic() + _CONNECT_S
                while not link.connected:
                    if link.failure or time.monotonic() > deadline_s:
                        cause = link.failure or "no answer"
                        raise InputError(f"cannot use the broker {link.broker}: {cause}")
                    await asyncio.sleep(0.001)
            yield
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def tick(self, interval: int) -> None:
        """Set the simulated clock to the start of an interval."""
        time_s = interval * self._deployment.settings.interval_s
        tick = tag(Kind.TICK, TICK.pack(time_s), self._deployment)
        await self._links[0].publish([Message(self._deployment.topics.clock, tick)])

    async def send(
        self,
        schedule: Schedule,
        messages: Sequence[Message],
        beat: Callable[[Sending], None],
        loss: float = 0.0,
        resend_s: float = Tuning().resend_s,
        patience_s: float = PATIENCE_S,
    ) -> Sending:
        """Send a schedule, and resend until it is all acknowledged or nothing moves any more."""
        await self.tick(schedule.stop)
        run = Sending(time.time() + BEAT_S, np.zeros(len(schedule)))
        faults = [Unreliable(loss) for _ in self._links] if loss else None
        most = max(1, _READINGS_AT_ONCE // schedule.load.per_frame)
        last_s = np.zeros(len(schedule))  # when each frame last left
        waiting = again = np.arange(0)
        listed, beat_s, moved_s = 0, 0.0, 0.0
        patience_s *= 1 + 20 * loss  # The unluckiest frame needs many tries.

        async def publish(frames: NDArray[np.int64]) -> None:
            shares = _deal(schedule.positions[frames] % len(self._links), frames, messages)
            for index, own in shares.items():
                link = self._links[index]
                blocked_s = link.blocked_s
                await link.publish(faults[index](own) if faults else own)
                run.blocked_s += link.blocked_s - blocked_s
            last_s[frames] = time.time() - run.began_s

        while (now_s := time.time() - run.began_s) < moved_s + patience_s:
            due = int(schedule.due_s.searchsorted(now_s, "right"))
            if len(fresh := np.arange(run.sent, min(due, run.sent + most))):
                await publish(fresh)
                run.left_s[fresh], run.sent = last_s[fresh], run.sent + len(fresh)
            elif len(again):
                await publish(again[:most])
                run.resent, again = run.resent + len(again[:most]), again[most:]
            if now_s >= beat_s:
                beat_s = now_s + BEAT_S
                await self.tick(schedule.stop)
                await self._hear(loss)
                waiting = self._unacknowledged(schedule, np.r_[waiting, listed : run.sent])
                if run.acknowledged < (listed := run.sent) - len(waiting) or not len(waiting):
                    run.acknowledged, moved_s = listed - len(waiting), now_s
                beat(run)
                if run.acknowledged == len(schedule):
                    break
                if not len(again):
                    ages = (now_s - last_s[waiting]) / resend_s
                    again = waiting[self._overdue(schedule.positions[waiting], ages)]
            await asyncio.sleep(0 if run.sent < due or len(again) else _PACE_S)
        return run

    def _unacknowledged(self, schedule: Schedule, frames: NDArray[np.int64]) -> NDArray[np.int64]:
        ends = schedule.intervals[frames] + schedule.load.per_frame
        return frames[ends > self._marks[schedule.positions[frames]]]

    def _overdue(self, meters: NDArray[np.int64], ages: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Back off as a meter does. Its later frames were refused, so they go again too."""
        waits = self._jitter[meters] * (1 << self._resends[meters].clip(max=_MOST_DOUBLINGS))
        late = meters[ages > waits]
        self._resends[late] += 1
        return np.isin(meters, late)

    async def _hear(self, loss: float) -> None:
        epoch = self._epoch
        for payload in (await self._links[0].take(0)).payloads:
            if random.random() >= loss:
                with suppress(InvalidMessage, IndexError, ValueError):
                    ack = Ack.decode(payload[_ACK_BODY])
                    if (ack.epoch, ack.channel) == (epoch.terms.epoch, 0):
                        marks = self._marks[span := epoch.span(ack.group)]
                        self._resends[span][ack.marks > marks] = 0
                        np.maximum(marks, ack.marks, out=marks)


def _deal(
    links: NDArray[np.int64], frames: NDArray[np.int64], messages: Sequence[Message]
) -> dict[int, list[Message]]:
    shares: dict[int, list[Message]] = {}
    for link, frame in zip(links.tolist(), frames.tolist(), strict=True):
        shares.setdefault(link, []).append(messages[frame])
    return shares
