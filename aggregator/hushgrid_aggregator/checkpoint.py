"""A shard's durable state. Sums, marks and outgoing bulletins change in one transaction."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import ConfigDict

from hushgrid_protocol.bulletins import Status
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.folders import Folder
from hushgrid_protocol.storage import Database, Document

SCHEMA = (
    """
    CREATE TABLE marks (
        epoch INTEGER, channel INTEGER, grp INTEGER, marks BLOB NOT NULL,
        PRIMARY KEY (epoch, channel, grp)
    ) WITHOUT ROWID;
    CREATE TABLE closed (
        epoch INTEGER, grp INTEGER, below INTEGER NOT NULL, bits BLOB NOT NULL,
        PRIMARY KEY (epoch, grp)
    ) WITHOUT ROWID;
    CREATE TABLE windows (
        epoch INTEGER, grp INTEGER, start_s INTEGER, deadline_s INTEGER NOT NULL,
        quorate INTEGER NOT NULL, received_us INTEGER NOT NULL, counts BLOB NOT NULL,
        total BLOB NOT NULL, UNIQUE (epoch, start_s, grp)
    );
    CREATE INDEX windows_by_deadline ON windows (deadline_s);
    CREATE TABLE bulletins (serial INTEGER PRIMARY KEY, payload BLOB NOT NULL)
    """,
)


class Window(NamedTuple):
    """An open window. `counts` holds each member's readings in it, as little-endian uint16."""

    epoch: int
    group: int
    start_s: int
    deadline_s: int
    quorate: bool
    received_us: int
    counts: bytes
    total: bytes


class Progress(Document):
    """`ends_s` and `reached_s` are by epoch: where it ends here, and the latest time accepted.

    Windows that start before `resume_s` may have been released by state that is now lost. It is
    None between a restore and the moment when the time is next known.
    """

    model_config = ConfigDict(frozen=False)

    status: Status
    ends_s: dict[int, int] = {}  # noqa: RUF012
    reached_s: dict[int, int] = {}  # noqa: RUF012
    resume_s: int | None = 0
    lost_from_s: int = 0


def checkpoint_file(folder: Folder, shard: int) -> Path:
    return folder.path / "state" / f"shard-{shard}.sqlite"


def lock_file(folder: Folder, shard: int) -> Path:
    return folder.path / f"shard-{shard}.lock"


class Checkpoint(Database):
    def __init__(self, path: Path) -> None:
        missing = InputError(
            f"{path} is missing or empty. Without it a window could be released twice; "
            "run `hushgrid restore` on this folder, with a backup or without one"
        )
        if not path.exists():
            raise missing
        super().__init__(path, SCHEMA)
        if (stored := self.get("progress")) is None:
            self.close()
            raise missing
        self.progress = Progress.model_validate_json(stored)

    @staticmethod
    def create(path: Path, progress: Progress) -> None:
        path.parent.mkdir(mode=0o700, exist_ok=True)
        database = Database(path, SCHEMA)
        with database.transaction():
            database.put("progress", progress.model_dump_json().encode())
        database.close()

    def save_progress(self) -> None:
        self.put("progress", self.progress.model_dump_json().encode())

    def marks(self, epoch: int) -> Iterator[tuple[int, int, bytes]]:
        return self.sql.execute("SELECT channel, grp, marks FROM marks WHERE epoch = ?", (epoch,))

    def save_marks(self, rows: Iterable[tuple[int, int, int, bytes]]) -> None:
        self.sql.executemany("REPLACE INTO marks VALUES (?, ?, ?, ?)", rows)

    def closed(self, epoch: int) -> Iterator[tuple[int, int, bytes]]:
        return self.sql.execute("SELECT grp, below, bits FROM closed WHERE epoch = ?", (epoch,))

    def save_closed(self, rows: Iterable[tuple[int, int, int, bytes]]) -> None:
        self.sql.executemany("REPLACE INTO closed VALUES (?, ?, ?, ?)", rows)

    def window(self, epoch: int, group: int, start_s: int) -> Window | None:
        query = "SELECT * FROM windows WHERE epoch = ? AND grp = ? AND start_s = ?"
        row = self.sql.execute(query, (epoch, group, start_s)).fetchone()
        return None if row is None else Window._make(row)

    def windows_due(self, now_s: int, most: int) -> list[Window]:
        query = "SELECT * FROM windows WHERE deadline_s <= ? ORDER BY deadline_s LIMIT ?"
        return [Window._make(row) for row in self.sql.execute(query, (now_s, most))]

    def save_windows(self, windows: Iterable[Window]) -> None:
        self.sql.executemany(
            "INSERT INTO windows VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
            "deadline_s = excluded.deadline_s, quorate = excluded.quorate, "
            "received_us = excluded.received_us, counts = excluded.counts, total = excluded.total",
            windows,
        )

    def delete_windows(self, windows: Iterable[Window]) -> None:
        self.sql.executemany(
            "DELETE FROM windows WHERE epoch = ? AND grp = ? AND start_s = ?",
            (window[:3] for window in windows),
        )
