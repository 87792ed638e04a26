"""Runs the embedded broker as a process of its own, and writes its port to the file named."""

import asyncio
import sys
from pathlib import Path

import uvloop

from hushgrid.embedded_broker import embedded_broker
from hushgrid_protocol.storage import write_file


async def _serve(port_file: Path) -> None:
    async with embedded_broker() as broker:
        write_file(port_file, b"%d" % broker.port)
        await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(_serve(Path(sys.argv[1])))
