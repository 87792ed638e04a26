"""Tables with a row for each half hour: its prices (Octopus Agile), or the name of its band."""

import re
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from math import gcd
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from zoneinfo import ZoneInfo

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.spellings import instants_s, name_key, try_stamp, words
from hushgrid_protocol.tables import Table, read_table
from hushgrid_protocol.tariffs.model import MAX_STEPS, Prices, Schedule
from hushgrid_protocol.tariffs.money import MAX_PRICE_PER_KWH, PRICE_SCALE
from hushgrid_protocol.units import DAY_S, HOUR_S, MINUTE_S, round_up

_MAX_BYTES = 16 << 20
_COLUMNS = {
    "from": ["*from*", "*start*", "*date*time*", "timestamp*", "time*", "date*"],
    "to": ["period to*", "valid to*", "to utc", "until*", "end*", "*end", "*end utc"],
    "date": ["day"],
    "import": ["*import*", "value inc vat", "price*", "*price*", "*rate*", "*kwh*", "*mwh*"],
    "export": ["*export*"],
    "band": ["tariff", "tariff band", "price band", "band name"],
    "other charge": ["*standing*", "*demand*"],
}
_SYMBOLS = {"£": " gbp ", "€": " eur ", "¢": " c ", "/": " per "}
_HUNDREDTHS = {"p", "pence", "c", "ct", "cent", "cents", "ore", "øre", "rp"}
_CURRENCIES = {"GBP", "EUR", "USD", "AUD", "CAD", "NZD", "CHF", "SEK", "NOK", "DKK", "PLN", "CZK"}
_T = TypeVar("_T")


class _Unit(NamedTuple):
    currency: str | None
    per_kwh: Decimal  # Major units per kWh that a price of 1 stands for.


def _unit(text: str, currency: str | None) -> _Unit | None:
    """Find a unit such as `p/kWh` or `EUR per MWh` in a heading."""
    if name_key(text) == "valueincvat":  # The name in Octopus's API.
        text = "p/kWh"
    text = re.sub(r"(?i)([km]) ?wh", lambda energy: f" {energy[1].lower()}wh ", text)
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).translate(str.maketrans(_SYMBOLS))
    found = set(words(text).split())
    codes = {word.upper() for word in found} & {*_CURRENCIES, currency}
    if not (found & {"kwh", "mwh"} and (codes or found & {"per", *_HUNDREDTHS})):
        return None
    named = "GBP" if found & {"p", "pence"} else min(filter(None, codes), default=None)
    divisor = (100 if found & _HUNDREDTHS else 1) * (1000 if "mwh" in found else 1)
    return _Unit(named, Decimal(1) / divisor)


def _read(path: Path) -> Table:
    optional = set(_COLUMNS) - {"from"}
    table = read_table(path, _COLUMNS, optional=optional, max_bytes=_MAX_BYTES)
    if not 0 < len(table.rows) <= MAX_STEPS:
        raise InputError(f"{path} has {len(table.rows)} rows; a tariff has 1 to {MAX_STEPS:,}")
    if other := table.headers.get("other charge"):
        raise InputError(f"{path}: the column {other!r} is a charge that a table cannot price")
    first = try_stamp(table.rows[0].cells["from"])
    if "date" in table.headers and first and first.day is None:
        for row in table.rows:
            row.cells["from"] = f"{row.cells['date']} {row.cells['from']}"
    return table


def _stamp_zone(table: Table, zone: ZoneInfo | None) -> ZoneInfo:
    in_utc = {"utc", "gmt"} & set(words(table.headers["from"]).split())
    if zone and not in_utc:
        return zone
    if not in_utc and any(stamp.offset_s is None for stamp in table.stamps("from")):
        raise InputError(f"{table.path} has times without an offset; place them with --timezone")
    return ZoneInfo("UTC")


def _ends_s(table: Table, starts_s: list[int], zone: ZoneInfo) -> list[int]:
    if "to" not in table.headers:
        step_s = gcd(*(start_s - starts_s[0] for start_s in starts_s))
        if not step_s:
            raise InputError(f"{table.path} has one time only; add a `to` column")
        return [start_s + step_s for start_s in starts_s]
    ends_s = []
    stamps = zip(table.rows, starts_s, table.stamps("from"), table.stamps("to"), strict=True)
    for row, start_s, start, end in stamps:
        midnight_s = start.wall_s // DAY_S * DAY_S
        days_s = (midnight_s, midnight_s + DAY_S) if end.day is None else (0,)
        options_s = []
        for wall_s in (day_s + end.wall_s for day_s in days_s):
            if end.offset_s is not None:
                options_s.append(wall_s - end.offset_s)
                continue
            options_s += instants_s(wall_s, zone)
            if wall_s - start.wall_s <= HOUR_S:  # A repeated hour does not stretch a short row.
                options_s.append(start_s + wall_s - start.wall_s)
        if not (later_s := [end_s for end_s in options_s if end_s > start_s]):
            raise table.error(row, "the period does not end after it starts")
        ends_s.append(round_up(min(later_s), 5 * MINUTE_S))  # Some end at 00:29 or 00:29:59.
    return ends_s


