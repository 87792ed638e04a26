"""A service's life as a process: structured logs, and a clean stop on SIGTERM or Ctrl-C."""

import asyncio
import json
import logging
import signal
import time
from typing import Any

import uvloop

from hushgrid_protocol.service import Service
from hushgrid_protocol.units import format_time

log = logging.getLogger(__name__)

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


def start_logging() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLines())
    handler.addFilter(_Ration())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    for name in ("", "_protocol", "_meter", "_aggregator", "_operator"):
        logging.getLogger(f"hushgrid{name}").setLevel(logging.INFO)


def run_until_stopped(service: Service[Any]) -> None:
    async def main() -> None:
        running = asyncio.create_task(service.run())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, running.cancel)
        await asyncio.wait([running])
        if not running.cancelled():
            running.result()

    uvloop.run(main())
    log.info("stopped")
