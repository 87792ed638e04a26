"""The exact charges of a statement, before any rounding."""

from calendar import monthrange
from collections.abc import Iterator, Mapping
from datetime import timedelta
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from hushgrid_protocol.periods import local_date
from hushgrid_protocol.tariffs import Tariff, TariffVersion
from hushgrid_protocol.tariffs.model import Band
from hushgrid_protocol.tariffs.money import minor_digits
from hushgrid_protocol.tariffs.statement import COST, UNPRICED, Register, Statement

Kind = Literal["import", "export", "unpriced", "standing", "fixed", "minimum", "tax"]
_exact = lru_cache(maxsize=4096)(Fraction)


class Charge(NamedTuple):
    kind: Kind
    label: str
    amount: Fraction | None
    quantity: Fraction | int | None = None  # Wh, days or months.
    price: Decimal | None = None
    version: int | None = None
    covered_s: int | None = None


@lru_cache(maxsize=4096)
def days_and_months(start_s: int, end_s: int, zone: ZoneInfo) -> tuple[int, Fraction]:
    """Count the local days that a span touches, and the share of a month that they make."""
    if end_s <= start_s:
        return 0, Fraction(0)
    first = local_date(start_s, zone)
    count = (local_date(end_s - 1, zone) - first).days + 1
    days = (first + timedelta(days=offset) for offset in range(count))
    return count, sum((Fraction(1, monthrange(d.year, d.month)[1]) for d in days), Fraction(0))


def _cost(energy_wh: Fraction | int, price: Decimal) -> Fraction:
    top, bottom = _exact(price).as_integer_ratio()
    return Fraction(top * energy_wh.numerator, 1000 * bottom * energy_wh.denominator)


def _tiers(
    band: Band, energy_wh: int, total_wh: int, length: tuple[int, Fraction]
) -> Iterator[tuple[str, Fraction | int, Decimal]]:
    """Split a band's energy as the period's total splits across the band's tiers."""
    if not band.tiers or not energy_wh:
        yield band.name, energy_wh, band.import_per_kwh
        return
    times = {"period": Fraction(1), "day": Fraction(length[0]), "month": length[1]}
    total = Fraction(total_wh)
    limits = [min(_exact(tier.above_kwh) * 1000 * times[tier.per], total) for tier in band.tiers]
    prices = [band.import_per_kwh, *(tier.import_per_kwh for tier in band.tiers)]
    for index, (low, high) in enumerate(pairwise([Fraction(0), *limits, total])):
        if high > low:
            share_wh = (high - low) * energy_wh / total
            yield f"{band.name}, tier {index + 1}", share_wh, prices[index]


def _energy(
    registers: tuple[Register, ...],
    tariffs: Mapping[int, TariffVersion],
    terms: Tariff | None,
    length: tuple[int, Fraction],
) -> Iterator[Charge]:
    net = bool(terms and terms.net_metering)
    billed_wh = [
        max(r.import_wh - r.export_wh - r.credit, 0) if net else r.import_wh for r in registers
    ]
    total_wh = sum(wh for wh, r in zip(billed_wh, registers, strict=True) if r.band >= 0)
    for energy_wh, register in zip(billed_wh, registers, strict=True):
        version, index, import_wh, export_wh, covered_s, credit, cost_minor = register
        if index == UNPRICED:
            yield Charge("unpriced", "no price", None, import_wh - export_wh, covered_s=covered_s)
        elif index < 0:
            label = "half-hourly prices" if index == COST else "lowest half-hourly price"
            minor = Fraction(1, 10 ** minor_digits(terms.currency if terms else ""))
            paid = (cost_minor + credit) * minor
            yield Charge("import", label, paid, import_wh, covered_s=covered_s)
            if export_wh or credit:
                yield Charge("export", label, -credit * minor, export_wh, covered_s=covered_s)
        else:
            band = tariffs[version].tariff.bands[index]
            for name, wh, price in _tiers(band, energy_wh, total_wh, length):
                label = f"{name}, net of export" if net else name
                yield Charge("import", label, _cost(wh, price), wh, price, version, covered_s)
            if export_wh and not net:
                price = band.export_per_kwh
                earned = _cost(-export_wh, price)
                yield Charge("export", band.name, earned, export_wh, price, version, covered_s)


def _fixed(
    statement: Statement, tariffs: Mapping[int, TariffVersion], zone: ZoneInfo, first_day_paid: bool
) -> Iterator[Charge]:
    """Charge each local day once, under the version in force when it began."""
    ends_s = [*(from_s for from_s, _ in statement.fixed[1:]), statement.end_s]
    start_s = statement.start_s
    days_before, months_before = days_and_months(start_s, start_s + first_day_paid, zone)
    for (_, version), end_s in zip(statement.fixed, ends_s, strict=False):
        so_far = days_and_months(statement.fixed[0][0], end_s, zone)
        so_far = max(so_far, (days_before, months_before))
        tariff = tariffs[version].tariff
        if (price := tariff.standing_per_day) and (days := so_far[0] - days_before):
            yield Charge("standing", "standing charge", _exact(price) * days, days, price, version)
        if (price := tariff.fixed_per_month) and (months := so_far[1] - months_before):
            yield Charge("fixed", "monthly charge", _exact(price) * months, months, price, version)
        days_before, months_before = so_far


def itemise(
    statement: Statement,
    tariffs: Mapping[int, TariffVersion],
    terms: Tariff | None,
    zone: ZoneInfo,
    first_day_paid: bool,
) -> tuple[list[Charge], Fraction]:
    """Return the charges and their sum. `terms`, the period's last tariff, sets minimum and tax.

    With `first_day_paid`, the meter that this one replaced has had that day's fixed charges.
    """
    days, months = length = days_and_months(statement.start_s, statement.end_s, zone)
    charges = [
        *_energy(statement.registers, tariffs, terms, length),
        *_fixed(statement, tariffs, zone, first_day_paid),
    ]
    total = sum((charge.amount for charge in charges if charge.amount), Fraction(0))
    if terms and (terms.minimum_per_day or terms.minimum_per_month):
        least = max(_exact(terms.minimum_per_day) * days, _exact(terms.minimum_per_month) * months)
        if total < least:
            charges.append(Charge("minimum", "up to the minimum charge", least - total))
            total = least
    if terms and terms.tax_percent:
        # Export is the household's sale and not its purchase, so it does not lower the tax.
        taxed = total - sum(c.amount for c in charges if c.kind == "export" and c.amount)
        tax = taxed * _exact(terms.tax_percent) / 100
        charges.append(Charge("tax", "tax", tax, price=terms.tax_percent))
        total += tax
    return charges, total
