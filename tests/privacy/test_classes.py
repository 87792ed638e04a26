import json
from zoneinfo import ZoneInfo

import numpy as np
import pytest
import tomli_w
from hypothesis import given
from hypothesis import strategies as st

from hushgrid_lab.classes import chance_of_nearest, fit_classes
from hushgrid_meter.classes import choose_classes, nearest_class, sensitivity_factors
from hushgrid_meter.readings import Block
from hushgrid_operator.ledger import load_epsilon
from hushgrid_protocol.classes import FACTORS, load_classes
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.settings import Settings

UTC = ZoneInfo("UTC")
HOURS = np.arange(168) % 24
EVENING = (HOURS >= 17) & (HOURS < 23)


def hourly(wh):
    wh = np.asarray(wh, np.int64)
    return Block(0, 3600, wh.clip(0), (-wh).clip(0), np.ones(wh.shape, bool))


class Sample:
    """Flats with a steady load, houses with a large cycling heater, and evening-only homes."""

    step_s = 3600

    def __init__(self, each=60):
        kinds = [200 + 0 * HOURS, 4000 + 2000 * (HOURS % 2), 100 + 20_000 * EVENING]
        jitter = np.random.default_rng(0).uniform(0.95, 1.05, (3 * each, 168))
        self.block = hourly(np.repeat(kinds, each, axis=0) * jitter)
        self.meters = [f"home {index}" for index in range(3 * each)]
        self.spans_s = np.tile([0, self.block.end_s], (3 * each, 1))

    def read(self, start_s, end_s, step_s):
        return self.block.between(start_s, end_s)


@pytest.fixture(scope="module")
def study():
    return fit_classes(Sample(), Settings())


def test_factors_match_a_calculation_by_hand():
    [factors] = sensitivity_factors(hourly([100 + 1600 * EVENING]), UTC)
    assert dict(zip(FACTORS, factors, strict=True)) == pytest.approx(
        {
            "mean_w": 500,
            "peak_to_mean": 3.4,
            "night_share": 0.05,
            "evening_share": 0.85,
            "daily_variation": 0,
            "step_w": 1600,
            "absence_visibility": 0.8,
        }
    )


def test_factors_do_not_depend_on_the_step_or_on_missing_days():
    wh = np.repeat([25 + 400 * EVENING], 4, axis=1)
    present = np.arange(wh.size).reshape(wh.shape) >= 96
    quarters = Block(0, 900, wh * present, 0 * wh, present)
    expected = sensitivity_factors(hourly([100 + 1600 * EVENING]), UTC)
    assert sensitivity_factors(quarters, UTC) == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
@given(st.lists(st.integers(-(10**7), 10**7) | st.none(), max_size=60))
def test_any_readings_give_a_class(study, values):
    block = hourly([[value or 0 for value in values]])
    block.present[0] = [value is not None for value in values]
    assert (sensitivity_factors(block, UTC) >= 0).all()
    assert choose_classes(study.classes, block, UTC)[0] in study.classes.names


def test_distinct_homes_get_distinct_classes_and_fitting_noise(study):
    assert sorted(np.bincount(study.nearest)) == [60, 60, 60]
    flat, heated, evening = (study.classes.classes[study.nearest[row]] for row in (0, 60, 120))
    assert flat.noise == Noise()
    assert (heated.noise.mechanism, evening.noise.mechanism) == ("laplace", "gaussian")
    assert heated.noise.epsilon * heated.centre[FACTORS.index("step_w")] <= 2 * 1000
    assert max(study.errors) <= study.max_error


def test_gaussian_noise_hides_a_day_better_than_laplace_of_the_same_spread():
    gaussian = Noise(mechanism="gaussian")
    laplace = Noise(epsilon=2**0.5 * 250 / gaussian.scale_wh(900))
    day, reading = (
        [load_epsilon(Settings(), noise, count, colluding=True) for noise in (gaussian, laplace)]
        for count in (96, 1)
    )
    assert day[0] < day[1] and reading[1] < reading[0]


@pytest.mark.parametrize("max_error", [0.001, 0.1, 1])
@pytest.mark.parametrize(
    "floor", [Noise(), Noise(epsilon="0.001"), Noise(mechanism="gaussian", trust="distributed")]
)
def test_no_recommendation_is_weaker_than_the_floor(floor, max_error):
    found = fit_classes(Sample(5), Settings(noise=floor), k=3, max_error=max_error)
    for noise in found.classes.noises.values():
        assert all(noise.meets(floor, interval_s) for interval_s in (60, 900, 3600))


def test_meters_mostly_choose_their_nearest_class(study):
    block = Sample(2000).block
    nearest = np.array(study.classes.names)[
        nearest_class(study.classes, sensitivity_factors(block, UTC))
    ]
    right = np.mean(nearest == choose_classes(study.classes, block, UTC))
    assert right == pytest.approx(chance_of_nearest(3), abs=0.035)
    cautious = choose_classes(study.classes, block, UTC, floor=Noise(epsilon="0.001"))
    assert np.mean(nearest == cautious) == pytest.approx(1 / 3, abs=0.04)


@pytest.mark.parametrize(
    ("options", "cause"), [({"k": 4}, "sample has 3"), ({"max_error": float("nan")}, "max-error")]
)
def test_an_impossible_study_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        fit_classes(Sample(1), Settings(), **options)


@given(st.integers(0, 10_000), st.binary(max_size=3))
def test_a_damaged_classes_file_is_refused_or_still_valid(study, tmp_path, place, junk):
    data = tomli_w.dumps(study.classes.model_dump(mode="json")).encode()
    path, place = tmp_path / "classes.toml", place % len(data)
    path.write_bytes(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"))
    assert load_classes(path) == study.classes
    path.write_bytes(data[:place] + junk + data[place + 2 :])
    try:
        assert load_classes(path).names
    except InputError as error:
        assert "classes.toml" in str(error)


def test_the_command_writes_classes_that_settings_accept(hushgrid, real_data, tmp_path):
    swiss = real_data / "households" / "swiss_15min_kwh.csv.gz"
    options = ["--days", 7, "--timezone", "Europe/Zurich", "--out", tmp_path, "--json"]
    found = json.loads(hushgrid("classes", swiss, *options).stdout)
    settings = Settings(classes=load_classes(tmp_path / "classes.toml").noises)
    assert list(settings.classes) == [row["name"] for row in found["classes"]]
    assert all(noise.meets(Noise(), 900) for noise in settings.classes.values())
    assert len(set(settings.classes.values())) > 1
    assert len((tmp_path / "classes.csv").read_text().splitlines()) == 1 + found["homes"] > 340
    assert "Privacy classes" in (tmp_path / "classes.html").read_text(encoding="utf-8")
