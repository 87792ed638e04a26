import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushgrid_meter.sources.cumulative import Accumulator, Sample


def run(kwh, serials=None):
    accumulator, intervals = Accumulator(1800), []
    for index, value in enumerate(kwh):
        if value is not None:
            serial = serials[index] if serials else ""
            intervals += accumulator.add(Sample(index * 1800, (round(value * 1e6),), (), serial))
    return intervals + accumulator.close(), accumulator.events


@pytest.mark.parametrize(
    ("kwh", "serials", "wh", "events"),
    [
        ([17000, 17004, 20000, 20003], "AABB", {0: 4000, 2: 3000}, {"swap": 1}),
        ([17000, 17004, 17005, 17008], "AABB", {0: 4000, 2: 3000}, {"swap": 1}),
        ([17000, 17004, 20000, 20003], None, {0: 4000, 2: 3000}, {"reset": 1}),
        ([99999.9, 0.1], None, {0: 200}, {"wrap": 1}),
        ([2636, 0, 0, 0], None, {}, {"reset": 1}),
        ([2636, 0, 0.2, 0.5], None, {1: 200, 2: 300}, {"reset": 1}),
        ([500, 0, 512.25], None, {0: 6125, 1: 6125}, {"glitch": 1}),
        ([500, 0, 0, 0, 504], None, dict.fromkeys(range(4), 1000), {"glitch": 1}),
        ([500, 90000, 501], None, {0: 500, 1: 500}, {"glitch": 1}),
        ([99999.9, 0, 99999.95], None, {0: 25, 1: 25}, {"glitch": 1}),
        ([500, 499.99, 500.1], None, {0: 0, 1: 100}, {}),
    ],
)
def test_register_faults(kwh, serials, wh, events):
    intervals, seen = run(kwh, serials)
    assert {i.start_s // 1800: i.import_wh for i in intervals} == wh
    assert seen == events


def test_use_during_a_gap_is_kept_and_marked_as_estimated():
    intervals, _ = run([80.0, 80.10, None, 80.46])
    assert [(i.import_wh, i.estimated) for i in intervals] == [
        (100, False),
        (180, True),
        (180, True),
    ]


def test_a_passing_zero_in_one_register_is_not_confirmed_by_another():
    accumulator = Accumulator(900)
    imports = [500_000_000, 0, 0, 500_003_000]
    samples = [Sample(i * 900, (mwh,), (i * 1000,)) for i, mwh in enumerate(imports)]
    intervals = [interval for sample in samples for interval in accumulator.add(sample)]
    assert [(i.import_wh, i.export_wh) for i in intervals] == [(1, 1)] * 3


@given(st.lists(st.tuples(st.integers(1, 4000), st.integers(0, 3_000_000)), min_size=1))
def test_totals_are_exact_through_a_restart_at_every_sample(steps):
    accumulator, intervals, time_s, mwh = Accumulator(900), [], 100, 7_000_000
    for elapsed_s, rise in [(0, 0), *steps]:
        time_s, mwh = time_s + elapsed_s, mwh + rise
        intervals += accumulator.add(Sample(time_s, (mwh, 5), (2 * mwh,)))
        accumulator = Accumulator.restore(json.loads(json.dumps(accumulator.state())))
    intervals += accumulator.close()
    assert [i.start_s for i in intervals] == list(range(0, time_s, 900))
    assert abs(sum(i.import_wh for i in intervals) * 1000 - (mwh - 7_000_000)) <= 500
    assert abs(sum(i.export_wh for i in intervals) * 1000 - 2 * (mwh - 7_000_000)) <= 500


@given(st.lists(st.tuples(st.integers(0, 9000), st.sampled_from([0, 5, 10**6, 10**11 - 1]))))
def test_any_samples_give_each_interval_once_and_none_negative(samples):
    accumulator = Accumulator(900)
    intervals = [i for t, mwh in samples for i in accumulator.add(Sample(t, (mwh,)))]
    intervals += accumulator.close()
    starts_s = [interval.start_s for interval in intervals]
    assert starts_s == sorted(set(starts_s))
    assert all(0 <= interval.import_wh < 100_000 for interval in intervals)


def test_state_of_version_1_still_opens():
    state = {
        "version": 1, "step_s": 900, "events": {}, "owed_mwh": [2000, 0], "open": [0, 600, False],
        "samples": [[600, [5000], [], "A"], None],
    }  # fmt: skip
    [interval] = Accumulator.restore(state).add(Sample(900, (6000,), (), "A"))
    assert tuple(interval) == (0, 3, 0, False)


def test_a_file_of_frequent_samples_gives_what_every_sample_would(read, whole):
    wh = 900_000 + np.cumsum(np.random.default_rng(0).integers(0, 9, 3000))
    wh[500:530], wh[1000], wh[2003:] = 0, 5_000_000, wh[2003:] - wh[2003] + 7
    times_s = (1_704_067_200 + 7 * np.arange(wh.size)).tolist()
    accumulator = Accumulator(60)
    samples = [Sample(t, (1000 * value,)) for t, value in zip(times_s, wh.tolist(), strict=True)]
    intervals = [i for sample in samples for i in accumulator.add(sample)] + accumulator.close()
    homes = read("time,cumulative_wh\n" + "".join(map("{},{}\n".format, times_s, wh)))
    assert whole(homes).import_wh[0].tolist() == [interval.import_wh for interval in intervals]
    assert (homes.counts["register_glitch"], homes.counts["register_reset"]) == (2, 1)
