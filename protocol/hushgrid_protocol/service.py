"""The asyncio shell that every role's synchronous core runs in."""

import asyncio
import contextlib
import logging
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, Protocol, TypeVar

from hushgrid_protocol.link import Delivery, Link
from hushgrid_protocol.topics import Message

log = logging.getLogger(__name__)

STORAGE_RETRY_S = 1.0
_STORAGE_ERRORS = (sqlite3.OperationalError, OSError)


class Core(Protocol):
    def subscriptions(self) -> Iterable[str]:
        """Return the topics to listen to."""

    def reconnected(self, now_s: float) -> None:
        """Learn that messages may have been lost since the last step."""

    def step(self, delivery: Delivery, now_s: float) -> Sequence[Message]:
        """Store what follows from the messages and the wall time, and return what to publish."""

    def idle_s(self, now_s: float) -> float:
        """Return how long the next step can wait if no message comes."""

    def close(self) -> None: ...


class Reopen(Exception):
    """A core's files or the clock have changed, so it must be opened afresh."""


CoreT = TypeVar("CoreT", bound=Core)


class Service(Generic[CoreT]):
    """Feeds a core from a link until cancelled.

    After a storage error the core is dropped and opened again from what it last committed,
    exactly as after a crash. With `threaded`, the link is served while a step runs.
    """

    def __init__(
        self,
        open_core: Callable[[], CoreT],
        link: Link,
        *,
        gather_s: float = 0.0,
        threaded: bool = True,
    ) -> None:
        self.core = open_core()
        self.link = link
        self.failure = ""
        self.busy_s = 0.0
        self._open_core = open_core
        self._gather_s = gather_s
        self._threaded = threaded

    @property
    def problem(self) -> str:
        """Why the service is unhealthy, or nothing."""
        if self.failure:
            return f"cannot store: {self.failure}"
        return "" if self.link.connected else f"no connection to {self.link.broker}"

    async def run(self) -> None:
        await self.link.subscribe(self.core.subscriptions())
        connection = asyncio.create_task(self.link.run())
        try:
            while True:
                try:
                    await self._serve(connection)
                except Reopen:
                    pass
                except _STORAGE_ERRORS as error:
                    await self._wait_for_storage(error)
                await self._reopen()
        finally:
            connection.cancel()
            await asyncio.wait([connection])
            self.core.close()

    async def _serve(self, connection: "asyncio.Task[None]") -> None:
        connections, stepped_s = 0, time.time()
        while True:
            if connection.done():
                connection.result()
            await self.link.subscribe(self.core.subscriptions())
            delivery = await self.link.take(self.core.idle_s(time.time()), self._gather_s)
            if stepped_s - 1 > (stepped_s := time.time()):
                raise Reopen  # The clock was set back, so every timer is too far off.
            if connections != self.link.connections:
                connections = self.link.connections
                self.core.reconnected(time.time())
            began_s = time.perf_counter()
            outgoing = await self._step(delivery)
            self.busy_s += time.perf_counter() - began_s
            if self.failure and delivery.payloads:
                log.info("storage works again")
                self.failure = ""
            await self.link.publish(outgoing)

    async def _step(self, delivery: Delivery) -> Sequence[Message]:
        if not self._threaded:
            return self.core.step(delivery, time.time())
        step = asyncio.ensure_future(asyncio.to_thread(self.core.step, delivery, time.time()))
        try:
            return await asyncio.shield(step)
        except asyncio.CancelledError:
            with contextlib.suppress(Exception):
                await step  # The core must not be closed under its own thread.
            raise

    async def _wait_for_storage(self, error: Exception) -> None:
        cause = str(error)
        if cause != self.failure:
            log.error("cannot store: %s; nothing is acknowledged until this passes", cause)
        self.failure = cause
        await asyncio.sleep(STORAGE_RETRY_S)

    async def _reopen(self) -> None:
        self.core.close()
        while True:
            try:
                self.core = self._open_core()
            except _STORAGE_ERRORS as error:
                await self._wait_for_storage(error)
            else:
                return