def _grid(
    table: Table, zone: ZoneInfo, values: Sequence[_T | None]
) -> tuple[int, int, list[_T | None]]:
    """Lay the rows on a regular grid: its start, its step, and None wherever no row applies."""
    starts_s = table.times_s("from", zone)
    ends_s = _ends_s(table, starts_s, zone)
    first_s = min(starts_s)
    step_s = gcd(DAY_S, *(at_s - first_s for at_s in starts_s + ends_s))
    if step_s < MINUTE_S or (steps := (max(ends_s) - first_s) // step_s) > MAX_STEPS:
        raise InputError(
            f"{table.path} needs over {MAX_STEPS:,} steps, or steps under a minute; "
            "look for a mistyped time, or split it into versions"
        )
    if all(value is None for value in values):
        raise InputError(f"{table.path} has no row with a price or band")
    if sum(ends_s) - sum(starts_s) > 4 * MAX_STEPS * step_s:
        raise InputError(f"{table.path} has periods that overlap")
    grid: list[_T | None] = [None] * steps
    for row, start_s, end_s, value in zip(table.rows, starts_s, ends_s, values, strict=True):
        for step in range((start_s - first_s) // step_s, (end_s - first_s) // step_s):
            if value is not None and grid[step] not in (None, value):
                raise table.error(row, f"an earlier row has another price for {row.cells['from']}")
            grid[step] = grid[step] if value is None else value
    return first_s, step_s, grid


def _scaled(table: Table, column: str, unit: _Unit) -> list[int | None]:
    prices = [None if price is None else price * unit.per_kwh for price in table.numbers(column)]
    for row, price in zip(table.rows, prices, strict=True):
        if price and abs(price) > MAX_PRICE_PER_KWH:
            raise table.error(row, f"the price is beyond {MAX_PRICE_PER_KWH:,} a kWh")
    return [None if price is None else round(price * PRICE_SCALE) for price in prices]


def read_prices(
    path: Path,
    zone: ZoneInfo | None,
    currency: str | None,
    price_unit: str | None,
    export_per_kwh: Decimal | None,
) -> dict[str, Any]:
    """Return a tariff's `prices` and, if it is known, its `currency`."""
    table = _read(path)
    if table.headers.get("import") in (table.headers.get(key) for key in ("band", "export", "")):
        raise InputError(
            f"{path} has no column of import prices; if it names bands, price them like "
            "--band-prices High=0.672,Normal=0.1176,Low=0.0399 --currency GBP"
        )
    heading = table.headers["import"]
    if not (unit := _unit(price_unit or heading, currency)):
        raise InputError(
            f"{path}: {price_unit or heading!r} does not give the prices' unit; "
            "use --price-unit, such as p/kWh or EUR/MWh"
        )
    if currency and unit.currency not in (None, currency):
        raise InputError(f"{path} has prices in {unit.currency}, not {currency}")
    imports = _scaled(table, "import", unit)
    if any(table.texts("export")):
        if export_per_kwh is not None:
            raise InputError(f"{path} has export prices, so leave out export_per_kwh")
        own = None if price_unit else _unit(table.headers["export"], currency)
        exports = _scaled(table, "export", own or unit)
    else:
        exports = [round((export_per_kwh or 0) * PRICE_SCALE)] * len(imports)
    pairs = [
        None if a is None or b is None else (a, b) for a, b in zip(imports, exports, strict=True)
    ]
    start_s, step_s, grid = _grid(table, _stamp_zone(table, zone), pairs)
    prices = Prices(start_s=start_s, step_s=step_s, per_kwh=tuple(grid))
    return {"prices": prices} | ({"currency": unit.currency} if unit.currency else {})


def read_schedule(path: Path, zone: ZoneInfo | None, names: Sequence[str]) -> Schedule:
    """Read band names. Like any band they follow the clock's face, so a schedule with 48 rows
    every day skips the hour that the clocks skip and repeats the one that they repeat.
    """
    table = _read(path)
    if "band" not in table.headers:
        raise InputError(f"{path} has no column of band names, headed `band` or `tariff`")
    places = {name.casefold(): place for place, name in enumerate(names)}
    if len(places) < len(names):
        raise InputError("a band is priced twice")
    zone = _stamp_zone(table, zone)
    rows, twice = [], []
    for row, stamp in zip(table.rows, table.stamps("from"), strict=True):
        if row.cells["band"] and row.cells["band"].casefold() not in places:
            raise table.error(row, f"band {row.cells['band']!r} has no price")
        instants = instants_s(stamp.wall_s, zone) if stamp.offset_s is None else [0]
        rows += [row] if instants else []
        twice += [instants] if len(instants) == 2 else []
    if not rows:
        raise InputError(f"{path} has only times that the clocks in {zone} skip")
    bands = [places.get(row.cells["band"].casefold()) for row in rows]
    start_s, step_s, grid = _grid(replace(table, rows=rows), zone, bands)
    for instants in twice:
        early, late = ((at_s - start_s) // step_s for at_s in instants)
        if early >= 0 and late < len(grid) and None in (grid[early], grid[late]):
            grid[early] = grid[late] = grid[early] if grid[late] is None else grid[late]
    return Schedule(start_s=start_s, step_s=step_s, bands=tuple(grid))
