"""A service's life as a process: structured logs, and a clean stop on SIGTERM or Ctrl-C."""

import gc
import json
import logging
import os
import resource
import signal
import time
import traceback
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hushgrid_protocol.units import format_time

if TYPE_CHECKING:
    from hushgrid_protocol.service import Service

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
_STOP_S = 5.0  # Under the ten seconds after which Docker kills.
_LINES_A_MINUTE = 20  # from any one place in the code


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": format_time(int(record.created)),
            "level": record.levelname.lower(),
            "source": record.name,
            "message": record.getMessage(),
        }
        if record.exc_info and record.exc_info[0]:
            line["error"] = record.exc_info[0].__name__  # Its text could quote a reading.
            for frame, number in traceback.walk_tb(record.exc_info[2]):
                line["raised_at"] = f"{frame.f_globals.get('__name__')}:{number}"
        return json.dumps(line, ensure_ascii=False)


class _Ration(logging.Filter):
    """Keeps logs bounded whatever peers do."""

    def __init__(self) -> None:
        super().__init__()
        self._minute = 0
        self._counts: dict[tuple[str, int], int] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if self._minute != (minute := int(time.monotonic()) // 60):
            self._minute, self._counts = minute, {}
        place = record.pathname, record.lineno
        self._counts[place] = self._counts.get(place, 0) + 1
        return self._counts[place] <= _LINES_A_MINUTE


def _exit_now(*_: object) -> None:
    """All state is committed as it arises. An exception could be swallowed inside numba."""
    os._exit(0)


def start_logging() -> None:
    """Also exit cleanly on a signal from here on. Call this before any slow import."""
    for number in _STOP_SIGNALS:
        signal.signal(number, _exit_now)
    logging.captureWarnings(True)
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    handler.addFilter(_Ration())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for name in ("", "_protocol", "_meter", "_aggregator", "_operator"):
        logging.getLogger(f"hushgrid{name}").setLevel(logging.INFO)


def run_until_stopped(service: "Service[Any]") -> None:
    import asyncio

    import uvloop

    def stop(running: "asyncio.Task[None]") -> None:
        if signal.getsignal(signal.SIGALRM) is not _exit_now:  # It is the first signal.
            running.cancel()
            # A broker or database that has gone silent must not hold up the stop.
            signal.signal(signal.SIGALRM, _exit_now)
            signal.setitimer(signal.ITIMER_REAL, _STOP_S)

    async def main() -> None:
        running = asyncio.create_task(service.run())
        for number in _STOP_SIGNALS:
            asyncio.get_running_loop().add_signal_handler(number, stop, running)
        await asyncio.wait([running])
        if not running.cancelled():
            running.result()

    # A fleet's connections can outnumber the usual soft limit of 1,024 open files.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    gc.freeze()  # Or each full collection would stall a step to scan the libraries' objects.
    uvloop.run(main())
    log.info("stopped")
