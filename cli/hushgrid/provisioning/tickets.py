"""Writing what new meters take away. It is all on disk before their epoch is published."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from hushgrid.provisioning.site import Site
from hushgrid_meter.floor import PrivacyFloor
from hushgrid_meter.folder import Enrolment, Ticket
from hushgrid_protocol.keys import Identity
from hushgrid_protocol.roster import Member
from hushgrid_protocol.storage import write_file
from hushgrid_protocol.terms import Terms

_BULK_METERS = 1_000  # From here on, one sync at the end is quicker than two for each file.


class Loner(NamedTuple):
    """A meter outside the fleet. `identity` is None if its owner made the key."""

    enrolment: Enrolment
    public_key: bytes
    identity: Identity | None


def _write_unsynced(path: Path, data: bytes) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        file.write(data)


def issue_alone(site: Site, terms: Terms, loners: Sequence[Loner]) -> dict[str, Path]:
    """Write each meter's folder, and return the folders by the meters' names."""
    bulk = len(loners) >= _BULK_METERS
    write = _write_unsynced if bulk else write_file
    tariff = site.aggregator.tariffs_after()[0]
    deployment, floor, folders = site.aggregator.deployment_file.read_bytes(), b"", {}
    for enrolment, public_key, identity in loners:
        folder = site.meter(enrolment.number)
        folder.path.mkdir(mode=0o700, exist_ok=True)
        ticket = Ticket(
            public_key=public_key, fleet=False, tariff=tariff, terms=[terms], meters=[enrolment]
        )
        # The ticket comes first: it reserves the number, should this be interrupted.
        write(folder.ticket_file, ticket.model_dump_json().encode())
        write(folder.deployment_file, deployment)
        if identity:  # An owner who made the key has a floor already.
            write(folder.identity_file, identity.model_dump_json().encode())
            if floor:
                write(folder.floor_file, floor)
            else:
                folder.offer_floor(PrivacyFloor())
                floor = folder.floor_file.read_bytes()
        folders[enrolment.name] = folder.path
    if bulk:
        os.sync()
    return folders


def fleet_identity(site: Site) -> Identity:
    if not site.fleet.identity_file.exists():
        Identity.generate().write(site.fleet.identity_file)
    return site.fleet.identity


def draft_fleet_ticket(
    site: Site, terms: Terms, roster: Sequence[Member], new: Sequence[Enrolment]
) -> None:
    """Prepare the fleet's ticket for an epoch, if it has to change."""
    fleet, deployment = site.fleet, site.deployment
    if fleet.ticket_file.exists() and (new or deployment.clock):
        ticket = Ticket.read(fleet.ticket_file)
    elif new:
        tariff = site.aggregator.tariffs_after()[0]
        ticket = Ticket(public_key=fleet.identity.exchange, fleet=True, tariff=tariff)
        deployment.write(fleet.deployment_file, replace=True)
        fleet.offer_floor(PrivacyFloor.of_simulated_homes(deployment.settings, "profile"))
    else:
        return
    meters = [*ticket.meters, *new]
    others = {member.number for member in roster} - {meter.number for meter in meters}
    followers = sorted(others) if deployment.clock else []
    if new or followers != ticket.followers:
        every_terms = [*ticket.terms, terms] if new else ticket.terms
        update = {"meters": meters, "terms": every_terms, "followers": followers}
        ticket.model_copy(update=update).write(site.fleet_draft(terms.epoch), replace=True)
