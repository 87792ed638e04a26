"""Versions, fleets and restarts."""

import json
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from hushgrid_meter.readings import Block
from hushgrid_meter.registers import BillingFloor, RefusalReason, Registers
from hushgrid_operator.billing import make_bill
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.tariffs import DEFAULT_TARIFF, Tariff, TariffVersion
from hushgrid_protocol.tariffs.model import Band, Prices
from hushgrid_protocol.units import DAY_S, parse_time_s

SETTINGS = Settings(interval_s=1800, billing_period="week")
MONDAY = parse_time_s("2025-03-03")
FIRST = TariffVersion(1, 0, DEFAULT_TARIFF)


def flat(price, standing="0", currency="GBP"):
    band = Band(name="standard", import_per_kwh=Decimal(price))
    return Tariff(currency=currency, standing_per_day=Decimal(standing), bands=[band])


def wavy(first_day, count):
    pairs = [
        (10**6 * (10 + step % 7), 10**6 * (step % 5))
        for step in range(48 * first_day, 48 * (first_day + count))
    ]
    start_s = MONDAY + first_day * DAY_S
    return Tariff(currency="GBP", prices=Prices(start_s=start_s, step_s=1800, per_kwh=pairs))


def days(first, count, meters=1):
    ones = np.ones((meters, 48 * count), np.int64)
    return Block(MONDAY + first * DAY_S, 1800, 500 * ones, 0 * ones, ones > 0)


def opened(version=FIRST, meters=1):
    registers = Registers(SETTINGS, BillingFloor(), meters)
    assert registers.adopt(version) is None
    registers.open(np.arange(meters), MONDAY)
    return registers


def bills(reports, *versions):
    known = {version.number: version for version in versions or [FIRST]}
    return [make_bill(report.slots, known, SETTINGS) for report in reports]


def test_a_price_change_splits_energy_and_standing_charges(account):
    change_s = MONDAY + 2 * DAY_S + 12 * 3600
    tariffs = [(0, flat("0.10", "1")), (change_s, flat("0.20", "2"))]
    [bill] = account(tariffs, MONDAY, np.full(7 * 48, 500), period="week").bills
    assert [(line.quantity, line.amount, line.tariff_version) for line in bill.lines] == [
        ("60", "6", 1), ("108", "21.6", 2), ("3", "3", 1), ("4", "8", 2),
    ]  # fmt: skip
    assert bill.complete


def test_prices_published_day_by_day_give_the_same_bills(account):
    load, sold = np.random.default_rng(2).integers(0, 999, (2, 14 * 48))
    daily = [(MONDAY + day * DAY_S, wavy(day, 1)) for day in range(14)]
    run = account(daily, MONDAY, load, sold, period="week", block_steps=48, restart=True)
    assert run.amounts == account(wavy(0, 14), MONDAY, load, sold, period="week").amounts
    prices = np.array(wavy(0, 7).prices.per_kwh)
    exact = (load[:336] @ prices[:, 0] - sold[:336] @ prices[:, 1]) / 10**9
    assert run.bills[0].amount_minor == round(exact)


def test_a_late_version_applies_from_its_arrival_and_the_bill_says_so():
    versions = TariffVersion(1, 0, flat("0.10")), TariffVersion(2, MONDAY + DAY_S, flat("0.20"))
    registers = opened(versions[0])
    registers.add(days(0, 3))
    for version in (versions[1], *versions):
        assert registers.adopt(version) is None
    late, following = bills(registers.add(days(3, 11)), *versions)
    assert (late.amount, late.complete, following.complete) == ("26.40", False, True)
    assert "late, so 2d" in late.notes[0]


def test_a_version_that_never_arrived_is_named():
    [bill] = bills(opened().add(days(0, 7)), FIRST, TariffVersion(2, MONDAY + DAY_S, flat("1")))
    assert (bill.complete, bill.notes) == (False, ("The meter had not received tariff version 2.",))


