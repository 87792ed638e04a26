"""CPU time of a synthetic fleet's month of billing: python benchmarks/billing.py [METERS]"""

import sys
from contextlib import contextmanager
from time import process_time

import numpy as np

from hushgrid_meter.readings import Block
from hushgrid_meter.registers import BillingFloor, Registers
from hushgrid_operator.billing import make_bill
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.tariffs import DEFAULT_TARIFF, Tariff, TariffVersion
from hushgrid_protocol.tariffs.model import Prices
from hushgrid_protocol.units import parse_time_s

START_S = parse_time_s("2026-06-01")
STEPS = 30 * 96


@contextmanager
def timed(what, count, unit):
    before = process_time()
    yield
    print(f"  {what:<28}{1e6 * (process_time() - before) / count:12,.1f} µs {unit}")


def run(tariff, meters):
    settings, version = Settings(), TariffVersion(1, 0, tariff)
    registers = Registers(settings, BillingFloor(), meters)
    registers.adopt(version)
    registers.open(np.arange(meters), START_S)
    import_wh, export_wh = np.random.default_rng(0).integers(0, 400, (2, meters, 1))

    def add(step):
        return registers.add(Block(START_S + 900 * step, 900, import_wh, export_wh, import_wh >= 0))

    with timed("count one interval", STEPS - 1, "for the fleet"):
        for step in range(STEPS - 1):
            add(step)
    with timed("store the registers", 20, "for the fleet"):
        for _ in range(20):
            stored = registers.to_bytes()
    with timed("settle the month", meters, "a meter"):
        reports = add(STEPS - 1)
    with timed("make the bills", meters, "a bill"):
        complete = sum(make_bill(r.slots, {1: version}, settings).complete for r in reports)
    print(f"  {len(stored):,} bytes stored; {complete:,} complete bills")


if __name__ == "__main__":
    meters = int(sys.argv[1]) if sys.argv[1:] else 100_000
    pairs = np.random.default_rng(1).integers(0, 40_000_000, (STEPS // 2, 2)).tolist()
    half_hourly = Tariff(currency="GBP", prices=Prices(start_s=START_S, step_s=1800, per_kwh=pairs))
    for name, tariff in (("Time of use", DEFAULT_TARIFF), ("Half-hourly prices", half_hourly)):
        print(f"{name}, {meters:,} meters")
        run(tariff, meters)
