"""hushgrid's own tariff file."""

import calendar
import re
import tomllib
from collections.abc import Sequence
from datetime import time
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import numpy as np
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.tariffs.lookup import cells
from hushgrid_protocol.tariffs.model import (
    ALL_DAYS,
    ALL_MONTHS,
    DAY_MINUTES,
    Band,
    Frozen,
    Rule,
    Tariff,
    Tier,
)
from hushgrid_protocol.tariffs.money import Exact

_CLOCK = re.compile(r"(\d{1,2})(?:[:.h](\d\d))?(?::00)?\s*(am|pm)?")
_DAYS = [name.lower() for name in calendar.day_name]
_MONTHS = [name.lower() for name in calendar.month_name[1:]]


def _minute(value: object) -> int:
    match = _CLOCK.fullmatch(str(value).strip().lower()) if isinstance(value, str | time) else None
    if match and int(match[2] or 0) < 60 and not (match[3] and int(match[1]) > 12):
        hour = int(match[1]) % 12 + 12 * (match[3] == "pm") if match[3] else int(match[1])
        if (minute := 60 * hour + int(match[2] or 0)) <= DAY_MINUTES:
            return minute % DAY_MINUTES
    raise ValueError(f'{value} is not a time of day; write it like "16:00"')


def _members(value: object, names: Sequence[str], example: str) -> list[int]:
    """Read names and ranges, which may wrap, as places in `names`. Only months have numbers."""

    def place(word: str) -> int:
        for index, name in enumerate(names):
            numbered = names is _MONTHS and word.lstrip("0") == str(index + 1)
            if numbered or (len(word) >= 2 + (names is _MONTHS) and name.startswith(word)):
                return index
        raise ValueError(f"{word!r} is not understood; write names, like {example}")

    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    text = re.sub(r"weekends?", "sat-sun", re.sub(r"weekdays?", "mon-fri", text.lower()))
    found = set()
    for part in text.split(","):
        ends = [place(word.strip()) for word in re.split(r"[-–]| to ", part, maxsplit=1)]
        found |= {(ends[0] + i) % len(names) for i in range((ends[-1] - ends[0]) % len(names) + 1)}
    return sorted(found)


def _days(value: object) -> list[int]:
    return _members(value, _DAYS, '["mon", "tue"] or "mon-fri"')


def _months(value: object) -> list[int]:
    return [index + 1 for index in _members(value, _MONTHS, '["jun", "jul"] or "nov-feb"')]


class _Prices(Frozen):
    import_per_kwh: Exact | None = None
    export_per_kwh: Exact | None = None
    tier: tuple[Tier, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _plain_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        plain = {re.sub(r"[- ]", "_", key.strip().lower()): value for key, value in table.items()}
        if len(plain) < len(table):
            raise ValueError("a key is given twice, in different spellings")
        if demand := [key for key in plain if "demand" in key or key.endswith("_per_kw")]:
            raise ValueError(f"{demand[0]} is a demand charge, which would reveal one reading")
        return plain


class _Band(_Prices):
    name: str
    from_minute: Annotated[int, BeforeValidator(_minute)] = Field(0, alias="from")
    to_minute: Annotated[int, BeforeValidator(_minute)] = Field(0, alias="to")
    days: Annotated[tuple[int, ...], BeforeValidator(_days)] = ALL_DAYS
    months: Annotated[tuple[int, ...], BeforeValidator(_months)] = ALL_MONTHS

    @property
    def when(self) -> dict[str, Any]:
        keys = {"from_minute", "to_minute", "days", "months"}
        return self.model_dump(include=keys, exclude_unset=True)


class _File(_Prices):
    """Keys beyond these are charges that `Tariff` takes as they are."""

    model_config = ConfigDict(extra="allow")

    currency: Annotated[str, AfterValidator(lambda code: code.strip().upper())] | None = None
    price_unit: str | None = None
    schedule: str | None = None
    band: tuple[_Band, ...] = Field((), max_length=576)

    def priced(self, name: str, own: _Prices) -> Band:
        """Fill a band's missing prices from the top of the file."""
        source = self if own.import_per_kwh is None else own
        if source.import_per_kwh is None:
            raise InputError(f"import_per_kwh is missing for the {name!r} band")
        export = self.export_per_kwh if own.export_per_kwh is None else own.export_per_kwh
        return Band(
            name=name.strip(),
            import_per_kwh=source.import_per_kwh,
            export_per_kwh=export or Decimal(0),
            tiers=own.tier or source.tier,
        )


def _by_clock(file: _File) -> dict[str, Any]:
    bands: list[Band] = []
    rules = []
    owner = np.full((12, 7, DAY_MINUTES), -1, np.int16)
    for entry in file.band:
        when = entry.when
        if not when or ("from_minute" in when) != ("to_minute" in when):
            raise InputError(f"band {entry.name!r} needs `from` and `to`, or `days` or `months`")
        if (band := file.priced(entry.name, entry)) not in bands:
            bands.append(band)
        rules.append(rule := Rule(band=bands.index(band), **when))
        if others := set(np.unique(owner[cells(rule)]).tolist()) - {-1, rule.band}:
            raise InputError(
                f"bands {bands[others.pop()].name!r} and {band.name!r} overlap; "
                "narrow one with `from`, `to`, `days` or `months`"
            )
        owner[cells(rule)] = rule.band
    if owner.min() >= 0:
        return {"bands": bands, "rules": rules}
    shifted = [rule.model_dump() | {"band": rule.band + 1} for rule in rules]
    return {"bands": [file.priced("standard", file), *bands], "rules": shifted}


def _by_table(file: _File, path: Path, zone: ZoneInfo | None) -> dict[str, Any]:
    from hushgrid_protocol.tariffs.table_file import read_prices, read_schedule

    if file.tier or file.import_per_kwh is not None or any(entry.when for entry in file.band):
        raise InputError("with `schedule`, only bands have import prices, and they have no times")
    if not file.band:
        return read_prices(path, zone, file.currency, file.price_unit, file.export_per_kwh)
    bands = [file.priced(entry.name, entry) for entry in file.band]
    return {"bands": bands, "schedule": read_schedule(path, zone, [band.name for band in bands])}


def read_toml(document: str | dict[str, Any], path: Path, zone: ZoneInfo | None) -> Tariff:
    """Read the text of the file at `path`, or its parsed form."""
    if isinstance(document, str):
        try:
            document = tomllib.loads(document, parse_float=Decimal)
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"it is not TOML: {error}") from None
    file = _File.model_validate(document)
    terms = dict(file.model_extra or {})
    known = set(Tariff.model_fields) - {"bands", "rules", "prices"}
    if unknown := sorted(set(terms) - known):
        keys = ", ".join(sorted(known | set(_File.model_fields)))
        raise InputError(f"{unknown[0]!r} is not a charge that is priced; the keys are {keys}")
    if file.currency:
        terms["currency"] = file.currency
    energy = (
        _by_table(file, path.parent / file.schedule, zone) if file.schedule else _by_clock(file)
    )
    if not re.fullmatch("[A-Z]{3}", (terms | energy).get("currency", "")):
        raise InputError('give an ISO 4217 code: currency = "GBP", or --currency GBP for a CSV')
    return Tariff.model_validate(terms | energy)
