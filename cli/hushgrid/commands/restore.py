from pathlib import Path
from typing import Annotated

import typer

from hushgrid.deployment_options import PartyDir, time_of


def run(
    folder: PartyDir,
    archive: Annotated[
        Path | None,
        typer.Argument(metavar="[FILE.tar]", help="From `hushgrid backup`. - is standard input."),
    ] = None,
    *,
    only_shard: Annotated[
        int | None, typer.Option(metavar="I", min=0, help="Restore this shard alone.")
    ] = None,
    resume_from: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="A time later than every release. [default: now]"),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Also restore a database that seems sound.")
    ] = False,
) -> None:
    """Restore a stopped party, or let an aggregator go on without its lost state."""
    from hushgrid.provisioning.restoring import Request, restore
    from hushgrid_protocol.folders import Folder

    request = Request(archive, only_shard, time_of(resume_from, "--resume-from"), replace)
    print(*restore(Folder(folder), request), sep="\n")
