"""The measures, against scikit-learn, scipy and closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import pearsonr
from sklearn.metrics import f1_score

from hushgrid_lab.audit import scores
from hushgrid_lab.audit.adversaries import Seen
from hushgrid_lab.audit.data import bare
from hushgrid_lab.audit.findings import level_of
from hushgrid_lab.audit.information import information_bits, membership
from hushgrid_lab.audit.results import Point
from hushgrid_lab.audit.sweep import Sweep
from hushgrid_protocol.mechanism import Noise

DAYS = 40
ROWS = np.repeat(np.arange(DAYS), 200)


def stretches(count, minutes=1, rng=None):
    mains_w = rng.normal(500, 300, (count, minutes)) if rng else np.zeros((count, minutes))
    return bare(np.arange(count), np.zeros(count, int), mains_w.astype(np.float32))


def scored(seed, duty=0.3, *, model=0.5, stranger=50.0, clock=50.0):
    """Score guesses that are the truth plus noise of these spreads."""
    rng = np.random.default_rng(seed)
    on = rng.random(len(ROWS)) < duty
    guesses = [on + rng.normal(0, spread, len(on)) for spread in (model, stranger, clock)]
    sums = [scores.moments(ROWS, DAYS, on, guess > 0.5, on * 1.0, guess) for guess in guesses]
    return scores.score(*sums[:2], sums[2:], stretches(DAYS), seed), on, guesses[0]


def test_f1_and_pearson_match_the_libraries():
    cell, on, guess = scored(0)

    assert cell["f1"] == pytest.approx(f1_score(on, guess > 0.5), abs=1e-4)
    assert cell["pearson"] == pytest.approx(pearsonr(on, guess).statistic, abs=1e-4)
    assert cell["always_on_f1"] == pytest.approx(f1_score(on, np.ones_like(on)), abs=1e-4)
    assert cell["advantage_f1"] == pytest.approx(cell["f1"] - cell["always_on_f1"], abs=2e-4)
    assert cell["leaks"]


def test_intervals_cover_the_true_correlation_about_95_times_in_100():
    true = np.sqrt(0.21 / (0.21 + 0.25))
    intervals = [scored(seed)[0]["pearson_interval"] for seed in range(100)]
    assert 85 <= sum(low <= true <= high for low, high in intervals) <= 99


@pytest.mark.parametrize("rival", ["stranger", "clock"])
def test_a_score_that_needs_no_data_from_the_home_is_not_a_leak(rival):
    cell, _, _ = scored(1, **{rival: 0.5})
    assert cell["detectable"] and not cell["leaks"]


def test_an_appliance_that_never_ran_has_no_score():
    assert scored(0, duty=0)[0] is None


@given(st.lists(st.tuples(st.integers(0, 5), st.booleans()), min_size=1, max_size=20))
def test_no_threshold_beats_the_chosen_one(pairs):
    score, on = (np.array(column) for column in zip(*pairs, strict=True))

    def f1(threshold):
        return 2 * (on & (score >= threshold)).sum() / max(on.sum() + (score >= threshold).sum(), 1)

    assert f1(scores.best_threshold(score, on)) == max(map(f1, range(7)))


@pytest.mark.parametrize("homes", [2, 10, 10_000])
def test_information_is_near_the_gaussian_formula(homes):
    home, others = np.random.default_rng(0).normal(size=(2, 100, 400))
    bits = information_bits(home, home + others * np.sqrt(homes - 1), 0)
    assert bits == pytest.approx(-np.log2(1 - 1 / homes) / 2, rel=0.1, abs=0.002)


@pytest.mark.parametrize(("share", "low", "high"), [(1, 0.75, 0.95), (0, 0.4, 0.6)])
def test_membership_shows_only_when_the_home_is_in_the_sums(share, low, high):
    rng = np.random.default_rng(0)
    weeks = stretches(200, 7 * 1440, rng)
    home_w = weeks.mains_w.reshape(200, -1, 30).mean(axis=2)
    inside, outside = rng.normal(0, 12 * home_w.std(), (2, *home_w.shape))

    day, week = membership(
        weeks, Seen(inside + share * home_w, weeks.day, 30), Seen(outside, weeks.day, 30), 0
    )

    # A matched filter's AUC is Φ(√(336 / 2) / 12) = 0.86.
    assert low < week.auc < high
    assert not share or day.auc < week.auc


@pytest.mark.parametrize(
    ("view", "alpha", "minutes", "trust", "variance_wh"),
    [
        ("operator", 40, 30, "local", 80 * 2 * 125**2),
        ("operator", 40, 30, "distributed", 2 * 2 * 125**2),
        ("operator", 1, 5, "local", 2 * 42**2),
        ("collusion", 1, 15, "local", 2 * 125**2),
        ("collusion", 1, 15, "distributed", 2 * 125**2 / 40),
    ],
)
def test_each_view_has_the_noise_of_its_readings(view, alpha, minutes, trust, variance_wh):
    point = Point(view=view, alpha=alpha, sigma_minutes=minutes, epsilon=2)
    channel = Sweep(noise=Noise(trust=trust)).channel(point)

    seen = channel.seen(np.full((500, 2880), 600, np.float32), np.zeros(500, int), 0)

    energy_wh = seen.power_w * minutes / 60
    assert energy_wh.var() == pytest.approx(variance_wh, rel=0.15)
    assert energy_wh.mean() == pytest.approx(10 * minutes, abs=0.03 * variance_wh**0.5)


def test_levels_follow_the_most_revealing_load():
    leaks = [], ["refrigerator"], ["refrigerator", "furnace"], ["furnace", "stove"], ["sauna"]
    assert [level_of(names, ["kettle"]) for names in leaks] == ["III", "III", "II", "I", "I"]


def test_no_level_is_given_if_no_active_load_could_have_shown():
    assert level_of(["refrigerator"], ["refrigerator", "furnace"]) is None