def test_after_a_refusal_the_last_accepted_tariff_goes_on():
    euro = TariffVersion(2, MONDAY + DAY_S, flat("0.90", currency="EUR"))
    versions = (
        TariffVersion(1, 0, flat("0.10")),
        euro,
        TariffVersion(3, MONDAY + 7 * DAY_S, flat("1")),
    )
    registers = opened(versions[0])
    assert registers.adopt(euro).reason == RefusalReason.OTHER_CURRENCY
    assert registers.adopt(versions[2]) is None
    assert registers.adopt(euro).code == RefusalReason.OTHER_CURRENCY
    assert json.loads(json.dumps(registers.status(0)))["refusals"][0]["version"] == 2
    assert [
        (bill.amount, bill.refused_version, bill.complete)
        for bill in bills(registers.add(days(0, 14)), *versions)
    ] == [("16.80", 2, False), ("168.00", None, True)]


def test_repeated_time_counts_once_and_skipped_time_is_missing():
    registers = opened()
    reports = [r for block in (days(0, 4), days(2, 3), days(15, 6)) for r in registers.add(block)]
    assert [(bill.import_wh, bill.missing_s // DAY_S) for bill in bills(reports)] == [
        (120_000, 2), (0, 7), (144_000, 1),
    ]  # fmt: skip


def test_closing_after_a_periods_report_settles_only_what_was_carried():
    registers = opened(meters=2)
    block = days(0, 7, 2)
    block.present[1, 48:] = block.import_wh[1, 48:] = 0
    regular = registers.add(block)
    [closing] = registers.close([0, 1], block.end_s)
    assert closing.row == 1
    assert closing.stamp_s > regular[1].stamp_s
    assert [(bill.amount, bill.unbilled_s) for bill in bills([closing])] == [("0.00", 3 * 3600)]
    assert registers.add(days(7, 7, 2)) == []


@pytest.mark.parametrize("tariff", [DEFAULT_TARIFF, wavy(0, 20)])
def test_a_fleet_reports_what_each_meter_would_alone(account, tariff):
    rng = np.random.default_rng(3)
    meters, steps = 30, 21 * 48
    spans = np.sort(rng.integers(0, steps, (meters, 2))) + np.array([0, 1])
    present = rng.random((meters, steps)) > rng.choice([0, 0.3], (meters, 1))
    whole = Block(MONDAY, 1800, *(rng.integers(0, 999, (2, meters, steps)) * present), present)
    registers = Registers(SETTINGS, BillingFloor(), meters)
    registers.adopt(TariffVersion(1, 0, tariff))
    registers.open(np.ones(meters, bool), MONDAY + 1800 * spans[:, 0])
    reports = registers.close(np.arange(meters), MONDAY + 1800 * spans[:, 1])
    for start_s in range(MONDAY, whole.end_s, 37 * 1800):
        reports += registers.add(whole.between(start_s, start_s + 37 * 1800))
        registers.restore(registers.to_bytes())
    for row, (first, stop) in enumerate(spans.tolist()):
        own = np.s_[row, first:stop]
        alone = account(
            tariff, MONDAY + 1800 * first, whole.import_wh[own], whole.export_wh[own],
            present=present[own], period="week",
        )  # fmt: skip
        assert [report.slots for report in reports if report.row == row] == alone.slots


def test_a_fleet_can_grow():
    small, large = opened(), Registers(SETTINGS, BillingFloor(), 3)
    small.add(days(0, 3))
    large.restore(small.to_bytes())
    large.open([0, 1], MONDAY + 3 * DAY_S)
    assert [bill.import_wh for bill in bills(large.add(days(3, 4, 3)))] == [168_000, 96_000]


def test_unusable_state_is_refused():
    data = opened(meters=2).to_bytes()
    for settings, meters, stored, cause in (
        (SETTINGS, 2, data[:-9], "damaged"),
        (SETTINGS, 1, data, "hold 2 meters"),
        (Settings(), 2, data, "billing period"),
    ):
        with pytest.raises(InputError, match=cause):
            Registers(settings, BillingFloor(), meters).restore(stored)


def test_state_stored_in_format_1_still_opens():
    """The file has three days of the default tariff, then two of half-hourly prices."""
    registers = Registers(SETTINGS, BillingFloor(), 1)
    registers.restore((Path(__file__).parent / "registers_format_1.bin").read_bytes())
    second = TariffVersion(2, MONDAY + 3 * DAY_S, wavy(3, 4))
    [bill] = bills(registers.add(days(5, 2)), FIRST, second)
    cost = sum(price for price, _ in second.tariff.prices.per_kwh) * 500 / 10**9
    assert (bill.import_wh, bill.amount_minor) == (168_000, 1260 + 360 + 150 + int(cost + 0.5))
