"""The real cores under loss, repeats, reordering, replay, wrong clocks, changes and crashes.

HUSHGRID_TEST_SEEDS=1000 runs that many seeds. A failing test's name holds its seed.
"""

import itertools
import os
import random
from collections import Counter
from contextlib import ExitStack
from unittest import mock

import numpy as np
import pytest

from hushgrid.provisioning.enrolment import Candidate, enroll, revoke
from hushgrid_aggregator.core import Aggregator
from hushgrid_meter.core import Meters
from hushgrid_operator.store import Store, exports
from hushgrid_operator.store.windows import tallies
from hushgrid_protocol.frames import Channel
from hushgrid_protocol.storage import Database
from world import HOUR, START, World, energy_wh

SEEDS = range(int(os.environ.get("HUSHGRID_TEST_SEEDS", "40")))
END = START + 20 * HOUR


class Crash(Exception):
    pass


class Storm:
    """Runs a world. `crashes` is asked before and after each commit whether the process dies."""

    def __init__(self, world, rng, crashes):
        self.world, self.rng, self.crashes = world, rng, crashes
        self.loss, self.delayed, self.offline = 0.0, [], set()

    def _crashing(self, commit):
        def crashing(*arguments):
            if self.crashes():
                raise Crash
            result = commit(*arguments)
            if self.crashes():
                raise Crash
            return result

        return crashing

    def round(self):
        world, rng = self.world, self.rng
        messages, self.delayed = self.delayed, []
        for name, party in reversed(world.parties.items()):
            if name in self.offline:
                party.inbox.clear()
            try:
                with ExitStack() as patches:
                    for owner, commit in ((Database, "_commit"), (Store, "record")):
                        crashing = self._crashing(getattr(owner, commit))
                        patches.enter_context(mock.patch.object(owner, commit, crashing))
                    sent = party.step(world.now_s)
            except Crash:
                party.restart()
                continue
            world.wire += sent
            messages += [] if name in self.offline else sent
            if world.wire and rng.random() < self.loss:
                messages.append(rng.choice(world.wire))
            if self.loss:
                rng.shuffle(messages)
            while messages:
                message, fate = messages.pop(0), rng.random()
                if self.loss <= fate < 3 * self.loss:
                    self.delayed.append(message)
                if fate >= 2 * self.loss:
                    world.deliver(message)
        self.check_balance()

    def counts(self):
        meters = self.world.cores(Meters)
        sent = sum(int(core.recorder.sent[:, Channel.LOAD].sum()) for core in meters)
        dropped = sum(core.outbox.dropped() for core in meters)
        fates = Counter()
        for core in self.world.cores(Aggregator):
            fates.update(core.tally.readings)
        return sent - dropped, sum(core.outbox.backlog() for core in meters), fates

    def check_balance(self):
        """A reading stays in its outbox until it is acknowledged, so it may be in both places."""
        sent, backlog, fates = self.counts()
        assert sent - backlog <= fates.total() <= sent

    def calm(self):
        """End the faults, and run until every reading has met its fate."""
        world = self.world
        self.loss, self.offline, self.crashes = 0.0, set(), lambda: False
        for party in world.parties.values():
            party.set_clock(0)
        world.now_s = max(world.now_s, END + HOUR)
        for _ in range(200):
            self.round()
            if all(core.finished for core in world.cores(Meters)):
                break
            world.now_s += 70
        else:
            pytest.fail("the meters never emptied their outboxes")
        for _ in range(2):
            world.run_until(world.now_s + world.settings.max_lateness_s + 9 * HOUR)


def contents(window, members, noisy, step_s):
    """Find the readings whose sum a release is: all of each complete meter, and a run of others."""
    bits = np.unpackbits(np.frombuffer(window.delivered, np.uint8), bitorder="little")
    assert bits.sum() == window.meters
    choices = []
    for meter, complete in zip(members, bits, strict=False):
        every = [(meter, t) for t in range(window.start_s, window.end_s, step_s)]
        sent = [reading for reading in every if reading in noisy]
        runs = [sent[a:b] for a, b in itertools.combinations(range(len(sent) + 1), 2)]
        choices.append([every] if complete else [[], *(run for run in runs if run != every)])
    for choice in itertools.product(*choices):
        readings = list(itertools.chain(*choice))
        if (len(readings), sum(noisy[r] for r in readings)) == (window.readings, window.energy_wh):
            return readings
    pytest.fail(f"no readings of its members add up to {window}")


