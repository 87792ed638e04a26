"""The operator: bulletins in, decrypted records stored, receipts and notices out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from hushgrid_operator import records
from hushgrid_operator.epochs import Epochs
from hushgrid_operator.folder import OperatorFolder
from hushgrid_operator.herald import Herald
from hushgrid_operator.store import Store
from hushgrid_operator.waiting import Waiting
from hushgrid_protocol.bulletins import Bulletin, Forwarded, Release, decode_bulletin, receipt_of
from hushgrid_protocol.envelopes import Kind, prefix, sign, verified
from hushgrid_protocol.errors import InvalidMessage, Reason
from hushgrid_protocol.link import Delivery
from hushgrid_protocol.profile import Centres
from hushgrid_protocol.topics import Message

_LOOK_EVERY_S = 1.0
_REMEMBERED_RECEIPTS = 4_096
_RECORDS_IN_A_COMMIT = 128  # Or a bulletin more. In a backlog, the first do not wait for the last.

Listener = Callable[[Sequence[records.Record]], None]


class _Arrival(NamedTuple):
    bulletin: Bulletin
    arrived_us: int


def _batches(arrivals: Iterable[_Arrival]) -> Iterator[list[_Arrival]]:
    batch, size = [], 0
    for arrival in arrivals:
        batch.append(arrival)
        size += len(arrival.bulletin.releases) + len(arrival.bulletin.reports)
        if size >= _RECORDS_IN_A_COMMIT:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


class Operator:
    """A bulletin's receipt follows the commit of all that it holds. `listeners` hear of it then."""

    def __init__(
        self,
        folder: OperatorFolder,
        store: Store,
        threads: int = 1,
        listeners: Sequence[Listener] = (),
        centres: Callable[[], Centres | None] = lambda: None,
    ) -> None:
        self.dropped: Counter[Reason] = Counter()
        self.herald = Herald(folder)
        self._folder = folder
        self._deployment = folder.deployment
        self._store = store
        self._listeners = listeners
        self._centres = centres
        self._epochs = Epochs(folder, store, threads)
        self._waiting = Waiting(folder)
        self._stored: dict[bytes, int] = {}  # Recent receipts and their shards, oldest first.
        self._looked_s = 0.0
        self._look_for_files()

    def subscriptions(self) -> list[str]:
        return [self._deployment.topics.bulletins, self._deployment.topics.requests]

    def reconnected(self, now_s: float) -> None:
        self.herald.hurry()

    def idle_s(self, now_s: float) -> float:
        return _LOOK_EVERY_S

    def close(self) -> None:
        """The store outlives this object."""

    def _look_for_files(self) -> None:
        self._epochs.look_for_more()
        for version in self._folder.tariffs_after(len(self.herald.tariffs)):
            self._store.add_tariff(version)
            self.herald.add_tariff(version)
        for file, bulletin in self._waiting.worth_retrying(len(self.herald.tariffs)):
            if self._record([_Arrival(bulletin, bulletin.status.serial)]) != file:
                file.unlink()

    def step(self, delivery: Delivery, now_s: float) -> list[Message]:
        self.dropped.update(delivery.dropped)
        if abs(now_s - self._looked_s) >= _LOOK_EVERY_S:
            self._looked_s = now_s
            self._look_for_files()
            self.herald.set_centres(self._centres())
        fresh: dict[bytes, _Arrival] = {}
        receipts: dict[int, set[bytes]] = defaultdict(set)
        for payload, arrived_s in zip(delivery.payloads, delivery.arrived_s, strict=True):
            try:
                if payload.startswith(prefix(Kind.REQUEST)):
                    self.herald.hear_request(payload[2:])
                elif (receipt := receipt_of(payload)) in self._stored:
                    receipts[self._stored[receipt]].add(receipt)
                else:
                    fresh[receipt] = _Arrival(self._open(payload), int(arrived_s * 1e6))
            except InvalidMessage as invalid:
                self.dropped[invalid.reason] += 1
        for batch in _batches(fresh.values()):
            self._record(batch)
        for receipt, (bulletin, _) in fresh.items():
            receipts[bulletin.status.shard].add(receipt)
            self._stored[receipt] = bulletin.status.shard
            if len(self._stored) > _REMEMBERED_RECEIPTS:
                del self._stored[next(iter(self._stored))]
        return [self._receipt(*answer) for answer in receipts.items()] + self.herald.due(now_s)

    def _open(self, payload: bytes) -> Bulletin:
        bulletin = decode_bulletin(verified(Kind.BULLETIN, payload, self._deployment))
        contents: list[Release | Forwarded] = [*bulletin.releases, *bulletin.reports]
        for record in contents:
            if not 0 < record.epoch <= len(self._epochs.groups):
                raise InvalidMessage(Reason.UNKNOWN_EPOCH)  # It is resent until the roster comes.
            if (
                isinstance(record, Release)
                and record.group >= self._epochs.groups[record.epoch - 1]
            ):
                raise InvalidMessage(Reason.MALFORMED)
        return bulletin

    def _record(self, arrivals: list[_Arrival]) -> Path | None:
        """Store what can be read, and return the file in which anything else waits."""
        held: list[Release | Forwarded] = []
        decrypted = self._decrypt(arrivals, held)
        self._store.record(decrypted)
        for listener in self._listeners:
            listener(decrypted)
        return self._waiting.keep(arrivals[-1].bulletin.status, held) if held else None

    def _decrypt(
        self, arrivals: list[_Arrival], held: list[Release | Forwarded]
    ) -> list[records.Record]:
        releases: dict[int, list[tuple[Release, int, int]]] = defaultdict(list)
        reports: dict[int, list[Forwarded]] = defaultdict(list)
        decrypted: list[records.Record] = []
        for bulletin, arrived_us in arrivals:
            status = bulletin.status
            for release in bulletin.releases:
                releases[release.epoch].append((release, status.serial, arrived_us))
            for report in bulletin.reports:
                reports[report.epoch].append(report)
            dropped = {str(reason): count for reason, count in status.tally.dropped.items()}
            decrypted += [records.Lost(status.shard, *span) for span in status.lost]
            decrypted.append(
                records.Tally(
                    status.shard, status.serial, status.now_s, status.tally.readings, dropped
                )
            )
        for epoch in sorted(releases.keys() | reports.keys()):
            decryptor = self._epochs.decryptor(epoch)
            if not decryptor.has_key:
                held += [*(release for release, *_ in releases[epoch]), *reports[epoch]]
                continue
            decrypted += decryptor.windows(releases[epoch])
            decrypted += decryptor.reports(reports[epoch], self.herald.tariffs, self.dropped, held)
        return decrypted

    def _receipt(self, shard: int, receipts: set[bytes]) -> Message:
        signed = sign(Kind.RECEIPT, b"".join(receipts), self._deployment, self._folder.identity)
        return Message(self._deployment.topics.receipts(shard), signed)
