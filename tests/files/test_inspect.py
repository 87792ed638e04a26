import json

TEXT = "Meter;Time;Value\na;01/02/2024 00:00;0,5\na;01/02/2024 00:30;-0,25\na;01/02/2024 01:30;1\n"


def test_inspect_names_the_option_and_then_says_what_it_concluded(hushgrid, tmp_path):
    path = tmp_path / "usage.csv"
    path.write_text(TEXT)
    assert "--date-order" in hushgrid("inspect", path, status=2).stderr

    options = [path, "--date-order", "dmy", "--unit", "kwh", "--timezone", "Europe/Paris"]
    summary = json.loads(hushgrid("inspect", *options, "--json").stdout)
    expected = {
        "meters": 1,
        "interval_minutes": 30,
        "first_start_utc": "2024-01-31T23:00:00Z",
        "last_start_utc": "2024-02-01T00:30:00Z",
        "total_import_wh": 1500,
        "total_export_wh": 250,
        "missing_intervals": 1,
    }
    assert {key: summary[key] for key in expected} == expected
    assert "kWh (from --unit)" in hushgrid("inspect", *options).stdout
