from dataclasses import replace
from typing import TYPE_CHECKING

from hushgrid.condition_options import ConditionOptions
from hushgrid.deployment_options import BrokerOptions, Connections, Listen, PartyDir
from hushgrid.homes import Files, HomeOptions, open_homes
from hushgrid.services.process import start_logging
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import format_duration

if TYPE_CHECKING:
    from hushgrid_meter.readings import Source


def run(
    folder: PartyDir,
    files: Files = None,
    *,
    broker: BrokerOptions,
    connections: Connections = 2,
    listen: Listen = None,
    conditions: ConditionOptions,
    homes: HomeOptions,
) -> None:
    """Run all the simulated meters of a deployment.

    They read synthetic homes for ever or for --days, or the homes of the same names in the files.
    """
    start_logging()
    from hushgrid.machine import usable_cores
    from hushgrid.services.meters import run_meters, synthetic_source
    from hushgrid_meter.core import Tuning
    from hushgrid_meter.folder import MeterFolder
    from hushgrid_meter.network import Trunk
    from hushgrid_meter.sources.named import NamedHomes

    if homes.meters:
        raise InputError("a fleet runs every meter on its ticket; add some with `hushgrid enroll`")
    if not MeterFolder(folder).ticket.fleet:
        raise InputError(f"{folder} is a single meter's; run it with `hushgrid meter`")
    tuning = Tuning(threads=usable_cores(), conditions=conditions.resolve(homes.seed))
    link, settings = Trunk(broker.resolve(), connections), MeterFolder(folder).deployment.settings
    zoned = replace(homes, timezone=homes.timezone or settings.timezone)
    recorded = open_homes(files, zoned) if files else None
    if recorded and settings.interval_s % recorded.step_s:
        raise InputError(
            f"the files' step of {format_duration(recorded.step_s)} does not divide this "
            "deployment's reading interval; set one up with `hushgrid init --interval`"
        )

    def source(own: MeterFolder) -> "Source":
        if recorded:
            return NamedHomes(recorded, [meter.name for meter in own.ticket.meters])
        return synthetic_source(own, homes.seed, homes.days)

    run_meters(folder, source, link, tuning, listen)
