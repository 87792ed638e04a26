import csv
import json

import numpy as np
import pytest

from hushgrid_protocol.tables import write_csv
from hushgrid_protocol.units import format_time, parse_time_s

START_S = parse_time_s("2024-06-05")


@pytest.mark.parametrize(
    ("mechanism", "trust"), [("laplace", "distributed"), ("gaussian", "local")]
)
def test_releases_carry_the_stated_noise_when_meters_drop_out(hushgrid, tmp_path, mechanism, trust):
    rng = np.random.default_rng(0)
    present = rng.random((12, 10 * 96)) > 0.06
    present[:, [0, -1]] = True
    energy_wh = rng.integers(0, 900, present.shape) * present
    rows = (
        [f"home{home}", format_time(START_S + 900 * int(at)), energy_wh[home, at] / 1000]
        for home, at in np.argwhere(present)
    )
    write_csv(tmp_path / "homes.csv", ["meter", "interval_start", "import_kwh"], rows)
    options = ["--alpha", 10, "--key-bits", 2048, "--mechanism", mechanism, "--trust", trust]
    done = hushgrid("simulate", tmp_path / "homes.csv", *options, "--out", tmp_path, "--json")
    with (tmp_path / "load.csv").open(encoding="utf-8") as file:
        released = [row for row in csv.DictReader(file) if row["energy_wh"]]
    true_wh = energy_wh.reshape(12, -1, 2).sum(axis=(0, 2))
    scores = [
        (int(row["energy_wh"]) - true_wh[(parse_time_s(row["window_start"]) - START_S) // 1800])
        / float(row["noise_sd_wh"])
        for row in released
    ]
    assert {int(row["meters"]) for row in released} == {10, 11, 12}
    assert json.loads(done.stdout)["readings"]["suppressed"] > 0
    # Both limits are about six standard errors wide.
    assert abs(np.mean(scores)) < 0.3
    assert np.std(scores) == pytest.approx(1, abs=0.27)
