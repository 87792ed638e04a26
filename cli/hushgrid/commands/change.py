from typing import Annotated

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
    from hushgrid.provisioning.changes import change
    from hushgrid.provisioning.outcome import announce
    from hushgrid.provisioning.site import Site
    from hushgrid_protocol.keys import OperatorPublic

    if key_bits is not None and not rotate_key:
        raise InputError("--key-bits needs --rotate-key")
    if not (sigma or shards or rotate_key or operator_key) or (rotate_key and operator_key):
        raise InputError("give --sigma, --shards, or one of --rotate-key and --operator-key")
    site = Site(folder)
    with site.changing():
        outcome = change(
            site,
            sigma_s=parse_duration_s(sigma, "--sigma") if sigma else None,
            shards=shards,
            rotate_key=rotate_key,
            key_bits=key_bits,
            operator=OperatorPublic.read(operator_key) if operator_key else None,
            at_s=time_of(at, "--at"),
        )
    announce(site, outcome, json)
