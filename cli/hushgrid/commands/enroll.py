from pathlib import Path
from typing import Annotated

import typer

from hushgrid.deployment_options import At, SiteDir, time_of
from hushgrid.options import Json
from hushgrid_protocol.errors import InputError


def run(
    folder: SiteDir,
    roster: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]", help="A CSV of meter, and optionally feeder, class and public_key."
        ),
    ] = None,
    *,
    meters: Annotated[
        int, typer.Option(metavar="N", min=0, help="Enrol this many more simulated meters.")
    ] = 0,
    name: Annotated[
        str | None, typer.Option(help="Enrol one meter, with a folder of its own.")
    ] = None,
    feeder: Annotated[str | None, typer.Option(help="That meter's feeder.")] = None,
    public_key: Annotated[
        str | None, typer.Option(metavar="HEX", help="That meter's key, from `keygen meter`.")
    ] = None,
    standalone: Annotated[
        bool, typer.Option("--standalone", help="Give each new meter in FILE its own folder.")
    ] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Swap every meter named that is already enrolled.")
    ] = False,
    at: At = None,
    json: Json = False,
) -> None:
    """Add meters, move them between feeders or swap them.

    Without public keys or --standalone, the meters in FILE join the simulated fleet.
    """
    from hushgrid.provisioning import enrolment
    from hushgrid.provisioning.feeder_map import parse_public_key, read_candidates
    from hushgrid.provisioning.outcome import announce
    from hushgrid.provisioning.site import Site

    if sum(map(bool, (roster, meters, name))) != 1:
        raise InputError("give one of FILE, --meters N and --name NAME")
    if (feeder or public_key) and not name:
        raise InputError("--feeder and --public-key describe the meter given by --name")
    site = Site(folder)
    with site.changing():
        if roster:
            candidates = read_candidates(roster)
        elif name:
            key = None if public_key is None else parse_public_key(public_key)
            candidates = [enrolment.Candidate(name.strip(), feeder and feeder.strip(), None, key)]
        else:
            candidates = enrolment.simulated_candidates(enrolment.highest_number(site), meters)
        outcome = enrolment.enroll(
            site,
            candidates,
            standalone=standalone or bool(name),
            replace=replace,
            at_s=time_of(at, "--at"),
        )
    announce(site, outcome, json)
    if roster and not (json or candidates[0].feeder):
        print(f"{roster} names no feeders. To group by feeder, give it a column called feeder.")
