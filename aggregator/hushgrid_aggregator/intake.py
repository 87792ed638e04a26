"""Opening one epoch's frames, and counting each reading once.

A meter delivers each channel in order, so one number says what has been seen: its *mark*, the
first interval not yet taken. Anything before the mark is a duplicate.

What is taken is held in memory, by *lane*, until its lane is answered: only then is it summed,
checkpointed and acknowledged. So a group whose frames trickle in among others costs one write
and one signature for many of them. A crash loses only what the meters still have.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from hushgrid_aggregator.checkpoint import Checkpoint
from hushgrid_protocol.bulletins import Forwarded
from hushgrid_protocol.errors import InvalidMessage, Reason
from hushgrid_protocol.frames import CHANNELS, Header, open_frame
from hushgrid_protocol.messages import NO_GROUP, Ack, Handover
from hushgrid_protocol.roster import Epoch
from hushgrid_protocol.terms import Deployment

HOLD_S = 1.5  # Well within the time that a meter waits before it resends.
MAX_HELD_BYTES = 128 << 20
_MOST_OVERDUE_IN_A_STEP = 256  # When overloaded, fewer and fuller answers get more done.
_NEVER = 1 << 32

Lane = tuple[int, int]  # a channel and a group


@dataclass(slots=True)
class Taken:
    """Readings and reports. `runs` has four numbers for each of `ciphertexts`.

    They are the meter's position, the first interval, the readings, and the arrival time in s.
    """

    runs: list[float] = field(default_factory=list)
    ciphertexts: list[bytes] = field(default_factory=list)
    reports: list[Forwarded] = field(default_factory=list)


@dataclass(slots=True)
class Held(Taken):
    """A lane's authentic frames since its last acknowledgement."""

    since_s: float = 0.0
    frames: int = 0
    kept_bytes: int = 0  # of the frames that moved a mark


class Intake:
    def __init__(
        self, epoch: Epoch, deployment: Deployment, shard: int, checkpoint: Checkpoint
    ) -> None:
        self.epoch = epoch
        self.successor: Epoch | None = None
        self.unanswered: dict[Lane, Held] = {}  # Oldest first.
        self._touched: set[Lane] = set()
        self._held_bytes = 0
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
    def _lowest_marks(self) -> NDArray[np.uint32]:
        """Each lane's lowest mark, when it was last looked at."""
        return np.zeros((CHANNELS, len(self.epoch.sizes)), np.uint32)

    @property
    def reached_s(self) -> int:
        """The latest time that has been taken, whether it is held or saved."""
        return int(self._marks.max(initial=0)) * self._interval_s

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
        if (held := self.unanswered.get(lane)) is None:
            held = self.unanswered[lane] = Held(since_s=arrived_s)
        held.frames += 1
        self._touched.add(lane)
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
        held.kept_bytes += len(frame)
        self._held_bytes += len(frame)
        if channel:
            if mark > self._end + self._deployment.settings.max_lateness_s // self._interval_s:
                raise InvalidMessage(Reason.OUTSIDE_EPOCH)  # Acknowledged, but it has had its say.
            held.reports.append(Forwarded(header.epoch, channel, meter, first, body))
        else:
            held.runs += position, start, stop - start, arrived_s
            width = self._width
            held.ciphertexts.append(body[(start - first) * width : (stop - first) * width])

    def _revoked(self, meter: int) -> bool:
        return self.successor is not None and self.successor.position_of(meter) < 0

    def choose(self, wall_s: float, spare: int) -> dict[Lane, Held]:
        """Take out the lanes to answer now: the ripe, the overdue and the `spare` oldest."""
        chosen = {lane: self.unanswered.pop(lane) for lane in self._ripe()}
        self._held_bytes -= sum(held.kept_bytes for held in chosen.values())
        oldest: list[Lane] = []
        for lane, held in self.unanswered.items():
            most = spare if wall_s < held.since_s + HOLD_S else max(spare, _MOST_OVERDUE_IN_A_STEP)
            if len(oldest) >= most and self._held_bytes <= MAX_HELD_BYTES:
                break
            oldest.append(lane)
            self._held_bytes -= held.kept_bytes
        return chosen | {lane: self.unanswered.pop(lane) for lane in oldest}

    def _ripe(self) -> list[Lane]:
        """Return the lanes that have sent a group's worth, or whose slowest meter has moved on.

        No window can become full without the latter, so holding the rest delays no release.
        """
        if not self._touched:
            return []
        lanes, self._touched = list(self._touched), set()
        channels, groups = np.array(lanes).T
        sizes = self.epoch.sizes[groups]
        offsets = np.cumsum(sizes) - sizes
        firsts = channels * self._marks.shape[1] + self.epoch.firsts[groups]
        members = np.repeat(firsts - offsets, sizes) + np.arange(sizes.sum())
        lowest = np.minimum.reduceat(self._marks.take(members), offsets)
        ripe = lowest > self._lowest_marks[channels, groups]
        self._lowest_marks[channels, groups] = lowest
        ripe |= sizes <= [self.unanswered[lane].frames for lane in lanes]
        return sorted(compress(lanes, ripe.tolist()))

    def save(self, lanes: dict[Lane, Held]) -> Taken:
        """Write the marks of these lanes that moved, and hand over what moved them."""
        number, progress = self.epoch.terms.epoch, self._checkpoint.progress
        taken, rows = Taken(), []
        for (channel, group), held in lanes.items():
            if held.kept_bytes:
                taken.runs += held.runs
                taken.ciphertexts += held.ciphertexts
                taken.reports += held.reports
                marks = self._marks[channel, self.epoch.span(group)]
                rows.append((number, channel, group, marks.astype("<u4").tobytes()))
        self._checkpoint.save_marks(rows)
        reached = np.frombuffer(b"".join(row[-1] for row in rows), "<u4").max(initial=0)
        reached_s = int(reached) * self._interval_s
        progress.reached_s[number] = max(progress.reached_s.get(number, 0), reached_s)
        return taken

    def ack(self, channel: int, group: int) -> Ack:
        span = self.epoch.span(group)
        meters, handover = self.epoch.numbers[span], None
        if following := self.successor:
            positions = (following.position_of(meter) for meter in meters.tolist())
            groups = [following.groups[at] if at >= 0 else NO_GROUP for at in positions]
            end_s = self._end * self._interval_s
            handover = Handover(end_s, np.array(groups, np.uint32), following.terms)
        marks = self._marks[channel, span]
        return Ack(channel, self.epoch.terms.epoch, group, meters, marks, handover)
