"""Tariffs built to expose one half hour.

Each test moves energy out of the target into another half hour, and demands that every slot the
meter ever sends stays the same. The operator then cannot tell how much the target held.
"""

from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import billing_oracle as oracle
from hushgrid_meter.registers import RefusalReason
from hushgrid_protocol.tariffs import DEFAULT_TARIFF, Tariff
from hushgrid_protocol.tariffs.model import Band, Prices, Schedule
from hushgrid_protocol.tariffs.statement import Statement
from hushgrid_protocol.units import parse_time_s

MONDAY = parse_time_s("2025-03-03")
WEEK = 336
TARGET, OTHER = 100, 7
LOAD = np.random.default_rng(0).integers(50, 900, 3 * WEEK)
PENNY = 10**6


def flat(price, name="standard"):
    return Tariff(currency="GBP", bands=[Band(name=name, import_per_kwh=Decimal(price))])


def half_hourly(import_prices, export_prices=0):
    exports = np.broadcast_to(export_prices, len(import_prices)).tolist()
    pairs = [p if p is None else (p, e) for p, e in zip(import_prices, exports, strict=True)]
    return Tariff(currency="GBP", prices=Prices(start_s=MONDAY, step_s=1800, per_kwh=pairs))


def scheduled(bands, prices=("0.20", "0.90", "0.05")):
    return Tariff(
        currency="GBP",
        bands=[Band(name=price, import_per_kwh=Decimal(price)) for price in prices],
        schedule=Schedule(start_s=MONDAY, step_s=1800, bands=bands),
    )


def spiked(base, spike):
    return [spike if step == TARGET else int(price) for step, price in enumerate(base)]


def step_s(step):
    return MONDAY + 1800 * step


LEVEL = np.full(3 * WEEK, 20 * PENNY)
JITTER = LEVEL + np.random.default_rng(1).integers(-PENNY, PENNY, 3 * WEEK)
ATTACKS = {
    "a spike": half_hourly(spiked(LEVEL, 199 * PENNY)),
    "a spike in jitter": half_hourly(spiked(JITTER, 199 * PENNY)),
    "a negative spike": half_hourly(spiked(LEVEL, -199 * PENNY)),
    "a missing price": half_hourly(spiked(LEVEL, None)),
    "a missing price in jitter": half_hourly(spiked(JITTER, None)),
    "a spike, then another level": half_hourly(
        spiked(np.repeat([20, 22, 20], WEEK) * PENNY, 199 * PENNY)
    ),
    "a tiny band": scheduled(spiked(0 * LEVEL, 1)),
    "a tiny band that is the cheapest": scheduled(spiked(0 * LEVEL, 2)),
    "a hole in a schedule": scheduled(spiked(0 * LEVEL, None)),
    "a version for half an hour": [
        (0, flat("0.2")), (step_s(TARGET), flat("0.9")), (step_s(TARGET + 1), flat("0.2")),
    ],
    "a renamed band for half an hour": [
        (0, flat("0.2")), (step_s(TARGET), flat("0.2", "x")), (step_s(TARGET + 1), flat("0.2")),
    ],
    "half-hourly prices for half an hour": [
        (0, flat("0.2")), (step_s(TARGET), half_hourly(LEVEL)), (step_s(TARGET + 1), flat("0.2")),
    ],
    "a band for half an hour of half-hourly prices": [
        (0, half_hourly(LEVEL)), (step_s(TARGET), flat("1.9")),
        (step_s(TARGET + 1), half_hourly(LEVEL)),
    ],
    "a spike in a version of its own": [
        (0, half_hourly(LEVEL)), (step_s(TARGET), half_hourly(9 * LEVEL)),
        (step_s(TARGET + 1), half_hourly(LEVEL)),
    ],
}  # fmt: skip
# These meters never send the target's energy at all.
WITHHELD = {"a missing price", "a missing price in jitter", "a hole in a schedule"}


def moved(load, into=OTHER):
    other = load.copy()
    load = load.copy()
    load[TARGET] += 5000
    if into is not None:
        other[into] += 5000
    return load, other


@pytest.mark.parametrize("period", ["week", "month"])
@pytest.mark.parametrize("name", ATTACKS)
def test_the_reports_do_not_depend_on_the_target(account, name, period):
    # A tiny band waits for the closing, and so hides in the last week.
    loads = moved(LOAD, None if name in WITHHELD else -1 if "tiny" in name else OTHER)
    first, second = (account(ATTACKS[name], MONDAY, load, period=period) for load in loads)
    assert not any(first.refusals)
    assert first.slots == second.slots
    billed_wh = sum(bill.import_wh for bill in first.bills)
    assert billed_wh == loads[0].sum() - (loads[0][TARGET] if name in WITHHELD else 0)
    assert bool(first.bills[0].unpriced) == (name in WITHHELD)


def test_the_comparison_notices_an_honest_price_difference(account):
    first, second = (account(half_hourly(JITTER), MONDAY, load).slots for load in moved(LOAD))
    assert first != second


