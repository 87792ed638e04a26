import time
from pathlib import Path
from typing import Annotated

import typer

from hushgrid.deployment_options import DeploymentOptions, OperatorKey, Shards, time_of
from hushgrid.options import Json, PrivacyOptions, Timezone
from hushgrid.tariff_options import TariffOptions
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import MINUTE_S


def run(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Gets one folder per party.")],
    *,
    meters: Annotated[
        int, typer.Option(metavar="N", min=0, help="Also enrol this many simulated meters.")
    ] = 0,
    privacy: PrivacyOptions,
    deployment: DeploymentOptions,
    tariff: TariffOptions,
    timezone: Timezone = None,
    shards: Shards = None,
    speed: Annotated[
        int | None,
        typer.Option(
            metavar="X", min=0, help="Use a simulated clock, X times as fast; 0 is without limit."
        ),
    ] = None,
    start: Annotated[
        str | None, typer.Option(metavar="TIME", help="Where the simulated clock starts, in UTC.")
    ] = None,
    operator_key: OperatorKey = None,
    json: Json = False,
) -> None:
    """Set up a deployment: keys and settings, in one folder per party."""
    from hushgrid.provisioning.enrolment import Outcome, enroll, simulated_candidates
    from hushgrid.provisioning.outcome import announce
    from hushgrid.provisioning.site import Site
    from hushgrid.provisioning.tariffs import require_current
    from hushgrid_protocol.grouping import Grouping
    from hushgrid_protocol.keys import OperatorPublic

    if start and speed is None:
        raise InputError("--start sets a simulated clock, so it needs --speed")
    settings = deployment.settings(privacy, timezone, deployment.interval_s(15 * MINUTE_S))
    candidates = simulated_candidates(0, meters)
    first, start_s = tariff.load(settings.zone if timezone else None), time_of(start, "--start")
    require_current(first, start_s or int(time.time()))
    site = Site(folder)
    site.create(
        settings,
        first,
        start_s=start_s,
        speed=speed,
        shards=shards or 1,
        operator=OperatorPublic.read(operator_key) if operator_key else None,
    )
    empty = Outcome(site.epochs()[0].terms, Grouping([], []), [], {})
    announce(site, enroll(site, candidates) if meters else empty, json)
    if not (json or meters):
        print(f"Add meters with `hushgrid enroll {folder}`.")
