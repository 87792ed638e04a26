"""Health and Prometheus metrics over HTTP. They hold counts only, so they need no token."""

import json
import socket
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, make_server

from prometheus_client import REGISTRY, make_wsgi_app
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import ThreadingWSGIServer
from prometheus_client.registry import Collector

from hushgrid_protocol.errors import InputError, Reason
from hushgrid_protocol.service import Service


def parse_address(text: str) -> tuple[str, int]:
    host, _, port = text.strip().rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 1 << 16):
        raise InputError(f"--listen is {text!r}; write a port, or HOST:PORT")
    return host.strip("[]") or "127.0.0.1", int(port)


def counter(name: str, meaning: str, label: str, values: Mapping[Any, float]) -> Metric:
    family = CounterMetricFamily(f"hushgrid_{name}", meaning, labels=[label])
    for key, value in dict(values).items():
        family.add_metric([str(key)], value)
    return family


def gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"hushgrid_{name}", meaning, value)


def dropped(counts: Mapping[Reason, int]) -> Metric:
    every = {reason: counts.get(reason, 0) for reason in Reason}
    return counter("dropped_messages", "Messages dropped, by reason.", "reason", every)


def export_metrics(service: Service[Any], own: Callable[[], Iterable[Metric]]) -> None:
    class Metrics(Collector):
        def collect(self) -> Iterable[Metric]:
            return [
                gauge("healthy", "1 if connected and able to store.", not service.problem),
                CounterMetricFamily("hushgrid_busy_seconds", "Time in the core.", service.busy_s),
                *own(),
            ]

    REGISTRY.register(Metrics())


class _Quiet(WSGIRequestHandler):
    timeout = 10

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not logged."""


@contextmanager
def monitoring(service: Service[Any], listen: str | None) -> Iterator[None]:
    """Serve /health and /metrics at an address, if there is one."""
    if listen is None:
        yield
        return
    metrics = make_wsgi_app()

    def application(request: dict[str, Any], respond: Callable[..., Any]) -> Any:
        if request["PATH_INFO"] == "/metrics":
            return metrics(request, respond)
        if request["PATH_INFO"] != "/health":
            respond("404 Not Found", [])
            return []
        problem = service.problem
        respond(
            "503 Service Unavailable" if problem else "200 OK",
            [("Content-Type", "application/json")],
        )
        return [json.dumps({"ok": not problem, "problem": problem}).encode()]

    host, port = parse_address(listen)

    class Server(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def handle_error(self, *_: Any) -> None:
            """A client that hangs up or stalls is not worth a traceback."""

    try:
        server = make_server(host, port, application, Server, _Quiet)
    except OSError as error:
        raise InputError(f"cannot listen on {listen} ({error.strerror}); choose another") from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
