"""Check a meter's statement and turn it into a bill."""

from collections.abc import Iterator, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict

from hushgrid_operator.billing.charges import Charge, Kind, itemise
from hushgrid_protocol.errors import InvalidMessage, Reason
from hushgrid_protocol.periods import local_date, period_around
from hushgrid_protocol.settings import PLAUSIBLE_W, Settings
from hushgrid_protocol.tariffs import RefusalReason, TariffVersion
from hushgrid_protocol.tariffs.model import MAX_INSTANT_S
from hushgrid_protocol.tariffs.money import (
    MAX_PRICE_PER_KWH,
    format_units,
    minor_digits,
    round_half_up,
)
from hushgrid_protocol.tariffs.statement import (
    COST,
    NO_VERSION,
    UNPRICED,
    Register,
    Statement,
)
from hushgrid_protocol.units import DAY_S, HOUR_S, format_duration, format_time, round_up

_MAX_CARRY_S = 20 * 366 * DAY_S
_LINE_DIGITS = 6
_UNITS = {"standing": "day", "fixed": "month", "minimum": None, "tax": "%"}
REFUSALS = {reason.value: reason.text for reason in RefusalReason}
_period_around = lru_cache(maxsize=4096)(period_around)


class Account(NamedTuple):
    """When the last meter of this one's name was revoked, and when this one was."""

    took_over_s: int | None = None
    ends_s: int | None = None


class UnknownTariff(InvalidMessage):
    """A statement was made under a version that the operator does not have."""

    def __init__(self) -> None:
        super().__init__(Reason.MALFORMED)


class Line(BaseModel):
    """One charge. Numbers are decimal text of up to six places; the total is summed exactly."""

    model_config = ConfigDict(frozen=True)

    kind: Kind
    label: str
    quantity: str | None
    unit: str | None
    price: str | None
    amount: str | None  # None for energy that has no price.
    tariff_version: int | None
    covered_s: int | None


class Bill(BaseModel):
    """It is `complete` if it charges for every interval of its period, at the published price."""

    model_config = ConfigDict(frozen=True)

    period_start_s: int
    period_end_s: int
    import_wh: int
    export_wh: int
    amount: str
    amount_minor: int
    currency: str
    complete: bool
    lines: tuple[Line, ...]
    notes: tuple[str, ...]
    tariff_versions: tuple[int, ...]
    refused_version: int | None
    coverage: float  # The share of the period's intervals that were read.
    read_s: int
    estimated_s: int
    missing_s: int
    unpriced_s: int
    unpriced: tuple[tuple[int, int], ...]
    brought_forward_s: int
    carried_forward_s: int
    unbilled_s: int
    credit_wh: int


def _plausible(register: Register, tariffs: Mapping[int, TariffVersion], terms: int) -> bool:
    version, band, import_wh, export_wh, covered_s, credit, cost_minor = register
    if band >= 0:
        known = version in tariffs and band < len(tariffs[version].tariff.bands)
    else:
        known = UNPRICED <= band <= COST and version == NO_VERSION
    most_minor = (import_wh + export_wh) * MAX_PRICE_PER_KWH if UNPRICED < band < 0 else 0
    return (
        known
        and (terms != NO_VERSION or band == UNPRICED)
        and 0 < covered_s <= _MAX_CARRY_S
        and min(import_wh, export_wh) >= 0
        and (credit >= 0 if band >= 0 else abs(credit) <= most_minor)
        and max(import_wh, export_wh) * HOUR_S <= PLAUSIBLE_W * covered_s
        and abs(cost_minor) <= most_minor
    )


def _check(s: Statement, tariffs: Mapping[int, TariffVersion], settings: Settings) -> int:
    """Refuse what no honest meter sends, and return the length of the period's intervals."""
    if not 0 <= s.start_s <= s.end_s <= MAX_INSTANT_S:
        raise InvalidMessage(Reason.MALFORMED)
    length_s = round_up(s.end_s, settings.interval_s) - round_up(s.start_s, settings.interval_s)
    durations_s = (s.late_s, s.read_s, s.estimated_s, s.unpriced_s)
    carries_s = (s.brought_s, s.carried_s, s.merged_s, s.unbilled_s)
    changes_s = [s.start_s, *(from_s for from_s, _ in s.fixed), s.end_s]
    versions = {s.version, *(version for _, version in s.fixed)}
    if not (
        s.end_s <= _period_around(s.start_s, settings.billing_period, settings.zone)[1]
        and min(*durations_s, *carries_s, s.credit_wh, s.expired_wh) >= 0
        and max(s.late_s, s.read_s + s.estimated_s, s.unpriced_s) <= length_s
        and max(carries_s) <= _MAX_CARRY_S
        and changes_s == sorted(changes_s)
        and (versions <= tariffs.keys() if s.fixed else s.version == NO_VERSION)
        and (s.refused == NO_VERSION or s.refusal in REFUSALS)
        and all(s.start_s <= start < end <= s.end_s + DAY_S for start, end in s.gaps)
        and len({register[:2] for register in s.registers}) == len(s.registers)
        and all(_plausible(register, tariffs, s.version) for register in s.registers)
    ):
        raise InvalidMessage(Reason.MALFORMED)
    return length_s


