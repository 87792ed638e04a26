from typing import Annotated, Any

import typer

from hushgrid.deployment_options import At, OperatorKey, Shards, SiteDir, time_of
from hushgrid.options import Json
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import parse_duration_s


def run(
    folder: SiteDir,
    *,
    sigma: Annotated[str | None, typer.Option(metavar="DURATION", help="A new σ.")] = None,
    shards: Shards = None,
    rotate_key: Annotated[
        bool, typer.Option("--rotate-key", help="Make a new Paillier key in DIR/operator.")
    ] = False,
    key_bits: Annotated[
        int | None, typer.Option(metavar="B", help="Its size. [default: as before]")
    ] = None,
    operator_key: OperatorKey = None,
    at: At = None,
    json: Json = False,
) -> None:
    """Change σ, the shards or the Paillier key, from a future boundary."""
    from hushgrid.provisioning.enrolment import Outcome
    from hushgrid.provisioning.outcome import announce
    from hushgrid.provisioning.site import Site
    from hushgrid_protocol.keys import OperatorPublic

    if key_bits is not None and not rotate_key:
        raise InputError("--key-bits needs --rotate-key")
    if not (sigma or shards or rotate_key or operator_key) or (rotate_key and operator_key):
        raise InputError("give --sigma, --shards, or one of --rotate-key and --operator-key")
    site = Site(folder)
    with site.changing():
        last, at_s = site.epochs()[-1], time_of(at, "--at")
        sigma_s = parse_duration_s(sigma, "--sigma") if sigma else last.terms.sigma_s
        wanted = {"sigma_s": sigma_s, "key_bits": key_bits or last.terms.key.bits}
        settings = site.deployment.settings.checked(dict(site.deployment.settings) | wanted)
        changes: dict[str, Any] = {"sigma_s": sigma_s, "shards": shards or last.terms.shards}
        if rotate_key:
            site.operator.existing(site.operator.identity_file)
            changes["paillier"] = site.operator.make_keys(settings.key_bits).paillier
        elif operator_key:
            public = OperatorPublic.read(operator_key)
            if public.identity != site.deployment.operator:
                raise InputError(f"{operator_key} is not from this deployment's operator")
            changes["paillier"] = public.paillier
        members, terms = last.members(), site.next_terms(at_s, **changes)
        announce(site, Outcome(terms, site.publish(terms, members), [], {}), json)
