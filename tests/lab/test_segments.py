import csv
import json

import numpy as np
import pytest
from scipy.stats import binom

from hushgrid_lab.segments import Profiles, read_profiles, study_clusters, write_study
from hushgrid_lab.segments.theorem import Theorem
from hushgrid_meter.sources.files.reader import read_files
from hushgrid_protocol.errors import InputError

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
EVENING, NIGHT = np.zeros((2, 48))
EVENING[34] = NIGHT[4] = 1


def test_days_are_local_and_complete(homes_of):
    wh = np.ones((3, 5 * 96))
    wh[0, 18 * 4 + 96] = 101  # 18:00 UTC on Saturday 29 March, the day before the clocks change.
    wh[0, 17 * 4 + 3 * 96] = 201  # 18:00 summer time on the Monday.
    wh[1, 96 + 7], wh[2] = np.nan, 0
    profiles = read_profiles(homes_of(wh, 900, "2025-03-28"), "Europe/London")
    first = profiles.homes == 0
    assert [day.day for day in profiles.dates[first].tolist()] == [28, 29, 31, 1]
    assert profiles.wh[first][:, 36].tolist() == [2, 102, 202, 2]
    assert np.bincount(profiles.homes).tolist() == [4, 3]
    assert profiles.fine_wh.shape == (7, 96)


def test_zones_whose_midnight_is_off_the_datas_grid(homes_of):
    wh = np.tile(np.arange(24), 3)[None]
    profiles = read_profiles(homes_of(wh, 3600), "Asia/Kolkata")
    assert profiles.wh[0].tolist() == np.roll(range(24), -18).tolist()


def test_a_week_is_scaled_to_seven_days(homes_of):
    profiles = read_profiles(homes_of(np.ones((1, 14 * 48)), start="2025-04-09"), per="week")
    assert profiles.wh.tolist() == [[7] * 48] * 2  # Five days, seven days, and two left out.


@pytest.mark.parametrize(
    "wh, step_s, cause",
    [(np.ones((2, 40)), 1800, "complete day"), (np.zeros((2, 96)), 1800, "some use"),
     (np.ones((2, 9)), 86_400, "two readings")],
)  # fmt: skip
def test_data_without_a_daily_shape_is_refused(homes_of, wh, step_s, cause):
    with pytest.raises(InputError, match=cause):
        read_profiles(homes_of(wh, step_s))


@pytest.mark.parametrize("data, zone", [("swiss", "Europe/Zurich"), ("london", "Europe/London")])
def test_monte_carlo_lies_in_the_bracket_for_every_real_home(request, data, zone):
    profiles = read_profiles(request.getfixturevalue(data), zone, per="week")
    study = study_clusters(profiles, k=15, repeats=200)
    stays = (study.trials.stay[:8] * 200).round()
    lower, upper = (study.bracket.lower - 1e-4).clip(0), (study.bracket.upper + 1e-4).clip(max=1)
    chance = np.minimum(binom.cdf(stays, 200, lower), binom.sf(stays - 1, 200, upper))
    assert chance.min() > 0.005 / chance.size  # A false-alarm rate of 1% over all profiles.
    assert all(row.lower < row.monte_carlo + 0.001 < row.upper + 0.002 for row in study.stability)


def test_the_theorem_gives_the_papers_peak_but_not_its_height():
    theorem = Theorem(48, tau_wh=490, radius=0.492, total_wh=490 * 48**0.5 - 33 * 47)
    assert theorem.peak_wh == pytest.approx(33)
    assert 10 ** theorem.log10(33) == pytest.approx(3e-7, rel=0.2)
    assert theorem.log10([32, 34]).max() < theorem.log10(33)


def test_a_borderline_home_pays_the_dearer_rate_half_the_time():
    borderline = 5001 * NIGHT + 5000 * EVENING
    wh = [*[9000 * EVENING] * 900, *[9000 * NIGHT] * 800, borderline]
    study = study_clusters(Profiles.of(wh), k=2, scales_wh=[300], repeats=400)
    np.testing.assert_allclose(study.tariffs[:, 0], [0.40, 0.20], atol=0.001)
    home = study.homes[-1]
    assert (home.meter, home.cluster) == ("1700", 1)
    assert home.stay == pytest.approx(0.5, abs=0.08)
    assert home.cost == pytest.approx(10 * 365 * 0.20, rel=0.005)
    assert home.extra_cost == pytest.approx((1 - home.stay) * 10 * 365 * 0.20, rel=0.005)
    assert {other.extra_cost for other in study.homes[:-1]} == {0}


def test_regular_large_homes_rank_first(homes_of):
    weeks = [
        np.tile([*EVENING, *NIGHT], 3) * 9000,  # Changes its habit every day.
        np.tile(EVENING, 6) * 40,  # Is lost in the noise.
        np.tile(EVENING, 6) * 5000,
        np.tile(EVENING, 6) * 9000,
    ]
    study = study_clusters(read_profiles(homes_of(weeks)), k=2)
    assert [home.meter for home in study.homes] == ["m3", "m2", "m1", "m0"]
    assert (study.homes[-1].regularity, study.homes[-1].stay) == (0.5, 1)


@pytest.mark.parametrize("wh", [[EVENING], np.ones((3, 48)), [EVENING, NIGHT, -NIGHT]])
def test_tiny_studies_are_written(tmp_path, wh):
    study = study_clusters(Profiles.of(wh), scales_wh=[0])
    assert study.stability[0][:4] == (0, 1, 1, 1)
    assert json.dumps(study.summary(), allow_nan=False)
    page = write_study(study, tmp_path).read_text()
    assert ("nowhere to move" if study.clusters.k == 1 else "Figure 4") in page


def test_names_stay_text(homes_of, tmp_path):
    source = homes_of([EVENING, NIGHT])
    source.meters = ["=1+1", "<script>x"]
    page = write_study(study_clusters(read_profiles(source)), tmp_path)
    assert "<script>x" not in page.read_text()
    for name in ("homes", "profiles", "home_stability"):
        assert "'=1+1" in (tmp_path / f"{name}.csv").read_text()


def test_the_command_gives_four_figures_and_repeats_itself(hushgrid, tmp_path):
    arguments = ("cluster", "--meters", 40, "--scales-wh", "50,10", "--out", tmp_path, "--json")
    result = json.loads(hushgrid(*arguments).stdout)
    assert result == json.loads(hushgrid(*arguments).stdout)
    quiet, loud = result["stability"]
    assert (quiet["scale_wh"], result["profiles"], len(result["sizes"])) == (10, 280, result["k"])
    assert loud["lower"] < loud["monte_carlo"] < loud["upper"] < quiet["lower"]
    page = (tmp_path / "cluster.html").read_text()
    assert all(f"Figure {number}." in page for number in range(1, 5))
    assert len(list(csv.DictReader((tmp_path / "homes.csv").read_text().splitlines()))) == 40


@pytest.mark.parametrize(
    "options",
    [{"scales_wh": []}, {"scales_wh": [np.nan]}, {"home_scale_wh": -1}, {"repeats": 0},
     {"prices": [1, 2]}],
)  # fmt: skip
def test_unusable_options_are_refused(options):
    with pytest.raises(InputError):
        study_clusters(Profiles.of([EVENING, NIGHT]), **options)


def test_daily_readings_have_no_shape_in_any_zone(tmp_path):
    path = tmp_path / "days.csv"
    path.write_text("date,kwh\n" + "".join(f"2024-03-{day},{day % 7}\n" for day in range(15, 32)))
    with pytest.raises(InputError, match="finer data"):
        read_profiles(read_files(path, "Europe/Berlin"), "Europe/Berlin")
