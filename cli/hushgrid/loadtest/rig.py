"""Running one load after another against a deployment whose servers are up."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from hushgrid.loadtest.generator import BEAT_S, PATIENCE_S, Generator, Sending
from hushgrid.loadtest.outcome import Counts, Outcome, Sample, check_totals, stored_readings
from hushgrid.loadtest.processes import Processes
from hushgrid.loadtest.schedule import Load, Schedule, make_schedule
from hushgrid.loadtest.stock import Stock
from hushgrid_operator.store import Store
from hushgrid_operator.store.windows import tallies
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.roster import Epoch
from hushgrid_protocol.units import round_up

Progress = Callable[[str, float], None]

_START_S = 120.0  # An operator takes a while to store millions of meters.


@dataclass
class Rig:
    """`interval` is the first that no reading has been sent for. It is on a window's boundary."""

    epoch: Epoch
    store: Store
    stock: Stock
    generator: Generator
    processes: Processes
    progress: Progress
    interval: int = field(init=False)

    async def warm_up(self, now_s: int, patient: bool) -> None:
        """Move the clock past all that an earlier test left open, and wait for every server."""
        terms, settings = self.epoch.terms, self.store.settings
        earlier = tallies(self.store)
        now_s = max([now_s, terms.start_s, *(tally.now_s for tally in earlier)])
        now_s += settings.max_lateness_s + terms.sigma_s if earlier else 0
        start_s = terms.start_s + round_up(now_s - terms.start_s, terms.sigma_s)
        self.interval = start_s // settings.interval_s
        self.progress("Starting", 0)
        await self._probe(_START_S if patient else PATIENCE_S)

    def _schedule(self, load: Load) -> Schedule:
        per_window = self.epoch.terms.sigma_s // self.store.settings.interval_s
        schedule = make_schedule(load, self.epoch, self.interval, per_window)
        self.interval = schedule.stop
        return schedule

    async def _probe(self, patience_s: float) -> None:
        """Send one window through each shard, and wait until nothing else is left anywhere."""
        terms, settings = self.epoch.terms, self.store.settings
        shards = min(terms.shards, len(self.epoch.sizes))
        meters = self.epoch.span(shards - 1).stop
        schedule = self._schedule(Load(meters * terms.sigma_s // settings.interval_s))
        frames = self.stock.seal(schedule, lambda _: None)
        deadline_s = time.monotonic() + patience_s
        sending = await self.generator.send(
            schedule, frames.messages, lambda _: self.processes.check(), 0, 2 * BEAT_S, patience_s
        )
        silent = "aggregator" if sending.acknowledged < len(schedule) else "operator"
        while time.monotonic() < deadline_s:
            self.processes.check()
            totals = check_totals(self.store, self.epoch, schedule, frames.values_wh, sending)
            if len(totals.times_s) >= shards and not Counts.of(self.store).readings["pending"]:
                return
            await asyncio.sleep(BEAT_S)
        raise InputError(
            f"the {silent} has not answered for {patience_s:.0f} s; check that it is running, "
            "and that it uses this --broker and --database"
        )

    async def run(self, load: Load, loss: float) -> Outcome:
        schedule, before = self._schedule(load), Counts.of(self.store)
        frames = self.stock.seal(schedule, lambda share: self.progress("Sealing frames", share))
        label = f"Sending {load.rate:,.0f}/s" if load.rate else "Sending"
        samples = [Sample(0.0, 0, 0, self.processes.usage())]

        def sample(sending: Sending) -> None:
            at_s = max(0.0, time.time() - sending.began_s)
            samples.append(Sample(at_s, sending.sent, sending.acknowledged, self.processes.usage()))

        def beat(sending: Sending) -> None:
            sample(sending)
            self.progress(label, sending.acknowledged / len(schedule))

        sending = await self.generator.send(schedule, frames.messages, beat, loss)
        stored, moved_s = stored_readings(self.store, self.epoch, schedule), time.monotonic()
        patience_s = PATIENCE_S if sending.acknowledged == len(schedule) else 0
        while stored < schedule.readings and time.monotonic() < moved_s + patience_s:
            self.progress("Decrypting", stored / schedule.readings)
            await asyncio.sleep(BEAT_S)
            if stored < (stored := stored_readings(self.store, self.epoch, schedule)):
                moved_s = time.monotonic()
            sample(sending)
        sample(sending)
        counts = Counts.of(self.store).since(before)
        if stored == schedule.readings:
            await self._probe(PATIENCE_S)  # The store learns when a commit ended from the next.
        totals = check_totals(self.store, self.epoch, schedule, frames.values_wh, sending)
        return Outcome(schedule, sending, totals, counts, samples)
