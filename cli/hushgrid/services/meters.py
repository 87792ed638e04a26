"""A meter, or a fleet of simulated ones, as a process."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path

from prometheus_client.core import Metric

from hushgrid.services.monitoring import counter, dropped, export_metrics, gauge, monitoring
from hushgrid.services.process import run_until_stopped
from hushgrid_meter.core import Meters, Tuning
from hushgrid_meter.folder import MeterFolder
from hushgrid_meter.outbox import Outbox
from hushgrid_meter.readings import Source
from hushgrid_meter.sources.live.home import LiveHome
from hushgrid_protocol.frames import Channel
from hushgrid_protocol.link import Delivery, Link
from hushgrid_protocol.service import Service
from hushgrid_protocol.storage import exclusive
from hushgrid_protocol.topics import Message

log = logging.getLogger(__name__)


class _Finished(Exception):
    pass


class _Fleet(Meters):
    """It outlives its source, so that an aggregator that starts later still hears of the end."""

    def step(self, delivery: Delivery, now_s: float) -> list[Message]:
        finished = self.finished
        messages = super().step(delivery, now_s)
        if self.finished and not finished:
            log.info(
                "the source has ended, and all of it is acknowledged; every open window will be "
                "closed, and the fleet keeps running until it is stopped"
            )
        return messages


class _LoneMeter(Meters):
    """Unlike a fleet, it stops when its source has ended."""

    def step(self, delivery: Delivery, now_s: float) -> list[Message]:
        if self.finished:
            log.info("the source has ended, and all of it is acknowledged")
            raise _Finished
        return super().step(delivery, now_s)


class _MeterService(Service[Meters]):
    @property
    def problem(self) -> str:
        source = self.core.source
        return super().problem or (source.feed.problem if isinstance(source, LiveHome) else "")


def synthetic_source(folder: MeterFolder, seed: int, days: int | None) -> Source:
    """Give each meter the synthetic home of its number, from the first enrolment on."""
    from hushgrid_meter.sources.synthetic import SyntheticHomes

    numbers = [meter.number for meter in folder.ticket.meters]
    zone, start_s = folder.deployment.settings.timezone, folder.ticket.terms[0].start_s
    homes = SyntheticHomes(max(numbers), days, seed, zone, start_s)
    return homes.subset([number - 1 for number in numbers])


def run_meters(
    path: Path,
    source: Callable[[MeterFolder], Source | LiveHome],
    link: Link,
    tuning: Tuning,
    listen: str | None,
) -> None:
    def open_meters() -> Meters:
        folder = MeterFolder(path)  # Afresh, since an enrolment rewrites the ticket.
        return (_Fleet if folder.ticket.fleet else _LoneMeter)(folder, source(folder), tuning)

    folder = MeterFolder(path)
    folder.existing(folder.ticket_file)
    with exclusive(folder.lock_file):
        service = _MeterService(open_meters, link)
        service.core.warm_up()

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
            if isinstance(core.source, LiveHome):
                heard = core.source.feed.counts
                yield counter("source_messages", "Telegrams or messages heard.", "outcome", heard)

        export_metrics(service, metrics)
        with monitoring(service, listen), suppress(_Finished):
            run_until_stopped(service)
