from hushgrid.deployment_options import BrokerOptions, Listen, PartyDir
from hushgrid.options import Seed


def run(folder: PartyDir, *, broker: BrokerOptions, listen: Listen = None, seed: Seed = 0) -> None:
    """Run one meter."""
    from hushgrid.services.meters import run_meters, synthetic_source
    from hushgrid_meter.core import Tuning
    from hushgrid_protocol.link import Link

    link = Link(broker.resolve())
    run_meters(folder, lambda own: synthetic_source(own, seed, None), link, Tuning(), listen)
