"""The operator's copies of the rosters, and getting the aggregator's back from them.

The operator must never choose a roster, so the aggregator's side signs each copy, and takes back
only what it signed.
"""

import hashlib
from pathlib import Path

from cryptography.exceptions import InvalidSignature

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.folders import Folder
from hushgrid_protocol.grouping import Group
from hushgrid_protocol.roster import Epoch, Member, write_epoch
from hushgrid_protocol.storage import write_file
from hushgrid_protocol.terms import Terms

Roster = tuple[Terms, list[Member], list[Group]]


def _roster(epoch: Epoch) -> Roster:
    positions = range(len(epoch.numbers))
    groups = [Group(name, list(positions[epoch.span(g)])) for g, name in enumerate(epoch.classes)]
    return epoch.terms, epoch.members(), groups


def _signed_text(aggregator: Folder, copy: Path) -> bytes:
    with copy.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").digest()
    return b"hushgrid/1/roster" + aggregator.deployment.id + copy.name.encode() + digest


def share_roster(aggregator: Folder, operator: Folder, roster: Roster) -> None:
    copy = operator.epoch_file(roster[0].epoch)
    write_epoch(copy, *roster, for_aggregator=False)
    signature = aggregator.identity.signing_key.sign(_signed_text(aggregator, copy))
    write_file(copy.with_suffix(".sig"), signature, replace=True)


def share_missing_rosters(aggregator: Folder, operator: Folder) -> int:
    """Write the copies that an interrupted command or an old backup left out, and count them."""
    shared = 0
    for epoch in aggregator.epochs_after():
        copy = operator.epoch_file(epoch.terms.epoch)
        if not (copy.exists() and copy.with_suffix(".sig").exists()):
            share_roster(aggregator, operator, _roster(epoch))
            shared += 1
    return shared


def recover_rosters(aggregator: Folder, operator: Folder) -> int:
    """Rebuild the epochs that only the operator still has, and count them."""
    identity, recovered = aggregator.identity, 0
    for epoch in operator.epochs_after(len(aggregator.epochs_after())):
        copy = operator.epoch_file(epoch.terms.epoch)
        try:
            signature = copy.with_suffix(".sig").read_bytes()
            identity.signing_key.public_key().verify(signature, _signed_text(aggregator, copy))
        except (FileNotFoundError, InvalidSignature):
            raise InputError(
                f"{copy} is not signed by this aggregator, so it is not taken; "
                "copy it again with its .sig file, or move it away"
            ) from None
        terms, members, groups = _roster(epoch)
        members = [m._replace(seal_key=identity.shared_key(m.public_key, "seal")) for m in members]
        write_epoch(aggregator.epoch_file(terms.epoch), terms, members, groups, for_aggregator=True)
        recovered += 1
    return recovered
