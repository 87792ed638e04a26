"""Durable files and SQLite databases, each with a format version."""

import errno
import fcntl
import os
import sqlite3
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from hushgrid_protocol.errors import InputError, explain


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def move_durably(draft: Path, path: Path, *, replace: bool = False) -> None:
    """Give a finished file its name, so that after any crash it is either whole or absent."""
    _sync(draft)
    if path.exists() and not replace:
        raise InputError(f"{path} exists already, and is never overwritten")
    draft.replace(path)
    _sync(path.parent)


def write_file(path: Path, data: bytes, *, replace: bool = False) -> None:
    """Write a file of mode 0600, whole or not at all."""
    for folder in (path.parent.parent, path.parent):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=".")
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
        move_durably(Path(draft), path, replace=replace)
    finally:
        Path(draft).unlink(missing_ok=True)


class Document(BaseModel):
    """A JSON file or message. Bytes are written in hex."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_bytes="hex", val_json_bytes="hex"
    )

    format: Literal[1] = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            return cls.model_validate_json(path.read_bytes())
        except ValidationError as error:
            raise explain(error, f"{path} is damaged, of another kind or too new") from None

    def write(self, path: Path, *, replace: bool = False) -> None:
        write_file(path, self.model_dump_json(indent=1).encode() + b"\n", replace=replace)


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Keep other processes out of the state that `path` guards. A crash frees the lock."""
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"another hushgrid process holds {path}; stop it, or give this one its own folder"
            ) from None
        yield


class Database:
    """SQLite in WAL mode, with a table of named values. `schema[i]` makes format version i + 1."""

    def __init__(self, path: Path, schema: Sequence[str]) -> None:
        if not path.exists():
            path.touch(mode=0o600)
        self.sql = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        try:
            self._migrate(path, schema)
        except BaseException:
            self.sql.close()
            raise

    def _migrate(self, path: Path, schema: Sequence[str]) -> None:
        try:
            (version,) = self.sql.execute("PRAGMA user_version").fetchone()
        except sqlite3.OperationalError as error:  # Such as a full disk, which may pass.
            raise OSError(errno.EIO, str(error), str(path)) from None
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} is damaged ({error}); see `hushgrid restore`") from None
        if version > len(schema):
            raise InputError(f"{path} was written by a newer hushgrid; upgrade to open it")
        self.sql.execute("PRAGMA journal_mode = WAL")
        for number, script in enumerate(schema[version:], version + 1):
            self.sql.executescript(
                "BEGIN; CREATE TABLE IF NOT EXISTS state (name TEXT PRIMARY KEY, value);"
                f"{script}; PRAGMA user_version = {number}; COMMIT"
            )

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[None]:
        """Commit all or nothing. A power cut may undo a commit that is not `durable`."""
        self.sql.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        self.sql.execute("BEGIN IMMEDIATE")
        try:
            yield
            self._commit()
        except BaseException:
            self.sql.rollback()
            raise

    def _commit(self) -> None:
        self.sql.commit()

    def get(self, name: str) -> bytes | None:
        row = self.sql.execute("SELECT value FROM state WHERE name = ?", (name,)).fetchone()
        return None if row is None else bytes(row[0])

    def put(self, name: str, value: bytes) -> None:
        self.sql.execute("REPLACE INTO state VALUES (?, ?)", (name, value))

    def close(self) -> None:
        self.sql.close()
