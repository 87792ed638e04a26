from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.integrate import quad
from scipy.spatial.distance import cdist
from scipy.stats import norm

from hushgrid_meter.sources.synthetic import SyntheticHomes
from hushgrid_operator.clustering import daily_shapes, segment
from hushgrid_operator.clustering.bracket import stay_bracket
from hushgrid_operator.clustering.kmeans import nearest, unit_length
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import parse_time_s

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def days():
    source = SyntheticHomes(150)
    return source.read(source.start_s, source.end_s, 1800).net_wh.reshape(-1, 48).astype(float)


def test_planted_shapes_are_found_whatever_the_homes_size():
    rng = np.random.default_rng(0)
    kinds = np.repeat(range(4), [80, 60, 40, 20])
    shapes = 1 + 6 * np.exp(-(((np.arange(48) - np.array([[38], [4], [15], [26]])) / 3) ** 2))
    found = segment(
        shapes[kinds] * rng.uniform(500, 5000, (200, 1)) + rng.laplace(0, 70, (200, 48)), 99
    )
    assert np.array_equal(found.labels, kinds)
    assert found.trust.min() > 0.99


def test_one_shape_under_noise_is_one_cluster(days):
    assert segment(days[0] * 7 + np.random.default_rng(0).laplace(0, 250, (200, 48)), 354).k == 1


def test_the_fit_is_as_tight_as_scikit_learns(days):
    from sklearn.cluster import KMeans

    shapes = unit_length(days)
    theirs = unit_length(KMeans(15, n_init=8, random_state=0).fit(shapes).cluster_centers_)
    ours = segment(days, k=15).centres
    errors = [cdist(shapes, centres, "sqeuclidean").min(axis=1).sum() for centres in (ours, theirs)]
    assert errors[0] < 1.02 * errors[1]


def test_cdi_is_the_ratio_of_pairwise_distances(days):
    found, shapes = segment(days, k=6), unit_length(days)
    members = [shapes[found.labels == cluster] for cluster in range(6)]
    within = np.mean([cdist(each, each, "sqeuclidean").mean() for each in members])
    between = cdist(found.centres, found.centres, "sqeuclidean").mean()
    assert found.cdi == pytest.approx(np.sqrt(within / between))


def test_a_seed_fixes_the_result_and_a_chosen_k_repeats_the_elbows(days):
    first = segment(days, seed=3)
    assert np.array_equal(first.centres, segment(days, k=first.k, seed=3).centres)


def test_trust_says_how_often_noisy_labels_are_right(days):
    found = segment(days + np.random.default_rng(0).laplace(0, 30, days.shape), 30 * 2**0.5, k=10)
    right = nearest(days, found.centres) == found.labels
    doubted = found.trust < 0.9
    assert right[~doubted].mean() > 0.98
    assert found.trust[doubted].mean() == pytest.approx(right[doubted].mean(), abs=0.12)


def test_few_and_empty_profiles(days):
    assert segment(np.zeros((0, 48))).k == 0
    assert (segment(days[:1]).k, segment(days[:1]).cdi) == (1, None)
    assert segment(days[:3], k=15).k == 3
    assert segment(np.zeros((3, 48))).trust.tolist() == [0, 0, 0]
    with_zeros = segment(np.vstack([days[:50], np.zeros((40, 48))]), k=4)
    assert np.array_equal(with_zeros.centres, segment(days[:50], k=4).centres)
    assert with_zeros.trust.tolist() == [1] * 50 + [0] * 40


@given(
    arrays(np.int64, st.tuples(st.integers(1, 12), st.integers(1, 5)), elements=st.integers(-3, 3)),
    st.sampled_from([0, 0.1, 1e6]),
    st.none() | st.integers(1, 20),
)
def test_any_profiles_get_a_label_among_unit_centres(profiles, sd, k):
    found = segment(profiles, sd, k=k)
    assert set(found.labels) == set(range(found.k))
    np.testing.assert_allclose(np.linalg.norm(found.centres, axis=1), 1)
    assert ((found.trust >= 0) & (found.trust <= 1)).all()


@pytest.mark.parametrize("profiles, k", [([[1, np.nan]], 1), ([1, 2], 1), ([[1, 2]], 0)])
def test_unusable_input_is_refused(profiles, k):
    with pytest.raises(InputError):
        segment(profiles, k=k)


@pytest.mark.parametrize("scale", [5, 35, 400])
def test_the_bracket_equals_the_integral(days, scale):
    found = segment(days, k=5)
    bracket = stay_bracket(days, found.labels, found.centres, scale)
    for row in np.argsort(bracket.lower)[[0, 5, 30, 80]]:
        own = found.centres[found.labels[row]]
        chances = []
        for w in np.delete(found.centres, found.labels[row], axis=0) - own:
            m = -w @ days[row] / scale
            integral, _ = quad(
                lambda t, m=m, w=w: np.sin(t * m) / t / np.prod(1 + (w * t) ** 2), 0, 60, limit=5000
            )
            chances.append(0.5 - integral / np.pi)
        assert bracket.lower[row] == pytest.approx(max(1 - sum(chances), 0), abs=2e-4)
        assert bracket.upper[row] == pytest.approx(1 - max(chances), abs=5e-5)


def test_the_bracket_meets_closed_forms():
    centres = np.array([[0.6, 0.8], [-0.6, 0.8]])  # Only the first slot decides.
    margins = np.linspace(0, 30, 401)
    profiles, labels = np.column_stack([margins, np.ones(401)]), np.zeros(401, int)
    laplace = stay_bracket(profiles, labels, centres, 1)
    gaussian = stay_bracket(profiles, labels, centres, 1, gaussian=True)
    np.testing.assert_allclose(laplace, [1 - np.exp(-margins) / 2] * 2, atol=5e-5)
    np.testing.assert_allclose(gaussian, [norm.cdf(margins / 2**0.5)] * 2, atol=5e-5)


def test_group_shapes_follow_the_local_clock_across_a_change():
    start_s = parse_time_s("2024-10-26T00:00Z")
    energy = np.full((2, 3 * 96), 10.0)
    energy[0, [17 * 4, 96 + 18 * 4, 192 + 18 * 4]] = 110  # 18:00 in London on each day.
    energy[0, 30:40] = energy[1] = np.nan
    shapes = daily_shapes(energy, start_s=start_s, window_s=900, zone=ZoneInfo("Europe/London"))
    assert shapes.tolist() == [[20] * 36 + [120] + [20] * 11, [0] * 48]
