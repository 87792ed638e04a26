import json
import math
from functools import reduce

import numpy as np
import pytest
from scipy import optimize, stats

from hushgrid_operator.ledger import ledger, load_epsilon, loss, spent, tables
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.settings import Settings


def weak(**values):
    return Settings(allow_weak_privacy=True, **values)


def column(found, party, channel="load"):
    return [row[party] for row in found["epsilon"] if row["channel"] == channel]


def release_pmf(settings, meters):
    """Convolve what each meter adds to each reading of a window."""
    noise, tau = settings.noise, settings.interval_s
    scale = float(noise.scale_wh(tau))
    k = np.arange(-int(45 * scale) - 20, int(45 * scale) + 21)
    if noise.mechanism == "gaussian":
        one = np.exp(-((k / float(noise.gaussian_share_wh(tau, settings.alpha))) ** 2) / 2)
    else:
        polya = stats.nbinom.pmf(k, 1 / noise.shares(settings.alpha), -math.expm1(-1 / scale))
        one = np.convolve(polya, polya[::-1], "same")
    pmf = reduce(np.convolve, [one / one.sum()] * (meters * settings.sigma_s // tau))
    return pmf[pmf > 1e-18]


def brute_force(pmf, shifts):
    """Return δ as a function of ε, from every joint outcome of the windows."""
    here = reduce(np.kron, [np.pad(pmf, (0, shift)) for shift in shifts])
    moved = reduce(np.kron, [np.pad(pmf, (shift, 0)) for shift in shifts])
    return lambda epsilon: np.maximum(here - math.exp(epsilon) * moved, 0).sum()


def brute_epsilon(pmf, shifts):
    delta = brute_force(pmf, shifts)
    return optimize.brentq(lambda epsilon: delta(epsilon) - 1e-6, 0, 100, xtol=1e-7)


def test_the_defaults_give_the_reference_table():
    found = ledger(Settings())
    assert column(found, "operator_alone") == pytest.approx([0.60, 1.26, 12.3, 44], rel=0.02)
    assert column(found, "with_aggregator") == [2, 4, 192, 1344]


@pytest.mark.parametrize("mechanism", ["laplace", "gaussian"])
@pytest.mark.parametrize("trust", ["local", "distributed"])
@pytest.mark.parametrize("alpha", [1, 3])
@pytest.mark.parametrize("epsilon", [1, 2.5])
def test_epsilon_is_never_below_brute_force(mechanism, trust, alpha, epsilon):
    noise = Noise(mechanism=mechanism, trust=trust, epsilon=epsilon, sensitivity_w=8)
    settings = weak(alpha=alpha, sigma_s=2700, noise=noise)
    fewest, more = release_pmf(settings, alpha), release_pmf(settings, alpha + 1)
    for changed in [1], [3], [3, 3]:  # Readings changed in each window, by 2 Wh each.
        stated = load_epsilon(settings, noise, sum(changed))
        exact = brute_epsilon(fewest, [2 * count for count in changed])
        assert exact <= stated <= exact * (1.01 if mechanism == "laplace" else 1.25)
    assert brute_epsilon(more, [6]) <= load_epsilon(settings, noise, 3)
    for changed in [2, 1], [2, 2]:  # A change that straddles windows, or a meter with gaps.
        exact = brute_epsilon(fewest, [2 * count for count in changed])
        assert exact <= load_epsilon(settings, noise, sum(changed))


@pytest.mark.parametrize(("sensitivity_w", "epsilon"), [(4001, 2), (1003, 0.5), (40, 0.02)])
def test_wide_noise_counted_in_coarse_units_is_still_an_upper_bound(sensitivity_w, epsilon):
    noise = Noise(sensitivity_w=sensitivity_w, epsilon=epsilon)
    settings = weak(alpha=20, sigma_s=900, noise=noise)
    polya = stats.nbinom.pmf(np.arange(60_000), 20, -math.expm1(-1 / noise.scale_wh(900)))
    pmf = np.fft.irfft(abs(np.fft.rfft(polya, 2**17)) ** 2).clip(0)
    exact = brute_epsilon(np.fft.fftshift(pmf), [noise.sensitivity_wh(900)])
    assert exact <= load_epsilon(settings, noise, 1) <= 1.02 * exact + 0.003


def test_the_bound_for_years_of_windows_is_just_above_the_convolved_one(monkeypatch):
    noise = loss.LaplaceNoise(Noise().scale_wh(900), 80)
    convolved = noise.epsilon(500, 20_000, 1e-6)
    monkeypatch.setattr(loss, "_MAX_CONVOLVED", 0)
    assert convolved < noise.epsilon(500, 20_000, 1e-6) < 1.03 * convolved


@pytest.mark.parametrize("mechanism", ["laplace", "gaussian"])
def test_the_microwave_figure_is_that_of_the_best_possible_test(mechanism):
    settings = weak(
        alpha=2, interval_s=180, sigma_s=180, noise=Noise(mechanism=mechanism, epsilon=4)
    )
    microwave = ledger(settings)["appliances"][0]
    for party, meters in ("operator_alone", 2), ("with_aggregator", 1):
        best = (1 + brute_force(release_pmf(settings, meters), [60, 60])(0)) / 2
        assert best <= microwave[party] + 1e-9 <= best + 0.005


def test_what_has_no_guarantee_says_so():
    distributed = ledger(Settings(noise=Noise(trust="distributed")))
    assert column(distributed, "with_aggregator") == [None] * 4
    assert all(epsilon > 0 for epsilon in column(distributed, "operator_alone"))
    exact = ledger(weak(noise=Noise(mechanism="none")), share="label")
    assert {row["operator_alone"] for row in exact["epsilon"]} == {None}
    assert {row["operator_alone"] for row in exact["appliances"]} == {1}
    assert tables(exact)[1].rows[0][2:] == ["no guarantee"] * 2


def test_other_channels_are_added_in_full():
    assert column(ledger(Settings(), share="profile"), "with_aggregator", "total")[0] == 4
    found = ledger(Settings(), share="label", classed=True)
    assert column(found, "operator_alone", "total")[0] == pytest.approx(0.6 + 2 + 2, abs=0.01)
    assert column(found, "operator_alone", "label")[3] == pytest.approx(2 * math.log(64) + 16)


def test_48_readings_at_a_tenth_cost_4_8():
    noise = Noise(epsilon="0.1")
    total = spent(Settings(noise=noise), noise, readings=48)["total"]
    assert total["with_aggregator"] == 4.8
    assert 0 < total["operator_alone"] < 0.5
    assert set(spent(Settings(), noise, readings=0)["total"].values()) == {0}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("epsilon", ["0.0001", "1e6"])
@pytest.mark.parametrize("mechanism", ["laplace", "gaussian"])
@pytest.mark.parametrize(("alpha", "sigma_s"), [(1, 8 * 3600), (10_000, 86_400)])
def test_extreme_settings_give_ordered_finite_figures(epsilon, mechanism, alpha, sigma_s):
    noise = Noise(mechanism=mechanism, epsilon=epsilon)
    found = json.loads(json.dumps(ledger(Settings(alpha=alpha, sigma_s=sigma_s), noise)))
    for row in found["epsilon"] + found["appliances"]:
        assert 0 <= row["operator_alone"] <= row["with_aggregator"] + 1e-3 < math.inf
    assert all(len(row) == len(table.columns) for table in tables(found) for row in table.rows)
