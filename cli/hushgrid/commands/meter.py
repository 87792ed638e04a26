from hushgrid.deployment_options import BrokerOptions, Listen, PartyDir
from hushgrid.services.process import start_logging
from hushgrid.source_options import SourceOptions


def run(
    folder: PartyDir, *, source: SourceOptions, broker: BrokerOptions, listen: Listen = None
) -> None:
    """Run one meter.

    On a simulated clock the source is a synthetic home unless you name another. With a capture,
    the meter stops once all of it is acknowledged.
    """
    start_logging()
    from hushgrid.services.meters import run_meters
    from hushgrid_meter.core import Tuning
    from hushgrid_meter.folder import MeterFolder
    from hushgrid_protocol.link import Link

    link = Link(broker.resolve())
    with source.opened(MeterFolder(folder)) as open_source:
        run_meters(folder, open_source, link, Tuning(), listen)
