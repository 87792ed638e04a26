"""One aggregator shard: frames and the time in, acknowledgements and bulletins out."""

import logging
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from hushgrid_aggregator.checkpoint import Checkpoint, Window, checkpoint_file
from hushgrid_aggregator.courier import Courier
from hushgrid_aggregator.intake import Held, Intake, Lane
from hushgrid_aggregator.windows import Windows
from hushgrid_protocol.bulletins import Forwarded, Release
from hushgrid_protocol.envelopes import Kind, prefix, sign, untagged, verified
from hushgrid_protocol.errors import InvalidMessage, Reason
from hushgrid_protocol.folders import Folder
from hushgrid_protocol.frames import read_header
from hushgrid_protocol.link import Delivery
from hushgrid_protocol.messages import NO_GROUP, TICK, Ack, unpack
from hushgrid_protocol.roster import Epoch
from hushgrid_protocol.topics import Message
from hushgrid_protocol.units import format_time, round_up

log = logging.getLogger(__name__)

GATHER_S = 0.02  # How long frames collect before a checkpoint.
MAX_CLOCK_SKEW_S = 60
_LOOK_EVERY_S = 1.0
_STATUS_EVERY_S = 5.0
_UNLOAD_EVERY_S = 3_600.0
_MOST_DUE_IN_A_STEP = 4_096
_SPARE_LANES, _SPARE_LANES_IF_IDLE = 16, 256  # Answered in each step before they need to be.
_CLOCK_KINDS = {prefix(kind): kind for kind in (Kind.TICK, Kind.END)}
_RECEIPT = prefix(Kind.RECEIPT)


class _Served(NamedTuple):
    intake: Intake
    windows: Windows


_Answer = tuple[_Served, dict[Lane, Held]]


