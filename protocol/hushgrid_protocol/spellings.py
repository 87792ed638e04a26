"""Names, numbers, dates and local times as people and spreadsheets spell them."""

import re
import unicodedata
from collections.abc import Collection, Hashable, Iterable
from datetime import date, datetime, timedelta, tzinfo
from decimal import Decimal
from functools import lru_cache
from itertools import pairwise
from typing import Literal, NamedTuple

from hushgrid_protocol.units import DAY_S, HOUR_S

DateOrder = Literal["dmy", "mdy", "ymd"]
DATE_ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")

_EPOCH = datetime(1970, 1, 1)  # noqa: DTZ001 - wall-clock arithmetic has no zone.
_MISSING = re.compile(r"|-+|\?|null|none|nan|#?n/?a|missing|no data|unknown|unavailable", re.I)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_OFFSET_HOURS = {
    "z": 0, "utc": 0, "gmt": 0, "bst": 1, "cet": 1, "cest": 2, "mez": 1, "mesz": 2, "eet": 2,
    "eest": 3, "est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8,
    "pdt": -7, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13,
}  # fmt: skip
_CLOCK_START = re.compile(r"(?:^|[\s,t_]+)(?=\d\d?(?:[:h]\d\d|\s*[ap]m))|(?<=\d)t(?=\d)")
_CLOCK = re.compile(
    r"(\d\d?)(?:[:h]?([0-5]\d)(?::?([0-5]\d)(?:[.,](\d+))?)?)?\s*(?:([ap])\.?m\.?)?\s*"
    r"([a-z]{1,4})??\s*(?:([+-])(\d\d?):?([0-5]\d)?)?"
)


def clean(cell: str) -> str:
    """Strip padding, and the `="…"` that keeps a spreadsheet from taking text for a number."""
    cell = unicodedata.normalize("NFC", cell).strip().strip("\0")
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell


def words(name: str) -> str:
    """Reduce a name to lower-case words without accents or punctuation."""
    letters = unicodedata.normalize("NFKD", name).casefold()
    bare = "".join(letter for letter in letters if not unicodedata.combining(letter))
    return " ".join(re.findall(r"[^\W_]+", bare))


def name_key(name: str) -> str:
    """Make `Meter ID`, `meter_id` and `MeterId` equal."""
    return words(name).replace(" ", "")


@lru_cache(maxsize=2)
def _number_pattern(mark: str) -> re.Pattern[str]:
    group = "[,' ]" if mark == "." else "[.' ]"
    whole = rf"(?:\d{{1,30}}|[1-9]\d{{0,2}}(?:{group}\d{{3}}){{1,9}})"
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d\d?)?")


def is_missing(text: str) -> bool:
    return bool(_MISSING.fullmatch(text))


def parse_number(text: str, mark: str = ".") -> Decimal | None:
    """Read a number with that decimal mark. Empty cells, `n/a` and the like give None."""
    text = unicodedata.normalize("NFKC", clean(text)).replace("−", "-").replace("’", "'")
    if is_missing(text):
        return None
    if not _number_pattern(mark).fullmatch(text):
        raise ValueError(f"is not a number written like 12{mark}5")
    return Decimal(re.sub(rf"[^\deE+\-{mark}]", "", text).replace(",", "."))


def is_number(text: str, marks: str = ".,") -> bool:
    for mark in marks:
        try:
            return parse_number(text, mark) is not None
        except ValueError:
            continue
    return False


def decimal_mark(texts: Iterable[str], separator: str) -> str | None:
    """Find a column's decimal mark, or None if no number has one.

    `1,234` fits both, so it takes the mark that goes with the separator, or else is refused.
    """
    seen = set()
    for text in texts:
        if marks := {mark for mark in ".," if mark in text}:
            fitting = [mark for mark in ".," if is_number(text, mark)]
            if len(fitting) == 1:
                return fitting[0]
            seen |= marks if fitting else set()
    usual = "," if separator == ";" else "."
    if seen - {usual}:
        raise ValueError(f"numbers like 1{(seen - {usual}).pop()}234 may be decimals or thousands")
    return usual if seen else None


class Stamp(NamedTuple):
    """What a cell says of a time. Any part may be absent."""

    day: int | None  # Days since 1970.
    clock_s: int | None
    offset_s: int | None

    @property
    def wall_s(self) -> int:
        return (self.day or 0) * DAY_S + (self.clock_s or 0)