def _decimal(value: Fraction | int, shift: int = 0) -> str:
    units = round_half_up(value, _LINE_DIGITS - shift)
    return format_units(units, _LINE_DIGITS).rstrip("0").removesuffix(".")


def _line(charge: Charge) -> dict[str, Any]:
    unit = _UNITS.get(charge.kind, "kWh")
    quantity, price, amount = charge.quantity, charge.price, charge.amount
    return {
        "kind": charge.kind,
        "label": charge.label,
        "quantity": None if quantity is None else _decimal(quantity, 3 if unit == "kWh" else 0),
        "unit": unit,
        "price": None if price is None else f"{price:f}",
        "amount": None if amount is None else _decimal(amount),
        "tariff_version": charge.version,
        "covered_s": charge.covered_s,
    }


def _notes(s: Statement, missing_s: int, overrun_s: int, unseen: list[int]) -> Iterator[str]:
    for seconds, text in (
        (missing_s, "{} of the period had no reading."),
        (s.estimated_s, "The energy of {} was measured across a gap; its split is estimated."),
        (s.brought_s, "{} of readings were brought forward from earlier periods."),
        (s.carried_s, "{} of readings are carried forward: billing them now would expose them."),
        (s.merged_s, "{} of readings, too few to show alone, joined the cheapest band."),
        (s.unbilled_s, "{} of readings are unbilled: the account closed with too few to hide."),
        (overrun_s, "It includes {} after the meter's revocation, of which the meter heard late."),
        (s.late_s, "A tariff reached the meter late, so {} stayed under the one before."),
    ):
        if seconds:
            yield text.format(format_duration(seconds))
    if s.unpriced_s:
        named = [f"{format_time(start)} to {format_time(end)}" for start, end in s.gaps]
        if rest_s := max(s.unpriced_s - sum(end - start for start, end in s.gaps), 0):
            named.append(f"{format_duration(rest_s)} later")
        yield f"No price for {', '.join(named)}: that energy has not been charged."
    if s.refused != NO_VERSION:
        yield f"The meter refused tariff version {s.refused}: {REFUSALS[s.refusal]}."
    if unseen:
        yield f"The meter had not received tariff version {min(unseen)}."
    if s.credit_wh:
        yield f"{_decimal(s.credit_wh, 3)} kWh of net-metering credit is carried forward."
    if s.expired_wh:
        yield f"{_decimal(s.expired_wh, 3)} kWh of net-metering credit expired unused."


def make_bill(
    slots: Sequence[int],
    tariffs: Mapping[int, TariffVersion],
    settings: Settings,
    account: Account = Account(),  # noqa: B008
) -> Bill:
    """Price a report. It needs no earlier bill. Raises `InvalidMessage` if it is impossible."""
    s = Statement.from_slots(slots)
    versions = {s.version, *(v for _, v in s.fixed), *(r.version for r in s.registers)}
    versions.discard(NO_VERSION)
    # A version that starts after the period is a new one, under the number of one that was lost.
    if any(number not in tariffs or tariffs[number].effective_s > s.end_s for number in versions):
        raise UnknownTariff
    length_s = _check(s, tariffs, settings)
    terms = tariffs[s.version].tariff if s.version != NO_VERSION else None
    offered = terms or next((version.tariff for version in tariffs.values()), None)
    currency = offered.currency if offered else "XXX"
    zone, (took_over_s, ends_s) = settings.zone, account
    first_day_paid = bool(
        took_over_s and local_date(took_over_s - 1, zone) == local_date(s.start_s, zone)
    )
    charges, total = itemise(s, tariffs, terms, zone, first_day_paid)
    overrun_s = 0 if ends_s is None else max(0, s.end_s - max(ends_s, s.start_s))
    amount_minor = round_half_up(total, minor_digits(currency))
    if abs(amount_minor) >= 1 << 63:
        raise InvalidMessage(Reason.MALFORMED)
    missing_s = length_s - s.read_s - s.estimated_s
    unseen = [n for n in tariffs if n > s.newest_seen and tariffs[n].effective_s < s.end_s]
    refused = s.refused != NO_VERSION
    shortfalls = (missing_s, s.unpriced_s, s.carried_s, s.unbilled_s, s.late_s, refused, unseen)
    return Bill.model_validate(
        {
            "period_start_s": s.start_s,
            "period_end_s": s.end_s,
            "import_wh": sum(register.import_wh for register in s.registers),
            "export_wh": sum(register.export_wh for register in s.registers),
            "amount": format_units(amount_minor, minor_digits(currency)),
            "amount_minor": amount_minor,
            "currency": currency,
            "complete": not any(shortfalls) and not overrun_s,
            "lines": [_line(charge) for charge in charges],
            "notes": list(_notes(s, missing_s, overrun_s, unseen)),
            "tariff_versions": sorted(versions),
            "refused_version": s.refused if refused else None,
            "coverage": s.read_s / length_s if length_s else 1.0,
            "read_s": s.read_s,
            "estimated_s": s.estimated_s,
            "missing_s": missing_s,
            "unpriced_s": s.unpriced_s,
            "unpriced": s.gaps,
            "brought_forward_s": s.brought_s,
            "carried_forward_s": s.carried_s,
            "unbilled_s": s.unbilled_s,
            "credit_wh": s.credit_wh,
        }
    )
