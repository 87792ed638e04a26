"""Durations, instants and zones as users write them. Inside, times are whole Unix seconds."""

import re
from datetime import UTC, datetime
from fractions import Fraction
from zoneinfo import ZoneInfo, available_timezones

from hushgrid_protocol.errors import InputError

MINUTE_S = 60
HOUR_S = 3_600
DAY_S = 86_400
WEEK_S = 7 * DAY_S

_UNIT_S = {"d": DAY_S, "h": HOUR_S, "min": MINUTE_S, "s": 1}
_SPELLINGS = {
    **dict.fromkeys(("d", "day", "days"), "d"),
    **dict.fromkeys(("h", "hr", "hour", "hours"), "h"),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), "min"),
    **dict.fromkeys(("s", "sec", "second", "seconds"), "s"),
}


def parse_duration_s(text: str, setting: str = "the duration") -> int:
    """Read `30min`, `8h`, `1.5h`, `7d` or `30s` as a positive whole number of seconds."""
    match = re.fullmatch(r"\s*(\d{1,9}(?:\.\d{1,9})?)\s*([a-z]+)\s*", text.lower())
    if match and match[2] in _SPELLINGS:
        seconds = Fraction(match[1]) * _UNIT_S[_SPELLINGS[match[2]]]
        if seconds > 0 and seconds.denominator == 1:
            return int(seconds)
    raise InputError(f"{setting} is {text!r}; write a positive duration such as 30s, 30min or 8h")


def format_duration(seconds: int) -> str:
    """Write a duration in the largest unit that divides it."""
    unit = next(unit for unit, size in _UNIT_S.items() if seconds % size == 0)
    return f"{seconds // _UNIT_S[unit]}{unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_time(unix_s: int) -> str:
    """Write an instant as ISO 8601 in UTC."""
    return datetime.fromtimestamp(unix_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time_s(text: str, setting: str = "the time") -> int:
    """Read an ISO 8601 date or time. Without an offset it is UTC."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise InputError(f"{setting} is {text!r}; write it like 2026-03-01T00:00:00Z") from None
    return int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def find_zone(name: str) -> ZoneInfo:
    """Look up an IANA time zone, in any letter case."""
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        for known in available_timezones():
            if known.lower() == name.strip().lower():
                return ZoneInfo(known)
    raise InputError(f"unknown time zone {name!r}; use an IANA name such as Europe/London")


def round_up(value: int, step: int) -> int:
    """Return the first multiple of `step` at or after `value`."""
    return -(-value // step) * step
