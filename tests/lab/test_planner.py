import json
import math
import tomllib
from dataclasses import replace

import numpy as np
import pytest

from hushgrid.provisioning.site import Site
from hushgrid_lab.planner import Fleet, Targets, plan, write_plan
from hushgrid_lab.release import release, sum_groups
from hushgrid_meter.sources.synthetic import SyntheticHomes
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.grouping import split_evenly
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.settings import privacy_level
from hushgrid_protocol.units import HOUR_S, parse_duration_s

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def fleet():
    return Fleet.like(200)


@pytest.mark.parametrize("noise", [Noise(), Noise(trust="distributed")])
def test_the_predicted_error_holds_on_another_week(fleet, noise):
    found = plan(fleet, Targets(0.10, noise))
    settings = found.settings
    later = SyntheticHomes(200, start_s=fleet.sample.end_s)
    block = later.read(later.start_s, later.end_s, settings.interval_s)
    sums = sum_groups(block, split_evenly(200, settings.alpha), settings.sigma_s, settings.alpha)
    errors = release(sums, settings.noise, seed=99).estimate().wh - sums.true_wh
    # A week's sunshine moves the mean, so compare in Wh.
    predicted_wh = (
        found.accuracy.error * fleet.sums(settings.alpha, settings.sigma_s).true_wh.mean()
    )
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(predicted_wh, rel=0.15)
    assert found.feasible
    assert found.accuracy.error <= 0.10
    assert settings.noise.epsilon <= 2


def test_slack_goes_to_a_smaller_epsilon():
    found = plan(Fleet.like(200, mean_w=4000))
    assert (found.settings.alpha, found.settings.sigma_s) == (40, 1800)
    assert found.settings.noise.epsilon < 0.5
    assert 0.08 < found.accuracy.error <= 0.10
    assert all(point.central < point.distributed < point.local for point in found.curve)


def test_a_fleet_larger_than_its_data_gets_groups_of_its_own_size():
    fleet = Fleet.of(SyntheticHomes(100), meters=3000, mean_w=500)
    found = plan(fleet, Targets(min_alpha=800, max_alpha=800, max_sigma_s=1800))
    sd_wh = found.settings.noise.sum_sd_wh(900, 800, 2000)
    assert found.accuracy.raw_error == pytest.approx(sd_wh / (1000 * 250), rel=0.001)


@pytest.mark.parametrize("meters", [1, 5, 14])
def test_small_fleets_still_reach_level_three(meters):
    settings = plan(Fleet.like(meters), Targets(0.5)).settings
    assert settings.alpha <= meters
    assert privacy_level(settings.alpha, settings.sigma_s) == "III"


def test_each_piece_of_advice_makes_the_plan_feasible(fleet, tmp_path):
    targets = Targets(0.08, max_alpha=40, max_sigma_s=1800)
    refused = plan(fleet, targets)
    assert not refused.feasible
    told = dict(advice.split()[-2:] for advice in refused.relax)
    changes = [
        {"max_error": float(told["--max-error"])},
        {"noise": Noise(epsilon=told["--max-epsilon"])},
        {"noise": Noise(trust=told["--trust"])},
        {"max_sigma_s": parse_duration_s(told["--max-sigma"])},
    ]
    for change in changes:
        found = plan(fleet, replace(targets, **change))
        assert found.feasible
    write_plan(found, tmp_path)
    write_plan(refused, tmp_path)
    assert not (tmp_path / "settings.toml").exists()
    (tmp_path / "settings.toml").write_text("alpha = 77")
    write_plan(refused, tmp_path)
    assert (tmp_path / "settings.toml").read_text() == "alpha = 77"


@pytest.mark.parametrize(
    "targets, cause",
    [(Targets(min_alpha=500), "only 200 homes"),
     (Targets(0.01, max_alpha=5, max_sigma_s=HOUR_S), "level III")],
)  # fmt: skip
def test_a_privacy_target_out_of_reach_is_named(fleet, targets, cause, tmp_path):
    found = plan(fleet, targets)
    assert (found.feasible, found.summary()["alpha"]) == (False, None)
    write_plan(found, tmp_path)
    assert cause in (tmp_path / "plan.html").read_text()


def test_an_audit_can_demand_more_than_the_papers_table(fleet):
    def level(alpha, sigma_s, noise):
        return "III" if sigma_s >= 4 * HOUR_S else "II"

    assert plan(fleet, Targets(0.3, level=level)).settings.sigma_s == 4 * HOUR_S


def test_windows_that_gaps_would_suppress_are_not_chosen(homes_of):
    wh = np.full((50, 7 * 48), 5.0)
    wh[np.random.default_rng(0).random(wh.shape) < 0.02] = np.nan
    found = plan(Fleet.of(homes_of(wh)), Targets(0.01))
    assert not found.feasible
    assert found.settings.sigma_s <= 4 * HOUR_S
    assert found.accuracy.released_share > 0.5


@pytest.mark.parametrize(
    "make",
    [lambda: Targets(10), lambda: Targets(float("nan")), lambda: Targets(min_alpha=0),
     lambda: Targets(min_sigma_s=10**6), lambda: Fleet.like(0), lambda: Fleet.like(9, -1),
     lambda: Fleet.like(9, interval_s=7 * 60)],
)  # fmt: skip
def test_unusable_targets_are_refused(make):
    with pytest.raises(InputError):
        make()


def test_the_command_writes_the_settings_that_it_prints(hushgrid, tmp_path):
    done = hushgrid("plan", "--meters", 500, "--mean-w", 450, "--out", tmp_path, "--json")
    result = json.loads(done.stdout)
    written = tomllib.loads((tmp_path / "settings.toml").read_text())
    assert result["feasible"]
    assert 0.05 < result["expected_error"] <= 0.10
    assert parse_duration_s(written["sigma"]) == 60 * result["sigma_minutes"]
    assert all(written[key] == result[key] for key in ("alpha", "epsilon", "mechanism", "trust"))


def test_init_takes_the_written_settings(fleet, hushgrid, tmp_path):
    found = plan(fleet, Targets(0.05, Noise(trust="distributed", sensitivity_w=1500), 50))
    write_plan(found, tmp_path)
    site = tmp_path / "site"
    hushgrid("init", site, "--config", tmp_path / "settings.toml", "--key-bits", 2048)
    stored = Site(site).operator.deployment.settings
    assert stored == found.settings.model_copy(update={"key_bits": 2048})


def test_the_page_shows_the_ledger_of_the_chosen_settings(fleet, tmp_path):
    found = plan(fleet)
    write_plan(found, tmp_path)
    a_week = math.ceil(found.settings.noise.epsilon * 7 * 96)
    assert f">{a_week:,}</td>" in (tmp_path / "plan.html").read_text()
