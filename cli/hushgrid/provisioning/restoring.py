"""Restoring a stopped party. No key is replaced, and no database is deleted."""

import sqlite3
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

from hushgrid.provisioning.archives import unpack
from hushgrid.provisioning.roles import aggregator_beside, require_role, role_of
from hushgrid.provisioning.rosters import recover_rosters, share_missing_rosters
from hushgrid.provisioning.site import Site
from hushgrid.provisioning.tariffs import copy_tariffs
from hushgrid.services.gaps import note_restore
from hushgrid_aggregator.checkpoint import checkpoint_file, lock_file
from hushgrid_aggregator.restore import mark_restored, shards_of
from hushgrid_meter.folder import MeterFolder
from hushgrid_meter.outbox import RESUME, Outbox
from hushgrid_operator.folder import OperatorFolder
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.folders import Folder
from hushgrid_protocol.storage import exclusive, move_durably
from hushgrid_protocol.units import DAY_S, format_time, round_up

STANDARD_INPUT = Path("-")


class Request(NamedTuple):
    """Without `replace`, a sound database stays: it is newer than any backup of it."""

    archive: Path | None = None
    shard: int | None = None
    resume_s: int | None = None
    replace: bool = False


def restore(folder: Folder, request: Request) -> list[str]:
    """Bring back what is missing or damaged, and return what the user needs to know."""
    if not request.archive:
        folder.existing(folder.identity_file)
    folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    with ExitStack() as stack:
        stack.enter_context(exclusive(folder.lock_file))
        scratch = stack.enter_context(tempfile.TemporaryDirectory(dir=folder.path, prefix="."))
        backup = Folder(Path(scratch))
        made_s = _open(request.archive, backup, folder) if request.archive else 0
        source = backup if request.archive else folder
        if request.shard is not None:
            require_role(source, "aggregator")
        if request.resume_s and not source.deployment.clock:
            _require_near(request.resume_s)
        match role_of(source):
            case "aggregator":
                done = list(_restore_aggregator(folder, backup, request))
            case "operator":
                done = list(_restore_operator(OperatorFolder(folder.path), backup, request, made_s))
            case _:
                done = list(_restore_meter(MeterFolder(folder.path), backup, request))
    if not done:
        raise InputError(
            f"nothing in {folder.path} is missing or damaged; "
            "to put a backup in place of sound state, add --replace"
            if request.archive
            else f"{folder.path} has no lost shard; name a backup, or add --replace if an "
            "aggregator's state was rolled back by other means"
        )
    return done


def _require_near(resume_s: int) -> None:
    if resume_s > time.time() + DAY_S:
        raise InputError("--resume-from is over a day ahead, and all until then would be lost")


def _open(archive: Path, backup: Folder, folder: Folder) -> int:
    """Unpack an archive, and return when it was made."""
    with sys.stdin.buffer if archive == STANDARD_INPUT else archive.open("rb") as file:
        manifest = unpack(file, backup.path, archive)
    if folder.identity_file.exists() and folder.identity.seed != backup.identity.seed:
        raise InputError(f"{archive} is another party's backup, not that of {folder.path}")
    return manifest.made_s


def _sound(database: Path, table: str = "state") -> bool:
    """A database with nothing in `table` was made afresh by a start that then failed."""
    if not database.exists():
        return False
    try:
        with closing(sqlite3.connect(database)) as sql:
            return bool(
                sql.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (table,)).fetchone()
                and sql.execute(f"SELECT 1 FROM {table}").fetchone()
                and sql.execute("PRAGMA quick_check").fetchone() == ("ok",)
            )
    except sqlite3.OperationalError as error:  # Such as a full disk, which says nothing of it.
        raise InputError(f"cannot check {database}: {error}") from None
    except sqlite3.DatabaseError:
        return False


def _set_aside(database: Path) -> Iterator[str]:
    aside = Path(f"{database}.replaced-{time.time_ns()}")
    for suffix in ("", "-wal", "-shm"):
        if (file := Path(f"{database}{suffix}")).exists():
            file.replace(f"{aside}{suffix}")
    if aside.exists():
        yield f"The former {database.name} is kept as {aside}."


