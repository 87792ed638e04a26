"""Recording what an operator's store lacks after it was restored from a backup."""

from collections.abc import Sequence
from pathlib import Path

import sqlalchemy as sa

from hushgrid_aggregator.restore import shards_of
from hushgrid_operator import records
from hushgrid_operator.folder import OperatorFolder
from hushgrid_operator.store import Store
from hushgrid_operator.store.schema import windows
from hushgrid_operator.store.windows import tallies
from hushgrid_protocol.storage import Document


class _Restored(Document):
    """For each shard not heard from since, its last stored serial and where its gap starts."""

    shards: dict[int, tuple[int, int]]


def _file(folder: OperatorFolder) -> Path:
    return folder.path / ".restored"


def _settled_s(store: Store, now_s: int) -> int:
    """Return the time up to which every group that was still reporting has its windows."""
    recent = windows.c.end_s >= now_s - store.settings.max_lateness_s
    ends = sa.select(sa.func.max(windows.c.end_s)).where(recent).group_by(windows.c.group)
    return min([now_s, *(int(end_s) for (end_s,) in store.rows(ends))])


def note_restore(folder: OperatorFolder, restored_store: Path) -> None:
    shards = dict.fromkeys(shards_of(folder), (0, folder.epochs_after()[0].terms.start_s))
    with Store(restored_store, folder.deployment.settings) as store:
        shards |= {
            tally.shard: (tally.serial, _settled_s(store, tally.now_s)) for tally in tallies(store)
        }
    _Restored(shards=shards).write(_file(folder), replace=True)


class Gaps:
    """A shard's gap runs from the end of the backup to its first bulletin since the restore."""

    def __init__(self, folder: OperatorFolder, store: Store) -> None:
        self._file = _file(folder)
        self._store = store
        self._open = _Restored.read(self._file).shards if self._file.exists() else {}

    def __call__(self, stored: Sequence[records.Record]) -> None:
        for record in stored if self._open else ():
            if isinstance(record, records.Tally) and record.shard in self._open:
                serial, start_s = self._open[record.shard]
                if record.serial > serial:
                    self._store.record([records.Lost(record.shard, start_s, record.now_s)])
                    del self._open[record.shard]
                    _Restored(shards=self._open).write(self._file, replace=True)
