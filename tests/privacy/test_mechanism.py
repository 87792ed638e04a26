import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
from dp_accounting.pld.privacy_loss_mechanism import DiscreteGaussianPrivacyLoss
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.settings import Settings


def test_scales_are_exact_and_never_rounded_down():
    assert Noise().scale_wh(900) == 125
    assert Noise(sensitivity_w=1001).scale_wh(3600) == Fraction(1001, 2)
    assert Noise().scale_wh(60) == Fraction(17, 2)  # 16⅔ Wh can move a whole reading by 17.
    assert Noise(epsilon=0.1).scale_wh(900) == 2500
    assert Noise(mechanism="none").scale_wh(900) == 0


@pytest.mark.parametrize(
    "epsilon", [0, -1, "nan", float("nan"), float("inf"), "1e999999999", "1e-9", "1/0", "", True]
)
def test_an_impossible_epsilon_is_named(epsilon):
    with pytest.raises(InputError, match="epsilon: ε must be a positive number"):
        Settings.checked({"noise": {"epsilon": epsilon}})


@given(st.text("0123456789./e-+ ", max_size=12) | st.floats() | st.fractions())
def test_any_epsilon_is_refused_or_survives_json(epsilon):
    try:
        noise = Noise(epsilon=epsilon)
    except ValidationError:
        return
    assert {noise} == {Noise.model_validate_json(noise.model_dump_json())}


@pytest.mark.parametrize("epsilon", [0.05, 0.5, 2, 10, 100])
@pytest.mark.parametrize("interval_s", [1, 60, 900])
def test_the_discrete_gaussian_keeps_its_delta(epsilon, interval_s):
    noise = Noise(mechanism="gaussian", epsilon=epsilon)
    sigma, shift = float(noise.scale_wh(interval_s)), noise.sensitivity_wh(interval_s)

    def delta(sigma):
        loss = DiscreteGaussianPrivacyLoss(sigma, shift, truncation_bound=int(30 * sigma))
        return loss.get_delta_for_epsilon(epsilon)

    assert delta(sigma) <= noise.delta
    assert sigma < 20 or delta(0.99 * sigma) > noise.delta


def test_the_spread_of_a_sum_takes_arrays():
    assert Noise().sum_sd_wh(900, 40, np.array([0, 80])) == pytest.approx([0, 1581.1], abs=0.1)


@pytest.mark.parametrize(
    ("offered", "accepted"),
    [
        ({}, True),
        ({"epsilon": 1}, True),
        ({"epsilon": 4, "sensitivity_w": 2000}, True),
        ({"mechanism": "gaussian"}, True),
        ({"epsilon": "2.001"}, False),
        ({"sensitivity_w": 500}, False),
        ({"mechanism": "none"}, False),
        ({"trust": "distributed"}, False),
        ({"mechanism": "gaussian", "delta": 1e-5}, False),
        ({"mechanism": "gaussian", "epsilon": "0.008", "sensitivity_w": 4}, False),
        ({"mechanism": "gaussian", "epsilon": 1000, "sensitivity_w": 100_000}, False),
    ],
)
def test_the_default_floor_accepts_only_noise_that_is_as_strong(offered, accepted):
    assert Noise(**offered).meets(Noise(), 900) == accepted


def test_a_laplace_meter_loads_no_accountant():
    code = """
import sys
import hushgrid_meter.classes, hushgrid_meter.profiles, hushgrid_operator.ledger
from hushgrid_meter.noise import Noise, draw_noise
assert Noise().meets(Noise(), 900) and len(draw_noise(Noise(), 900, 40, 1)) == 1
print(*{"dp_accounting", "sklearn", "polars", "sqlalchemy", "fastapi"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
