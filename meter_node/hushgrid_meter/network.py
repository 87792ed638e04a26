"""A fleet's network: many meters over a few connections, and a link that misbehaves on purpose."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Sequence

from hushgrid_protocol.frames import CHANNELS, read_header
from hushgrid_protocol.link import Broker, Link, Shaper
from hushgrid_protocol.topics import Message


class Unreliable:
    """Drops a share of messages, repeats as many, and holds as many back until the next send."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._held: list[Message] = []

    def __call__(self, messages: Sequence[Message]) -> list[Message]:
        overtaken, self._held = self._held, []
        sent: list[Message] = []
        for message in messages:
            if random.random() >= self._share:
                copies = [message] * (2 if random.random() < self._share else 1)
                (self._held if random.random() < self._share else sent).extend(copies)
        return sent + overtaken


class Trunk(Link):
    """A link that spreads its meters' frames over several connections, and listens on the first."""

    def __init__(self, broker: Broker, connections: int, shaper: Shaper | None = None) -> None:
        super().__init__(broker, shaper=shaper)
        self._others = [Link(broker, shaper=shaper) for _ in range(connections - 1)]

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for other in self._others:
                tasks.create_task(other.run())
            await super().run()

    async def publish(self, messages: Sequence[Message]) -> None:
        """Send the other messages ahead of the frames on each connection, so no tick is outrun."""
        ahead = [message for message in messages if message.payload[1] >= CHANNELS]
        frames: dict[int, list[Message]] = defaultdict(list, {0: []})
        for message in messages:
            if message.payload[1] < CHANNELS:
                frames[read_header(message.payload).meter % (len(self._others) + 1)].append(message)
        await super().publish(ahead + frames.pop(0))
        for index, own in frames.items():
            await self._others[index - 1].publish(ahead + own)