def check_outcome(storm):
    world = storm.world
    sent, backlog, fates = storm.counts()
    assert (backlog, fates["pending"]) == (0, 0)
    assert fates.total() == sent
    stored = Counter()
    for tally in tallies(world.store):
        stored.update(tally.readings)
    assert stored == fates

    values = world.noisy_readings()
    assert all(len(drawn) == 1 for drawn in values.values()), "a reading was noised twice"
    noisy = {reading: drawn.pop() for reading, drawn in values.items()}
    epochs, released, by_status = world.site.epochs(), Counter(), Counter()
    for window in world.windows():
        by_status[window.status] += window.readings
        assert (window.status == "released") == (window.meters >= world.settings.alpha)
        if window.status == "released":
            epoch = epochs[window.epoch - 1]
            members = epoch.numbers[epoch.span(window.group)].tolist()
            released.update(contents(window, members, noisy, world.settings.interval_s))
    assert max(released.values(), default=1) == 1, "a reading was released twice"
    assert by_status == Counter(released=fates["released"], suppressed=fates["suppressed"])
    return fates


def check_bills(world, names):
    billed = Counter()
    for name, _, _, import_wh, *_ in exports.bills_table(world.store)[1]:
        billed[name] += import_wh
    for name in names:
        readings = {(int(name[1:]), t) for t in range(START, END, HOUR)} - world.absent
        assert billed[name] == sum(energy_wh(*reading) for reading in readings)


def change_something(world, rng, untouched):
    """Start a new epoch, sometimes with so little notice that a shard is already past it."""
    site = world.site
    with world.provisioning(behind_s=rng.choice([0, 0, 4 * HOUR])):
        match rng.choice(["enroll", "revoke", "swap", "sigma", "shards", "key"]):
            case "enroll":
                enroll(site, [Candidate(f"new{rng.random()}") for _ in range(rng.randint(1, 3))])
            case "revoke":
                revoke(site, [untouched.pop()])
            case "swap":
                enroll(site, [Candidate(untouched.pop())], replace=True)
            case setting:
                change = {
                    "sigma": lambda: {"sigma_s": rng.randint(1, 3) * HOUR},
                    "shards": lambda: {"shards": rng.randint(1, 3)},
                    "key": lambda: {"paillier": site.operator.make_keys(2048).paillier},
                }[setting]()
                site.publish(site.next_terms(**change), site.epochs()[-1].members())
                world.add_shards(change.get("shards", 1))


@pytest.mark.parametrize("seed", SEEDS)
def test_every_reading_is_accounted_for_whatever_happens(tmp_path, seed):
    rng = random.Random(seed)
    random.seed(seed)  # The jitter of resends.
    meters = rng.randint(4, 8)
    absent = {(rng.randint(1, meters), rng.randrange(START, END, HOUR)) for _ in range(3)}
    chosen = {
        "noise": {},
        "max_lateness_s": rng.choice([3, 72]) * HOUR,
        "shards": rng.randint(1, 2),
    }
    with World(tmp_path, meters, end_s=END, absent=absent, **chosen) as world:
        untouched = [f"m{number}" for number in range(1, meters + 1)]
        lone = world.add_lone_meter(f"m{meters + 1}")
        crash_rate, changes = rng.choice([0, 0.02, 0.1]), rng.sample(range(30), rng.randint(0, 3))
        storm = Storm(world, rng, lambda: rng.random() < crash_rate)
        storm.loss = rng.choice([0, 0.05, 0.15])
        for turn in itertools.count():
            if world.now_s >= END:
                break
            if turn in changes:
                change_something(world, rng, untouched)
            if rng.random() < 0.1:
                lone.set_clock(rng.choice([0, 30, -HOUR, 2 * HOUR, -900 * HOUR, 900 * HOUR]))
            if rng.random() < 0.15:
                storm.offline = set(rng.sample(list(world.parties), rng.randint(0, 2)))
            storm.round()
            world.now_s += rng.choice([5, 70, 1_000, HOUR])
        storm.calm()

        check_outcome(storm)
        check_bills(world, [*untouched, f"m{meters + 1}"])


@pytest.mark.parametrize("first", range(4))
def test_a_crash_at_any_commit_of_a_simulated_run_changes_nothing(tmp_path, first):
    for point in itertools.count(first, 4):
        asked = itertools.count()
        with World(tmp_path / str(point), end_s=END, speed=5 * HOUR, noise={}) as world:
            storm = Storm(world, random.Random(0), lambda: next(asked) == point)  # noqa: B023
            while len(world.windows()) < 10 or world.aggregator.core.courier.backlog:
                storm.round()
                world.now_s += 4
                assert world.now_s < START + 400
            storm.calm()

            assert check_outcome(storm)["released"] == 4 * 20
            check_bills(world, ["m1", "m2", "m3", "m4"])
        if next(asked) <= point:
            assert point > 20
            return
