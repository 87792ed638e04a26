from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from hushgrid_meter.profiles import Profiles
from hushgrid_meter.readings import Block
from hushgrid_protocol.errors import InputError, InvalidMessage
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.profile import Centres, decode_label, decode_profile, slots_per_day
from hushgrid_protocol.settings import Settings

EXACT = Noise(mechanism="none")
LONDON = ZoneInfo("Europe/London")
DAY_S = 86_400
DAY_AND_NIGHT = Centres.of(3, [[0] * 24 + [1] * 24, [1] * 24 + [0] * 24])


def profiles(share="profile", noises=(EXACT,), interval_s=900):
    settings = Settings(interval_s=interval_s, sigma_s=DAY_S, timezone=LONDON.key)
    return Profiles(settings, noises, share)


def readings(start, days, wh=lambda clock: 100, rows=1, step_s=900):
    start_s = int(datetime.fromisoformat(start).replace(tzinfo=LONDON).timestamp())
    starts_s = range(start_s, start_s + int(days * DAY_S), step_s)
    values = [wh(datetime.fromtimestamp(time_s, LONDON)) for time_s in starts_s]
    net = np.tile([value or 0 for value in values], (rows, 1))
    present = np.tile([value is not None for value in values], (rows, 1))
    return Block(start_s, step_s, net.clip(0), (-net).clip(0), present)


def everything(channel, *blocks):
    shared = [*map(channel.add, blocks), channel.close()]
    return [report for each in shared for report in each.profiles + each.labels]


def by_hour(clock):
    return 10 * clock.hour - 50


