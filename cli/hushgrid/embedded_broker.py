"""An MQTT broker inside this process, for machines that have none."""

import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import amqtt.broker

from hushgrid_protocol.link import Broker


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@asynccontextmanager
async def embedded_broker() -> AsyncIterator[Broker]:
    """Run amqtt on a free loopback port. Left to itself it would listen on every interface."""
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    port = free_port()
    broker = amqtt.broker.Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
            "plugins": {
                "amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}
            },
        }
    )
    await broker.start()
    try:
        yield Broker("127.0.0.1", port)
    finally:
        await broker.shutdown()
