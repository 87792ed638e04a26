"""The deployment under test: a throwaway one, or a given one that holds only simulated meters."""

import secrets
from pathlib import Path

from hushgrid.provisioning.site import Site
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.keys import KEY_BYTES
from hushgrid_protocol.roster import Member
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.tariffs import DEFAULT_TARIFF

_REMEDY = "make one for load tests with `hushgrid init DIR --meters N --speed 0`"


def create_site(path: Path, settings: Settings, meters: int, shards: int) -> Site:
    """The test meters' keys are drawn at random, since the exchange is no part of the test."""
    site = Site(path)
    site.create(settings, DEFAULT_TARIFF, speed=0, shards=shards)
    keys = (secrets.token_bytes(KEY_BYTES) for _ in range(meters))
    members = [
        Member(number, f"test-{number}", "", "", number.to_bytes(KEY_BYTES), key)
        for number, key in enumerate(keys, 1)
    ]
    site.publish(site.next_terms(), members)
    return site


def open_site(path: Path) -> Site:
    """Refuse any deployment in which made-up readings could pass for, or displace, others."""
    site = Site(path)
    if not site.aggregator.deployment_file.exists():
        raise InputError(f"{path} is not a deployment's folder; {_REMEDY}")
    if site.deployment.clock is None:
        raise InputError(f"{path} runs on the wall clock, so it may be real; {_REMEDY}")
    fleet = site.fleet
    ticket = fleet.ticket if fleet.ticket_file.exists() else None
    if not (ticket and ticket.fleet and fleet.deployment == site.deployment):
        raise InputError(f"{path} has no fleet of simulated meters; {_REMEDY}")
    simulated = {meter.number for meter in ticket.meters}
    if not all(simulated.issuperset(epoch.numbers.tolist()) for epoch in site.epochs()):
        raise InputError(f"{path} has meters outside its simulated fleet; {_REMEDY}")
    if (site.epochs()[-1].sizes < (alpha := site.deployment.settings.alpha)).any():
        raise InputError(f"{path} has a group of fewer than α = {alpha} meters; enrol more")
    if fleet.outbox_file.exists():
        raise InputError(
            f"the fleet of {path} has run, and made-up readings would displace its own; {_REMEDY}"
        )
    return site
