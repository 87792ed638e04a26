"""Bills worked out from raw readings, interval by interval, with none of the product's code."""

import tomllib
from datetime import UTC, datetime, timedelta
from decimal import ROUND_HALF_UP, Decimal
from fractions import Fraction
from itertools import groupby
from statistics import median
from zoneinfo import ZoneInfo

EIGHT_HOURS = 8 * 3600
WAYS = ("import", "export")
DEFAULT_TOML = """
currency = "GBP"
standing_per_day = "0.50"
import_per_kwh = "0.20"
export_per_kwh = "0.05"

[[band]]
name = "peak"
from = "16:00"
to = "19:00"
import_per_kwh = "0.40"
"""


def pennies(amount):
    return amount.quantize(Decimal("0.01"), ROUND_HALF_UP) + 0


def iso(unix_s):
    return datetime.fromtimestamp(unix_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def band_at(tariff, local):
    """Return (name, import price, export price). Days are like "mon", and months are numbers."""
    for band in [*tariff.get("band", []), {"name": "standard"}]:
        start, end, now = band.get("from", "00:00"), band.get("to", "24:00"), f"{local:%H:%M}"
        day = f"{local:%a}".lower()
        if (
            (start <= now < end if start < end else not end <= now < start)
            and day in band.get("days", [day])
            and local.month in band.get("months", [local.month])
        ):
            prices = {"export_per_kwh": 0} | tariff | band
            return band["name"], *(Decimal(str(prices[f"{way}_per_kwh"])) for way in WAYS)
    raise AssertionError("the standard band covers all time")


def periods(span_s, zone, period, step_s):
    """Yield each period's start, its end, its intervals, its local days and whether it is last."""

    def first_day(at_s):
        day = datetime.fromtimestamp(at_s, zone).replace(hour=0, minute=0, second=0, fold=0)
        return day - timedelta(days=day.weekday()) if period == "week" else day.replace(day=1)

    groups = [(day, list(run)) for day, run in groupby(range(*span_s, step_s), first_day)]
    edges = [span_s[0], *(int(day.timestamp()) for day, _ in groups[1:]), span_s[1]]
    for (_, starts), start_s, end_s in zip(groups, edges, edges[1:], strict=False):
        first, last = (datetime.fromtimestamp(at_s, zone).date() for at_s in (start_s, end_s - 1))
        yield start_s, end_s, starts, (last - first).days + 1, end_s == span_s[1]


def row(start_s, end_s, billed, amount, currency, complete):
    return {
        "period_start": iso(start_s),
        "period_end": iso(end_s),
        "import_wh": str(sum(reading[0] for reading in billed)),
        "export_wh": str(sum(reading[1] for reading in billed)),
        "amount": str(pennies(amount)),
        "currency": currency,
        "complete": str(complete).lower(),
    }


def bills(
    readings, tariff_toml=DEFAULT_TOML, zone="UTC", period="month", step_s=900, span_s=None,
    band_of=band_at,
):  # fmt: skip
    """Bill one meter. `readings` maps each interval's start to (import Wh, export Wh)."""
    tariff, zone = tomllib.loads(tariff_toml), ZoneInfo(zone)
    span_s = span_s or (min(readings), max(readings) + step_s)
    waiting, rows = {}, []
    for start_s, end_s, starts, days, closing in periods(span_s, zone, period, step_s):
        for at_s in filter(readings.__contains__, starts):
            band = band_of(tariff, datetime.fromtimestamp(at_s, zone))
            waiting.setdefault(band, []).append(readings[at_s])
        due = {band: held for band, held in waiting.items() if len(held) * step_s >= EIGHT_HOURS}
        waiting = {band: held for band, held in waiting.items() if band not in due}
        if closing and waiting:
            short = [reading for held in waiting.values() for reading in held]
            for band in sorted([*due, *waiting], key=lambda band: band[1]):
                if len(merged := due.get(band, []) + short) * step_s >= EIGHT_HOURS:
                    due[band], waiting = merged, {}
                    break
        amount = days * Decimal(str(tariff.get("standing_per_day", 0)))
        for (_, buy, sell), held in due.items():
            amount += sum(used * buy - sent * sell for used, sent in held) / 1000
        billed = [reading for held in due.values() for reading in held]
        complete = not waiting and all(at_s in readings for at_s in starts)
        rows.append(row(start_s, end_s, billed, amount, tariff["currency"], complete))
    return rows


def spread(prices, step_s):
    prices = [Fraction(price) for price in prices]
    if len(prices) * step_s < EIGHT_HOURS:
        return False
    middle = median(prices)
    squares = [(price - middle) ** 2 for price in prices]
    return step_s * sum(squares) ** 2 >= EIGHT_HOURS * sum(square**2 for square in squares)


def half_hourly_amounts(readings, prices, zone="UTC", period="month", step_s=1800):
    """Return each period's amount for a home that only imports. Unpriced readings are left out."""
    span_s = min(readings), max(readings) + step_s
    waiting, amounts = [], []
    for _, _, starts, _, closing in periods(span_s, ZoneInfo(zone), period, step_s):
        waiting += [at_s for at_s in starts if at_s in readings and at_s in prices]
        cost = Decimal(0)
        if spread([prices[at_s] for at_s in waiting], step_s):
            cost, waiting = sum(readings[at_s][0] * prices[at_s] for at_s in waiting), []
        elif closing and len(waiting) * step_s >= EIGHT_HOURS:
            cost = sum(readings[at_s][0] for at_s in waiting) * min(map(prices.get, waiting))
        amounts.append(str(pennies(cost / 1000)))
    return amounts