@lru_cache(maxsize=1 << 15)
def _parse_day(text: str, order: DateOrder | None) -> int:
    text = re.sub(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b", "", text)
    text = re.sub(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", text)
    match = re.fullmatch(r"[\s,.]*" + r"(\d{1,4}|[a-z]{3,9})(?:[-/.,\s年月日]+|$)" * 3, text)
    if not match:
        raise ValueError
    parts = list(match.groups())
    named = [index for index, part in enumerate(parts) if part.isalpha()]
    if len(parts[0]) == 4 and parts[0].isdigit():
        order = "ymd"
    elif named:
        order = "dmy" if named[0] else "mdy"
    elif order is None or (order == "ymd" and len(parts[2]) > 2):
        raise ValueError
    year, month, day = (parts[order.index(letter)] for letter in "ymd")
    if len(year) not in (2, 4):
        raise ValueError
    month_number = _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month)
    full_year = int(year) + (0 if len(year) == 4 else 2000)
    return (date(full_year, month_number, int(day)) - _EPOCH.date()).days


@lru_cache(maxsize=1 << 17)
def _parse_clock(text: str) -> tuple[int, int | None]:
    if not (match := _CLOCK.fullmatch(text)):
        raise ValueError
    hour, minute, second, fraction, half, zone, sign, hours, minutes = match.groups("")
    if (half and int(hour) > 12) or (zone and zone not in _OFFSET_HOURS) or int(hours or 0) > 14:
        raise ValueError
    clock_s = (int(hour) % 12 + 12 * (half == "p") if half else int(hour)) * HOUR_S
    clock_s += int(minute or 0) * 60 + int(second or 0) + (fraction >= "5")
    if clock_s > DAY_S:
        raise ValueError
    if sign:
        return clock_s, int(f"{sign}1") * (int(hours) * HOUR_S + int(minutes or 0) * 60)
    return clock_s, _OFFSET_HOURS[zone] * HOUR_S if zone else None


def parse_stamp(text: str, order: DateOrder | None = None) -> Stamp:
    """Read a date, a clock time or both, or Unix time. `order` settles dates like 01/02/2024."""
    text = " ".join(clean(text).lower().split())
    try:
        if len(text) > 64:
            raise ValueError
        if compact := re.fullmatch(r"(20[0-3]\d[01]\d[0-3]\d) ?((?:\d\d){1,3}z?)", text):
            text = f"{compact[1]}t{compact[2]}"
        elif unix := re.fullmatch(r"(\d{9,10}?)(?:\d{3}){0,3}(?:\.\d*)?", text):
            return Stamp(*divmod(int(unix[1]), DAY_S), 0)
        day, *clock = _CLOCK_START.split(text, maxsplit=1)
        if not clock:
            return Stamp(_parse_day(day, order), None, None)
        return Stamp(_parse_day(day, order) if day else None, *_parse_clock(clock[0]))
    except ValueError:
        raise ValueError("is not a date or time, such as 2026-03-01 14:30") from None


def try_stamp(text: str, orders: Iterable[DateOrder | None] = DATE_ORDERS) -> Stamp | None:
    for order in orders:
        try:
            return parse_stamp(text, order)
        except ValueError:
            continue
    return None


def date_orders(texts: Collection[str], *, whole_days: bool = False) -> list[DateOrder]:
    """Return the orders that the dates leave open: none if all are plain, one if it is settled.

    An order loses if it makes a date impossible, or breaks more of the runs of times over
    midnight. `whole_days` says that each date stands for a whole day of readings.
    """
    unclear = [text for text in texts if not try_stamp(text, [None]) and try_stamp(text)]
    if not unclear:
        return []
    dotted = re.search(r"\d\.\d\d?\.\d", unclear[0])
    orders = DATE_ORDERS[::2] if dotted else DATE_ORDERS
    near_s = DAY_S if whole_days else 6 * HOUR_S

    def faults(order: DateOrder) -> tuple[int, int]:
        times = [stamp.wall_s for text in unclear if (stamp := try_stamp(text, [order]))]
        return -len(times), sum(b - a > near_s for a, b in pairwise(sorted(times)))

    scores = {order: faults(order) for order in orders}
    best = [order for order in orders if scores[order] == min(scores.values())]
    # A two-digit year seldom comes first, except with dashes, so there it needs evidence.
    return best if "-" in unclear[0] else [order for order in best if order != "ymd"] or best


def only_order(orders: list[DateOrder], texts: Iterable[str]) -> DateOrder | None:
    """Pick from the result of `date_orders`, unless the choice would change a date."""
    for text in texts if len(orders) > 1 else ():
        if len({try_stamp(text, [order]) for order in orders}) > 1:
            raise ValueError(f"the date {text.strip()!r} may have its day or its month first")
    return orders[0] if orders else None


def instants_s(wall_s: int, zone: tzinfo) -> list[int]:
    """Return each instant at which the zone's clocks show that time: none, one or two."""
    wall = _EPOCH + timedelta(seconds=wall_s)
    early, late = (int(wall.replace(tzinfo=zone, fold=fold).timestamp()) for fold in (0, 1))
    return [] if early > late else sorted({early, late})


class RepeatedHour:
    """Tells the two passes through the hour when clocks go back apart, by the order of rows."""

    def __init__(self, *, newest_first: bool = False) -> None:
        self._sign = -1 if newest_first else 1
        self._passes: dict[tuple[Hashable, int], tuple[dict[int, bool], bool]] = {}

    def is_late(self, wall_s: int, series: Hashable = None) -> bool:
        """Say whether this row, which has two possible instants, is at the later one."""
        key = (series, (wall_s + DAY_S // 2) // DAY_S)
        seen, turned = self._passes.get(key, ({}, False))
        turned = turned or (bool(seen) and (wall_s - next(reversed(seen))) * self._sign < 0)
        second = not seen.pop(wall_s) if wall_s in seen else turned
        seen[wall_s] = second
        self._passes[key] = (seen, turned)
        return second == (self._sign > 0)
