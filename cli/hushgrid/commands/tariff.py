from typing import Annotated

import typer

from hushgrid.command import print_json
from hushgrid.deployment_options import PartyDir, time_of
from hushgrid.options import Json
from hushgrid.tariff_options import TariffOptions
from hushgrid_protocol.units import format_time


def run(
    folder: PartyDir,
    *,
    tariff: TariffOptions,
    at: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="When it applies, in UTC unless you give an offset. "
            "[default: the next billing period, or a table's first row]",
        ),
    ] = None,
    database: Annotated[
        str | None, typer.Option(metavar="URL", help="As given to `hushgrid operator`.")
    ] = None,
    json: Json = False,
) -> None:
    """Publish a new --tariff from the operator's folder, and list the versions."""
    from hushgrid.provisioning.roles import require_role
    from hushgrid.provisioning.tariffs import publish_tariff
    from hushgrid_operator.folder import OperatorFolder

    operator = OperatorFolder(folder)
    require_role(operator, "operator")
    zone = operator.deployment.settings.zone
    if publishing := tariff != TariffOptions() or at:
        publish_tariff(
            operator, tariff.load(zone) if tariff.tariff else None, time_of(at, "--at"), database
        )
    versions = [
        {"version": v.number, "from": format_time(v.effective_s), "name": v.tariff.name}
        for v in operator.tariffs_after()
    ]
    if json:
        print_json({"tariffs": versions})
        return
    for version in versions:
        print("version {version} from {from}  {name}".format(**version))
    if publishing:
        print("Back up the operator's folder: bills under a version cannot be read without it.")
