"""Schedules, the ramp's search, and the verdict on which part was the limit."""

from collections import Counter
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushgrid.commands.loadtest import LoadOptions
from hushgrid.loadtest.generator import Sending
from hushgrid.loadtest.limits import find_limit
from hushgrid.loadtest.outcome import STAGES, Counts, Outcome, Sample, Totals, percentiles_ms
from hushgrid.loadtest.processes import Usage
from hushgrid.loadtest.schedule import Load, make_schedule
from hushgrid.loadtest.target import create_site
from hushgrid_protocol.settings import Settings

SETTINGS = Settings(alpha=4, key_bits=2048, allow_weak_privacy=True)


@pytest.fixture(scope="module")
def epoch(tmp_path_factory):
    return create_site(tmp_path_factory.mktemp("site"), SETTINGS, 23, 1).epochs()[-1]


@given(st.integers(1, 200), st.integers(1, 4), st.integers(1, 3), st.booleans())
def test_a_schedule_fills_whole_windows_in_each_meters_order(epoch, frames, per_frame, k, mix):
    load = Load(frames, 10, per_frame, "random" if mix else "group")
    schedule = make_schedule(load, epoch, 600, k)

    reached, windows = dict.fromkeys(range(23), 600), Counter()
    for position, first in zip(schedule.positions, schedule.intervals, strict=True):
        assert first == reached[position]
        reached[position] += per_frame
        windows.update((epoch.groups[position], t // k) for t in range(first, first + per_frame))
    assert all(count == k * epoch.sizes[group] for (group, _), count in windows.items())
    assert frames <= len(schedule) <= frames + k * epoch.sizes.max()
    assert max(reached.values()) == schedule.stop
    assert schedule.due_s[-1] == (len(schedule) - 1) / 10


@pytest.mark.parametrize("capacity", [700, 2_000, 3_100, 90_000])
def test_a_ramp_ends_within_a_tenth_of_the_capacity(capacity):
    loads, passed = LoadOptions(shape="ramp").plan().loads(100, SETTINGS), []
    rate = next(loads).rate
    with suppress(StopIteration):
        while True:
            passed += [rate] * (rate <= capacity)
            rate = loads.send(rate <= capacity).rate

    assert capacity / 1.1 <= max(passed) <= capacity


def test_a_long_outage_is_split_into_frames_that_the_wire_allows():
    [load] = LoadOptions(shape="catch-up", outage="3d").plan().loads(100, SETTINGS)

    assert (load.frames, load.per_frame) == (200, 144)


def test_percentiles_do_not_average_away_the_slowest():
    assert percentiles_ms(np.array([0.001] * 199 + [5.0])) == {
        "p50": 1, "p99": 1, "p999": 5000, "max": 5000,
    }  # fmt: skip


@pytest.mark.parametrize(
    ("slow_stage", "broker_s", "sending", "part"),
    [
        (None, 0.1, {}, None),
        ("generator", 0.1, {}, "generator"),
        ("generator", 0.1, {"blocked_s": 1.0}, "broker"),
        ("delivery", 0.9, {}, "broker"),
        ("delivery", 0.1, {"resent": 50}, "broker"),
        ("delivery", 0.1, {}, "aggregator"),
        ("delivery", None, {}, "unknown"),
        ("release", 0.1, {}, "aggregator"),
        ("operator", 0.1, {}, "operator"),
    ],
)
def test_the_limit_is_where_the_slow_totals_waited(epoch, slow_stage, broker_s, sending, part):
    times_s = np.cumsum([[0, *(1 if s == slow_stage else 0.001 for s in STAGES)]] * 10, axis=1)
    cpu_s = {"broker": broker_s, "aggregator 0": 0.5, "aggregator 1": 0.5, "operator": 0.3}
    used = {name: Usage(own, 1) for name, own in cpu_s.items() if own}
    outcome = Outcome(
        make_schedule(Load(23, 100), epoch, 0, 1),
        replace(Sending(0, np.zeros(23)), **sending),
        Totals(10, 0, times_s),
        Counts(Counter(), Counter()),
        [Sample(0, 0, 0, dict.fromkeys(used, Usage(0, 1))), Sample(1, 23, 23, used)],
    )

    limit = find_limit(outcome, loss=0, cores=2)

    assert (limit and limit.part) == part
