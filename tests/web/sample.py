"""Synthetic records, of the kinds that the operator stores."""

import time

import numpy as np

from hushgrid_operator.billing import Bill, Line
from hushgrid_operator.clustering import segment
from hushgrid_operator.records import (
    Billed,
    Label,
    Lost,
    Member,
    Profile,
    Refusal,
    Status,
    Tally,
    Window,
)
from hushgrid_operator.store.homes import latest_profiles
from hushgrid_protocol.tariffs import DEFAULT_TARIFF, TariffVersion
from hushgrid_protocol.units import DAY_S, parse_time_s

START_S = parse_time_s("2026-03-01")
SIGMA_S = 1800
SIZE = 50
BEGAN_US = time.time_ns() // 1000
ODD_NAMES = ("<script>window.hit = 1</script>", "=1+1", '"><img src=x onerror=hit=1>', "Straße 5%")
TARIFF = DEFAULT_TARIFF.model_copy(update={"name": ODD_NAMES[0]})


def members(groups):
    for number in range(groups * SIZE):
        name = ODD_NAMES[number] if number < len(ODD_NAMES) else f"home-{number:06}"
        yield Member(number, name, f"<b>feeder</b> {number // (4 * SIZE)}", number // SIZE)


def window(group, step, energy_wh, absent=(), status=Status.RELEASED, epoch=1, noise_sd_wh=1768.0):
    start_s, present = START_S + step * SIGMA_S, SIZE - len(absent)
    bits = (1 << SIZE) - 1 - sum(1 << position for position in absent)
    received_us = BEGAN_US - 5000 - group
    return Window(
        epoch, group, start_s, start_s + SIGMA_S, status, present, 2 * present, 2 * SIZE,
        energy_wh if status == Status.RELEASED else None, noise_sd_wh, bits.to_bytes(7, "little"),
        received_us, received_us + 2000, received_us + 2500,
    )  # fmt: skip


def bill(meter, amount_minor, complete=True, start_s=START_S, currency="GBP"):
    amount, end_s = f"{amount_minor / 100:.2f}", start_s + 28 * DAY_S
    line = Line(
        kind="import", label="<i>peak</i>", quantity="100", unit="kWh", price="0.2", amount=amount,
        tariff_version=1, covered_s=28 * DAY_S,
    )  # fmt: skip
    spans = "estimated_s missing_s unpriced_s brought_forward_s carried_forward_s unbilled_s"
    made = Bill(
        period_start_s=start_s, period_end_s=end_s, import_wh=abs(amount_minor) * 50, export_wh=7,
        amount=amount, amount_minor=amount_minor, currency=currency, complete=complete,
        lines=(line,), notes=() if complete else ("1h of the period had no reading.",),
        tariff_versions=(1,), refused_version=None, coverage=1.0, read_s=28 * DAY_S, unpriced=(),
        credit_wh=0, **dict.fromkeys(spans.split(), 0),
    )  # fmt: skip
    return Billed(meter, end_s - 900, made)


def home_wh(hour, peak_hour=18.5):
    return 120 + 260 * np.exp(-((hour - peak_hour) ** 2) / 6) + 90 * np.exp(-((hour - 8) ** 2) / 3)


def fill(store, groups, steps):
    """Store a fleet's history. One meter in every tenth group falls silent a third of the way in.

    Group 1 is suppressed for six windows in the middle, and nobody reports for two after those.
    """
    random, middle, count = np.random.default_rng(0), steps // 2, groups * SIZE
    store.add_epoch(1, START_S, SIGMA_S, members(groups))
    store.add_tariff(TariffVersion(1, 0, TARIFF))
    released, batch = 0, []
    for step in (step for step in range(steps) if step not in (middle + 6, middle + 7)):
        sums = random.normal(SIZE * home_wh(step % 48 / 2), 2000, groups).astype(int).tolist()
        for group, energy_wh in enumerate(sums):
            if group == 1 and middle <= step < middle + 6:
                batch.append(window(group, step, None, range(20), Status.SUPPRESSED))
            else:
                absent = (0,) if group % 10 == 0 and step >= steps // 3 else ()
                batch.append(window(group, step, energy_wh, absent))
                released += batch[-1].readings
        if len(batch) >= 2000:
            store.record(batch)
            batch = []
    fates = {"released": released, "late": 12, "suppressed": 360, "rejected": 0, "pending": 40}
    batch += [
        Tally(0, 1, START_S + steps * SIGMA_S, fates, {"duplicate": 3}),
        Lost(0, START_S + (middle + 6) * SIGMA_S, START_S + (middle + 8) * SIGMA_S),
        Refusal(0, START_S, 1, "a price is above the cap"),
        Label(count - 1, START_S, 1, 0),
    ]
    store.record(batch)
    amounts = random.lognormal(8.5, 0.5, count).astype(int).tolist()
    for first in range(0, count, 5000):
        batch = []
        for meter in range(first, min(first + 5000, count)):
            shape = 7 * home_wh(np.arange(48) / 2, (13, 18.5, 22)[meter % 3])
            batch.append(bill(meter, amounts[meter], complete=meter % 500 != 0))
            if meter < count - 1:
                batch.append(Profile(meter, START_S, 7, random.normal(shape, 177).astype(int)))
        store.record(batch)
    meters, sums_wh, sd_wh = latest_profiles(store)
    of_groups = segment(np.add.reduceat(sums_wh, np.arange(0, count, SIZE)), k=2)
    store.save_clustering(START_S, meters, segment(sums_wh, sd_wh, k=3), range(groups), of_groups)
