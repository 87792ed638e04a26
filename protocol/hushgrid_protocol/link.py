"""An MQTT connection that reconnects. It promises no delivery: the roles acknowledge end to end."""

import asyncio
import contextlib
import logging
import socket
import ssl
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple, Self
from urllib.parse import unquote, urlsplit

import aiomqtt

from hushgrid_protocol.backoff import backoff_s
from hushgrid_protocol.bulk import BulkClient
from hushgrid_protocol.errors import InputError, Reason
from hushgrid_protocol.topics import Message

log = logging.getLogger(__name__)

MAX_INBOX_MESSAGES = 32_768
MAX_INBOX_BYTES = 32 << 20
_BATCH_BYTES = 4 << 20  # Gathering more than this gains nothing.
_CONGESTED_S = 10.0  # After this long a wait for the socket, messages are dropped.


@dataclass(frozen=True)
class Broker:
    host: str
    port: int
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    tls: ssl.SSLContext | None = None

    @classmethod
    def parse(cls, url: str) -> Self:
        """Read `mqtt://[USER:PASSWORD@]HOST[:PORT]`, or `mqtts://` for TLS."""
        try:
            parts = urlsplit(url.strip())
            port = parts.port or {"mqtt": 1883, "mqtts": 8883}[parts.scheme]
        except (ValueError, KeyError):
            parts = urlsplit("")
        if not parts.hostname or parts.scheme not in ("mqtt", "mqtts"):
            raise InputError("write the broker as mqtt://HOST:PORT or mqtts://HOST:PORT")
        username, password = (text and unquote(text) for text in (parts.username, parts.password))
        tls = ssl.create_default_context() if parts.scheme == "mqtts" else None
        return cls(parts.hostname, port, username, password, tls)

    def __str__(self) -> str:
        return f"{'mqtts' if self.tls else 'mqtt'}://{self.host}:{self.port}"


class Delivery(NamedTuple):
    """Payloads, the wall time at which each arrived, and the count of those turned away."""

    payloads: Sequence[bytes] = ()
    arrived_s: Sequence[float] = ()
    dropped: Mapping[Reason, int] = MappingProxyType({})
    connected: bool = True


Shaper = Callable[[Sequence[Message]], Sequence[Message]]


class Link:
    """`shaper` stands between the sender and the wire, to simulate a bad network.

    `blocked_s` is the time spent waiting for the broker to take what was published.
    """

    def __init__(
        self, broker: Broker, topics: Iterable[str] = (), shaper: Shaper | None = None
    ) -> None:
        self.broker = broker
        self.connections = 0
        self.failure = ""
        self.blocked_s = 0.0
        self._topics = set(topics)
        self._shaper = shaper
        self._client: BulkClient | None = None
        self._arrived = asyncio.Event()
        self._crowded = asyncio.Event()
        self._empty_inbox()

    @property
    def connected(self) -> bool:
        return self._client is not None

    def _empty_inbox(self) -> None:
        self._payloads: list[bytes] = []
        self._arrived_s: list[float] = []
        self._dropped: Counter[Reason] = Counter()
        self._bytes = 0
        self._arrived.clear()
        self._crowded.clear()

    def _receive(self, payloads: list[bytes], oversized: int) -> None:
        room = MAX_INBOX_MESSAGES - len(self._payloads) if self._bytes < MAX_INBOX_BYTES else 0
        if oversized:
            self._dropped[Reason.OVERSIZED] += oversized
        if len(payloads) > room:
            self._dropped[Reason.OVERLOADED] += len(payloads) - room
            payloads = payloads[:room]
        if payloads:
            self._payloads += payloads
            self._arrived_s += [time.time()] * len(payloads)
            self._bytes += sum(map(len, payloads))
            self._arrived.set()
            if self._bytes >= _BATCH_BYTES or 2 * len(self._payloads) > MAX_INBOX_MESSAGES:
                self._crowded.set()

    async def take(self, wait_s: float, gather_s: float = 0) -> Delivery:
        """Wait up to `wait_s` for a message, then up to `gather_s` for more, and take them all."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(wait_s):
                await self._arrived.wait()
            async with asyncio.timeout(gather_s):
                await self._crowded.wait()
        await asyncio.sleep(0)
        delivery = Delivery(self._payloads, self._arrived_s, self._dropped, self.connected)
        self._empty_inbox()
        return delivery

    async def publish(self, messages: Sequence[Message]) -> None:
        """Hand messages to the socket, or drop them if there is no connection."""
        if self._shaper:
            messages = self._shaper(messages)
        if messages and (client := self._client) and await self._drained(client):
            client.write(messages)
            await self._drained(client)

    async def _drained(self, client: BulkClient) -> bool:
        began_s = time.monotonic()
        while client.congested and client is self._client:
            if (paused_s := time.monotonic()) > began_s + _CONGESTED_S:
                return False
            await asyncio.sleep(0.001)
            self.blocked_s += time.monotonic() - paused_s
        return client is self._client

    async def subscribe(self, topics: Iterable[str]) -> None:
        """Add to the topics that this and every later connection listens to."""
        added = set(topics) - self._topics
        self._topics |= added
        if added and self._client:
            with contextlib.suppress(aiomqtt.MqttError):
                await self._client.subscribe([(topic, 0) for topic in added])

    async def run(self) -> None:
        """Stay connected until cancelled."""
        failures = 0
        while True:
            began_s = time.monotonic()
            try:
                await self._hold_connection()
            except aiomqtt.MqttError as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from None  # The broker did not take the goodbye.
                if str(error) != self.failure:
                    log.warning("no connection to %s: %s; retrying", self.broker, error)
                self.failure = str(error)
            finally:
                self._client = None
            failures = 0 if time.monotonic() - began_s > 10 else failures + 1
            await asyncio.sleep(backoff_s(0.2, failures))

    async def _hold_connection(self) -> None:
        broker = self.broker
        client = BulkClient(
            self._receive,
            broker.host,
            broker.port,
            username=broker.username,
            password=broker.password,
            tls_context=broker.tls,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )
        async with client:
            subscribed: set[str] = set()
            while missing := self._topics - subscribed:
                await client.subscribe([(topic, 0) for topic in missing])
                subscribed |= missing
            self._client, self.failure = client, ""
            self.connections += 1
            self._arrived.set()
            log.info("connected to %s", broker)
            await anext(client.messages)  # Nothing is ever queued, so this ends by raising.
