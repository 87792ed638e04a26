from typing import Annotated

import typer

from hushgrid.deployment_options import BrokerOptions, PartyDir
from hushgrid.services.process import start_logging


def run(
    folder: PartyDir,
    *,
    database: Annotated[
        str | None,
        typer.Option(metavar="URL", help="postgresql://... [default: SQLite, in the folder]"),
    ] = None,
    broker: BrokerOptions,
    listen: Annotated[
        str, typer.Option(metavar="[HOST:]PORT", help="Serve the dashboard and API here.")
    ] = "127.0.0.1:8000",
) -> None:
    """Decrypt sums, bill, cluster and serve the dashboard."""
    start_logging()
    from hushgrid.services.operator import run_operator
    from hushgrid_operator.folder import OperatorFolder

    run_operator(OperatorFolder(folder), database, broker.resolve(), listen)
