"""The aggregator holds a group's frames until it answers them. That must change no result."""

import random

import pytest

from hushgrid_aggregator import core, intake
from hushgrid_meter.core import Tuning
from hushgrid_protocol.envelopes import Kind
from hushgrid_protocol.frames import Channel, read_header
from system import test_faults
from world import HOUR, START, World

GROUPS, SIZE = 6, 5


@pytest.fixture(autouse=True)
def busy(monkeypatch):
    """As under load, no lane is answered before it needs to be."""
    monkeypatch.setattr(core, "_SPARE_LANES", 0)
    monkeypatch.setattr(core, "_SPARE_LANES_IF_IDLE", 0)


@pytest.fixture
def world(tmp_path):
    """Each meter has sent one whole window in one frame, and none has arrived."""
    with World(tmp_path, GROUPS * SIZE, alpha=4, sigma_s=HOUR) as world:
        world.run_until(START + HOUR + 600, lose=lambda message: True)
        by_meter = {read_header(frame).meter: frame for frame in world.frames(Channel.LOAD)}
        world.sent = [by_meter[meter] for meter in sorted(by_meter)]
        yield world


def acks_after(world, frames, wait_s=0.0):
    world.now_s += wait_s
    world.aggregator.inbox = list(frames)
    return sum(m.payload[1] == Kind.ACK for m in world.aggregator.step(world.now_s))


def test_a_window_is_released_in_the_step_that_fills_it_with_one_acknowledgement(world):
    order = random.Random(1).sample(range(GROUPS * SIZE), GROUPS * SIZE)
    missing = [SIZE] * GROUPS
    for index in order:
        missing[index // SIZE] -= 1

        assert acks_after(world, [world.sent[index]]) == (missing[index // SIZE] == 0)
        assert world.aggregator.core.tally.released == SIZE * missing.count(0)


def test_a_lone_frame_is_stored_and_answered_before_its_meter_would_resend(world):
    assert acks_after(world, world.sent[:1]) == 0
    assert acks_after(world, [], wait_s=0.7 * Tuning().resend_s) == 1
    world.aggregator.restart()
    assert world.aggregator.core.tally.pending == 1

    assert acks_after(world, world.sent[1:SIZE]) == 1
    assert world.aggregator.core.tally.released == SIZE


def test_held_frames_are_not_acknowledged_so_a_crash_loses_none(world):
    assert acks_after(world, world.sent[: SIZE - 1]) == 0
    world.aggregator.restart()
    acks_after(world, world.sent[:SIZE])

    tally = world.aggregator.core.tally
    assert (tally.released, tally.dropped) == (SIZE, {})


def test_what_is_held_is_bounded(world, monkeypatch):
    monkeypatch.setattr(intake, "MAX_HELD_BYTES", 2 * len(world.sent[0]))

    assert acks_after(world, world.sent[::SIZE]) == GROUPS - 2


def test_a_frame_held_when_the_grace_period_ends_is_not_late(tmp_path):
    with World(tmp_path, 10, alpha=8, sigma_s=HOUR) as world:
        world.run_until(START + HOUR + 600, lose=lambda message: True)
        frames = list(set(world.frames()))
        acks_after(world, frames[:8])
        acks_after(world, [], wait_s=2)
        acks_after(world, frames[8:9], wait_s=world.settings.grace_s - 0.5)
        assert world.aggregator.core.tally.pending == 8

        acks_after(world, [], wait_s=0.5)
        assert world.aggregator.core.tally.released == 9


@pytest.mark.parametrize("seed", range(5))
def test_every_reading_is_accounted_for_when_all_lanes_are_held(tmp_path, seed):
    test_faults.test_every_reading_is_accounted_for_whatever_happens(tmp_path, seed)
