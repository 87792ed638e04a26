"""A meter, or a fleet of simulated ones, as a process."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from prometheus_client.core import Metric

from hushgrid.services.monitoring import counter, dropped, export_metrics, gauge, monitoring
from hushgrid.services.process import run_until_stopped, start_logging
from hushgrid_meter.core import Meters, Tuning
from hushgrid_meter.folder import MeterFolder
from hushgrid_meter.outbox import Outbox
from hushgrid_meter.readings import Source
from hushgrid_meter.sources.synthetic import SyntheticHomes
from hushgrid_protocol.frames import Channel
from hushgrid_protocol.link import Link
from hushgrid_protocol.service import Service
from hushgrid_protocol.storage import exclusive


def synthetic_source(folder: MeterFolder, seed: int, days: int | None) -> Source:
    """Give each meter the synthetic home of its number, from the first enrolment on."""
    numbers = [meter.number for meter in folder.ticket.meters]
    zone, start_s = folder.deployment.settings.timezone, folder.ticket.terms[0].start_s
    homes = SyntheticHomes(max(numbers), days, seed, zone, start_s)
    return homes.subset([number - 1 for number in numbers])


def run_meters(
    path: Path,
    source: Callable[[MeterFolder], Source],
    link: Link,
    tuning: Tuning,
    listen: str | None,
) -> None:
    def open_meters() -> Meters:
        folder = MeterFolder(path)  # Afresh, since an enrolment rewrites the ticket.
        return Meters(folder, source(folder), tuning)

    folder = MeterFolder(path)
    folder.existing(folder.ticket_file)
    start_logging()
    with exclusive(folder.lock_file):
        service = Service(open_meters, link)

        def metrics() -> Iterator[Metric]:
            core = service.core
            sent = dict(
                zip((c.name.lower() for c in Channel), core.recorder.sent.sum(0), strict=True)
            )
            yield counter("sent", "Readings and reports put in the outbox.", "channel", sent)
            with closing(Outbox(folder.outbox_file)) as outbox:
                yield gauge("backlog_readings", "Readings not yet acknowledged.", outbox.backlog())
                yield gauge("dropped_readings", "Readings given up, ever.", outbox.dropped())
            yield gauge("recorded_until_seconds", "The end of the last reading.", core.cursor_s)
            yield dropped(core.dropped)

        export_metrics(service, metrics)
        with monitoring(service, listen):
            run_until_stopped(service)
