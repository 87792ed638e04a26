from pathlib import Path
from typing import Annotated

import typer

from hushgrid.deployment_options import PartyDir


def run(
    folder: PartyDir,
    archive: Annotated[Path, typer.Argument(metavar="FILE.tar", help="It will hold secrets.")],
) -> None:
    """Copy a party's keys and state, even while it runs."""
    from hushgrid.provisioning.backups import back_up
    from hushgrid_protocol.folders import Folder

    back_up(Folder(folder), archive)
    print(f"Wrote {archive}. It holds this party's secret keys.")
