"""One meter, or a fleet of them: readings, acknowledgements and the time in, frames out."""

import random
from collections import Counter
from dataclasses import dataclass

from hushgrid_meter.clocks import Clock, Follower, Leader, WallClock
from hushgrid_meter.conditions import Conditions, Gates
from hushgrid_meter.folder import MeterFolder
from hushgrid_meter.noise import draw_noise
from hushgrid_meter.outbox import Lane
from hushgrid_meter.readings import Block, Source
from hushgrid_meter.recorder import Recorder
from hushgrid_meter.routes import Routes
from hushgrid_meter.sender import Sender
from hushgrid_meter.sources.live.home import STATE, LiveHome
from hushgrid_meter.sources.live.intervals import block_of
from hushgrid_protocol.envelopes import Kind, prefix, verified
from hushgrid_protocol.errors import InvalidMessage, Reason
from hushgrid_protocol.link import Delivery
from hushgrid_protocol.messages import CATALOGUE, Ack, unpack
from hushgrid_protocol.notices import CENTRES, TARIFF, decode_notice
from hushgrid_protocol.service import Reopen
from hushgrid_protocol.topics import Message
from hushgrid_protocol.units import DAY_S, round_up

_BLOCK_READINGS = 1 << 20
_LONGEST_IDLE_S = 5.0
_ASK_EVERY_S = 2.0
_LONG_GAP = 4  # intervals


@dataclass(frozen=True)
class Tuning:
    """`resend_s` is the first wait for an acknowledgement. `threads` share the encryption."""

    resend_s: float = 3.0
    threads: int = 1
    conditions: Conditions = Conditions()  # noqa: RUF009


