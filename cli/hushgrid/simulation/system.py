"""Running a fleet, an aggregator and an operator against one broker until the data ends."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from hushgrid.provisioning.site import Site
from hushgrid.simulation.wiretap import Wiretap
from hushgrid_aggregator.core import GATHER_S, Aggregator
from hushgrid_meter.conditions import Conditions
from hushgrid_meter.core import Meters, Tuning
from hushgrid_meter.network import Trunk, Unreliable
from hushgrid_meter.readings import Source
from hushgrid_meter.sender import Traffic
from hushgrid_operator.core import Operator
from hushgrid_operator.store import Store
from hushgrid_protocol.bulletins import Tally
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.frames import Channel
from hushgrid_protocol.link import Broker, Link, Shaper
from hushgrid_protocol.service import Service
from hushgrid_protocol.topics import Message

_CONNECT_S = 10.0
_STALL_S = 120.0


@dataclass(frozen=True)
class Network:
    """With no `broker`, one is started in this process."""

    broker: Broker | None = None
    loss: float = 0.0
    connections: int = 2
    conditions: Conditions = Conditions()  # noqa: RUF009


@dataclass(frozen=True)
class Run:
    """`busy_s` is the wall time inside each role's core. The roles overlap.

    Readings that a full outbox `dropped` never left their meter, so they are not among the `sent`.
    """

    sent: int
    dropped: int
    tally: Tally
    traffic: Traffic
    busy_s: dict[str, float]


async def run_system(
    site: Site,
    homes: Source,
    store: Store,
    network: Network,
    wiretap: Wiretap,
    threads: int,
    progress: Callable[[int], None],
) -> Run:
    def shaper() -> Shaper:
        faults = Unreliable(network.loss)

        def shape(messages: Sequence[Message]) -> Sequence[Message]:
            wiretap.hear(messages)
            return faults(messages) if network.loss else messages

        return shape

    resend_s = 0.1 if network.loss else 2.0
    async with AsyncExitStack() as stack:
        if (broker := network.broker) is None:
            from hushgrid.embedded_broker import embedded_broker

            broker = await stack.enter_async_context(embedded_broker())
        fleet = Service(
            lambda: Meters(site.fleet, homes, Tuning(resend_s, threads, network.conditions)),
            Trunk(broker, network.connections, shaper()),
        )
        aggregator = Service(
            lambda: Aggregator(site.aggregator, resend_s=resend_s),
            Link(broker, shaper=shaper()),
            gather_s=GATHER_S,
            threaded=False,
        )
        operator = Service(lambda: Operator(site.operator, store), Link(broker, shaper=shaper()))
        services: dict[str, Service[Any]] = {
            "operator": operator, "aggregator": aggregator, "meters": fleet,
        }  # fmt: skip
        tasks: list[asyncio.Task[None]] = []
        for service in services.values():  # Listeners first, so that nothing needs resending.
            tasks.append(asyncio.create_task(service.run()))
            stack.push_async_callback(_stop, tasks[-1])
            await _connected(service.link)
        await _finished(fleet, aggregator, tasks, services, progress)
        dropped = fleet.core.outbox.dropped()
        return Run(
            int(fleet.core.recorder.sent[:, Channel.LOAD].sum()) - dropped,
            dropped,
            aggregator.core.tally,
            fleet.core.sender.traffic,
            {name: service.busy_s for name, service in services.items()},
        )


async def _stop(task: "asyncio.Task[None]") -> None:
    task.cancel()
    await asyncio.wait([task])


async def _connected(link: Link) -> None:
    deadline_s = time.monotonic() + _CONNECT_S
    while not link.connected:
        if link.failure or time.monotonic() > deadline_s:
            raise InputError(f"cannot use the broker {link.broker}: {link.failure or 'no answer'}")
        await asyncio.sleep(0.005)


async def _finished(
    fleet: Service[Meters],
    aggregator: Service[Aggregator],
    tasks: list["asyncio.Task[None]"],
    services: dict[str, Service[Any]],
    progress: Callable[[int], None],
) -> None:
    """Wait until every reading is acknowledged, every window closed and every bulletin stored."""
    state, changed_s = None, time.monotonic()
    while not (
        fleet.core.finished
        and not aggregator.core.tally.pending
        and not aggregator.core.courier.backlog
    ):
        for done in (await asyncio.wait(tasks, timeout=0.05))[0]:
            done.result()
        for service in services.values():
            if service.failure:
                raise InputError(f"the simulation's temporary folder failed: {service.failure}")
        progress(fleet.core.cursor_s)
        if state != (state := (fleet.core.cursor_s, aggregator.core.tally.readings)):
            changed_s = time.monotonic()
        elif time.monotonic() - changed_s > _STALL_S:
            raise InputError(
                f"nothing has come through {fleet.link.broker} for {_STALL_S:.0f} s; check that it "
                "is running, allows the topics hushgrid/# and takes messages of 512 KiB"
            )
