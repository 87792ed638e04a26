"""What a meter has noised and the aggregator has not yet acknowledged.

It holds the noisy values, not ciphertexts: 8 bytes a reading, and a reading that waits through a
change of key can still be sent. A value is stored before it is first sent and is never redrawn.
A single meter also keeps the latest of what was acknowledged, for its owner to see.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushgrid_protocol.frames import Channel
from hushgrid_protocol.storage import Database

SCHEMA = (
    """
    CREATE TABLE items (
        row INTEGER, channel INTEGER, first INTEGER, stop INTEGER NOT NULL, value BLOB NOT NULL,
        PRIMARY KEY (row, channel, first)
    ) WITHOUT ROWID;
    CREATE TABLE handovers (
        row INTEGER, epoch INTEGER, stop INTEGER NOT NULL, next_group INTEGER NOT NULL,
        PRIMARY KEY (row, epoch)
    ) WITHOUT ROWID;
    CREATE TABLE terms (epoch INTEGER PRIMARY KEY, terms TEXT NOT NULL);
    CREATE TABLE dropped (row INTEGER PRIMARY KEY, readings INTEGER NOT NULL);
    CREATE TABLE history (
        row INTEGER, channel INTEGER, first INTEGER, stop INTEGER NOT NULL, value BLOB NOT NULL,
        PRIMARY KEY (row, channel, first)
    ) WITHOUT ROWID
    """,
)
RESUME = "resume_s"  # Names the time from which a meter reads after losing its outbox.
HISTORY_FRAMES = 3_000  # on each channel: a month of readings at τ = 15 min
_VALUE = np.dtype("<i8")

Lane = tuple[int, int]  # a meter's row and a channel
Table = Literal["items", "history"]


class Item(NamedTuple):
    """The noisy readings of intervals [first, stop), or the slots of a report stamped `first`."""

    row: int
    channel: int
    first: int
    stop: int
    values: NDArray[np.int64]

    def part(self, first: int, stop: int) -> "Item":
        """Return the readings in [first, stop), or a report whole."""
        first, stop = max(first, self.first), min(stop, self.stop)
        values = (
            self.values if self.channel else self.values[first - self.first : stop - self.first]
        )
        return Item(self.row, self.channel, first, stop, values)

    def __repr__(self) -> str:
        return f"Item{self[:4]}"


class Outbox(Database):
    def __init__(self, path: Path) -> None:
        super().__init__(path, SCHEMA)

    def add(self, items: Iterable[Item], table: Table = "items") -> None:
        rows = ((*item[:4], item.values.astype(_VALUE).tobytes()) for item in items)
        self.sql.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?, ?)", rows)

    def remember(self, lane: Lane, delivered: Iterable[Item]) -> None:
        self.add(delivered, "history")
        self.sql.execute(
            "DELETE FROM history WHERE row = ?1 AND channel = ?2 AND first <= (SELECT first FROM "
            "history WHERE row = ?1 AND channel = ?2 ORDER BY first DESC LIMIT 1 OFFSET ?3)",
            (*lane, HISTORY_FRAMES),
        )

    def every(self, table: Table) -> Iterator[Item]:
        for *key, value in self.sql.execute(f"SELECT * FROM {table}"):
            yield Item._make((*key, np.frombuffer(value, _VALUE)))

    def lanes(self) -> Iterator[Lane]:
        return self.sql.execute("SELECT DISTINCT row, channel FROM items")

    def oldest(self, lane: Lane, most: int) -> Item | None:
        """Return a lane's oldest report, or up to `most` of its oldest consecutive readings."""
        query = (
            "SELECT first, stop, value FROM items WHERE row = ? AND channel = ? "
            "ORDER BY first LIMIT ?"
        )
        stored = self.sql.execute(query, (*lane, 1 if lane[1] else most)).fetchall()
        if not stored:
            return None
        first = reached = stored[0][0]
        parts = []
        for start, stop, value in stored:
            if start != reached or reached - first >= most:
                break
            parts.append(value)
            reached = stop
        values = np.frombuffer(b"".join(parts), _VALUE)
        return Item(*lane, first, reached, values).part(first, first + most)

    def discard(self, lane: Lane, before: int, since: int = 0) -> list[Item]:
        """Remove and return a lane's intervals in [since, before)."""
        query = (
            "DELETE FROM items WHERE row = ? AND channel = ? AND first < ? AND stop > ? "
            "RETURNING first, stop, value"
        )
        removed = []
        for first, stop, value in self.sql.execute(query, (*lane, before, since)).fetchall():
            item = Item(*lane, first, stop, np.frombuffer(value, _VALUE))
            removed.append(item.part(since, before))
            if first < since or before < stop:
                rests = item.part(first, since), item.part(before, stop)
                self.add(rest for rest in rests if rest.first < rest.stop)
        return removed

    def drop_readings(self, row: int, before: int, since: int = 0) -> None:
        """Give up on a meter's readings in [since, before), and count them."""
        removed = self.discard((row, Channel.LOAD), before, since)
        self.sql.execute(
            "INSERT INTO dropped VALUES (?, ?) "
            "ON CONFLICT DO UPDATE SET readings = readings + excluded.readings",
            (row, sum(item.stop - item.first for item in removed)),
        )

    def expire(self, before: int, in_flight: Mapping[int, int]) -> None:
        """Drop every meter's readings before an interval. Reports are never dropped.

        `in_flight` gives the end of each row's unanswered frame. That is kept, since the
        aggregator may have counted it already.
        """
        query = "SELECT DISTINCT row FROM items WHERE channel = ? AND first < ?"
        for (row,) in self.sql.execute(query, (Channel.LOAD, before)).fetchall():
            if (since := in_flight.get(row, 0)) < before:
                self.drop_readings(row, before, since)

    def dropped(self) -> int:
        return int(self.sql.execute("SELECT total(readings) FROM dropped").fetchone()[0])

    def backlog(self) -> int:
        """Return the number of readings waiting."""
        query = "SELECT coalesce(sum(stop - first), 0) FROM items WHERE channel = ?"
        return int(self.sql.execute(query, (Channel.LOAD,)).fetchone()[0])
