from types import SimpleNamespace
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from hushgrid_meter.readings import Block
from hushgrid_meter.registers import BillingFloor, Registers
from hushgrid_operator.billing import make_bill
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.tariffs import TariffVersion, load_tariff


@pytest.fixture(scope="session")
def tariff_of(tmp_path_factory):
    """Load a tariff from the text of its file."""
    folder = tmp_path_factory.mktemp("tariffs")

    def load(text, name="tariff.toml", zone="UTC", **options):
        (folder / name).write_bytes(text.encode())
        return load_tariff(folder / name, zone and ZoneInfo(zone), **options)

    return load


@pytest.fixture(scope="session")
def account():
    """Take one home from opening to closing. `tariff` may be a list of (effective_s, tariff)."""

    def run(
        tariff, start_s, import_wh, export_wh=0, *, present=True, estimated=None, step_s=1800,
        zone="UTC", period="month", block_steps=None, restart=False,
    ):  # fmt: skip
        settings = Settings(interval_s=step_s, sigma_s=step_s, timezone=zone, billing_period=period)
        dated = tariff if isinstance(tariff, list) else [(0, tariff)]
        versions = {n: TariffVersion(n, *pair) for n, pair in enumerate(dated, 1)}
        present = np.broadcast_to(present, len(import_wh))[None]
        whole = Block(start_s, step_s, import_wh * present, export_wh * present, present)
        registers = Registers(settings, BillingFloor(), 1)
        refusals = [registers.adopt(version) for version in versions.values()]
        registers.open([0], start_s)
        reports = []
        size = block_steps or len(import_wh)
        for first in range(0, len(import_wh), size):
            block = whole.between(start_s + first * step_s, start_s + (first + size) * step_s)
            reports += registers.add(
                block,
                closing=[0] if block.end_s == whole.end_s else [],
                estimated=None if estimated is None else estimated[None, first : first + size],
            )
            if restart:
                stored, registers = registers.to_bytes(), Registers(settings, BillingFloor(), 1)
                registers.restore(stored)
        stamps = [report.stamp_s for report in reports]
        assert stamps == sorted(set(stamps))
        slots = [report.slots for report in reports]
        assert all(len(s) <= 199 and max(map(abs, s)) < 1 << 39 for s in slots)
        bills = [make_bill(report, versions, settings) for report in slots]
        return SimpleNamespace(
            bills=bills, slots=slots, refusals=refusals, amounts=[bill.amount for bill in bills]
        )

    return run