def _add_missing(backup: Folder, folder: Folder) -> Iterator[str]:
    """Bring back every file that is gone, but for the databases."""
    added = 0
    for file in sorted(path for path in backup.path.rglob("*") if path.is_file()):
        destination = folder.path / file.relative_to(backup.path)
        if not destination.exists() and file.suffix != ".sqlite":
            destination.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            move_durably(file, destination)
            added += 1
    if added:
        yield f"Brought back {added} file(s) to {folder.path}."


def _restore_aggregator(folder: Folder, backup: Folder, request: Request) -> Iterator[str]:
    yield from _add_missing(backup, folder)
    operator = Site(folder.path.resolve().parent).operator
    if recovered := recover_rosters(folder, operator):
        yield f"Rebuilt {recovered} later epoch(s) from the signed copies in {operator.path}."
    elif request.archive and not operator.epoch_file(1).exists():
        yield (
            f"The last epoch here is {len(folder.epochs_after())}. If there were later ones, copy "
            f"the operator's epochs folder into {operator.path} and run this again."
        )
    shards = [shard for shard in shards_of(folder) if request.shard in (None, shard)]
    if not shards:
        raise InputError(f"this deployment's shards are 0 to {shards_of(folder)[-1]}")
    shards = [n for n in shards if request.replace or not _sound(checkpoint_file(folder, n))]
    with ExitStack() as locks:
        for shard in shards:
            locks.enter_context(exclusive(lock_file(folder, shard)))
        for shard in shards:
            file, saved = checkpoint_file(folder, shard), checkpoint_file(backup, shard)
            if saved.exists() or not _sound(file):
                mark_restored(folder, shard, request.resume_s, saved)
                yield from _set_aside(file)
                file.parent.mkdir(mode=0o700, exist_ok=True)
                move_durably(saved, file)
            else:
                mark_restored(folder, shard, request.resume_s)
    if shards:
        resumes = format_time(request.resume_s) if request.resume_s else "its next start"
        yield (
            f"Shard {', '.join(map(str, shards))} will release only windows from {resumes} on. "
            "Earlier ones that it had not released are reported as lost."
        )


def _restore_operator(
    folder: OperatorFolder, backup: Folder, request: Request, made_s: int
) -> Iterator[str]:
    saved = OperatorFolder(backup.path).store_file
    goes_back = saved.exists() and (request.replace or not _sound(folder.store_file, "tariffs"))
    yield from _add_missing(backup, folder)
    if aggregator := aggregator_beside(folder):
        if copied := copy_tariffs(aggregator, folder):
            yield f"Copied {copied} later tariff(s) from {aggregator.path}."
        if shared := share_missing_rosters(aggregator, folder):
            yield f"Copied {shared} later epoch(s) from {aggregator.path}."
    elif goes_back:
        yield (
            "Before you start it, copy any later epochs from the aggregator's side, and put back "
            f"any tariff after version {len(folder.tariffs_after())}: bills under it need it."
        )
    for epoch in folder.epochs_after():
        try:
            folder.private_key(epoch.terms.paillier)
        except InputError:
            yield f"Epoch {epoch.terms.epoch}'s Paillier key is missing; find a later backup."
    if goes_back:
        note_restore(folder, saved)
        yield from _set_aside(folder.store_file)
        move_durably(saved, folder.store_file)
        yield (
            f"Totals and bills stored since the backup of {format_time(made_s)} are gone, and "
            "nobody resends them. The dashboard will list that span as lost. Whatever the "
            "aggregator still holds will arrive."
        )


def _restore_meter(folder: MeterFolder, backup: Folder, request: Request) -> Iterator[str]:
    """Without its outbox a meter would read, and noise, again from its enrolment on."""
    yield from _add_missing(backup, folder)
    ran = request.archive or folder.started_file.exists()
    if not (ran and folder.ticket_file.exists()) or _sound(folder.outbox_file):
        return
    yield from _set_aside(folder.outbox_file)
    resume_s = round_up(request.resume_s or int(time.time()), folder.deployment.settings.interval_s)
    with closing(Outbox(folder.outbox_file)) as outbox, outbox.transaction():
        if folder.deployment.clock:
            yield "It will replay its simulated past, which the aggregator drops as duplicates."
            return
        outbox.put(RESUME, b"%d" % resume_s)
    yield (
        f"It will read from {format_time(resume_s)} on. Unsent readings, and the energy of this "
        "billing period so far, were in its outbox and are gone."
    )
