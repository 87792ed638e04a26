import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hushgrid_lab.release import release, sum_groups
from hushgrid_meter.sources.synthetic import SyntheticHomes
from hushgrid_operator.estimate import estimate_load
from hushgrid_protocol.grouping import split_evenly
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.units import WEEK_S, parse_time_s

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SD = 2000


def estimate(energy, sd=SD, readings=50, **options):
    return estimate_load(energy, sd, readings, 50, window_s=1800, interval_s=1800, **options)


def noisy(true):
    return true + np.random.default_rng(1).normal(0, SD, true.shape)


def rms(values):
    return np.sqrt(np.nanmean(np.square(values)))


def covered(found, true):
    return np.mean(((found.low_wh <= true) & (true <= found.high_wh))[np.isfinite(found.wh)])


@pytest.fixture(scope="module")
def homes():
    source = SyntheticHomes(300)
    return source.read(source.start_s, source.end_s, 1800).net_wh.reshape(6, 50, -1)


@pytest.fixture
def true(homes):
    return homes.sum(axis=1).astype(float)


@pytest.mark.parametrize("past_only", [False, True])
@pytest.mark.parametrize("groups", [1, 6])
def test_smoothing_cuts_the_error_and_the_band_is_honest(true, groups, past_only):
    true = true[:groups]
    found = estimate(noisy(true), past_only=past_only)
    assert rms(found.wh - true) < (0.9 if past_only else 0.8) * SD
    assert 0.91 < covered(found, true) < 0.98


def test_without_noise_a_complete_window_is_its_sum(true):
    sd = np.array([0, SD, 0, SD, 0, 0])[:, None]  # As when privacy classes differ.
    for found in (estimate(true, 0), estimate(true, sd)):
        assert np.array_equal(found.wh[0], true[0])
        assert not found.sd_wh[0].any()


def test_a_lone_window_is_left_as_it_is():
    found = estimate([[9000]])
    assert (found.wh.item(), found.sd_wh.item()) == (9000, SD)


@pytest.mark.parametrize("shape", [(0, 5), (3, 0), (2, 2)])
def test_no_releases_give_no_estimates(shape):
    found = estimate(np.full(shape, np.nan))
    assert found.wh.shape == shape
    assert np.isnan(found.wh).all()


def test_gaps_stay_gaps_and_do_not_pull_their_neighbours_down(true):
    gaps = np.random.default_rng(2).random(true.shape) < 0.3
    gaps[:, 100:220] = gaps[3] = True
    found = estimate(np.where(gaps, np.nan, noisy(true)))
    assert np.array_equal(np.isnan(found.wh), gaps)
    assert abs(np.nanmean(found.wh - true)) < 0.1 * SD
    assert rms(found.wh - true) < 0.85 * SD


def test_missing_homes_are_scaled_for_and_widen_the_band(homes, true):
    present = np.random.default_rng(3).random(homes.shape) < 0.85
    found = estimate((homes * present).sum(axis=1), 0, present.sum(axis=1))
    assert found.wh.mean() == pytest.approx(true.mean(), rel=0.01)
    assert 0.9 < covered(found, true) < 0.99


def test_a_spike_is_kept_and_does_not_spread(true):
    true[2, 100] += 500_000
    errors = estimate(noisy(true)).wh - true
    assert abs(errors).max() < 5 * SD
    assert rms(errors) < 0.8 * SD


def test_solar_groups_whose_net_load_averages_zero(true):
    sun = np.sin(np.linspace(-np.pi / 2, 13.5 * np.pi, 336)).clip(0)
    sun *= np.random.default_rng(4).uniform(0.3, 1, 7).repeat(48)
    true -= np.outer(true.mean(axis=1), sun / sun.mean())
    found = estimate(noisy(true))
    assert rms(found.wh - true) < 0.8 * SD
    assert 0.92 < covered(found, true) < 0.98


@pytest.mark.parametrize("now", [1, 17, 48, 250])
def test_the_live_view_never_depends_on_later_windows(true, now):
    sums = noisy(true)
    readings = np.random.default_rng(5).integers(45, 51, true.shape)
    then = estimate(sums[:, :now], readings=readings[:, :now], past_only=True)
    sums[:, now:] *= -30
    later = estimate(sums, readings=readings, past_only=True)
    np.testing.assert_allclose(np.array(later)[..., :now], then, rtol=1e-4, atol=0.1)


def test_one_group_gains_from_the_fleets_totals(true):
    true = true + np.random.default_rng(6).normal(0, SD, 336)  # Something that all groups share.
    sums = noisy(true)
    helped = estimate(sums[:1], fleet=(sums.sum(axis=0), np.full(336, 300)))
    np.testing.assert_allclose(helped.wh[0], estimate(sums).wh[0], atol=0.1)
    assert rms(helped.wh - true[0]) < 0.9 * rms(estimate(sums[:1]).wh - true[0])


@given(
    energy=arrays(
        float,
        st.tuples(st.integers(1, 3), st.integers(1, 60)),
        elements=st.just(np.nan) | st.integers(-(10**11), 10**11).map(float),
    ),
    sd=st.sampled_from([0, 1e-3, 5, 1e9]),
    window_s=st.sampled_from([60, 1800, 25_200, 43_200, 86_400, WEEK_S]),
    past_only=st.booleans(),
)
def test_any_sums_give_finite_estimates_near_them(energy, sd, window_s, past_only):
    found = estimate_load(
        energy, sd, 9, 9, window_s=window_s, interval_s=window_s, past_only=past_only
    )
    seen = np.isfinite(energy)
    assert (abs(found.wh - energy)[seen] <= 4 * sd + 1e-3).all()
    assert (found.sd_wh[seen] <= sd * 1.0001).all()


def released(block):
    sums = sum_groups(block, split_evenly(len(block.present), 40), 1800, 40)
    noisy = release(sums, Noise())
    found = noisy.estimate()
    ratio = rms(found.wh - sums.true_wh) / rms(noisy.energy_wh - sums.true_wh)
    return ratio, covered(found, sums.true_wh)


def test_london_home_weeks_that_were_not_tuned_on(london, homes_of):
    start_s = parse_time_s("2013-07-08")
    block = london.read(start_s, start_s + 25 * WEEK_S, 1800)
    weeks = block.net_wh.reshape(-1, 336)[block.present.reshape(-1, 336).all(axis=1)]
    ratio, coverage = released(homes_of(weeks).everything())
    assert ratio <= 0.65
    assert 0.93 <= coverage <= 0.97


@pytest.mark.parametrize("week", range(3, 7))
def test_swiss_weeks_are_never_made_worse(swiss, week):
    start_s = int(swiss.spans_s.min()) + week * WEEK_S
    ratio, coverage = released(swiss.read(start_s, start_s + WEEK_S, 900))
    assert ratio < 1
    assert 0.93 <= coverage <= 0.97
