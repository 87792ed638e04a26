import csv

import numpy as np

from hushgrid.simulation.study import simulate
from hushgrid_lab.release import release, sum_groups
from hushgrid_meter import recorder
from hushgrid_meter.noise import draw_noise
from hushgrid_protocol.grouping import split_evenly
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.tariffs import DEFAULT_TARIFF
from hushgrid_protocol.units import parse_time_s


def test_the_plaintext_path_equals_the_encrypted_one(homes_of, monkeypatch, tmp_path):
    wh = np.random.default_rng(0).integers(-100, 400, (25, 96)).astype(float)
    wh[3, 11] = wh[20, 40:60] = np.nan  # Partial and absent homes.
    wh[:5, 70:76] = np.nan  # Too few for a release.
    homes = homes_of(wh, 900)
    drawn = []

    def overheard(*arguments):
        drawn.append(draw_noise(*arguments))
        return drawn[-1]

    monkeypatch.setattr(recorder, "draw_noise", overheard)
    settings = Settings(alpha=10, key_bits=2048)
    simulate(homes, settings, DEFAULT_TARIFF, tmp_path, origin="a test")

    block = homes.everything()
    sums = sum_groups(block, split_evenly(25, 10), settings.sigma_s, 10)
    plain = release(sums, settings.noise, noise_wh=np.hstack(drawn)[:, :96] * block.present)
    columns = ("meters", "readings", "energy_wh", "noise_sd_wh", "estimate_wh")
    decrypted = np.full((5, 2, 48), np.nan)
    for row in csv.DictReader((tmp_path / "load.csv").read_text().splitlines()):
        window = (parse_time_s(row["window_start"]) - block.start_s) // settings.sigma_s
        decrypted[:, int(row["group"]), window] = [float(row[name] or "nan") for name in columns]

    out = sums.released
    assert out.sum() == 93
    np.testing.assert_array_equal(decrypted[2], plain.energy_wh)
    np.testing.assert_array_equal(decrypted[:2, out], [sums.meters[out], sums.readings[out]])
    expected = [plain.noise_sd_wh[out], plain.estimate().wh[out]]
    np.testing.assert_allclose(decrypted[3:, out], expected, atol=0.51)
