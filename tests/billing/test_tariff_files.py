"""Tariff files as people write and re-save them."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import billing_oracle as oracle
from hushgrid.tariff_options import TariffOptions
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.tariffs import DEFAULT_TARIFF, BillingFloor, RefusalReason, Tariff, check
from hushgrid_protocol.units import parse_time_s

EXAMPLES = Path(__file__).parents[2] / "examples/tariffs"
TOML = oracle.DEFAULT_TOML
PRICES = """Period from,Period to,Import price (p/kWh),Export price (p/kWh)
13/07/2024 23:30,14/07/2024 00:00,19.36,9.39
14/07/2024 00:00,14/07/2024 00:30,-1.5,0
"""
URDB = {
    "energyratestructure": [[{"rate": 0.1, "max": 500}, {"rate": 0.2, "adj": 0.01}]],
    "energyweekdayschedule": [[0] * 24] * 12,
    "energyweekendschedule": [[0] * 24] * 12,
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.iterdir()), ids=lambda path: path.name)
def test_examples_pass_the_floor_and_survive_json(path):
    tariff = TariffOptions(path).load(None)
    assert check(tariff, Settings(), BillingFloor()) is None
    assert Tariff.model_validate_json(tariff.model_dump_json()) == tariff


def test_the_default_is_the_example():
    assert TariffOptions().load(None) == TariffOptions(EXAMPLES / "time_of_use.toml").load(None)


@pytest.mark.parametrize(
    ("old", "new"),
    [("\n", "\r\n"), ("\ncurrency", "\ufeffCurrency"), ('"0.20"', "0.2"), ("GBP", "gbp "),
     ('"16:00"', "16:00:00"), ('"19:00"', '"7 PM"'), ("import_per_kwh", "Import-per-kWh"),
     ("[[band]]", '[[band]]\ndays = ["Weekdays", "Sat-Sun"]\nmonths = "apr-3"')],
)  # fmt: skip
def test_toml_spellings_give_the_same_tariff(tariff_of, old, new):
    assert tariff_of(TOML.replace(old, new)) == DEFAULT_TARIFF.model_copy(update={"name": ""})


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("standing_per_day", "demand_per_kw", "demand charge"),
        ("standing_per_day", "meter_rent", "'meter_rent' is not a charge"),
        ('currency = "GBP"', "", "currency"),
        ('"0.20"', '"0,20"', "import_per_kwh"),
        ('"0.20"', "nan", "import_per_kwh"),
        ('"0.20"', '"1e999999"', "too large"),
        ('import_per_kwh = "0.20"', "", "import_per_kwh is missing"),
        ('"19:00"', '"25:00"', "not a time of day"),
        ('to = "19:00"', "", "needs `from` and `to`"),
        ("[[band]]", "[[band]]\ndays = [1, 2]", "write names"),
        ("[[band]]", '[[band]]\nname = "sunday"\ndays = "sun"\n[[band]]', "overlap"),
        ("[[band]]", "[[band]", "line 7"),
        ('"GBP"', "[" * 2000, "nested too deeply"),
    ],
)
def test_bad_toml_is_refused_by_name(tariff_of, old, new, cause):
    with pytest.raises(InputError, match=f"tariff.toml.*{cause}"):
        tariff_of(TOML.replace(old, new))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"demandratestructure": [[{"rate": 5}]]}, "demandratestructure is a demand charge"),
        ({"flatdemandstructure": [[{"rate": 0, "adj": 1}]]}, "flatdemandstructure is a demand"),
        ({"fueladjustmentsmonthly": [0.01] * 12}, "fueladjustmentsmonthly"),
        ({"mincharge": 9, "minchargeunits": "$/year"}, "annual minimum"),
        ({"dgrules": "Buy All Sell All"}, "Buy All Sell All"),
        ({"energyratestructure": [[{"rate": 1, "unit": "kWh/kW"}]]}, "kWh/kW"),
        ({"energyratestructure": [[{"rate": 1, "max": 9}]]}, "no price above"),
        ({"energyratestructure": [[{"unit": "kWh"}]]}, "without a rate"),
        ({"energyweekendschedule": [[1] * 24] * 12}, "has no prices"),
        ({"items": [URDB, URDB]}, "exactly one"),
    ],
)
def test_unpriceable_urdb_is_refused_by_name(tariff_of, change, cause):
    assert tariff_of(json.dumps(URDB | {"demandratestructure": [[{"rate": 0}]]}), "u.json")
    with pytest.raises(InputError, match=cause):
        tariff_of(json.dumps(URDB | change), "u.json")


@pytest.mark.parametrize(
    "text",
    [
        PRICES,
        "Agile prices\n\n" + PRICES.upper().replace(",", ";").replace(".", ",") + ";;;\n",
        "export_per_kwh,import_per_kwh,start\n0,-0.015,2024-07-13T23:00Z\n"
        "0.0939,0.1936,2024-07-13T22:30Z",
        "Date,Start time,End time,Import £/MWh,Export £/MWh\n"
        "7/13/2024,11:30 PM,11:59 PM,193.6,93.9\n7/14/2024,12:00 AM,12:29 AM,-15,0",
        "Time (UTC),Import p/kWh,Export p/kWh\n2024-07-13 22:30,19.360000000000003,9.39\n"
        "2024-07-13 23:00,-1.5,0",
    ],
)
def test_price_tables_in_any_spelling_agree(tariff_of, text):
    prices = tariff_of(text, "p.csv", "Europe/London", currency="GBP").prices
    assert (prices.start_s, prices.step_s) == (parse_time_s("2024-07-13T22:30"), 1800)
    assert prices.per_kwh == ((19_360_000, 9_390_000), (-1_500_000, 0))


@pytest.mark.parametrize(("passes", "expected"), [(1, [0, 1, None, None, 2]), (2, [0, 1, 2, 3, 4])])
def test_the_repeated_hour_is_priced_only_as_often_as_it_is_listed(tariff_of, passes, expected):
    clocks = [*["01:00", "01:30"] * passes, "02:00", "02:30"]
    rows = [f"2023-10-29 {clocks[i]},{clocks[i + 1]},{i}" for i in range(len(clocks) - 1)]
    tariff = tariff_of("\n".join(["from,to,p/kWh", *rows]), "p.csv", "Europe/London")
    assert [pair and pair[0] // 10**6 for pair in tariff.prices.per_kwh] == expected


@pytest.mark.parametrize(
    ("text", "zone", "cause"),
    [
        (PRICES, None, "--timezone"),
        (PRICES.replace(" (p/kWh)", ""), "UTC", "--price-unit"),
        (PRICES.replace("p/kWh", "c/kWh"), "UTC", "--currency"),
        (PRICES.replace("price (p/kWh)", "kWh"), "UTC", "--price-unit"),
        (PRICES.replace("Export price (p/kWh)", "Standing charge"), "UTC", "'Standing charge"),
        (PRICES.replace("-1.5", "cheap"), "UTC", "line 3"),
        (PRICES + "14/07/2024 00:00,14/07/2024 00:30,7,0", "UTC", "line 4.*another price"),
        (PRICES + "14/07/2054 00:00,14/07/2054 00:30,7,0", "UTC", "mistyped"),
        ("TariffDateTime,Tariff\n2013-01-01 00:00,Low\n", "UTC", "--band-prices"),
    ],
)
def test_unclear_tables_are_refused(tariff_of, text, zone, cause):
    with pytest.raises(InputError, match=cause):
        tariff_of(text, "p.csv", zone)


def test_a_schedule_names_a_band_without_a_price(tmp_path):
    path = tmp_path / "bands.csv"
    path.write_text("time,band\n2013-01-01 00:00,low\n2013-01-01 00:30,High\n")
    zone = ZoneInfo("UTC")
    assert TariffOptions(path, "GBP", None, "High=1, Low=0.1").load(zone).schedule.bands == (1, 0)
    with pytest.raises(InputError, match="line 3: band 'High' has no price"):
        TariffOptions(path, "GBP", None, "Low=0.1").load(zone)


def test_the_floor_counts_bands_and_finds_edges_inside_a_reading(tariff_of):
    def reason(tariff, **values):
        refusal = check(tariff, Settings(sigma_s=86_400, **values), BillingFloor())
        return refusal and refusal.reason

    def with_bands(count):
        band = '[[band]]\nname = "b{0}"\nfrom = "0{0}:00"\nto = "0{0}:30"\n'
        return tariff_of(TOML + "".join(map(band.format, range(count - 2))))

    assert [reason(with_bands(count)) for count in (4, 5)] == [None, RefusalReason.TOO_MANY_BANDS]
    assert reason(DEFAULT_TARIFF, interval_s=3600) is None
    assert reason(tariff_of(TOML.split("[[")[0]), interval_s=86_400, timezone="Asia/Tokyo") is None
    assert {
        reason(with_bands(3), interval_s=3600),
        reason(DEFAULT_TARIFF, interval_s=3600, timezone="Asia/Kolkata"),
        reason(tariff_of(PRICES, "p.csv"), interval_s=3600),
    } == {RefusalReason.FINER_THAN_READINGS}


@settings(max_examples=300)
@given(
    sample=st.sampled_from([("t.toml", TOML), ("p.csv", PRICES), ("u.json", json.dumps(URDB))]),
    place=st.integers(0, 170),
    cut=st.integers(0, 12),
    paste=st.text('019,.-:/e"=[]{}\n x\0', max_size=5) | st.sampled_from(["null", "1e99", "true"]),
)
def test_damaged_files_load_or_are_refused(tariff_of, sample, place, cut, paste):
    name, text = sample
    with contextlib.suppress(InputError):
        tariff = tariff_of(text[:place] + paste + text[place + cut :], name, "Europe/London")
        assert Tariff.model_validate_json(tariff.model_dump_json()) == tariff


def test_a_meter_loads_no_table_library():
    code = "import sys, hushgrid_meter.registers; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