class Meters:
    """The meters on one ticket. Row i of `source` is the ticket's i-th meter.

    If a step raises, memory is ahead of the disk: close this object and open another.
    """

    def __init__(
        self, folder: MeterFolder, source: Source | LiveHome, tuning: Tuning = Tuning()
    ) -> None:
        self._folder = folder
        self._deployment = folder.deployment
        self._step_s = step_s = folder.deployment.settings.interval_s
        self.source = source
        self._tuning = tuning
        self._spread_s = min(step_s / 4, 300)
        self._issued = folder.existing(folder.ticket_file).stat().st_mtime_ns
        self.outbox = folder.open_outbox()
        try:
            self._routes = Routes(folder, self.outbox)
            self._routes.require_floor()
            self.recorder = Recorder(folder, self.outbox, self._routes, source.spans_s)
            if isinstance(source, LiveHome) and (stored := self.outbox.get(STATE)):
                source.restore(stored)
        except BaseException:
            self.outbox.close()
            raise
        self.sender = Sender(folder, self.outbox, self._routes, tuning.resend_s, tuning.threads)
        self.dropped: Counter[Reason] = Counter()
        self.end_s = round_up(int(source.spans_s[:, 1].max()), step_s)
        meters, first = len(source.spans_s), folder.ticket.terms[0]
        self._kept_s = round_up(tuning.conditions.board.outbox_s, step_s)
        self._block_s = min(DAY_S, self._kept_s, max(1, _BLOCK_READINGS // meters) * step_s)
        self._gates: Gates | None = None
        if tuning.conditions != Conditions(seed=tuning.conditions.seed):
            self._gates = Gates(tuning.conditions, meters, step_s, first.key.bits, first.start_s)
            self._pass_gates(self.cursor_s - step_s)
        self.sender.offer(self.outbox.lanes(), 0.0)
        self._clock = self._choose_clock()
        self._catalogue = (0, 0)
        self._ask_s = 0.0
        self._unsure = False  # Whether there may be tariffs that no catalogue has told of.
        self._settled_s: float | None = None
        self._behind = True
        # Whether the source has ended and all of it is acknowledged. Other threads read this, so
        # it changes only between steps: within one, a block is briefly recorded but not queued.
        self.finished = False

    def _choose_clock(self) -> Clock:
        deployment, ticket = self._deployment, self._folder.ticket
        if deployment.clock is None:
            return WallClock(self._step_s)
        if not ticket.fleet:
            return Follower(deployment, ticket.meters[0].number, self.end_s)
        followers = list(ticket.followers)
        return Leader(deployment, followers, deployment.clock.speed, self._stride_end_s, self.end_s)

    def _stride_end_s(self, cursor_s: int) -> int:
        # A stride as long as the lateness limit would make its own first readings late.
        lateness_s = self._deployment.settings.max_lateness_s
        end_s = cursor_s + min(self._block_s, round_up(lateness_s // 2 + 1, self._step_s))
        return min(end_s, self._gates.stride_end_s(cursor_s)) if self._gates else end_s

    @property
    def cursor_s(self) -> int:
        return self.recorder.position.cursor_s

    def warm_up(self) -> None:
        """Load the kernels now. Compiling them, the first time, would make a reading late."""
        settings, meter = self._deployment.settings, self._folder.ticket.meters[0]
        draw_noise(settings.noise_of(meter.privacy_class), self._step_s, settings.alpha, (1, 1))
        self._routes.terms[self._routes.latest(0).epoch].key.encrypt([0]).to_bytes()

    def subscriptions(self) -> list[str]:
        topics, groups = self._deployment.topics, self._routes.groups
        acks = [topics.all_acks] if self._folder.ticket.fleet else map(topics.acks, groups)
        return [*acks, topics.notices, *self._clock.topics]

    def reconnected(self, now_s: float) -> None:
        self.sender.hurry()
        self._clock.interrupted(now_s)
        self._unsure, self._settled_s = True, None

    def idle_s(self, now_s: float) -> float:
        if self._behind:
            return 0.0
        wake_s = min(self.sender.next_due_s(), self._clock.wake_s(now_s))
        return min(max(wake_s - now_s, 0.0), _LONGEST_IDLE_S)

    def close(self) -> None:
        self.outbox.close()

    def step(self, delivery: Delivery, now_s: float) -> list[Message]:
        if self._folder.ticket_file.stat().st_mtime_ns != self._issued:
            raise Reopen
        self.dropped.update(delivery.dropped)
        if not delivery.connected:
            self._clock.interrupted(now_s)
        self._settled_s = self._settled_s or now_s + 3 * self._tuning.resend_s
        if delivery.payloads:
            # An acknowledgement that a power cut undoes costs only a resend, so spare the SD card.
            with self.outbox.transaction(durable=False):
                for payload in delivery.payloads:
                    try:
                        self._hear(payload, now_s)
                    except InvalidMessage as invalid:
                        self.dropped[invalid.reason] += 1
        start_s = self.cursor_s
        if isinstance(self.source, LiveHome):
            self._listen(self.source, now_s)
        else:
            self._read(self.source, now_s)
        frames = self.sender.due(now_s)
        # With nothing in flight, no acknowledgement will come to prompt the next stride.
        self._behind |= self.cursor_s > start_s and self.sender.idle
        self.finished = self.cursor_s >= self.end_s and self.sender.idle
        clock = self._clock.announce(self.cursor_s, self.sender.idle, bool(frames), now_s)
        return [*clock, *self._requests(now_s), *frames]

    def _hear(self, payload: bytes, now_s: float) -> None:
        kind, deployment = payload[1] if len(payload) > 1 else None, self._deployment
        if kind == Kind.ACK:
            self.sender.acknowledge(Ack.decode(verified(Kind.ACK, payload, deployment)))
        elif kind == Kind.TARIFF:
            body = verified(Kind.TARIFF, payload, deployment)
            before = self.recorder.versions
            self.recorder.adopt_tariff(decode_notice(TARIFF, body))
            self._unsure |= not self._catalogue[0] and self.recorder.versions != before
        elif kind == Kind.CENTRES:
            body = verified(Kind.CENTRES, payload, deployment)
            self.recorder.adopt_centres(decode_notice(CENTRES, body))
        elif kind == Kind.CATALOGUE:
            tariff, centres = unpack(CATALOGUE, verified(Kind.CATALOGUE, payload, deployment))
            self._catalogue = max(self._catalogue, (tariff, centres))
        elif kind in (Kind.TICK, Kind.PROGRESS, Kind.END):
            self._clock.hear(payload, now_s)
        else:
            raise InvalidMessage(Reason.MALFORMED)

    def _read(self, source: Source, now_s: float) -> None:
        start_s = self.cursor_s
        readable_s = min(self._clock.readable_s(start_s, self.sender.idle, now_s), self.end_s)
        end_s = min(readable_s, start_s + self._block_s)
        backlog = 0 if self._deployment.clock else (readable_s - start_s) // self._step_s
        waits = end_s <= start_s or self._awaits_tariffs(backlog, now_s)
        self._behind = end_s < readable_s and not waits
        if waits:
            return
        lanes = self._record(source.read(start_s, end_s, self._step_s)) + self._pass_gates(start_s)
        if self._deployment.clock:
            self.sender.offer(lanes, 0.0)
        else:
            # A fixed wait hides how long the noise took to draw; groups then take turns.
            self.sender.offer(lanes, end_s + self._step_s / 30, self._spread_s)

    def _awaits_tariffs(self, intervals: int, now_s: float) -> bool:
        """Give tariffs that came out while the meter was off the chance to price that time."""
        return intervals > _LONG_GAP and now_s < (self._settled_s or 0)

    def _listen(self, home: LiveHome, now_s: float) -> None:
        self._behind, step_s = False, self._step_s
        complete = home.listen(self.cursor_s)
        if complete and not self._awaits_tariffs(complete, now_s):
            block = home.take()
        elif not complete and (last_s := self._overdue_closing_s(now_s)):
            block = block_of([], last_s, last_s + step_s, step_s)
        else:
            return
        lanes = self._record(block)
        # The sample that ends an interval comes when it will, so wait for a fixed place in τ.
        wait_s = min(self._step_s / 30 + home.feed.lag_s, self._step_s / 2)
        self.sender.offer(lanes, now_s + (wait_s - now_s) % self._step_s, self._spread_s)

    def _overdue_closing_s(self, now_s: float) -> int | None:
        """Return the last interval of a revoked meter whose feed stopped, as it does in a swap."""
        if (stop := self._routes.revoked.get(0)) is None or not self.recorder.registers.is_open(0):
            return None
        last_s = max(self.cursor_s, (stop - 1) * self._step_s)
        return last_s if now_s >= last_s + 2 * self._step_s else None

    def _record(self, block: Block) -> list[Lane]:
        """This is the one durable write of an interval."""
        with self.outbox.transaction():
            lanes = self.recorder.record(block, last=block.end_s == self.end_s)
            in_flight = self.sender.readings_in_flight
            self.outbox.expire((block.end_s - self._kept_s) // self._step_s, in_flight)
            if isinstance(self.source, LiveHome):
                self.outbox.put(STATE, self.source.to_bytes())
        return lanes

    def _pass_gates(self, start_s: int) -> list[Lane]:
        """Move the modelled links up to the cursor. They all work once the source has ended."""
        if self._gates is None or self.cursor_s >= self.end_s:
            return self.sender.hold_back(None)
        return self.sender.hold_back(self._gates.advance(start_s, self.cursor_s))

    def _requests(self, now_s: float) -> list[Message]:
        tariff, centres = self.recorder.versions
        wants_centres = self._folder.floor.share == "label" and centres < self._catalogue[1]
        wants_tariff = tariff < self._catalogue[0] or self._unsure
        if now_s < self._ask_s or not (wants_tariff or wants_centres):
            return []
        self._unsure = False
        self._ask_s = now_s + _ASK_EVERY_S * random.uniform(1, 2)
        has = CATALOGUE.pack(tariff, centres if wants_centres else self._catalogue[1])
        return [Message(self._deployment.topics.requests, prefix(Kind.REQUEST) + has)]
