import numpy as np
import pytest
from scipy.stats import ks_2samp

from hushgrid_lab.release import release, sum_groups
from hushgrid_meter.noise import draw_noise
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.mechanism import Noise

GAP = np.nan


def test_sums_keep_partial_homes_and_suppress_short_groups(homes_of):
    wh = [[1, 2, 3, 4, 5], [10, 20, GAP, 40, 50], [100, GAP, -300, 400, 500], [7] * 5, [7] * 5]
    sums = sum_groups(homes_of(wh, 900).everything(), [3, 2], 1800, alpha=2)
    noisy = release(sums, Noise(), noise_wh=np.isfinite(wh) * 1000)
    assert sums.meters.tolist() == [[2, 2, 0], [2, 2, 0]]
    assert sums.readings.tolist() == [[5, 5, 3], [4, 4, 2]]
    np.testing.assert_array_equal(noisy.energy_wh, [[5133, 5147, GAP], [4028, 4028, GAP]])


@pytest.mark.parametrize("mechanism", ["laplace", "gaussian"])
@pytest.mark.parametrize("trust", ["local", "distributed"])
def test_drawn_totals_match_the_meters_own_samplers(homes_of, mechanism, trust):
    """The meters' noise cannot be seeded. This fails falsely about once in a million runs."""
    noise = Noise(mechanism=mechanism, trust=trust)
    sums = sum_groups(homes_of(np.zeros((3, 30_000)), 900).everything(), [3], 900, alpha=3)
    ours = release(sums, noise)
    theirs = release(sums, noise, noise_wh=draw_noise(noise, 900, 3, (3, 30_000)))
    assert ks_2samp(ours.energy_wh[0], theirs.energy_wh[0]).pvalue > 1e-7
    assert ours.energy_wh.std() == pytest.approx(ours.noise_sd_wh.mean(), rel=0.03)


def test_a_seed_fixes_the_noise_and_a_curator_adds_one_draw(homes_of):
    sums = sum_groups(homes_of(np.zeros((50, 20_000)), 900).everything(), [50], 1800, alpha=40)
    first, again, other = (release(sums, Noise(), seed=seed).energy_wh for seed in (1, 1, 2))
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert release(sums, Noise(), central=True).energy_wh.std() == pytest.approx(176.8, rel=0.04)


@pytest.mark.parametrize("sizes, sigma_s", [([2], 1000), ([3], 1800), ([], 1800), ([0, 2], 1800)])
def test_impossible_groups_and_windows_are_refused(homes_of, sizes, sigma_s):
    with pytest.raises(InputError):
        sum_groups(homes_of(np.ones((2, 4)), 900).everything(), sizes, sigma_s, 1)
