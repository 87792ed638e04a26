"""Backing up a party's folder while it runs, and restoring it."""

import shutil
import sqlite3
import tarfile
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

from hushgrid_aggregator.checkpoint import checkpoint_file, lock_file
from hushgrid_aggregator.restore import mark_restored
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.folders import Folder
from hushgrid_protocol.storage import exclusive, move_durably

# An old outbox would noise its readings a second time, so a meter's is never backed up.
_LEFT_OUT = ("*.lock", "*-wal", "*-shm", "*.replaced", ".*", "outbox.sqlite")


def _shards(folder: Folder) -> range:
    """Return the shards that a folder has ever had: none, unless it is the aggregator's."""
    if folder.identity.public != folder.deployment.aggregator:
        return range(0)
    return range(max(epoch.terms.shards for epoch in folder.epochs_after()))


def _copy(source: str, target: str) -> None:
    if not source.endswith(".sqlite"):
        shutil.copy2(source, target)
        return
    Path(target).touch(mode=0o600)
    with closing(sqlite3.connect(source)) as live, closing(sqlite3.connect(target)) as copy:
        live.backup(copy)


def back_up(folder: Folder, archive: Path) -> None:
    """Write a tar file of mode 0600. Its checkpoints obey the restore rule, however unpacked."""
    shards = _shards(folder)
    if archive.exists():
        raise InputError(f"{archive} exists already, and is never overwritten")
    with tempfile.TemporaryDirectory(dir=archive.parent, prefix=".") as scratch:
        copy, draft = Folder(Path(scratch, "copy")), Path(scratch, "draft")
        ignore = shutil.ignore_patterns(*_LEFT_OUT)
        shutil.copytree(folder.path, copy.path, ignore=ignore, copy_function=_copy)
        for shard in shards:
            if checkpoint_file(copy, shard).exists():
                mark_restored(copy, shard)
        draft.touch(mode=0o600)
        with tarfile.open(draft, "w") as tar:
            tar.add(copy.path, ".")
        move_durably(draft, archive)


def restore(folder: Folder, archive: Path | None, shard: int | None, resume_s: int | None) -> str:
    """Bring back what is missing and put the backup's databases in place. Keys are never replaced.

    Without a backup, only the shards whose state is gone, or the one named, start afresh.
    """
    folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.enter_context(exclusive(folder.lock_file))
        backup = None
        if archive:
            scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=folder.path, prefix="."))
            backup = _unpack(archive, Path(scratch), folder)
        shards = [n for n in _shards(backup or folder) if shard in (None, n)]
        if not backup and shard is None:
            shards = [n for n in shards if not checkpoint_file(folder, n).exists()]
        if not shards and (not backup or shard is not None):
            raise InputError(
                f"{folder.path} has no such lost shard; name a backup, or --only-shard"
            )
        for number in shards:
            stack.enter_context(exclusive(lock_file(folder, number)))
        if backup:
            for number in _shards(backup):
                if number not in shards:
                    checkpoint_file(backup, number).unlink(missing_ok=True)
                elif checkpoint_file(backup, number).exists():
                    mark_restored(backup, number, resume_s)
            _merge(backup.path, folder.path)
        for number in shards:
            if not backup:
                _set_aside(checkpoint_file(folder, number))
            if not checkpoint_file(folder, number).exists():
                mark_restored(folder, number, resume_s)
    if not shards:
        return f"Restored {folder.path}."
    return (
        f"Restored shard {', '.join(map(str, shards))}. Windows not yet released that start before "
        f"{'its next start' if resume_s is None else 'the time given'} are reported as lost."
    )


def _unpack(archive: Path, scratch: Path, folder: Folder) -> Folder:
    try:
        with tarfile.open(archive, "r:") as tar:
            tar.extractall(scratch, filter="data")
    except tarfile.TarError as error:
        raise InputError(f"{archive} is not a hushgrid backup: {error}") from None
    backup = Folder(scratch)
    if not backup.identity_file.exists():
        raise InputError(f"{archive} is not a hushgrid backup: it holds no key")
    if folder.identity_file.exists() and folder.identity.seed != backup.identity.seed:
        raise InputError(f"{archive} is another party's backup, not that of {folder.path}")
    return backup


def _set_aside(database: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        if (file := Path(f"{database}{suffix}")).exists():
            file.replace(f"{database}.replaced{suffix}")


def _merge(source: Path, target: Path) -> None:
    for file in sorted(path for path in source.rglob("*") if path.is_file()):
        destination = target / file.relative_to(source)
        if file.suffix == ".sqlite":
            _set_aside(destination)
        if not destination.exists():
            destination.parent.mkdir(mode=0o700, exist_ok=True)
            move_durably(file, destination)