class Aggregator:
    """Nothing is published before the checkpoint that it follows from is on disk.

    If a step raises, memory is ahead of the disk: close this object and open another.
    """

    def __init__(self, folder: Folder, shard: int = 0, resend_s: float = 1.0) -> None:
        self._folder = folder
        self._deployment = folder.deployment
        self._settings = folder.deployment.settings
        self._shard = shard
        self._checkpoint = Checkpoint(checkpoint_file(folder, shard))
        self._progress = self._checkpoint.progress
        self._status = self._progress.status
        self._served: dict[int, _Served] = {}
        self._resend_s = resend_s
        self._looked_s = self._posted_s = self._unloaded_s = self._hold_until_s = 0.0
        self._more_due = False
        self._ended_s = -1  # Where a simulation's data ends. No window can wait beyond that.
        self.tally = self._status.tally
        self.courier = Courier(folder, self._checkpoint, resend_s)

    def subscriptions(self) -> list[str]:
        topics = self._deployment.topics
        clock = [topics.clock] if self._deployment.clock else []
        return [topics.frames(self._shard), topics.receipts(self._shard), *clock]

    def reconnected(self, now_s: float) -> None:
        self.courier.hurry()
        self._hold_deadlines(now_s)

    def _hold_deadlines(self, wall_s: float) -> None:
        """Give meters the grace period to make up for an outage that was not theirs."""
        if not self._deployment.clock:
            self._hold_until_s = wall_s + self._settings.grace_s

    def idle_s(self, now_s: float) -> float:
        if self._more_due or any(served.intake.unanswered for served in self._served.values()):
            return GATHER_S
        return min(self._resend_s / 2, _LOOK_EVERY_S) if self.courier.backlog else _LOOK_EVERY_S

    def close(self) -> None:
        self._checkpoint.close()

    def step(self, delivery: Delivery, now_s: float) -> list[Message]:
        for reason, count in delivery.dropped.items():
            self.tally.drop(reason, count)
        if not delivery.connected or self.courier.full:
            self._hold_deadlines(now_s)
        frames, receipts, time_known = self._sort(delivery)
        if not self._deployment.clock:
            self._status.now_s, time_known = int(now_s), True
        if self._progress.resume_s is None and not time_known:
            return []
        changed = self._resume() | self._look_for_epochs(now_s)
        self._take(frames)

        due = self._due(now_s)
        # No window may close without what is held for it.
        spare = sys.maxsize if due else _SPARE_LANES if frames else _SPARE_LANES_IF_IDLE
        answers = [
            (served, served.intake.choose(now_s, spare))
            for served in self._served.values()
            if served.intake.unanswered
        ]
        moved = [answer for answer in answers if any(h.kept_bytes for h in answer[1].values())]
        status_due = now_s >= self._posted_s + _STATUS_EVERY_S and not self.courier.backlog
        durable = bool(changed or moved or due or status_due)
        if durable or receipts or (time_known and self._deployment.clock):
            with self._checkpoint.transaction(durable=durable):
                self.courier.settle(b"".join(receipts))
                records = self._fold(moved) + self._close_due(now_s)
                if records or status_due:
                    self.courier.post(records, now_s)
                    self._posted_s = now_s
                self._checkpoint.save_progress()
        return self.courier.due(now_s) + self._acks(answers)

    def _sort(self, delivery: Delivery) -> tuple[list[tuple[bytes, float]], list[bytes], bool]:
        """Apply the ticks, and return the frames, the receipts and whether there was a tick."""
        frames, receipts, ticked = [], [], False
        for payload, arrived_s in zip(delivery.payloads, delivery.arrived_s, strict=True):
            kind = payload[:2]
            try:
                if clock := _CLOCK_KINDS.get(kind):
                    (time_s,) = unpack(TICK, untagged(clock, payload, self._deployment))
                    self._ended_s = time_s if clock == Kind.END else self._ended_s
                    self._status.now_s, ticked = max(self._status.now_s, time_s), True
                elif kind == _RECEIPT:
                    receipts.append(verified(Kind.RECEIPT, payload, self._deployment))
                else:
                    frames.append((payload, arrived_s))
            except InvalidMessage as invalid:
                self.tally.drop(invalid.reason)
        return frames, receipts, ticked

    @property
    def _horizon_s(self) -> int:
        """The latest time at which an acceptable reading can end."""
        return self._status.now_s + (0 if self._deployment.clock else MAX_CLOCK_SKEW_S)

    def _resume(self) -> bool:
        if self._progress.resume_s is not None:
            return False
        self._progress.resume_s = resume_s = self._horizon_s
        self._status.lost.append((min(self._progress.lost_from_s, resume_s), resume_s))
        log.warning("restored: windows that start before %s are lost", format_time(resume_s))
        return True

    def _look_for_epochs(self, wall_s: float) -> bool:
        if abs(wall_s - self._looked_s) < _LOOK_EVERY_S:
            return False
        self._looked_s = wall_s
        if wall_s >= self._unloaded_s + _UNLOAD_EVERY_S:
            self._unloaded_s = wall_s
            self._unload_ended_epochs()
        found = self._folder.epochs_after(len(self._served))
        for epoch in found:
            self._serve(epoch)
        if len(self._served) in self._progress.ends_s:  # Running on would reopen its windows.
            self._folder.existing(self._folder.epoch_file(len(self._served) + 1))
        return bool(found)

    def _serve(self, epoch: Epoch) -> None:
        number = epoch.terms.epoch
        intake = Intake(epoch, self._deployment, self._shard, self._checkpoint)
        self._served[number] = _Served(intake, Windows(epoch, self._settings, self._checkpoint))
        if previous := self._served.get(number - 1):
            if number - 1 not in self._progress.ends_s:
                self._progress.ends_s[number - 1] = self._choose_end_s(previous.intake, epoch)
            previous.intake.hand_over(epoch, self._progress.ends_s[number - 1])

    def _choose_end_s(self, ending: Intake, following: Epoch) -> int:
        """End an epoch when the next starts or, if that news came late, after all that it took."""
        terms, progress = ending.epoch.terms, self._progress
        reached_s = max(ending.reached_s, progress.resume_s or 0)
        boundary_s = terms.start_s + round_up(reached_s - terms.start_s, terms.sigma_s)
        end_s = max(following.terms.start_s, boundary_s)
        log.info("epoch %d takes over at %s", following.terms.epoch, format_time(end_s))
        return end_s

    def _unload_ended_epochs(self) -> None:
        """Free the rosters of ended epochs. A straggler's frame loads one again."""
        for number in list(self._served)[:-1]:
            if self._progress.ends_s[number] + self._settings.max_lateness_s < self._status.now_s:
                self._serve(Epoch(self._folder.epoch_file(number)))
                following = self._served[number + 1].intake.epoch
                self._served[number].intake.hand_over(following, self._progress.ends_s[number])

    def _take(self, frames: list[tuple[bytes, float]]) -> None:
        if frames and self.courier.full:
            self.tally.drop(Reason.OVERLOADED, len(frames))
            return
        horizon = self._horizon_s // self._settings.interval_s
        for frame, arrived_s in frames:
            try:
                header = read_header(frame)
                if (served := self._served.get(header.epoch)) is None:
                    raise InvalidMessage(Reason.UNKNOWN_EPOCH)
                served.intake.take(header, frame, arrived_s, horizon)
            except InvalidMessage as invalid:
                self.tally.drop(invalid.reason)

    def _fold(self, moved: list[_Answer]) -> list[Release | Forwarded]:
        records: list[Release | Forwarded] = []
        for (intake, windows), lanes in moved:
            taken = intake.save(lanes)
            records += windows.add(taken, self._status.now_s) if taken.runs else []
            records += taken.reports
        return records

    def _due(self, wall_s: float, most: int = 1) -> list[Window]:
        if wall_s < self._hold_until_s:
            return []
        now_s = self._status.now_s
        return self._checkpoint.windows_due(sys.maxsize if now_s == self._ended_s else now_s, most)

    def _close_due(self, wall_s: float) -> list[Release | Forwarded]:
        due = self._due(wall_s, _MOST_DUE_IN_A_STEP)
        self._more_due = len(due) == _MOST_DUE_IN_A_STEP
        by_epoch = defaultdict(list)
        for window in due:
            by_epoch[window.epoch].append(window)
        return [
            release
            for number, windows in by_epoch.items()
            for release in self._served[number].windows.close(windows, self._status.now_s)
        ]

    def _acks(self, answers: list[_Answer]) -> list[Message]:
        deployment, identity = self._deployment, self._folder.identity
        return [
            Message(
                deployment.topics.acks(group), sign(Kind.ACK, ack.encode(), deployment, identity)
            )
            for served, lanes in answers
            for channel, group in lanes
            for ack in self._with_later_handovers(served.intake.ack(channel, group))
        ]

    def _with_later_handovers(self, ack: Ack) -> Iterator[Ack]:
        """Tell meters at once of every change to come, so that a revoked one closes on time."""
        acks = [ack]
        while acks:
            yield from acks
            handovers = [ack.handover for ack in acks if ack.handover]
            if (
                not handovers
                or not (intake := self._served[handovers[0].terms.epoch].intake).successor
            ):
                return
            groups = {group for handover in handovers for group in handover.groups.tolist()}
            own = (g for g in groups - {NO_GROUP} if intake.epoch.terms.shard_of(g) == self._shard)
            # Marks that have not been checkpointed must not go out.
            acks = [
                replace(a, marks=a.marks * 0) for a in (intake.ack(ack.channel, g) for g in own)
            ]
