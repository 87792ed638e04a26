"""The rule for state that was lost or restored: run only from a time later than every release.

The shard cannot know what it released after the backup, so it gives up every window that it
might have: those still open in the backup, and all others that start before it resumes.
"""

from contextlib import closing
from pathlib import Path

import numpy as np

from hushgrid_aggregator.checkpoint import Checkpoint, Progress, checkpoint_file
from hushgrid_protocol.bulletins import Status
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.folders import Folder
from hushgrid_protocol.frames import Channel
from hushgrid_protocol.roster import Epoch
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.units import format_time


def shards_of(folder: Folder) -> range:
    """Return every shard that the deployment has had."""
    folder.existing(folder.epoch_file(1))
    return range(max(epoch.terms.shards for epoch in folder.epochs_after()))


def _settled_s(checkpoint: Checkpoint, settings: Settings, reached_s: int) -> int:
    """Return the start of the first window that is open, or that a slower group has yet to open."""
    (open_s,) = checkpoint.sql.execute("SELECT min(start_s) FROM windows").fetchone()
    times_s, progress = [open_s or reached_s, reached_s], checkpoint.progress
    recent_s = max(reached_s - settings.max_lateness_s, progress.resume_s or 0)
    for epoch in progress.reached_s:
        for channel, _, marks in checkpoint.marks(epoch):
            mark_s = int(np.frombuffer(marks, "<u4").max()) * settings.interval_s
            if channel == Channel.LOAD and recent_s <= mark_s < progress.ends_s.get(epoch, 1 << 62):
                times_s.append(mark_s)
    return int(min(times_s))


def mark_restored(
    folder: Folder, shard: int, resume_s: int | None = None, path: Path | None = None
) -> None:
    """Prepare a shard's checkpoint, or a new one, to resume at `resume_s` or its next start.

    `path` names a checkpoint that is not yet in its place.
    """
    path = path or checkpoint_file(folder, shard)
    if not path.exists():
        Checkpoint.create(path, Progress(status=Status(shard=shard)))
    with closing(Checkpoint(path)) as checkpoint, checkpoint.transaction():
        progress, tally = checkpoint.progress, checkpoint.progress.status.tally
        first_s = Epoch(folder.epoch_file(1)).terms.start_s
        reached_s = max([first_s, progress.resume_s or 0, *progress.reached_s.values()])
        if resume_s is not None and resume_s < reached_s:
            raise InputError(
                f"shard {shard} had already reached {format_time(reached_s)}; "
                "resume from a time later than every release, or from now"
            )
        if progress.resume_s is not None:
            progress.lost_from_s = _settled_s(checkpoint, folder.deployment.settings, reached_s)
        checkpoint.sql.execute("DELETE FROM windows")
        tally.rejected, tally.pending = tally.rejected + tally.pending, 0
        progress.resume_s = resume_s
        if resume_s is not None:
            progress.status.lost.append((progress.lost_from_s, resume_s))
        checkpoint.save_progress()
