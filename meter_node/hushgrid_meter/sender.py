"""Encrypting, sealing and resending what is in the outbox.

Each meter has at most one frame in flight on a channel, starting at its oldest item. So a meter
that is behind packs many readings into a frame, and the aggregator sees each channel in order.
"""

import functools
import heapq
import itertools
import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from hushgrid_meter.folder import MeterFolder
from hushgrid_meter.outbox import Item, Lane, Outbox
from hushgrid_meter.routes import NEVER, Routes
from hushgrid_protocol.backoff import backoff_s
from hushgrid_protocol.frames import (
    MAX_READINGS,
    WIRE_VERSION,
    Channel,
    Header,
    report_mac,
    seal_frame,
)
from hushgrid_protocol.messages import Ack
from hushgrid_protocol.packing import pack_load, pack_report
from hushgrid_protocol.topics import Message

MAX_FRAMES_IN_FLIGHT = 800  # Under Mosquitto's default queue of 1,000 messages.
MAX_BYTES_IN_FLIGHT = 12 << 20
_CIPHERTEXTS_PER_THREAD = 2_048  # In one step, so that acknowledgements are not kept waiting.


@dataclass(slots=True)
class _Flight:
    """`due_s` is set one step after sending, so that encrypting does not count as waiting."""

    message: Message
    epoch: int
    first: int
    stop: int
    resends: int = 0
    due_s: float | None = None


@dataclass(slots=True)
class Traffic:
    frames: int = 0
    resent: int = 0
    bytes: int = 0
    encrypt_s: float = 0.0


