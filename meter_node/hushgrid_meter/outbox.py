"""What a meter has noised and the aggregator has not yet acknowledged.

It holds the noisy values, not ciphertexts: 8 bytes a reading, and a reading that waits through a
change of key can still be sent. A value is stored before it is first sent and is never redrawn.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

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
    CREATE TABLE dropped (row INTEGER PRIMARY KEY, readings INTEGER NOT NULL)
    """,
)
_VALUE = np.dtype("<i8")

Lane = tuple[int, int]  # a meter's row and a channel


class Item(NamedTuple):
    """The noisy readings of intervals [first, stop), or the slots of a report stamped `first`."""

    row: int
    channel: int
    first: int
    stop: int
    values: NDArray[np.int64]

    def __repr__(self) -> str:
        return f"Item{self[:4]}"


class Outbox(Database):
    def __init__(self, path: Path) -> None:
        super().__init__(path, SCHEMA)

    def add(self, items: Iterable[Item]) -> None:
        rows = ((*item[:4], item.values.astype(_VALUE).tobytes()) for item in items)
        self.sql.executemany("INSERT INTO items VALUES (?, ?, ?, ?, ?)", rows)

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
        if lane[1]:
            return Item(*lane, first, reached, values)
        return Item(*lane, first, min(reached, first + most), values[:most])

    def discard(self, lane: Lane, before: int) -> int:
        """Remove a lane's intervals before `before`, and return how many there were."""
        query = (
            "DELETE FROM items WHERE row = ? AND channel = ? AND first < ? "
            "RETURNING first, stop, value"
        )
        removed = 0
        for first, stop, value in self.sql.execute(query, (*lane, before)).fetchall():
            removed += min(stop, before) - first
            if stop > before:
                self.add(
                    [Item(*lane, before, stop, np.frombuffer(value, _VALUE)[before - first :])]
                )
        return removed

    def drop_readings(self, row: int, before: int) -> None:
        """Give up on a meter's readings before an interval, and count them."""
        self.sql.execute(
            "INSERT INTO dropped VALUES (?, ?) "
            "ON CONFLICT DO UPDATE SET readings = readings + excluded.readings",
            (row, self.discard((row, Channel.LOAD), before)),
        )

    def expire(self, before: int) -> None:
        """Drop every meter's readings before an interval. Reports are never dropped."""
        query = "SELECT DISTINCT row FROM items WHERE channel = ? AND first < ?"
        for (row,) in self.sql.execute(query, (Channel.LOAD, before)).fetchall():
            self.drop_readings(row, before)

    def dropped(self) -> int:
        return int(self.sql.execute("SELECT total(readings) FROM dropped").fetchone()[0])

    def backlog(self) -> int:
        """Return the number of readings waiting."""
        query = "SELECT coalesce(sum(stop - first), 0) FROM items WHERE channel = ?"
        return int(self.sql.execute(query, (Channel.LOAD,)).fetchone()[0])
