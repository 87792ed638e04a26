from typing import Annotated

import typer

from hushgrid.deployment_options import BrokerOptions, Listen, PartyDir
from hushgrid.services.process import start_logging


def run(
    folder: PartyDir,
    *,
    shard: Annotated[
        str | None, typer.Option(metavar="I/N", help="Serve shard I of N, counting from 0.")
    ] = None,
    broker: BrokerOptions,
    listen: Listen = None,
) -> None:
    """Sum meters' ciphertexts and release them to the operator."""
    start_logging()
    from hushgrid.services.aggregator import run_aggregator
    from hushgrid_protocol.folders import Folder

    run_aggregator(Folder(folder), shard, broker.resolve(), listen)