class Sender:
    def __init__(
        self, folder: MeterFolder, outbox: Outbox, routes: Routes, resend_s: float, threads: int
    ) -> None:
        self.traffic = Traffic()
        self._folder = folder
        self._deployment = folder.deployment
        self._outbox = outbox
        self._routes = routes
        self._resend_s = resend_s
        self._threads = threads
        self._rows = {meter.number: row for row, meter in enumerate(folder.ticket.meters)}
        self._waiting: list[tuple[float, int, int, int]] = []  # due, group, channel, row
        self._busy: set[Lane] = set()
        self._flights: dict[Lane, _Flight] = {}
        self._bytes_in_flight = 0
        self._gates: list[int] | None = None
        self._held: list[Lane] = []
        self._digest = functools.cache(self._terms_digest)
        self._key = functools.cache(self._shared_key)

    @property
    def idle(self) -> bool:
        return not self._busy

    @property
    def readings_in_flight(self) -> dict[int, int]:
        """The end of each row's load frame that awaits its acknowledgement."""
        return {row: flight.stop for (row, channel), flight in self._flights.items() if not channel}

    def hold_back(self, gates: NDArray[np.int64] | None) -> list[Lane]:
        """Send nothing from each row's gate on. Return the lanes held so far, to offer again."""
        self._gates = None if gates is None else gates.tolist()
        held, self._held = self._held, []
        return held

    def offer(self, lanes: Iterable[Lane], ready_s: float, spread_s: float = 0.0) -> None:
        """Queue lanes that have items, each at its group's fixed offset within `spread_s`."""
        for lane in lanes:
            if lane not in self._busy:
                self._busy.add(lane)
                group = self._routes.latest(lane[0]).group
                due_s = ready_s + spread_s * (group * 0.618_033_988_75 % 1)
                heapq.heappush(self._waiting, (due_s, group, lane[1], lane[0]))

    def hurry(self) -> None:
        for flight in self._flights.values():
            flight.resends, flight.due_s = 0, 0.0

    def acknowledge(self, ack: Ack) -> None:
        """Call this inside a transaction."""
        for index, (meter, mark) in enumerate(np.column_stack([ack.meters, ack.marks]).tolist()):
            if (row := self._rows.get(meter)) is None:
                continue
            if ack.handover:
                self._routes.hand_over(
                    row, ack.epoch, ack.handover, ack.handover.groups.item(index)
                )
            lane = row, ack.channel
            flight = self._flights.get(lane)
            if flight is None or flight.epoch != ack.epoch:
                continue
            route = self._routes.find(row, flight.first)
            if (
                mark > flight.first
                or route.epoch != flight.epoch
                or self._revoked(lane, flight.first)
            ):
                self._land(lane, min(mark, flight.stop))

    def _revoked(self, lane: Lane, interval: int) -> bool:
        """Say whether an item is a reading from after its meter's revocation."""
        return lane[1] == Channel.LOAD and interval >= self._routes.revoked.get(lane[0], NEVER)

    def _land(self, lane: Lane, delivered: int) -> None:
        items = self._outbox.discard(lane, delivered)
        if not self._folder.ticket.fleet:
            self._outbox.remember(lane, items)
        self._bytes_in_flight -= len(self._flights.pop(lane).message.payload)
        self._busy.remove(lane)
        if (following := self._outbox.oldest(lane, 1)) is None:
            return
        if self._revoked(lane, following.first):
            self._outbox.drop_readings(lane[0], NEVER)
        else:
            self.offer([lane], 0.0)

    def _has_room(self, frames: int = 0) -> bool:
        return (
            len(self._flights) + frames < MAX_FRAMES_IN_FLIGHT
            and self._bytes_in_flight < MAX_BYTES_IN_FLIGHT
        )

    def next_due_s(self) -> float:
        due_s = [flight.due_s or 0.0 for flight in self._flights.values()]
        if self._waiting and self._has_room():
            due_s.append(self._waiting[0][0])
        return min(due_s, default=float("inf"))

    def due(self, now_s: float) -> list[Message]:
        """Return the frames to resend, byte for byte, and then new ones."""
        messages = []
        for flight in self._flights.values():
            if flight.due_s is None:
                flight.due_s = now_s + backoff_s(self._resend_s, flight.resends)
            elif flight.due_s <= now_s:
                flight.resends, flight.due_s = flight.resends + 1, None
                messages.append(flight.message)
        self.traffic.resent += len(messages)
        for (epoch, is_report), items in self._gather(now_s).items():
            messages += self._launch(epoch, items, is_report)
        self.traffic.frames += len(messages)
        self.traffic.bytes += sum(len(message.payload) for message in messages)
        return messages

    def _gather(self, now_s: float) -> dict[tuple[int, bool], list[Item]]:
        batches = defaultdict(list)
        frames, budget = 0, _CIPHERTEXTS_PER_THREAD * self._threads
        while (
            self._waiting and self._waiting[0][0] <= now_s and self._has_room(frames) and budget > 0
        ):
            *_, channel, row = heapq.heappop(self._waiting)
            if (item := self._outbox.oldest((row, channel), MAX_READINGS)) is None:
                self._busy.remove((row, channel))  # It was dropped from a full outbox.
                continue
            if (gate := self._gates[row] if self._gates else NEVER) <= item.first:
                self._busy.remove((row, channel))
                self._held.append((row, channel))
                continue
            route = self._routes.find(row, item.first)
            item = item.part(item.first, min(gate, route.stop) if item.first < route.stop else gate)
            batches[route.epoch, bool(channel)].append(item)
            frames, budget = frames + 1, budget - (item.stop - item.first)
        return batches

    def _launch(self, epoch: int, items: list[Item], is_report: bool) -> list[Message]:
        terms, began_s = self._routes.terms[epoch], time.perf_counter()
        if is_report:
            packed = [pack_report(item.values.tolist()) for item in items]
            counts = [len(plaintexts) for plaintexts in packed]
            batch = terms.key.encrypt(list(itertools.chain(*packed)), threads=self._threads)
        else:
            counts = [len(item.values) for item in items]
            values = np.concatenate([item.values for item in items])
            batch = terms.key.encrypt(pack_load(values), threads=self._threads)
        self.traffic.encrypt_s += time.perf_counter() - began_s

        wire, at, messages = batch.to_bytes(), 0, []
        for (row, channel, first, stop, _), count in zip(items, counts, strict=True):
            meter = self._folder.ticket.meters[row]
            digest = self._digest(epoch, meter.privacy_class)
            body = wire[at : (at := at + count * terms.key.ciphertext_bytes)]
            if is_report:
                body += report_mac(self._key(row, True), digest, channel, meter.number, first, body)
            header = Header(WIRE_VERSION, channel, epoch, count, meter.number, first)
            frame = seal_frame(header, body, self._key(row, False), digest)
            shard = terms.shard_of(self._routes.find(row, first).group)
            messages.append(Message(self._deployment.topics.frames(shard), frame))
            self._flights[row, channel] = _Flight(messages[-1], epoch, first, stop)
            self._bytes_in_flight += len(frame)
        return messages

    def _terms_digest(self, epoch: int, privacy_class: str) -> bytes:
        return self._routes.terms[epoch].digest(self._deployment, privacy_class)

    def _shared_key(self, row: int, with_operator: bool) -> bytes:
        identity = self._folder.identity_of(row)
        if with_operator:
            return identity.shared_key(self._deployment.operator.exchange, "report")
        return identity.shared_key(self._deployment.aggregator.exchange, "seal")
