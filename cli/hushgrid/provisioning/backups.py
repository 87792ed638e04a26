"""Backing up a party's folder while it runs."""

import shutil
import sqlite3
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from hushgrid.provisioning.archives import pack
from hushgrid.provisioning.roles import role_of
from hushgrid_aggregator.checkpoint import checkpoint_file
from hushgrid_aggregator.restore import mark_restored, shards_of
from hushgrid_operator.folder import OperatorFolder
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.folders import Folder
from hushgrid_protocol.storage import move_durably

# An old outbox would noise its readings a second time, so a meter's is never backed up.
_LEFT_OUT = ("*.lock", "*-wal", "*-shm", "*.replaced-*", ".*", "lost+found", "outbox.sqlite")


def _copy(source: str, target: str) -> None:
    Path(target).touch(mode=0o600)
    if not source.endswith(".sqlite"):
        shutil.copyfile(source, target)
        return
    try:
        with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(target)) as copy:
            live.backup(copy)
    except sqlite3.Error as error:
        raise InputError(f"cannot copy {source}: {error}") from None


def back_up(folder: Folder, archive: Path | None) -> str:
    """Write a tar file of mode 0600, or to standard output, and say what it lacks.

    Its checkpoints obey the restore rule, however they are unpacked.
    """
    role = role_of(folder)
    if archive is None and sys.stdout.isatty():
        raise InputError("a backup is not text; name a file, or redirect the output")
    if archive and archive.exists():
        raise InputError(f"{archive} exists already, and is never overwritten")
    if archive and archive.resolve().is_relative_to(folder.path.resolve()):
        raise InputError(f"{archive} would be lost with {folder.path}; put it somewhere else")
    if archive and not archive.parent.is_dir():
        raise InputError(f"{archive.parent} is not a folder; make it first")
    beside = archive.parent if archive else folder.path
    with tempfile.TemporaryDirectory(dir=beside, prefix=".") as scratch:
        copy, draft = Folder(Path(scratch, "copy")), Path(scratch, "draft")
        ignore = shutil.ignore_patterns(*_LEFT_OUT)
        shutil.copytree(folder.path, copy.path, ignore=ignore, copy_function=_copy)
        for shard in shards_of(copy) if role == "aggregator" else ():
            if checkpoint_file(copy, shard).exists():
                mark_restored(copy, shard)
        if archive:
            draft.touch(mode=0o600)
            with draft.open("wb") as file:
                pack(copy.path, file)
            move_durably(draft, archive)
        else:
            pack(copy.path, sys.stdout.buffer)
    done = f"Backed up {folder.path}. The backup holds its secret keys."
    if role == "operator" and not OperatorFolder(folder.path).store_file.exists():
        return f"{done} It has no totals or bills: if they are in PostgreSQL, use pg_dump."
    return done
