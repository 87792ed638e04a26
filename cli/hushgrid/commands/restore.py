from pathlib import Path
from typing import Annotated

import typer

from hushgrid.deployment_options import PartyDir, time_of


def run(
    folder: PartyDir,
    archive: Annotated[
        Path | None, typer.Argument(metavar="[FILE.tar]", help="From `hushgrid backup`.")
    ] = None,
    *,
    only_shard: Annotated[
        int | None, typer.Option(metavar="I", min=0, help="Restore this shard alone.")
    ] = None,
    resume_from: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="A time later than every release. [default: now]"),
    ] = None,
) -> None:
    """Restore a stopped party, or let an aggregator go on without its lost state."""
    from hushgrid.provisioning.backups import restore
    from hushgrid_protocol.folders import Folder

    print(restore(Folder(folder), archive, only_shard, time_of(resume_from, "--resume-from")))
