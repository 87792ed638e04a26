import sys
from pathlib import Path
from typing import Annotated

import typer

from hushgrid.deployment_options import PartyDir


def run(
    folder: PartyDir,
    archive: Annotated[
        Path, typer.Argument(metavar="FILE.tar", help="It will hold secrets. - is standard output.")
    ],
) -> None:
    """Copy a party's keys and state, even while it runs."""
    from hushgrid.provisioning.backups import back_up
    from hushgrid_protocol.folders import Folder

    print(back_up(Folder(folder), None if archive == Path("-") else archive), file=sys.stderr)
