from typing import Annotated

import typer

from hushgrid.command import print_json
from hushgrid.deployment_options import PartyDir
from hushgrid.options import Json


def run(
    folder: PartyDir,
    *,
    last: Annotated[
        int,
        typer.Option(metavar="N", min=0, help="Readings to list; --json has all that are kept."),
    ] = 8,
    json: Json = False,
) -> None:
    """Show a meter's registers, backlog and privacy spent, and what has left the house."""
    from hushgrid.meter_status import describe, status
    from hushgrid_meter.folder import MeterFolder

    found = status(MeterFolder(folder))
    if json:
        print_json(found)
    else:
        describe(found, last)
