"""Adding, moving, swapping and revoking meters."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from hushgrid.provisioning.site import Site
from hushgrid.provisioning.tickets import Loner, draft_fleet_ticket, fleet_identity, issue_alone
from hushgrid_meter.folder import Enrolment
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.grouping import Grouping
from hushgrid_protocol.keys import Identity
from hushgrid_protocol.roster import Member
from hushgrid_protocol.terms import Terms

MAX_METERS = 5_000_000
MAX_NAME_LENGTH = 200
_NAME = re.compile(rf"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{{1,{MAX_NAME_LENGTH}}}")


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
    folders: dict[str, Path]  # of the new meters outside the fleet, by name
    changed: bool = True


def check_name(text: str) -> None:
    if not _NAME.fullmatch(text):
        raise InputError(
            f"{text[:40]!r} is not a name: use 1 to {MAX_NAME_LENGTH} printable characters"
        )


def _require_room(meters: int) -> None:
    if meters > MAX_METERS:
        raise InputError(f"a deployment holds at most {MAX_METERS:,} meters; split it by region")


def highest_number(site: Site) -> int:
    """Return the last meter number given out, even by an interrupted enrolment. None is reused."""
    names = (file.parent.name.removeprefix("meter-") for file in site.path.glob("*/ticket.json"))
    issued = max((int(name) for name in names if name.isdecimal()), default=0)
    return max(int(epoch.numbers.max(initial=issued)) for epoch in site.epochs())


def simulated_candidates(after: int, count: int) -> list[Candidate]:
    _require_room(count)
    return [Candidate(f"home-{number:04}") for number in range(after + 1, after + count + 1)]


def enroll(
    site: Site,
    candidates: Sequence[Candidate],
    *,
    standalone: bool = False,
    replace: bool = False,
    at_s: int | None = None,
) -> Outcome:
    """Start an epoch that has these meters too, unless that would change nothing.

    A known name keeps its meter, unless `replace` or a new public key makes it a swap. Meters
    without a key join the simulated fleet or, if `standalone`, each get a folder of their own.
    """
    last, terms = site.epochs()[-1], site.next_terms(at_s)
    members = {member.name: member for member in last.members()}
    _require_room(len(members.keys() | {candidate.name for candidate in candidates}))
    new: dict[str, Candidate] = {}
    moved = False
    for candidate in candidates:
        old = members.get(candidate.name)
        feeder, privacy_class = _details(site, candidate, old)
        if not old or replace or candidate.public_key not in (None, old.public_key):
            new[candidate.name] = candidate._replace(feeder=feeder, privacy_class=privacy_class)
        elif privacy_class != old.privacy_class:
            raise InputError(f"meter {old.name!r} keeps its privacy class unless --replace")
        elif feeder != old.feeder:
            members[old.name], moved = old._replace(feeder=feeder), True
    if not (new or moved):
        return Outcome(last.terms, site.group(list(members.values())), [], {}, changed=False)
    _require_fresh_keys(site, new.values())

    added, alone = _admit(site, new.values(), standalone)
    roster = list((members | {member.name: member for member in added}).values())
    grouping = site.group(roster)
    group_of = {
        roster[i].number: g for g, group in enumerate(grouping.groups) for i in group.members
    }
    loners, simulated = [], []
    for number, name, _, privacy_class, public_key, _ in added:
        enrolment = Enrolment(number, name, privacy_class, terms.epoch, group_of[number])
        if number in alone:
            loners.append(Loner(enrolment, public_key, alone[number]))
        else:
            simulated.append(enrolment)
    folders = issue_alone(site, terms, loners)
    draft_fleet_ticket(site, terms, roster, simulated)
    return Outcome(terms, site.publish(terms, roster, grouping), added, folders)


def _details(site: Site, candidate: Candidate, old: Member | None) -> tuple[str, str]:
    feeder = (old.feeder if old else "") if candidate.feeder is None else candidate.feeder
    privacy_class = candidate.privacy_class or (old.privacy_class if old else "")
    check_name(candidate.name)
    if feeder:
        check_name(feeder)
    if not privacy_class:
        return feeder, ""
    for name in (known := site.deployment.settings.classes):
        if name.lower() == privacy_class.lower():
            return feeder, name
    raise InputError(
        f"meter {candidate.name!r} has the unknown privacy class {privacy_class!r}; "
        f"`init --classes` gave {', '.join(known) or 'none'}"
    )


def _require_fresh_keys(site: Site, new: Iterable[Candidate]) -> None:
    """A key belongs to one enrolment for good, like the outbox that lies beside it."""
    owners: dict[bytes, str] = {}
    for name, _, _, key in new:
        if key and (other := owners.setdefault(key, name)) != name:
            raise InputError(
                f"meters {other!r} and {name!r} have the same public key; "
                "run `hushgrid keygen meter` on each"
            )
    for epoch in site.epochs() if owners else ():
        for position in range(len(epoch.numbers)):
            if owner := owners.get(epoch.public_key(position)):
                raise InputError(
                    f"the public key of {owner!r} has been enrolled before, as "
                    f"{epoch.names()[position]!r}; run `hushgrid keygen meter` on a new folder"
                )


def _admit(
    site: Site, new: Iterable[Candidate], standalone: bool
) -> tuple[list[Member], dict[int, Identity | None]]:
    """Give out numbers and keys. Also return the meters outside the fleet, with any key made."""
    added = []
    alone: dict[int, Identity | None] = {}
    fleet = None
    for number, (name, feeder, privacy_class, key) in enumerate(new, highest_number(site) + 1):
        if key:
            alone[number] = None
        elif standalone:
            alone[number] = identity = Identity.generate()
            key = identity.exchange
        else:
            fleet = fleet or fleet_identity(site)
            key = fleet.simulated_meter(number).exchange
        seal_key = site.aggregator.identity.shared_key(key, "seal")
        added.append(Member(number, name, feeder or "", privacy_class or "", key, seal_key))
    return added, alone


def revoke(site: Site, names: Iterable[str], at_s: int | None = None) -> Outcome:
    """Start an epoch without these meters. Each sends a closing bill when it hears of it."""
    members = {member.name: member for member in site.epochs()[-1].members()}
    for name in dict.fromkeys(names):
        if members.pop(name, None) is None:
            raise InputError(f"no enrolled meter is called {name!r}")
    terms, roster = site.next_terms(at_s), list(members.values())
    draft_fleet_ticket(site, terms, roster, [])
    return Outcome(terms, site.publish(terms, roster), [], {})
