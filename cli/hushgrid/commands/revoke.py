from typing import Annotated

import typer

from hushgrid.deployment_options import At, SiteDir, time_of
from hushgrid.options import Json


def run(
    folder: SiteDir,
    names: Annotated[list[str], typer.Argument(metavar="METER...", help="As they were enrolled.")],
    *,
    at: At = None,
    json: Json = False,
) -> None:
    """Remove meters. Each sends a closing bill."""
    from hushgrid.provisioning.enrolment import revoke
    from hushgrid.provisioning.outcome import announce
    from hushgrid.provisioning.site import Site

    site = Site(folder)
    with site.changing():
        announce(site, revoke(site, names, time_of(at, "--at")), json)
