"""Run each mechanism on neighbouring inputs, and measure how far the outputs differ.

The measure is a lower confidence bound on ε, so a sound mechanism fails with probability under
10⁻⁹. The same measure must convict each mechanism when its noise is halved.
"""

from zoneinfo import ZoneInfo

import numpy as np
import pytest
from scipy import stats

from hushgrid_meter import classes as meter_classes
from hushgrid_meter.noise import draw_noise
from hushgrid_meter.profiles import Profiles
from hushgrid_meter.readings import Block
from hushgrid_operator.ledger import load_epsilon, spent
from hushgrid_protocol.classes import Classes
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.profile import Centres
from hushgrid_protocol.settings import Settings

THRESHOLDS = 100
LEVEL = 1e-9 / (4 * THRESHOLDS)
HOUR_S = 3600


def measured_epsilon(outputs, neighbours, delta=0.0):
    """Return the largest ε that the events "output ≥ t" and "output < t" prove."""
    runs = len(outputs)
    both = np.concatenate([outputs, neighbours])
    cuts = np.linspace(*np.quantile(both, [1e-4, 1 - 1e-4]), THRESHOLDS)
    below = [np.searchsorted(np.sort(sample), cuts) for sample in (outputs, neighbours)]
    counts = np.array([[*count, *(runs - count)] for count in below])
    low = stats.beta.ppf(LEVEL, counts.max(axis=0), runs - counts.max(axis=0) + 1) - delta
    high = stats.beta.isf(LEVEL, counts.min(axis=0) + 1, runs - counts.min(axis=0))
    return float(np.nanmax(np.log(np.maximum(low / high, 1))))


def rows_of(wh, runs, step_s):
    energy = np.tile(np.array(wh), (runs, 1))
    return Block(0, step_s, energy, 0 * energy, np.ones(energy.shape, bool))


def halved(noise):
    return noise.model_copy(update={"sensitivity_w": noise.sensitivity_w // 2})


@pytest.mark.parametrize(
    ("mechanism", "trust", "alpha", "runs"),
    [
        ("laplace", "local", 1, 100_000),
        ("laplace", "local", 3, 200_000),
        ("laplace", "distributed", 4, 100_000),
        ("gaussian", "local", 1, 1_000_000),
        ("gaussian", "distributed", 2, 1_000_000),
    ],
)
def test_a_release_loses_no_more_than_the_ledger_says(mechanism, trust, alpha, runs):
    noise = Noise(mechanism=mechanism, trust=trust, epsilon=1, delta=1e-5)
    settings = Settings(alpha=alpha, sigma_s=900, noise=noise, allow_weak_privacy=True)
    claimed = load_epsilon(settings, noise, 1)

    def measure(used):
        sums = draw_noise(used, 900, alpha, (2, runs, alpha)).sum(axis=2)
        return measured_epsilon(sums[0], sums[1] + 250, noise.delta)

    assert claimed / 3 < measure(noise) <= claimed < measure(halved(noise))


@pytest.mark.parametrize("share", ["profile", "label"])
def test_a_profile_or_label_loses_no_more_than_the_ledger_says(share):
    noise = Noise(trust="distributed", epsilon=1, sensitivity_w=100)
    settings = Settings(interval_s=12 * HOUR_S, sigma_s=12 * HOUR_S, noise=noise)
    costs = spent(settings, noise, readings=1, profiles=share == "profile", labels=share == "label")

    def measure(used):
        outputs = []
        for first_wh in 0, noise.sensitivity_wh(12 * HOUR_S):
            profiles = Profiles(settings, [used] * 20_000, share)
            # Opposite centres on a single slot are the worst that an operator could publish.
            profiles.adopt(Centres(version=1, shapes=[[1, 0], [-1, 0]]))
            profiles.add(rows_of([first_wh, 500], 20_000, 12 * HOUR_S))
            shared = profiles.close()
            outputs.append([report.slots[1] for report in shared.profiles + shared.labels])
        return measured_epsilon(*outputs)

    assert 0.3 < measure(noise) <= costs[share]["operator_alone"] < measure(halved(noise))


def test_a_class_choice_loses_no_more_than_the_ledger_says(monkeypatch):
    entries = [{"name": f"w{w}", "centre": [w] + [0] * 6, "noise": {}} for w in (100, 9000)]
    classes = Classes(weights=[1] + [0] * 6, classes=entries)
    claimed = spent(Settings(), Noise(), readings=0, classed=True)["total"]["operator_alone"]

    def measure():
        blocks = (rows_of([wh, wh], 20_000, HOUR_S) for wh in (100, 9000))
        names = (meter_classes.choose_classes(classes, block, ZoneInfo("UTC")) for block in blocks)
        return measured_epsilon(*(1 * (np.array(chosen) == "w100") for chosen in names))

    assert 1.5 < measure() <= claimed
    monkeypatch.setattr(meter_classes, "CLASS_EPSILON", 2 * meter_classes.CLASS_EPSILON)
    assert measure() > claimed
