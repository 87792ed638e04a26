"""The aggregator as a process."""

from collections.abc import Iterator

from prometheus_client.core import Metric

from hushgrid.provisioning.roles import require_role
from hushgrid.services.monitoring import counter, dropped, export_metrics, gauge, monitoring
from hushgrid.services.process import run_until_stopped
from hushgrid_aggregator.checkpoint import lock_file
from hushgrid_aggregator.core import GATHER_S, Aggregator
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.folders import Folder
from hushgrid_protocol.link import Broker, Link
from hushgrid_protocol.paillier import warm_up
from hushgrid_protocol.service import Service
from hushgrid_protocol.storage import exclusive


def _shard_number(folder: Folder, text: str | None) -> int:
    """Read `I/N`. N guards against a typo, and may be any count that the deployment has had."""
    folder.existing(folder.epoch_file(1))
    counts = [epoch.terms.shards for epoch in folder.epochs_after()]
    index, _, count = ("0/1" if text is None else text).strip().partition("/")
    if not (index.isdecimal() and count.isdecimal() and int(index) < int(count)):
        raise InputError(f"--shard is {text!r}; write I/N with I from 0 to N - 1, such as 0/4")
    if int(count) not in counts:
        raise InputError(
            f"this deployment has {counts[-1]} shard(s), not {count}; run each with --shard "
            f"I/{counts[-1]}, or first `hushgrid change --shards {count}`"
        )
    return int(index)


def run_aggregator(folder: Folder, shard: str | None, broker: Broker, listen: str | None) -> None:
    require_role(folder, "aggregator")
    number = _shard_number(folder, shard)
    with exclusive(lock_file(folder, number)):
        service = Service(
            lambda: Aggregator(folder, number), Link(broker), gather_s=GATHER_S, threaded=False
        )

        def metrics() -> Iterator[Metric]:
            core = service.core
            fates = core.tally.readings
            yield gauge("pending_readings", "Readings in open windows.", fates.pop("pending"))
            yield counter("readings", "Readings, by their fate.", "fate", fates)
            yield dropped(core.tally.dropped)
            yield gauge("backlog_bulletins", "Bulletins awaiting a receipt.", core.courier.backlog)

        export_metrics(service, metrics)
        warm_up()
        with monitoring(service, listen):
            run_until_stopped(service)
