"""Bulletins on their way to the operator. Each is kept until its receipt comes back."""

from collections.abc import Iterable
from dataclasses import dataclass

from hushgrid_aggregator.checkpoint import Checkpoint
from hushgrid_protocol.backoff import backoff_s
from hushgrid_protocol.bulletins import Forwarded, Release, bundle, encode_bulletin, receipt_of
from hushgrid_protocol.envelopes import Kind, sign
from hushgrid_protocol.folders import Folder
from hushgrid_protocol.topics import Message

MAX_IN_FLIGHT = 64
MAX_BACKLOG_BYTES = 4 << 30  # Beyond this the meters' outboxes hold the readings instead.


@dataclass(slots=True)
class _Flight:
    serial: int
    payload: bytes
    due_s: float = 0.0
    sends: int = 0


class Courier:
    def __init__(self, folder: Folder, checkpoint: Checkpoint, resend_s: float) -> None:
        self._folder = folder
        self._checkpoint = checkpoint
        self._resend_s = resend_s
        self._flights: dict[bytes, _Flight] = {}
        self._boarded = 0
        query = "SELECT count(*), coalesce(sum(length(payload)), 0) FROM bulletins"
        self.backlog, self._backlog_bytes = checkpoint.sql.execute(query).fetchone()

    @property
    def full(self) -> bool:
        return bool(self._backlog_bytes >= MAX_BACKLOG_BYTES)

    def post(self, records: Iterable[Release | Forwarded], wall_s: float) -> None:
        """Sign and store the records with the shard's status, or the status alone."""
        status, folder = self._checkpoint.progress.status, self._folder
        for run in list(bundle(records)) or [b""]:
            status.serial = max(status.serial + 1, int(wall_s * 1e6))
            body = encode_bulletin(status, run)
            payload = sign(Kind.BULLETIN, body, folder.deployment, folder.identity)
            self._checkpoint.sql.execute(
                "INSERT INTO bulletins VALUES (?, ?)", (status.serial, payload)
            )
            self.backlog += 1
            self._backlog_bytes += len(payload)

    def settle(self, receipts: bytes) -> None:
        """Forget the bulletins whose hashes the operator has signed."""
        for at in range(0, len(receipts), 32):
            if flight := self._flights.pop(receipts[at : at + 32], None):
                query = "DELETE FROM bulletins WHERE serial = ?"
                self._checkpoint.sql.execute(query, (flight.serial,))
                self.backlog -= 1
                self._backlog_bytes -= len(flight.payload)

    def hurry(self) -> None:
        for flight in self._flights.values():
            flight.due_s, flight.sends = 0.0, 0

    def due(self, wall_s: float) -> list[Message]:
        """Return the committed bulletins to send or resend now."""
        if (room := min(MAX_IN_FLIGHT, self.backlog) - len(self._flights)) > 0:
            query = "SELECT * FROM bulletins WHERE serial > ? ORDER BY serial LIMIT ?"
            for serial, payload in self._checkpoint.sql.execute(query, (self._boarded, room)):
                self._flights[receipt_of(payload)] = _Flight(serial, payload)
                self._boarded = serial
        messages = []
        for flight in self._flights.values():
            if flight.due_s <= wall_s:
                flight.due_s = wall_s + backoff_s(self._resend_s, flight.sends)
                flight.sends += 1
                messages.append(Message(self._folder.deployment.topics.bulletins, flight.payload))
        return messages