def test_an_export_spike_reveals_nothing(account):
    tariff = half_hourly(LEVEL, spiked(LEVEL // 4, 199 * PENNY))
    first, second = (account(tariff, MONDAY, LOAD, sold, period="week") for sold in moved(LOAD))
    assert first.slots == second.slots
    assert all(b.complete for b in account(tariff, MONDAY, LOAD, period="week").bills)


def test_a_spike_on_an_estimated_interval_reveals_nothing(account):
    estimated = np.arange(len(LOAD)) == TARGET
    first, second = (
        account(ATTACKS["a spike"], MONDAY, load, estimated=estimated) for load in moved(LOAD)
    )
    assert first.slots == second.slots


@pytest.mark.parametrize("lack", ["present", "estimated"])
@pytest.mark.parametrize(
    "make", [scheduled, lambda high: half_hourly([PENNY << 5 * h for h in high])]
)
def test_only_intervals_read_count_as_cover(account, make, lack):
    high = [int(TARGET <= step < TARGET + 16) for step in range(len(LOAD))]
    gap = (np.arange(len(LOAD)) > TARGET) & np.array(high, bool)
    masks = {"present": ~gap} if lack == "present" else {"estimated": gap}
    hidden = [account(make(high), MONDAY, load, **masks).slots for load in moved(LOAD)]
    shown = [account(make(high), MONDAY, load).slots for load in moved(LOAD)]
    assert hidden[0] == hidden[1]
    assert shown[0] != shown[1]


def test_a_failing_span_is_carried_then_charged_at_its_lowest_price(account):
    run = account(ATTACKS["a spike in jitter"], MONDAY, LOAD, period="week")
    prices = {step_s(i): Decimal(p) / 10**8 for i, p in enumerate(spiked(JITTER, 199 * PENNY))}
    readings = {step_s(i): (wh, 0) for i, wh in enumerate(LOAD.tolist())}
    assert run.amounts == oracle.half_hourly_amounts(readings, prices, period="week")
    assert [bill.import_wh for bill in run.bills] == [0, 0, LOAD.sum()]
    assert run.bills[-1].lines[0].label == "lowest half-hourly price"


def test_a_price_beyond_the_cap_is_refused_and_its_energy_is_not_called_free(account):
    run = account(half_hourly(spiked(LEVEL, 201 * PENNY)), MONDAY, LOAD)
    [refusal], [bill] = run.refusals, run.bills
    assert refusal.reason == RefusalReason.PRICE_ABOVE_CAP
    assert (bill.complete, bill.refused_version, bill.import_wh) == (False, 1, LOAD.sum())
    assert [(line.kind, line.amount) for line in bill.lines] == [("unpriced", None)]


def test_a_new_price_every_eight_hours_is_refused(account):
    run = account([(step_s(16 * n), flat(f"0.{n + 10}")) for n in range(20)], MONDAY, LOAD)
    assert [r and r.reason for r in run.refusals] == [None] * 8 + [
        RefusalReason.TOO_MANY_CHANGES
    ] * 12
    assert len(Statement.from_slots(run.slots[0]).registers) == 8


def test_an_account_under_eight_hours_is_unbilled(account):
    [bill] = account(DEFAULT_TARIFF, MONDAY, LOAD[:15]).bills
    assert (bill.import_wh, bill.unbilled_s, bill.amount) == (0, 15 * 1800, "0.50")
    assert not bill.complete


@settings(max_examples=60)
@given(st.integers(0, 10**6))
def test_registers_are_always_long_and_disjoint(account, seed):
    """Under random versions, feed one interval at a time to see which registers hold it."""
    rng = np.random.default_rng(seed)
    steps, start = 40, WEEK - int(rng.integers(1, 40))

    def tariff():
        if rng.random() < 0.3:
            return half_hourly(rng.choice([PENNY, 2 * PENNY, None], 2 * WEEK, p=[0.5, 0.45, 0.05]))
        bands = rng.choice([0, 1, 2, None], 2 * WEEK, p=rng.dirichlet([3, 1, 1, 0.3]))
        return scheduled(bands, rng.choice(["0.1", "0.2", "0.3", "0.4"], 3).tolist())

    changes = sorted(rng.integers(start, start + steps, rng.integers(3)).tolist())
    versions = [(0, tariff()), *((step_s(change), tariff()) for change in changes)]
    present = rng.random(steps) > 0.1
    # With 2^i Wh in interval i, a register's sum spells out its intervals. Half at a time fits.
    members = {}
    for half in (0, 20):
        load = np.zeros(steps, int)
        load[half : half + 20] = 1 << np.arange(20)
        run = account(versions, step_s(start), load, present=present, period="week")
        for place, r in enumerate(r for s in run.slots for r in Statement.from_slots(s).registers):
            members[place] = members.get(place, 0) | r.import_wh << half
    assert all(bits.bit_count() >= 16 for bits in members.values())
    assert sum(members.values()).bit_count() == sum(bits.bit_count() for bits in members.values())