def test_a_week_gives_its_half_hour_sums_as_soon_as_it_ends():
    block = readings("2024-06-03", 7, by_hour)
    [report] = profiles().add(block).profiles
    profile = decode_profile(report.slots, 900, EXACT)
    assert (len(report.slots), report.stamp_s, profile.days) == (49, block.end_s - 900, 7)
    assert profile.sums_wh.tolist() == [14 * (10 * (slot // 2) - 50) for slot in range(48)]


@pytest.mark.parametrize(("monday", "hours"), [("2024-03-25", 167), ("2024-10-21", 169)])
def test_a_change_of_clocks_leaves_the_shape_alone(monday, hours):
    [usual] = everything(profiles(), readings("2024-06-03", 7, by_hour))
    [report] = profiles().add(readings(monday, hours / 24, by_hour)).profiles
    assert report.slots == usual.slots


@pytest.mark.parametrize(
    ("start", "days", "expected"),
    [
        ("2024-06-05", 7, [5, 2]),
        ("2024-06-05", 1, [1]),
        ("2024-06-09T12:00", 1, [1]),  # Sunday's half is carried into the next week.
        ("2024-03-31", 23 / 24, [1]),
        ("2024-06-05", 0.25, []),
    ],
)
def test_short_runs_still_give_profiles(start, days, expected):
    reports = everything(profiles(), readings(start, days))
    assert [decode_profile(report.slots, 900, EXACT).days for report in reports] == expected
    assert all(len(set(report.slots[1:])) == 1 for report in reports)


def test_gaps_make_no_dents_and_silent_meters_no_profile():
    block = readings("2024-06-03", 7, lambda t: None if t.day < 6 and t.hour > 20 else 100, rows=2)
    block.present[1] = block.import_wh[1] = 0
    [report] = everything(profiles(noises=[EXACT] * 2), block)
    assert (report.row, set(report.slots[1:])) == (0, {1400})


def test_a_week_that_ends_between_blocks_is_not_mixed_with_the_next():
    reports = everything(profiles(), readings("2024-06-03", 2), readings("2024-06-20", 1))
    assert [report.slots[1] for report in reports] == [400, 200]


@given(st.lists(st.integers(0, 20 * 24), max_size=6), st.sampled_from(["profile", "label"]))
def test_restarts_and_repeated_blocks_change_nothing(cuts, share):
    block = readings("2024-10-17", 20, lambda t: t.day * t.hour % 97, step_s=3600)
    centres = Centres.of(1, np.eye(24))
    whole, channel = (profiles(share, interval_s=3600) for _ in range(2))
    whole.adopt(centres)
    channel.adopt(centres)
    reports = []
    for cut in sorted(cuts):
        shared = channel.add(block.between(block.start_s, block.start_s + cut * 3600))
        reports += shared.profiles + shared.labels
        state, channel = channel.to_bytes(), profiles(share, interval_s=3600)
        channel.restore(state)
    reports += everything(channel, block)
    assert reports == everything(whole, block)
    assert len(reports) == 4 and everything(channel, block) == []


def test_each_row_gets_its_own_full_noise():
    noises = [Noise(trust="distributed"), Noise(epsilon=1, mechanism="gaussian")] * 1000
    reports = everything(profiles(noises=noises), readings("2024-06-03", 1, rows=2000))
    errors = np.array([report.slots[1:] for report in sorted(reports)]) - 200
    assert errors[0::2].std() == pytest.approx(125 * 2**0.5, rel=0.04)
    assert errors[1::2].std() == pytest.approx(250 * 2**0.5, rel=0.04)


@pytest.mark.parametrize(("minutes", "slots"), [(1, 48), (20, 36), (45, 32), (60, 24), (1440, 1)])
def test_longer_intervals_have_fewer_slots(minutes, slots):
    block = readings("2024-01-01", 1, step_s=60 * minutes)
    [report] = everything(profiles(interval_s=60 * minutes), block)
    assert len(report.slots) - 1 == slots_per_day(60 * minutes) == slots
    assert sum(report.slots[1:]) == block.net_wh.sum()


def test_labels_wait_for_centres_and_come_once_a_week():
    channel = profiles("label", [Noise()] * 1000)
    block = readings("2024-06-03", 18, lambda t: 300 if t.hour < 12 else 100, rows=1000)
    assert everything(channel, block.between(0, block.start_s + 9 * DAY_S)) == []
    channel.adopt(DAY_AND_NIGHT)
    channel.adopt(Centres.of(2, np.eye(48)))  # Older.
    channel.adopt(Centres.of(4, np.eye(24)))  # For another τ.
    first = [decode_label(report.slots) for report in channel.close().labels]
    assert len(first) == 1000 and first.count((3, 1)) > 990
    assert channel.add(block).labels == []
    assert len(channel.close().labels) == 1000


def test_no_readings_make_a_label_certain():
    channel = profiles("label", [Noise()] * 20_000, interval_s=DAY_S // 2)
    channel.adopt(Centres.of(1, [[1, 0]] + [[-1, 0]] * 63))
    reports = everything(channel, readings("2024-01-01", 1, lambda t: 2**60, 20_000, DAY_S // 2))
    others = np.mean([report.slots[1] > 0 for report in reports])
    assert others == pytest.approx(63 / (np.exp(8) + 63), abs=0.007)


def test_a_meter_that_has_not_opted_in_keeps_and_sends_nothing():
    channel = profiles("none")
    empty = channel.to_bytes()
    channel.adopt(DAY_AND_NIGHT)
    assert everything(channel, readings("2024-06-03", 8)) == []
    assert channel.to_bytes() == empty


def test_a_fleet_may_grow_between_restarts_but_not_shrink():
    before, after = profiles(noises=[EXACT] * 2), profiles(noises=[EXACT] * 3)
    before.add(readings("2024-06-03", 1, rows=2))
    after.restore(before.to_bytes())
    reports = everything(after, readings("2024-06-04", 1, rows=3))
    assert [report.slots[1] for report in reports] == [400, 400, 200]
    with pytest.raises(InputError, match="3 meters, not 2"):
        before.restore(after.to_bytes())


def test_state_of_format_1_opens():
    header = "01 01000000 01 00000000 0004e06500000000 00000000000000c0"
    channel = profiles(interval_s=DAY_S)
    channel.restore(bytes.fromhex(header + "3930000000000000 80510100"))
    assert [report.slots for report in channel.close().profiles] == [(DAY_S, 12_345)]


@given(st.integers(0, 2000), st.binary(min_size=1, max_size=4))
def test_damaged_state_is_refused_or_harmless(place, junk):
    channel = profiles("label")
    channel.adopt(DAY_AND_NIGHT)
    state = channel.to_bytes()
    place %= len(state)
    with pytest.raises(InputError):
        channel.restore(state[:place])
    try:
        channel.restore(state[:place] + junk + state[place + len(junk) :])
    except InputError as error:
        assert "stored profile" in str(error)


@pytest.mark.parametrize("slots", [[], [1] * 48, [0] * 49, [-5] * 49, [1800] + [10**9] * 48])
def test_nonsense_is_not_a_profile(slots):
    with pytest.raises(InvalidMessage):
        decode_profile(slots, 900, Noise())


@pytest.mark.parametrize("slots", [[], [1], [1, 2, 3], [-1, 0], [1, 64], [1, -1]])
def test_nonsense_is_not_a_label(slots):
    with pytest.raises(InvalidMessage):
        decode_label(slots)


@pytest.mark.parametrize(
    "shapes", [[], [[]], [[2]], [[0.5]], [[float("nan")]], [[1], [1, 0]], [[1]] * 65, np.eye(49)]
)
def test_centres_are_bounded_unit_shapes(shapes):
    with pytest.raises(ValidationError):
        Centres(version=1, shapes=[list(shape) for shape in shapes])
