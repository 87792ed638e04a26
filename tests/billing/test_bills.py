"""Amounts: the oracle on random homes, and faults that other billing software has shipped."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import billing_oracle as oracle
from hushgrid_operator.billing import Bill, make_bill
from hushgrid_protocol.errors import InvalidMessage
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.tariffs import DEFAULT_TARIFF, TariffVersion
from hushgrid_protocol.tariffs.money import round_half_up
from hushgrid_protocol.tariffs.statement import Statement
from hushgrid_protocol.units import format_time
from hushgrid_protocol.units import parse_time_s as at

FLAT = 'currency = "GBP"\nimport_per_kwh = "0.10"\n'
FOUR_BANDS = """
currency = "EUR"
standing_per_day = "0.3333"
import_per_kwh = "0.2345"
export_per_kwh = "0.0711"
band = [
  {name = "night", from = "23:00", to = "02:00", import_per_kwh = "0.09", export_per_kwh = "0"},
  {name = "brunch", from = "10:00", to = "12:00", days = ["sat", "sun"], import_per_kwh = "-0.01"},
  {name = "winter", from = "17:00", to = "18:00", months = [11, 12, 1], import_per_kwh = "0.61"},
]
"""
MARCH = at("2025-03-01")


def constant(wh, steps):
    return np.full(steps, wh)


@settings(max_examples=150)
@given(
    text=st.sampled_from([oracle.DEFAULT_TOML, FOUR_BANDS, FLAT]),
    zone=st.sampled_from(["UTC", "Europe/London", "Australia/Sydney", "America/Santiago"]),
    period=st.sampled_from(["month", "week"]),
    day=st.sampled_from(["2024-10-24", "2025-03-27", "2024-09-05", "2025-01-29", "2024-04-04"]),
    offset=st.integers(0, 200),
    steps=st.integers(1, 40) | st.integers(40, 900),
    missing=st.sampled_from([0, 0, 0.05, 0.8]),
    block_steps=st.sampled_from([None, 7, 48]),
    seed=st.integers(0, 99),
)
def test_bills_match_the_oracle(
    account, tariff_of, text, zone, period, day, offset, steps, missing, block_steps, seed
):
    rng = np.random.default_rng(seed)
    start_s = at(day) + 1800 * offset
    import_wh, export_wh = rng.integers(0, 2000, (2, steps))
    present = rng.random(steps) >= missing
    readings = {
        start_s + 1800 * i: (int(import_wh[i]), int(export_wh[i]))
        for i in range(steps)
        if present[i]
    }

    run = account(
        tariff_of(text), start_s, import_wh, export_wh, present=present, zone=zone, period=period,
        block_steps=block_steps, restart=block_steps == 48,
    )  # fmt: skip

    expected = oracle.bills(readings, text, zone, period, 1800, (start_s, start_s + 1800 * steps))
    assert [
        [
            *map(format_time, (b.period_start_s, b.period_end_s)),
            *map(str, (b.import_wh, b.export_wh, b.amount, b.currency)),
            str(b.complete).lower(),
        ]
        for b in run.bills
    ] == [list(row.values()) for row in expected]


def test_a_25_hour_day_has_50_half_hours_and_one_standing_charge(account):
    start_s = at("2024-10-27T00:00+01:00")
    [bill] = account(DEFAULT_TARIFF, start_s, constant(1000, 50), zone="Europe/London").bills
    assert bill.import_wh == 50_000
    assert [line.quantity for line in bill.lines if line.kind == "standing"] == ["1"]
    assert bill.amount == "10.50"  # Its three peak hours join the standard band.


def test_a_23_hour_day_has_one_standing_charge(account):
    [bill] = account(DEFAULT_TARIFF, at("2025-03-30"), constant(0, 46), zone="Europe/London").bills
    assert (bill.amount, bill.period_end_s) == ("0.50", at("2025-03-31T00:00+01:00"))


def test_slots_are_not_rounded_one_by_one(account, tariff_of):
    assert account(tariff_of(FLAT), MARCH, constant(40, 48)).amounts == ["0.19"]


@pytest.mark.parametrize(
    ("amount", "minor"), [("0.125", 13), ("0.135", 14), ("0.12499", 12), ("-0.125", -13)]
)
def test_ties_round_up(amount, minor):
    assert round_half_up(Fraction(amount), 2) == minor


@pytest.mark.parametrize(("currency", "amount"), [("JPY", "5"), ("KWD", "4.805"), ("usd", "4.80")])
def test_a_currency_has_its_own_minor_unit(account, tariff_of, currency, amount):
    tariff = tariff_of(FLAT.replace("GBP", currency))
    assert account(tariff, MARCH, constant(1001, 48)).amounts == [amount]


@pytest.mark.parametrize(("day_wh", "night_wh", "amount"), [(625, 125, "3.40"), (125, 625, "2.60")])
def test_bands_follow_the_clock_not_register_numbers(account, tariff_of, day_wh, night_wh, amount):
    tariff = tariff_of(
        'currency = "EUR"\nimport_per_kwh = "0.30"\n'
        '[[band]]\nname = "night"\nfrom = "23:00"\nto = "07:00"\nimport_per_kwh = "0.20"'
    )
    import_wh = np.repeat([night_wh, day_wh], 16)
    assert account(tariff, at("2025-03-01T23:00"), import_wh).amounts == [amount]


def test_use_during_a_gap_is_billed_and_marked_as_estimated(account, tariff_of):
    import_wh, estimated = constant(0, 48), np.isin(np.arange(48), [20, 21])
    import_wh[estimated] = 180
    [bill] = account(tariff_of(FLAT), MARCH, import_wh, estimated=estimated).bills
    assert (bill.import_wh, bill.estimated_s, bill.read_s) == (360, 3600, 23 * 3600)
    assert "estimated" in bill.notes[0]


def test_tiers_minimum_and_tax(account, tariff_of):
    tariff = tariff_of(
        FLAT + 'export_per_kwh = "0.05"\nfixed_per_month = "3.10"\nminimum_per_month = "31"\n'
        'tax_percent = "20"\n[[tier]]\nabove_kwh = "100"\nimport_per_kwh = "0.30"'
    )
    [high] = account(tariff, MARCH, constant(500, 480), 50).bills
    assert [(line.kind, line.quantity, line.amount) for line in high.lines] == [
        ("import", "100", "10"),
        ("import", "140", "42"),
        ("export", "24", "-1.2"),
        ("fixed", "0.322581", "1"),
        ("tax", None, "10.6"),
    ]
    assert high.amount == "62.40"
    assert Bill.model_validate_json(high.model_dump_json()) == high
    assert account(tariff, MARCH, constant(1, 480)).amounts == ["12.00"]


def test_carried_energy_counts_towards_the_tiers_of_the_period_that_bills_it(account, tariff_of):
    tariff = tariff_of(FLAT + '[[tier]]\nabove_kwh = "20"\nimport_per_kwh = "1"')
    run = account(tariff, MARCH - 5 * 3600, constant(1000, 30))
    assert run.amounts == ["0.00", "12.00"]
    assert (run.bills[0].carried_forward_s, run.bills[1].brought_forward_s) == (18_000, 18_000)


def test_net_metering_credit_is_carried_and_expires_with_the_year(account, tariff_of):
    import_wh = np.repeat([0, 100, 100], [48, 31 * 48, 48])
    export_wh = np.repeat([5000, 0], [48, 32 * 48])
    run = account(tariff_of(FLAT + "net_metering = true"), at("2024-11-30"), import_wh, export_wh)
    assert run.amounts == ["0.00", "0.00", "0.48"]
    assert run.bills[0].credit_wh == 240_000
    assert run.bills[1].notes == ("91.2 kWh of net-metering credit expired unused.",)


@pytest.fixture(scope="module")
def honest(account):
    return account(DEFAULT_TARIFF, MARCH, constant(100, 480), 7).slots[0]


def bill_of(slots):
    return make_bill(slots, {1: TariffVersion(1, 0, DEFAULT_TARIFF)}, Settings(interval_s=1800))


def test_padding_changes_nothing(honest):
    assert bill_of([*honest, 0, 0]) == bill_of(honest)


@pytest.mark.parametrize(
    "lie",
    [{"version": 2}, {"end_s": MARCH + 40 * 86_400}, {"read_s": 10**7}, {"fixed": ()},
     {"import_wh": -1}, {"import_wh": 10**11}, {"band": 2}, {"band": 1}, {"cost_minor": -500}],
)  # fmt: skip
def test_impossible_statements_are_refused(honest, lie):
    statement = Statement.from_slots(honest)
    if lie.keys() - set(Statement._fields):
        lie = {"registers": (statement.registers[0]._replace(**lie), *statement.registers[1:])}
    with pytest.raises(InvalidMessage):
        bill_of(statement._replace(**lie).to_slots())


def test_any_slots_give_a_bill_or_a_refusal(honest):
    outcomes = set()
    for place in range(len(honest)):
        for value in (-(2**39), -4, -3, -2, -1, 0, 1, 5, 2**24 + 1, MARCH + 1, 2**33, 2**39 - 1):
            for slots in ([*honest[:place], value, *honest[place + 1 :]], honest[:place]):
                try:
                    outcomes.add(type(bill_of(slots)))
                except InvalidMessage:
                    outcomes.add(InvalidMessage)
    assert outcomes == {Bill, InvalidMessage}
