"""The samplers cannot be seeded, so each statistical check has a false-alarm rate of 10⁻⁹."""

import os
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hushgrid_meter.noise import (
    discrete_gaussian,
    discrete_laplace,
    draw_noise,
    exponential_mechanism,
    laplace_share,
)
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.mechanism import Noise

FALSE_ALARM = 1e-9
DRAWS = 300_000
SCALES = [Fraction(1, 3), 1, Fraction(3, 2), 7, 125, Fraction(1001, 2), 0.7312345678901234]


def fit(draws, log_weight, reach):
    """Return the p-value of a χ² test, over up to 200 bins of about equal probability."""
    support = np.arange(-reach, reach + 1)
    weights = np.exp(log_weight(support))
    cdf = np.cumsum(weights / weights.sum())
    cuts = np.unique(np.searchsorted(cdf, [1e-3, *np.linspace(0.005, 0.995, 199), 1 - 1e-3]))
    cuts = cuts[cdf[cuts] < 1 - 5e-4]
    expected = np.diff([0, *cdf[cuts], 1]) * len(draws)
    seen = np.bincount(np.searchsorted(support[cuts], draws), minlength=len(expected))
    return stats.chisquare(seen, expected).pvalue


def laplace_fit(draws, scale):
    return fit(draws, lambda k: -abs(k) / float(scale), int(40 * scale) + 1)


def gaussian_fit(draws, sigma):
    return fit(draws, lambda k: -((k / float(sigma)) ** 2) / 2, int(10 * sigma) + 1)


@pytest.mark.parametrize("scale", SCALES)
def test_laplace_fits_its_distribution(scale):
    assert laplace_fit(discrete_laplace(scale, DRAWS), scale) > FALSE_ALARM


@pytest.mark.parametrize("sigma", SCALES)
def test_gaussian_fits_its_distribution(sigma):
    assert gaussian_fit(discrete_gaussian(sigma, DRAWS), sigma) > FALSE_ALARM


@pytest.mark.parametrize(("scale", "shares"), [(Fraction(3, 2), 2), (125, 3), (125, 40)])
def test_shares_sum_to_one_laplace_draw(scale, shares):
    sums = laplace_share(scale, shares, (DRAWS // shares * 3, shares)).sum(axis=1)
    assert laplace_fit(sums, scale) > FALSE_ALARM


def test_the_fit_notices_a_scale_that_is_three_percent_off():
    assert laplace_fit(discrete_laplace(121, 3 * DRAWS), 125) < FALSE_ALARM
    assert gaussian_fit(discrete_gaussian(121, DRAWS), 125) < FALSE_ALARM


@pytest.mark.parametrize("scale", [2**47, Fraction(2**47 - 1, 3), Fraction(10**40 + 1, 10**30)])
def test_the_largest_scales_do_not_overflow(scale):
    laplace, gaussian = discrete_laplace(scale, 50_000), discrete_gaussian(scale, 50_000)
    assert stats.kstest(laplace / float(scale), "laplace").pvalue > FALSE_ALARM
    assert stats.kstest(gaussian / float(scale), "norm").pvalue > FALSE_ALARM
    assert stats.chisquare(np.bincount(laplace % 256)).pvalue > FALSE_ALARM


def test_samplers_agree_with_opendp():
    import opendp.prelude as dp

    dp.enable_features("contrib")
    integers = dp.vector_domain(dp.atom_domain(T="i64"))
    for ours, theirs in [
        (discrete_laplace, dp.m.make_laplace(integers, dp.l1_distance(T="i64"), 2.5)),
        (discrete_gaussian, dp.m.make_gaussian(integers, dp.l2_distance(T="i64"), 2.5)),
    ]:
        samples = ours(2.5, 20_000), np.array(theirs([0] * 20_000))
        counts = [np.bincount(sample.clip(-6, 6) + 6) for sample in samples]
        assert stats.chi2_contingency(counts).pvalue > FALSE_ALARM


def test_single_draws_and_neighbours_are_as_good_as_batches():
    draws = np.concatenate([discrete_laplace(7, 1) for _ in range(20_000)])
    assert laplace_fit(draws, 7) > FALSE_ALARM
    pairs = discrete_laplace(1, (DRAWS, 2)).clip(-2, 2)
    assert stats.chi2_contingency(stats.contingency.crosstab(*pairs.T).count).pvalue > FALSE_ALARM


def test_readings_of_0_and_1_wh_give_integers_over_the_same_support():
    zero, one = (reading + discrete_laplace(2, DRAWS) for reading in (0, 1))
    assert zero.dtype == one.dtype == np.int64
    assert set(range(-10, 11)) <= set(zero) & set(one)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_neither_a_fork_nor_a_seed_repeats_noise():
    np.random.seed(0)
    discrete_laplace(10**9, 1)
    read, write = os.pipe()
    if (child := os.fork()) == 0:
        os.write(write, discrete_laplace(10**9, 8).tobytes())
        os._exit(0)
    os.waitpid(child, 0)
    assert os.read(read, 64) != discrete_laplace(10**9, 8).tobytes()
    os.close(read)
    os.close(write)


@given(st.fractions(min_value=Fraction(1, 10**30), max_value=2**47), st.integers(0, 9))
def test_any_accepted_scale_gives_plausible_draws(scale, size):
    for draws in discrete_laplace(scale, size), discrete_gaussian(scale, size):
        assert draws.shape == (size,)
        assert (abs(draws) <= float(40 * scale)).all()


@pytest.mark.parametrize("scale", [0, -1, float("nan"), float("inf"), 2**47 + 1])
def test_an_impossible_scale_is_refused(scale):
    for sampler in discrete_laplace, discrete_gaussian:
        with pytest.raises(InputError, match="scale"):
            sampler(scale, 1)


def test_numpy_numbers_serve_as_scale_and_size():
    for scale in np.int32(5), np.uint64(6), np.float32(2.5):
        assert discrete_laplace(scale, np.int64(3)).shape == (3,)


@pytest.mark.parametrize("mechanism", ["laplace", "gaussian", "none"])
@pytest.mark.parametrize("trust", ["local", "distributed"])
@pytest.mark.parametrize(("interval_s", "readings"), [(900, 13), (1, 10)])
def test_a_sum_has_no_bias_and_the_stated_spread(mechanism, trust, interval_s, readings):
    noise = Noise(mechanism=mechanism, trust=trust)
    sums = draw_noise(noise, interval_s, 10, (40_000, readings)).sum(axis=1)
    stated = noise.sum_sd_wh(interval_s, 10, readings)
    assert abs(sums.mean()) <= 6.2 * stated / 200
    assert sums.std() == pytest.approx(stated, rel=0.05)


def test_the_exponential_mechanism_fits_its_distribution():
    scores = np.array([5, 3, 5, -2, -(2**61)])
    chosen = exponential_mechanism(np.tile(scores, (DRAWS, 1)), Fraction(7, 3), max_log_odds=4)
    weights = np.exp(np.maximum((scores - 5.0) * 3 / 7, -4))
    expected = weights / weights.sum() * DRAWS
    assert stats.chisquare(np.bincount(chosen), expected).pvalue > FALSE_ALARM


@pytest.mark.parametrize("scores", [[1, 2], [[]], [[0.5, 1]], [[2**62, 0]]])
def test_unusable_scores_are_refused(scores):
    with pytest.raises(InputError, match="scores"):
        exponential_mechanism(np.array(scores), 1)
