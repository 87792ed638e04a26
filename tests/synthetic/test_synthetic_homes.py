import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushgrid_meter.sources.synthetic import SyntheticHomes
from hushgrid_meter.sources.synthetic.households import EQUIPMENT, KINDS
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import DAY_S, HOUR_S, WEEK_S, parse_time_s

# Nine days in which London's clocks go back.
AUTUMN_S = parse_time_s("2024-10-21T23:00Z")
FLEET = SyntheticHomes(60, None, 3, "Europe/London", AUTUMN_S)
MINUTES = FLEET.read(AUTUMN_S, AUTUMN_S + 9 * DAY_S, 60)


def week_w(homes, day, appliances):
    return homes.power_w(parse_time_s(day), parse_time_s(day) + WEEK_S, appliances)


@given(
    rows=st.lists(st.integers(0, 59), min_size=1, max_size=30),
    minutes=st.sampled_from([1, 5, 15, 60]),
    hour=st.integers(0, 7 * 24),
    steps=st.integers(1, 48),
)
def test_readings_do_not_depend_on_the_fleet_span_or_step(rows, minutes, hour, steps):
    start_s = AUTUMN_S + hour * HOUR_S
    end_s = start_s + steps * minutes * 60
    others = SyntheticHomes(1000, 30, 3, "Europe/London", AUTUMN_S - DAY_S).subset(rows)

    block = others.read(start_s, end_s, minutes * 60)

    whole = MINUTES.between(start_s, end_s)
    assert others.meters == [FLEET.meters[row] for row in rows]
    for got, fine in ((block.import_wh, whole.import_wh), (block.export_wh, whole.export_wh)):
        assert np.array_equal(got, fine[rows].reshape(len(rows), steps, minutes).sum(2))


def test_every_quarter_hour_of_a_clock_change_reads_alone_as_it_does_in_the_whole():
    for start_s in range(AUTUMN_S + 5 * DAY_S - 3 * HOUR_S, AUTUMN_S + 6 * DAY_S, 900):
        alone = FLEET.read(start_s, start_s + 900, 60)
        assert np.array_equal(alone.net_wh, MINUTES.between(start_s, start_s + 900).net_wh)


def test_appliances_add_up_to_the_readings():
    parts_w = [FLEET.power_w(MINUTES.start_s, MINUTES.end_s, [name]) for name in EQUIPMENT]

    error_wh = MINUTES.net_wh - np.sum(parts_w, axis=0, dtype=float) / 60
    assert np.abs(error_wh).max() < 1.001
    assert abs(error_wh.mean()) < 0.005


def test_only_owners_run_an_appliance_and_only_solar_homes_export():
    for name in ("dishwasher", "electric_vehicle", "refrigerator"):
        used = FLEET.power_w(MINUTES.start_s, MINUTES.end_s, [name]).any(axis=1)
        assert used.any() and np.array_equal(used, FLEET.owns(name))
    assert np.array_equal(MINUTES.export_wh.any(axis=1), FLEET.owns("solar"))
    assert set(FLEET.kinds) == {kind.name for kind in KINDS}


def test_homes_start_on_a_local_monday_and_are_absent_outside_their_days():
    homes = SyntheticHomes(2, 1, timezone="Europe/Zurich")
    start_s = parse_time_s("2025-04-07T00:00+02:00")

    block = homes.read(start_s - HOUR_S, start_s + DAY_S + HOUR_S, HOUR_S)

    assert homes.meters == ["home-0001", "home-0002"]
    assert homes.spans_s.tolist() == [[start_s, start_s + DAY_S]] * 2
    assert block.present[0].tolist() == [False] + [True] * 24 + [False]
    assert np.array_equal(block.import_wh + block.export_wh > 0, block.present)
    assert not homes.read(0, HOUR_S, 900).present.any()


def test_a_day_when_the_clocks_go_back_has_25_hours():
    homes = SyntheticHomes(1, 1, 0, "Europe/London", parse_time_s("2024-10-26T23:00Z"))
    assert homes.end_s - homes.start_s == 25 * HOUR_S


def test_seeds_give_different_homes():
    first, second = (week_w(SyntheticHomes(3, seed=s), "2025-01-06", EQUIPMENT) for s in (1, 2))
    assert (first != second).mean() > 0.9


@pytest.mark.parametrize(
    ("zone", "winter", "summer"),
    [("Europe/Rome", "2030-01-14", "2030-07-15"), ("Australia/Sydney", "2030-07-15", "2030-01-14")],
)
def test_seasons_follow_the_hemisphere(zone, winter, summer):
    homes = SyntheticHomes(60, None, timezone=zone)

    def use(day, name):
        return abs(week_w(homes, day, [name]).mean())

    assert use(winter, "furnace") > 5 * use(summer, "furnace")
    assert use(summer, "air_conditioner") > 5 * use(winter, "air_conditioner")
    assert use(summer, "solar") > 1.5 * use(winter, "solar")


def test_people_cook_by_the_local_clock():
    homes = SyntheticHomes(100, timezone="Asia/Kolkata")
    stove_w = homes.power_w(homes.start_s, homes.end_s, ["stove"]).reshape(-1, 24, 60).mean((0, 2))
    assert stove_w.argmax() in (18, 19)
    assert not stove_w[3:10].any()


def test_a_large_fleet_needs_little_memory_beyond_its_readings():
    homes = SyntheticHomes(100_000, None)
    tracemalloc.start()
    block = homes.read(1_800_000_000, 1_800_000_900, 900)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert block.present.all()
    assert peak < 30e6


def test_a_meter_can_import_it():
    code = "import sys, hushgrid_meter.sources.synthetic; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"scipy", "polars", "sklearn"} & set(loaded)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [((0, 7), "0 synthetic homes"), ((5, 0), "0 days"), ((5, 7, 0, "Mars/Olympus"), "time zone")],
)
def test_impossible_fleets_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        SyntheticHomes(*arguments)
