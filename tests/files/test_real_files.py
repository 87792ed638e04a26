import json

import pytest

from hushgrid.commands.inspect import summarise
from hushgrid_meter.sources.files.reader import read_files
from hushgrid_protocol.errors import InputError


def test_every_export_gives_its_known_answers(real_data, whole):
    answers = json.loads((real_data / "exports/expected.json").read_text())
    assert len(answers) > 20
    for name, expected in answers.items():
        zone = expected["timezone"] if expected["timezone_needed"] else None
        homes = read_files(real_data / "exports" / name, zone, allow_empty=True)
        summary = summarise(homes)
        for key in ("meters", "interval_minutes", "first_start_utc", "last_start_utc"):
            assert summary[key] == expected[key], (name, key)
        assert summary["missing_intervals"] == expected.get("missing_intervals", 0), name
        for side in ("import", "export"):
            total_wh = pytest.approx(expected[f"total_{side}_wh"] or 0, abs=1)
            assert (summary[f"total_{side}_wh"] or 0) == total_wh, name
            if homes.meters:
                assert getattr(whole(homes), f"{side}_wh").sum() == total_wh, name


def test_every_household_and_appliance_file_loads(real_data):
    homes = {"swiss": 358, "lcl": 14, "sgsc": 7, "umass": 295}
    paths = [*real_data.glob("households/*.gz"), *real_data.glob("appliances/**/*.gz")]
    assert len(paths) > 20
    for path in paths:
        publisher = path.name.split("_")[0]
        zone = "Australia/Sydney" if publisher in ("sgsc", "ausgrid") else "Europe/London"
        assert len(read_files(path, zone).meters) == homes.get(publisher, 1), path.name


def test_nem12_agrees_with_nemreader(real_data, whole):
    from nemreader import NEMFile

    path = real_data / "exports/nem12_solar_5min.csv"
    with path.open() as file:
        [streams] = NEMFile(path).parse_nem_file(file).readings.values()
    block = whole(read_files(path))
    for suffix, wh in (("E1", block.import_wh), ("B1", block.export_wh)):
        assert wh[0].tolist() == [round(reading.read_value * 1000) for reading in streams[suffix]]


def test_a_survey_is_not_taken_for_readings(real_data):
    with pytest.raises(InputError, match="no rows with a date"):
        read_files(real_data / "households/swiss_survey.csv", "UTC")
