"""Opening one epoch's frames, and counting each reading once.

A meter delivers each channel in order, so one number says what has been seen: its *mark*, the
first interval not yet taken. Anything before the mark is a duplicate.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hushgrid_aggregator.checkpoint import Checkpoint
from hushgrid_protocol.bulletins import Forwarded
from hushgrid_protocol.errors import InvalidMessage, Reason
from hushgrid_protocol.frames import CHANNELS, Header, open_frame
from hushgrid_protocol.messages import NO_GROUP, Ack, Handover
from hushgrid_protocol.roster import Epoch
from hushgrid_protocol.terms import Deployment

_NEVER = 1 << 32

Lane = tuple[int, int]  # a channel and a group


@dataclass(slots=True)
class Taken:
    """What one step took. A run is (position, first interval, readings, arrival time in s)."""

    runs: list[tuple[int, int, int, float]] = field(default_factory=list)
    ciphertexts: list[bytes] = field(default_factory=list)
    reports: list[Forwarded] = field(default_factory=list)
    moved: set[Lane] = field(default_factory=set)


class Intake:
    """`unanswered` counts each lane's authentic frames since its last acknowledgement."""

    def __init__(
        self, epoch: Epoch, deployment: Deployment, shard: int, checkpoint: Checkpoint
    ) -> None:
        self.epoch = epoch
        self.successor: Epoch | None = None
        self.taken = Taken()
        self.unanswered: dict[Lane, int] = {}
        self._deployment = deployment
        self._shard = shard
        self._checkpoint = checkpoint
        self._interval_s = deployment.settings.interval_s
        self._first = epoch.terms.start_s // self._interval_s
        self._end = _NEVER
        self._width = epoch.terms.key.ciphertext_bytes

    def hand_over(self, successor: Epoch, end_s: int) -> None:
        self.successor, self._end = successor, end_s // self._interval_s

    @cached_property
    def _marks(self) -> NDArray[np.uint32]:
        marks = np.zeros((CHANNELS, len(self.epoch.numbers)), np.uint32)
        for channel, group, stored in self._checkpoint.marks(self.epoch.terms.epoch):
            marks[channel, self.epoch.span(group)] = np.frombuffer(stored, "<u4")
        return marks

    @cached_property
    def _digests(self) -> list[bytes | None]:
        """Each group's hash of the terms, or None if another shard has the group."""
        terms, classes = self.epoch.terms, self.epoch.classes
        digests = {name: terms.digest(self._deployment, name) for name in set(classes)}
        return [
            digests[name] if terms.shard_of(group) == self._shard else None
            for group, name in enumerate(classes)
        ]

    def take(self, header: Header, frame: bytes, arrived_s: float, horizon: int) -> None:
        """Take what is new in a frame, up to interval `horizon`, or raise `InvalidMessage`."""
        _, channel, _, count, meter, first, after = header
        epoch = self.epoch
        if (position := epoch.position_of(meter)) < 0:
            raise InvalidMessage(Reason.UNKNOWN_METER)
        group = epoch.groups.item(position)
        if (digest := self._digests[group]) is None:
            raise InvalidMessage(Reason.WRONG_SHARD)
        body = open_frame(frame, epoch.seal_key(position), digest)
        if len(body) != header.body_bytes(self._width):
            raise InvalidMessage(Reason.MALFORMED)

        lane = channel, group
        self.unanswered[lane] = self.unanswered.get(lane, 0) + 1
        mark = self._marks.item(channel, position)
        end = first + (1 if channel else count)
        if end <= mark:
            raise InvalidMessage(Reason.DUPLICATE)
        if after > mark:
            raise InvalidMessage(Reason.OUT_OF_ORDER)
        start = mark if mark > first else first
        # A meter that hears late of its revocation still has a closing bill to send.
        limit = _NEVER if channel and self._revoked(meter) else self._end
        if first < self._first or start >= limit:
            raise InvalidMessage(Reason.OUTSIDE_EPOCH)
        if start >= horizon:
            raise InvalidMessage(Reason.EARLY)

        self._marks[channel, position] = stop = min(end, limit, horizon)
        taken = self.taken
        taken.moved.add(lane)
        if channel:
            if mark > self._end + self._deployment.settings.max_lateness_s // self._interval_s:
                raise InvalidMessage(Reason.OUTSIDE_EPOCH)  # Acknowledged, but it has had its say.
            taken.reports.append(Forwarded(header.epoch, channel, meter, first, body))
        else:
            taken.runs.append((position, start, stop - start, arrived_s))
            width = self._width
            taken.ciphertexts.append(body[(start - first) * width : (stop - first) * width])

    def _revoked(self, meter: int) -> bool:
        return self.successor is not None and self.successor.position_of(meter) < 0

    def save(self) -> Taken:
        """Write the marks that moved, and hand over what moved them."""
        taken, self.taken = self.taken, Taken()
        number, progress = self.epoch.terms.epoch, self._checkpoint.progress
        moved = [(lane, self._marks[lane[0], self.epoch.span(lane[1])]) for lane in taken.moved]
        self._checkpoint.save_marks((number, *lane, m.astype("<u4").tobytes()) for lane, m in moved)
        reached_s = int(np.concatenate([marks for _, marks in moved]).max()) * self._interval_s
        progress.reached_s[number] = max(progress.reached_s.get(number, 0), reached_s)
        return taken

    def acks(self, spare: int) -> list[Ack]:
        """Answer each lane that has sent a whole group's worth, and the `spare` oldest others."""
        acks = []
        for lane, frames in list(self.unanswered.items()):
            if frames >= self.epoch.sizes.item(lane[1]) or (spare := spare - 1) >= 0:
                del self.unanswered[lane]
                acks.append(self._ack(*lane))
        return acks

    def _ack(self, channel: int, group: int) -> Ack:
        span = self.epoch.span(group)
        meters, handover = self.epoch.numbers[span], None
        if following := self.successor:
            positions = (following.position_of(meter) for meter in meters.tolist())
            groups = [following.groups[at] if at >= 0 else NO_GROUP for at in positions]
            end_s = self._end * self._interval_s
            handover = Handover(end_s, np.array(groups, np.uint32), following.terms)
        marks = self._marks[channel, span]
        return Ack(channel, self.epoch.terms.epoch, group, meters, marks, handover)
