"""Changing σ, the shards or the Paillier key."""

from typing import Any

from hushgrid.provisioning.enrolment import Outcome
from hushgrid.provisioning.site import Site
from hushgrid_meter.floor import PrivacyFloor
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.keys import OperatorPublic
from hushgrid_protocol.settings import Settings


def change(
    site: Site,
    *,
    sigma_s: int | None = None,
    shards: int | None = None,
    rotate_key: bool = False,
    key_bits: int | None = None,
    operator: OperatorPublic | None = None,
    at_s: int | None = None,
) -> Outcome:
    """Start an epoch with the same meters. A new key is made here, or comes from `operator`."""
    last = site.epochs()[-1]
    old = last.terms
    changes: dict[str, Any] = {"sigma_s": sigma_s or old.sigma_s, "shards": shards or old.shards}
    if operator:
        if operator.identity != site.deployment.operator:
            raise InputError("--operator-key is not from this deployment's operator")
        changes["paillier"], key_bits = operator.paillier, operator.paillier.key().bits
    bits = old.key.bits if key_bits is None else key_bits
    wanted = {"sigma_s": changes["sigma_s"], "key_bits": bits}
    Settings.checked(dict(site.deployment.settings) | wanted)
    if bits < (usual := PrivacyFloor().min_key_bits) <= old.key.bits:
        raise InputError(f"meters would refuse a {bits}-bit key; use at least {usual} bits")
    if rotate_key and not site.operator.identity_file.exists():
        raise InputError(
            f"the operator's keys are not in {site.operator.path}; have the operator run "
            "`hushgrid keygen operator`, and give its public.json with --operator-key"
        )
    members = last.members()
    if not rotate_key and all(getattr(old, name) == value for name, value in changes.items()):
        return Outcome(old, site.group(members), [], {}, changed=False)
    terms = site.next_terms(at_s, **changes)
    if rotate_key:
        terms = terms.model_validate(
            terms.model_dump() | {"paillier": site.operator.make_keys(bits).paillier}
        )
    return Outcome(terms, site.publish(terms, members), [], {})
