"""Billing periods and profile weeks, which follow the local calendar."""

from datetime import date, datetime, time, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

Period = Literal["month", "week"]


def local_date(unix_s: int, zone: ZoneInfo) -> date:
    return datetime.fromtimestamp(unix_s, zone).date()


def midnight_s(day: date, zone: ZoneInfo) -> int:
    """Return the first instant of a local day."""
    return int(datetime.combine(day, time(), zone).timestamp())


def period_around(unix_s: int, period: Period, zone: ZoneInfo) -> tuple[int, int]:
    """Return the start and end of the local month, or Monday-to-Sunday week, of an instant."""
    day = local_date(unix_s, zone)
    if period == "week":
        first = day - timedelta(days=day.weekday())
        following = first + timedelta(days=7)
    else:
        first = day.replace(day=1)
        following = (first + timedelta(days=31)).replace(day=1)
    return midnight_s(first, zone), midnight_s(following, zone)
