"""When a window is released, held or suppressed, and what becomes of each reading."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushgrid.provisioning.enrolment import Candidate, enroll, revoke
from hushgrid_aggregator.checkpoint import checkpoint_file
from hushgrid_aggregator.restore import mark_restored
from hushgrid_aggregator.windows import Closed
from hushgrid_operator.store import exports
from hushgrid_protocol.bulletins import decode_bulletin
from hushgrid_protocol.errors import InputError, Reason
from hushgrid_protocol.frames import read_header
from hushgrid_protocol.mechanism import Noise
from world import HOUR, START, World, energy_wh

END = START + 2 * HOUR
SENT = END + 600  # Every group's fixed offset has passed.


def frames_of(*meters):
    return lambda m: "/frames/" in m.topic and read_header(m.payload).meter in meters


def true_wh(*meters):
    return sum(energy_wh(meter, t) for meter in meters for t in (START, START + HOUR))


@pytest.fixture
def world(tmp_path):
    with World(tmp_path, end_s=END) as world:
        world.run_until(START)
        yield world


def test_a_full_window_is_released_at_once(world):
    world.run_until(SENT)

    [window] = world.windows()
    assert (window.meters, window.readings, window.energy_wh) == (4, 8, true_wh(1, 2, 3, 4))


def test_a_window_waits_out_the_grace_period_and_is_never_released_again(world):
    world.run_until(SENT, lose=frames_of(4))
    world.run_until(SENT + 800, lose=frames_of(4))
    assert world.windows() == []

    world.run_until(SENT + 950, lose=frames_of(4))
    world.aggregator.restart()
    world.run_until(SENT + 2000)
    world.run_until(SENT + 100 * HOUR)

    [window] = world.windows()
    assert (window.meters, window.energy_wh, window.delivered) == (3, true_wh(1, 2, 3), b"\x07")
    assert world.aggregator.core.tally.late == 2
    assert world.fleet.core.outbox.backlog() == 0


def test_a_partial_meter_is_included_but_does_not_count_towards_alpha(tmp_path):
    with World(tmp_path, end_s=END, absent={(4, START)}) as world:
        world.run_until(SENT)
        world.run_until(SENT + HOUR)

        [window] = world.windows()
        assert (window.meters, window.readings) == (3, 7)
        assert window.energy_wh == true_wh(1, 2, 3, 4) - energy_wh(4, START)


def test_below_alpha_a_window_is_held_and_then_suppressed_without_its_sum(tmp_path):
    with World(tmp_path, end_s=END, absent={(3, START), (4, START)}) as world:
        world.run_until(SENT)
        world.run_until(END + 71 * HOUR)
        assert (world.windows(), world.aggregator.core.tally.pending) == ([], 6)

        world.run_until(END + 72 * HOUR)

        [window] = world.windows()
        assert (window.status, window.meters, window.energy_wh) == ("suppressed", 2, None)
        posted = [m.payload[2:-64] for m in world.wire if "bulletins" in m.topic]
        assert {r.ciphertext for body in posted for r in decode_bulletin(body).releases} == {b""}


def test_a_held_window_is_released_when_the_missing_meters_come_back(world):
    world.run_until(SENT, lose=frames_of(3, 4))
    world.run_until(SENT + 24 * HOUR)

    assert [window.energy_wh for window in world.windows()] == [true_wh(1, 2, 3, 4)]


def test_a_full_group_smaller_than_alpha_is_never_released(tmp_path):
    with World(tmp_path, 2, end_s=END) as world:
        world.run_until(SENT)
        world.run_until(SENT + 100 * HOUR)

        assert [window.status for window in world.windows()] == ["suppressed"]


def test_the_aggregators_own_outage_makes_nobody_late(world):
    world.run_until(SENT, lose=frames_of(4))
    world.aggregator.restart()
    world.aggregator.core.reconnected(SENT + 5 * HOUR)

    world.run_until(SENT + 5 * HOUR, lose=frames_of(4))
    world.run_until(SENT + 5 * HOUR + 120)

    assert [window.meters for window in world.windows()] == [4]


def test_a_clock_far_ahead_opens_and_closes_nothing(tmp_path):
    with World(tmp_path, end_s=START + 500 * HOUR) as world:
        world.fleet.set_clock(1000 * HOUR)
        for _ in range(5):
            world.run_until(world.now_s)

        tally = world.aggregator.core.tally
        assert sum(tally.readings.values()) == 0
        assert tally.dropped[Reason.EARLY] > 0


def test_a_live_meter_sends_at_a_fixed_offset_and_repeats_the_same_bytes(tmp_path):
    with World(tmp_path, noise=Noise()) as world:
        world.run_until(START + HOUR)
        assert world.frames() == []

        world.run_until(START + HOUR + 120, lose=frames_of(1, 2, 3, 4))

        assert len(world.frames()) > len(set(world.frames())) == 4


def test_a_meter_that_is_behind_packs_its_readings_into_one_frame(tmp_path):
    with World(tmp_path) as world:
        world.run_until(START)
        for hours in range(1, 21):
            world.run_until(START + hours * HOUR + 600, lose=frames_of(1))
        world.run_until(START + 20 * HOUR + 900)

        own = [h.ciphertexts for h in map(read_header, world.frames()) if h.meter == 1]
        assert max(own) == 19


def test_a_swapped_meter_closes_its_account_where_the_new_one_opens(tmp_path):
    end_s = START + 40 * HOUR
    with World(tmp_path, end_s=end_s) as world:
        for hours in range(1, 42):
            world.run_until(START + hours * HOUR + 600)
            if hours == 19:
                with world.provisioning():
                    swap_s = enroll(world.site, [Candidate("m2")], replace=True).terms.start_s

        billed = sum(row[3] for row in exports.bills_table(world.store)[1] if row[0] == "m2")
        hours = range(START, end_s, HOUR)
        assert billed == sum(energy_wh(2 if t < swap_s else 5, t) for t in hours)
        assert [window.meters for window in world.windows()] == [4] * 20


def test_a_revoked_meters_later_readings_reach_no_sum(tmp_path):
    with World(tmp_path) as world:
        world.run_until(SENT)
        with world.provisioning():
            from_s = revoke(world.site, ["m4"]).terms.start_s
        world.run_until(from_s + 2 * HOUR + 600)
        world.run_until(from_s + 2 * HOUR + 900)

        assert world.windows()[-1].energy_wh == sum(
            energy_wh(meter, t) for meter in (1, 2, 3) for t in (from_s, from_s + HOUR)
        )
        assert world.fleet.core.outbox.backlog() == 0


def test_lost_state_is_refused_until_restored_and_then_releases_nothing_twice(tmp_path):
    with World(tmp_path) as world:
        world.run_until(SENT, lose=frames_of(4))
        world.run_until(SENT + 1000, lose=frames_of(4))
        world.aggregator.core.close()
        checkpoint_file(world.site.aggregator, 0).unlink()
        with pytest.raises(InputError, match="hushgrid restore"):
            world.aggregator.open_core()

        mark_restored(world.site.aggregator, 0)
        world.aggregator.restart()
        world.aggregator.inbox = world.frames()
        world.run_until(SENT + 1100)
        world.run_until(START + 6 * HOUR + 600)
        world.run_until(START + 6 * HOUR + 900)

        assert [(w.start_s, w.meters) for w in world.windows()] == [
            (START, 3),
            (START + 4 * HOUR, 4),
        ]
        assert world.aggregator.core.tally.released == 8


@given(st.lists(st.tuples(st.integers(0, 80), st.integers(-5, 80))))
def test_a_closed_window_stays_closed_and_only_expiry_closes_others(closings):
    closed, truth, expiry = Closed(), set(), 0
    for index, expired in closings:
        closed = closed.including(index, expired)
        truth.add(index)
        expiry = max(expiry, expired)

        assert truth <= {i for i in range(90) if closed.holds(i)} <= truth | set(range(expiry))
