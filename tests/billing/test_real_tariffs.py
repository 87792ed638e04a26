"""Real tariffs and real homes, against calculations that share no code with the product."""

import copy
import csv
import gzip
import json
from collections import defaultdict
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pytest

import billing_oracle as oracle
from hushgrid_protocol.tariffs import load_tariff
from hushgrid_protocol.units import parse_time_s

LONDON = ZoneInfo("Europe/London")
LCL_PRICES = {"High": "0.672", "Normal": "0.1176", "Low": "0.0399"}
URDB = ["flat_jea", "tou_aps", "tiered_pge_e1", "tou_sell_consumers"]


def rows(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return list(csv.reader(file, skipinitialspace=True))[1:]


def watt_hours(kwh):
    return round(Decimal(kwh) * 1000)


def run_readings(account, tariff, readings, period):
    starts = range(min(readings), max(readings) + 1800, 1800)
    import_wh = np.array([readings.get(at_s, (0, 0))[0] for at_s in starts])
    present = np.array([at_s in readings for at_s in starts])
    return account(tariff, starts[0], import_wh, present=present, zone=LONDON.key, period=period)


@pytest.mark.parametrize("period", ["month", "week"])
def test_octopus_export_under_agile_matches_to_the_penny(real_data, account, period):
    path = real_data / "tariffs/octopus_agile_2023-10_11.csv"
    prices = {}
    for start, _, pence, _ in rows(path):
        local = datetime.strptime(start, "%d/%m/%Y %H:%M").replace(tzinfo=LONDON)
        prices[int(local.timestamp())] = Decimal(pence) / 100
    export = rows(real_data / "exports/octopus_2023_autumn.csv")
    readings = {parse_time_s(start): (watt_hours(kwh), 0) for kwh, start, _ in export}

    run = run_readings(account, load_tariff(path, LONDON), readings, period)

    assert run.amounts == oracle.half_hourly_amounts(readings, prices, LONDON.key, period)
    assert sum(bill.import_wh for bill in run.bills) == 649_983
    [bill] = [bill for bill in run.bills if bill.unpriced]
    assert not bill.complete
    # Only the first week, of one Sunday, is too short for its prices.
    assert [b.carried_forward_s for b in run.bills if b.carried_forward_s] == (
        [86_400] if period == "week" else []
    )
    assert "No price for 2023-10-29T01:00:00Z to 2023-10-29T02:00:00Z" in bill.notes[0]


@pytest.fixture(scope="module")
def london_homes(real_data):
    homes = defaultdict(dict)
    for home, stamp, kwh in rows(real_data / "households/lcl_2013.csv.gz"):
        if kwh.strip() != "Null":
            homes[home][parse_time_s(stamp)] = (watt_hours(kwh), 0)
    return homes


@pytest.mark.parametrize("period", ["month", "week"])
def test_london_homes_under_the_dynamic_schedule_match(real_data, account, london_homes, period):
    path = real_data / "tariffs/lcl_dtou_2013.csv"
    names = {datetime.fromisoformat(stamp): name for stamp, name in rows(path)}
    tariff = load_tariff(path, LONDON, currency="GBP", band_prices=LCL_PRICES)

    def band_of(_, local):
        name = names[local.replace(tzinfo=None)]
        return name, Decimal(LCL_PRICES[name]), 0

    carried = 0
    for readings in london_homes.values():
        bills = run_readings(account, tariff, readings, period).bills
        expected = oracle.bills(readings, 'currency="GBP"', LONDON.key, period, 1800, None, band_of)
        assert [(b.amount, str(b.import_wh), str(b.complete).lower()) for b in bills] == [
            (row["amount"], row["import_wh"], row["complete"]) for row in expected
        ]
        carried += sum(bill.carried_forward_s > 0 for bill in bills)
    assert len(london_homes) == 14
    assert carried


def pysam_bills(record, net_kwh):
    from PySAM import Utilityrate5, UtilityRateTools

    model = Utilityrate5.new()
    model.ElectricityRates.assign(
        UtilityRateTools.URDBv8_to_ElectricityRates(copy.deepcopy(record))
    )
    model.ElectricityRates.rate_escalation = [0]
    model.Lifetime.assign({"analysis_period": 1, "inflation_rate": 0})
    model.Lifetime.system_use_lifetime_output = 0
    model.SystemOutput.assign({"gen": np.maximum(-net_kwh, 0).tolist(), "degradation": [0]})
    model.Load.load = np.maximum(net_kwh, 0).tolist()
    model.execute()
    return model.Outputs.year1_monthly_utility_bill_w_sys


@pytest.fixture(scope="module")
def solar_home_kwh(real_data):
    """A real year of hourly use and generation. It is laid on 2018: SAM's year starts on Monday."""
    table = rows(real_data / "households/ausgrid_customer12_kw.csv.gz")[: 2 * 8760]
    return np.array([row[1:] for row in table], float).reshape(8760, 2, 2).mean(axis=1).T


@pytest.mark.parametrize("rules", ["Net Metering", "Net Billing Instantaneous"])
@pytest.mark.parametrize(("use", "solar"), [(1, 0), (3, 0), (0.05, 0), (1, 1), (1, 4.5), (1, 8)])
@pytest.mark.parametrize("name", URDB)
def test_urdb_matches_pysam_within_a_cent_a_month(
    real_data, account, tariff_of, solar_home_kwh, name, use, solar, rules
):
    response = json.loads((real_data / f"tariffs/urdb_{name}.json").read_text())
    response["items"][0]["dgrules"] = rules
    net_wh = np.rint(1000 * (use * solar_home_kwh[0] - solar * solar_home_kwh[1])).astype(int)
    start_s = int(datetime(2018, 1, 1, tzinfo=UTC).timestamp())
    tariff = tariff_of(json.dumps(response), "urdb.json")

    run = account(tariff, start_s, np.maximum(net_wh, 0), np.maximum(-net_wh, 0), step_s=3600)

    expected = pysam_bills(response["items"][0], net_wh / 1000)
    assert [float(amount) for amount in run.amounts] == pytest.approx(expected, abs=0.00501)
