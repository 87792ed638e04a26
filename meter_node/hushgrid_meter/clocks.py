"""When meters may read: by the wall clock, or by a simulated clock that one fleet leads."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from hushgrid_protocol.envelopes import Kind, tag, untagged
from hushgrid_protocol.errors import InvalidMessage, Reason
from hushgrid_protocol.messages import PROGRESS, TICK, unpack
from hushgrid_protocol.terms import Deployment
from hushgrid_protocol.topics import Message
from hushgrid_protocol.units import round_up

PATIENCE_S = 60.0  # A follower that has been silent for this long is not running.
_BEAT_S = 0.5
_ALL_TIME_S = 1 << 62


class Clock(ABC):
    topics: list[str]

    def hear(self, payload: bytes, now_s: float) -> None:
        """Take a clock message, or raise `InvalidMessage`."""
        raise InvalidMessage(Reason.NOT_AUTHENTIC)

    def interrupted(self, now_s: float) -> None:  # noqa: B027
        """Learn that the link has been down, so that others' silence means nothing."""

    @abstractmethod
    def readable_s(self, cursor_s: int, settled: bool, now_s: float) -> int:
        """Return the time up to which to read. `settled` means that the outbox is empty."""

    def announce(self, cursor_s: int, settled: bool, sending: bool, now_s: float) -> list[Message]:
        """Return what must be published ahead of this step's frames."""
        return []

    @abstractmethod
    def wake_s(self, now_s: float) -> float:
        """Return the wall time by which to ask again."""


class WallClock(Clock):
    def __init__(self, interval_s: int) -> None:
        self.topics: list[str] = []
        self._interval_s = interval_s

    def readable_s(self, cursor_s: int, settled: bool, now_s: float) -> int:
        return int(now_s) // self._interval_s * self._interval_s

    def wake_s(self, now_s: float) -> float:
        return round_up(int(now_s) + 1, self._interval_s)


class Leader(Clock):
    """Simulated time is the leader's stored cursor. It moves once every running meter is settled.

    When all is read and acknowledged, it says so, and the aggregator closes every open window.
    `stride_end_s` says how far a stride from a given time may go.
    """

    def __init__(
        self,
        deployment: Deployment,
        followers: list[int],
        speed: int,
        stride_end_s: Callable[[int], int],
        end_s: int,
    ) -> None:
        interval_s = deployment.settings.interval_s
        self.topics = [deployment.topics.progress]
        self._deployment = deployment
        self._end_s = end_s
        self._speed = speed
        self._stride_s = round_up(speed, interval_s) or _ALL_TIME_S
        self._stride_end_s = stride_end_s
        self._expected = followers
        self._followers: dict[int, tuple[int, float]] = {}  # settled up to, and when last heard
        self._next_stride_s = self._next_beat_s = 0.0
        self._announced = 0, False

    def hear(self, payload: bytes, now_s: float) -> None:
        meter, settled_s = unpack(PROGRESS, untagged(Kind.PROGRESS, payload, self._deployment))
        self._followers[meter] = max(settled_s, self._followers.get(meter, (0,))[0]), now_s

    def interrupted(self, now_s: float) -> None:
        self._followers = {meter: (at_s, now_s) for meter, (at_s, _) in self._followers.items()}

    def _followed(self, cursor_s: int, now_s: float) -> bool:
        while self._expected:
            self._followers.setdefault(self._expected.pop(), (0, now_s))
        return all(
            settled_s >= cursor_s or now_s - heard_s > PATIENCE_S
            for settled_s, heard_s in self._followers.values()
        )

    def readable_s(self, cursor_s: int, settled: bool, now_s: float) -> int:
        if not (self._followed(cursor_s, now_s) and settled) or now_s < self._next_stride_s:
            return cursor_s
        until_s = min(cursor_s + self._stride_s, self._stride_end_s(cursor_s))
        self._next_stride_s = now_s + ((until_s - cursor_s) / self._speed if self._speed else 0.0)
        return min(until_s, self._end_s)

    def announce(self, cursor_s: int, settled: bool, sending: bool, now_s: float) -> list[Message]:
        ended = cursor_s >= self._end_s and settled and self._followed(cursor_s, now_s)
        if not sending and (cursor_s, ended) == self._announced and now_s < self._next_beat_s:
            return []
        self._announced, self._next_beat_s = (cursor_s, ended), now_s + _BEAT_S
        tick = tag(Kind.END if ended else Kind.TICK, TICK.pack(cursor_s), self._deployment)
        return [Message(self._deployment.topics.clock, tick)]

    def wake_s(self, now_s: float) -> float:
        beat_s = now_s + _BEAT_S
        return min(self._next_stride_s, beat_s) if self._next_stride_s > now_s else beat_s


class Follower(Clock):
    """Once all is settled up to `end_s`, it tells the leader never to wait for it again."""

    def __init__(self, deployment: Deployment, meter: int, end_s: int) -> None:
        self.topics = [deployment.topics.clock]
        self._deployment = deployment
        self._meter = meter
        self._end_s = end_s
        self._time_s = self._settled_s = 0
        self._next_beat_s = 0.0

    def hear(self, payload: bytes, now_s: float) -> None:
        kind = Kind.END if payload[1] == Kind.END else Kind.TICK
        (time_s,) = unpack(TICK, untagged(kind, payload, self._deployment))
        self._time_s = max(self._time_s, time_s)

    def readable_s(self, cursor_s: int, settled: bool, now_s: float) -> int:
        return self._time_s - self._time_s % self._deployment.settings.interval_s

    def announce(self, cursor_s: int, settled: bool, sending: bool, now_s: float) -> list[Message]:
        reached_s = cursor_s if cursor_s < self._end_s else _ALL_TIME_S
        settled_s = reached_s if settled else self._settled_s
        if settled_s == self._settled_s and now_s < self._next_beat_s:
            return []
        self._settled_s, self._next_beat_s = settled_s, now_s + _BEAT_S
        progress = tag(Kind.PROGRESS, PROGRESS.pack(self._meter, settled_s), self._deployment)
        return [Message(self._deployment.topics.progress, progress)]

    def wake_s(self, now_s: float) -> float:
        return now_s + _BEAT_S
