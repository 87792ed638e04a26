"""Adding, moving, swapping and revoking meters."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hushgrid.provisioning.site import Site
from hushgrid_meter.floor import PrivacyFloor
from hushgrid_meter.folder import Enrolment, MeterFolder, Ticket
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.grouping import Grouping
from hushgrid_protocol.keys import Identity
from hushgrid_protocol.roster import Member
from hushgrid_protocol.tables import read_table
from hushgrid_protocol.terms import Terms

MAX_METERS = 5_000_000
MAX_NAME_LENGTH = 200


class Candidate(NamedTuple):
    """A meter to enrol. Without a public key, one is made for it. None keeps what is enrolled."""

    name: str
    feeder: str | None = None
    privacy_class: str | None = None
    public_key: bytes | None = None


class Outcome(NamedTuple):
    terms: Terms
    grouping: Grouping
    added: list[Member]
    folders: dict[str, Path]  # of the meters outside the fleet, by name


def parse_public_key(text: str) -> bytes:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text := text.strip()):
        raise InputError("a public key is the 64 hex digits that `hushgrid keygen meter` prints")
    return bytes.fromhex(text)


def _require_room(meters: int) -> None:
    if meters > MAX_METERS:
        raise InputError(f"a deployment holds at most {MAX_METERS:,} meters; split it by region")


def highest_number(site: Site) -> int:
    """Return the last meter number given out. No number is ever used twice."""
    return max(int(epoch.numbers.max(initial=0)) for epoch in site.epochs())


def simulated_candidates(after: int, count: int) -> list[Candidate]:
    _require_room(count)
    return [Candidate(f"home-{number:04}") for number in range(after + 1, after + count + 1)]


def read_candidates(path: Path) -> list[Candidate]:
    """Read a table of `meter`, and optionally `feeder`, `class` and `public_key`."""
    columns = {
        "meter": ["meter id", "meter name", "meter number", "id", "name"],
        "feeder": ["feeder id", "feeder name", "feeder number"],
        "class": ["privacy class"],
        "public_key": [],
    }
    table = read_table(path, columns, optional=list(columns)[1:], max_bytes=1 << 30)
    candidates: dict[str, Candidate] = {}
    for row in table.rows:
        name, feeder, privacy_class, key = (row.cells[column] for column in columns)
        try:
            public_key = parse_public_key(key) if key else None
        except InputError as error:
            raise table.error(row, str(error)) from None
        given_feeder = feeder if "feeder" in table.headers else None
        candidate = Candidate(name, given_feeder, privacy_class or None, public_key)
        if not name:
            raise table.error(row, "the meter has no name")
        if candidates.setdefault(name, candidate) != candidate:
            raise table.error(row, f"meter {name!r} is listed twice, with different details")
    return list(candidates.values())


def enroll(
    site: Site,
    candidates: Sequence[Candidate],
    *,
    standalone: bool = False,
    replace: bool = False,
    at_s: int | None = None,
) -> Outcome:
    """Start an epoch that has these meters too.

    A known name keeps its meter, unless `replace` or a new public key makes it a swap. Meters
    without a key join the simulated fleet or, if `standalone`, each get a folder of their own.
    """
    members = {member.name: member for member in site.epochs()[-1].members()}
    _require_room(len(members.keys() | {candidate.name for candidate in candidates}))
    number = highest_number(site)
    terms = site.next_terms(at_s)
    fleet = site.fleet.identity if site.fleet.identity_file.exists() else Identity.generate()
    added: list[Member] = []
    alone: dict[int, Identity | None] = {}
    for candidate in candidates:
        old = members.get(candidate.name)
        feeder, privacy_class = _details(site, candidate, old)
        if old and not replace and candidate.public_key in (None, old.public_key):
            if privacy_class != old.privacy_class:
                raise InputError(f"meter {old.name!r} keeps its privacy class unless --replace")
            members[old.name] = old._replace(feeder=feeder)
            continue
        number += 1
        if public_key := candidate.public_key:
            alone[number] = None
        elif standalone:
            alone[number] = identity = Identity.generate()
            public_key = identity.exchange
        else:
            public_key = fleet.simulated_meter(number).exchange
        seal_key = site.aggregator.identity.shared_key(public_key, "seal")
        added.append(Member(number, candidate.name, feeder, privacy_class, public_key, seal_key))
        members[candidate.name] = added[-1]
    roster = list(members.values())
    if len({member.public_key for member in roster}) < len(roster):
        raise InputError("two meters have the same public key; run `hushgrid keygen` on each")

    if len(added) > len(alone) and not site.fleet.identity_file.exists():
        fleet.write(site.fleet.identity_file)
    grouping = site.publish(terms, roster)
    group_of = {
        roster[i].number: g for g, group in enumerate(grouping.groups) for i in group.members
    }
    enrolments = [
        Enrolment(
            member.number, member.name, member.privacy_class, terms.epoch, group_of[member.number]
        )
        for member in added
    ]
    folders = {}
    for member, enrolment in zip(added, enrolments, strict=True):
        if member.number in alone:
            folder = site.meter(member.number)
            _issue_alone(site, folder, terms, enrolment, member.public_key, alone[member.number])
            folders[member.name] = folder.path
    _issue_fleet(site, fleet, terms, [e for e in enrolments if e.number not in alone])
    return Outcome(terms, grouping, added, folders)


def _details(site: Site, candidate: Candidate, old: Member | None) -> tuple[str, str]:
    feeder = (old.feeder if old else "") if candidate.feeder is None else candidate.feeder
    privacy_class = candidate.privacy_class or (old.privacy_class if old else "")
    for text in (candidate.name, feeder):
        if len(text) > MAX_NAME_LENGTH or re.search(r"[\x00-\x1f\x7f-\x9f]", text):
            raise InputError(
                f"{text[:40]!r} is not a name: use up to {MAX_NAME_LENGTH} printable characters"
            )
    if privacy_class and privacy_class not in (known := site.deployment.settings.classes):
        raise InputError(
            f"meter {candidate.name!r} has the unknown privacy class {privacy_class!r}; "
            f"`init --classes` gave {', '.join(known) or 'none'}"
        )
    return feeder, privacy_class


def _issue(site: Site, folder: MeterFolder, ticket: Ticket, floor: PrivacyFloor) -> None:
    if not folder.deployment_file.exists():
        site.deployment.write(folder.deployment_file)
        if folder.identity_file.exists():  # An owner who made the key also has the floor.
            folder.offer_floor(floor)
    ticket.write(folder.ticket_file, replace=True)


def _issue_alone(
    site: Site,
    folder: MeterFolder,
    terms: Terms,
    enrolment: Enrolment,
    public_key: bytes,
    identity: Identity | None,
) -> None:
    if identity:
        identity.write(folder.identity_file)
    tariff = site.aggregator.tariffs_after()[0]
    ticket = Ticket(
        public_key=public_key, fleet=False, tariff=tariff, terms=[terms], meters=[enrolment]
    )
    _issue(site, folder, ticket, PrivacyFloor())


def _issue_fleet(site: Site, identity: Identity, terms: Terms, new: list[Enrolment]) -> None:
    if site.fleet.ticket_file.exists():
        ticket = Ticket.read(site.fleet.ticket_file)
    elif new:
        ticket = Ticket(
            public_key=identity.exchange, fleet=True, tariff=site.aggregator.tariffs_after()[0]
        )
    else:
        return
    meters = [*ticket.meters, *new]
    others = set(site.epochs()[-1].numbers.tolist()) - {meter.number for meter in meters}
    update = {
        "meters": meters,
        "terms": [*ticket.terms, terms] if new else ticket.terms,
        "followers": sorted(others) if site.deployment.clock else [],
    }
    floor = PrivacyFloor.of_simulated_homes(site.deployment.settings, "profile")
    _issue(site, site.fleet, ticket.model_copy(update=update), floor)


def revoke(site: Site, names: Iterable[str], at_s: int | None = None) -> Outcome:
    """Start an epoch without these meters. Each sends a closing bill when it hears of it."""
    members = {member.name: member for member in site.epochs()[-1].members()}
    for name in dict.fromkeys(names):
        if members.pop(name, None) is None:
            raise InputError(f"no enrolled meter is called {name!r}")
    terms = site.next_terms(at_s)
    return Outcome(terms, site.publish(terms, list(members.values())), [], {})
