"""The operator as a process, with its API and dashboard."""

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress

from prometheus_client import Histogram
from prometheus_client.core import Metric

from hushgrid.machine import usable_cores
from hushgrid.provisioning.roles import require_role
from hushgrid.provisioning.stores import mark_in_use, own_store
from hushgrid.services.gaps import Gaps
from hushgrid.services.monitoring import counter, dropped, export_metrics, parse_address
from hushgrid.services.process import run_until_stopped
from hushgrid_operator import records
from hushgrid_operator.core import Operator
from hushgrid_operator.folder import OperatorFolder
from hushgrid_operator.segments import Reclusterer
from hushgrid_operator.web.app import create_app
from hushgrid_operator.web.server import serve
from hushgrid_operator.web.token import ensure_token, remember_port
from hushgrid_protocol.link import Broker, Link
from hushgrid_protocol.paillier import warm_up
from hushgrid_protocol.service import Service
from hushgrid_protocol.storage import exclusive

log = logging.getLogger(__name__)


class _Measures:
    def __init__(self) -> None:
        self.kinds: Counter[str] = Counter()
        self._latency = Histogram(
            "hushgrid_release_latency_seconds",
            "From a full window's last frame reaching the aggregator to its total being stored.",
        )

    def __call__(self, stored: Sequence[records.Record]) -> None:
        now_s = time.time()
        for record in stored:
            if isinstance(record, records.Window):
                self.kinds[f"{record.status}_window"] += 1
                if record.readings == record.expected_readings:
                    self._latency.observe(now_s - record.received_us / 1e6)
            elif not isinstance(record, records.Tally | records.Lost):
                self.kinds[type(record).__name__.lower()] += 1


def run_operator(folder: OperatorFolder, database: str | None, broker: Broker, listen: str) -> None:
    require_role(folder, "operator")
    folder.existing(folder.deployment_file)
    host, port = parse_address(listen)
    with exclusive(folder.lock_file), own_store(folder, database) as store:
        measures, clusters = _Measures(), Reclusterer(store)
        listeners = Gaps(folder, store), measures, clusters
        service = Service(
            lambda: Operator(folder, store, usable_cores(), listeners, lambda: clusters.centres),
            Link(broker),
        )

        def metrics() -> Iterator[Metric]:
            yield counter("records", "Records decrypted, by kind.", "kind", measures.kinds)
            yield dropped(service.core.dropped)

        def health() -> tuple[bool, dict[str, str]]:
            return not service.problem, {"problem": service.problem}

        mark_in_use(folder)
        export_metrics(service, metrics)
        warm_up()
        with serve(create_app(store, ensure_token(folder.path), health=health), host, port) as port:
            with suppress(OSError):  # A full disk costs only `hushgrid token` its default.
                remember_port(folder.path, port)
            log.info("dashboard on %s:%d; `hushgrid token` prints the way in", host, port)
            run_until_stopped(service)
