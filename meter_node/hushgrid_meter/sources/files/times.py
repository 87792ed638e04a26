"""A table's stamps as UTC, a whole column at a time."""

import re
from collections.abc import Iterable
from datetime import timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import polars as pl

from hushgrid_meter.sources.files import vocabulary
from hushgrid_meter.sources.files.header import RANGE, SHORT_RANGE, Column, Head
from hushgrid_meter.sources.files.layouts import Layout
from hushgrid_meter.sources.files.lookup import JOINT, Lookup, each
from hushgrid_meter.sources.files.spool import MAX_TIME_S, Array
from hushgrid_meter.sources.files.time_columns import TimeColumns
from hushgrid_protocol import spellings
from hushgrid_protocol.spellings import instants_s, try_stamp
from hushgrid_protocol.units import DAY_S, HOUR_S, MINUTE_S, find_zone

NONE = -(2**40)  # A part that the cell does not have.
OK, REPEATED, SKIPPED, UNREADABLE = range(4)
# The rows of `Times.resolve`. Only a repeated time has a late reading that differs.
STATUS, WALL, TIME, LENGTH, LATE_TIME, LATE_LENGTH = range(6)
_SERIAL_DAY_1970 = 25_569


def _stamp_zone(
    head: Head, columns: TimeColumns, layout: Layout, zone: ZoneInfo | None
) -> tzinfo | None:
    if layout.stamp_zone:
        return find_zone(layout.stamp_zone)
    for column in head.columns:
        cells = set(column.cells)
        if vocabulary.ZONE(column.name) and len(cells) == 1 and cells <= available_timezones():
            return ZoneInfo(cells.pop())
    told = r"(?i)(?:time ?zone|times?(?:tamps)? (?:are )?in)\W+(.*)"
    said = [column.name for column in columns.columns] + re.findall(told, " ".join(head.titles))
    for words in said:
        if (place := re.search(r"[A-Z]\w+/[\w/]+", words)) and place[0] in available_timezones():
            return ZoneInfo(place[0])
        if named := re.search(r"(?i)(?<![a-z])(?:utc|gmt|aest)(?![a-z]|/b) ?([+-][\d:]+)?", words):
            stamp = try_stamp(f"0:00 {named[0]}")
            return timezone(timedelta(seconds=(stamp and stamp.offset_s) or 0))
    if zone and layout.standard_time:
        offsets_s = (wall - instants_s(wall, zone)[0] for wall in (1_357_041_600, 1_372_680_000))
        return timezone(timedelta(seconds=min(offsets_s)))
    return zone


class Times:
    def __init__(self, head: Head, columns: TimeColumns, layout: Layout, zone: ZoneInfo | None):
        self.columns, self._head = columns, head
        self.zone = _stamp_zone(head, columns, layout, zone)
        self.order = layout.date_order
        self.stamps_end = bool(columns.end and not columns.start)
        self.midnight_ends_day = False
        self.used_zone = False
        self._parts = Lookup(each(self._parse))
        self._days, self._clocks = Lookup(each(self._only_day)), Lookup(each(self._only_clock))

    def settle_order(self, chunks: Iterable[pl.Series]) -> None:
        """Find whether days or months come first, reading on until a date shows it."""
        seen: dict[str, None] = {}
        stamps: set[str] = set()
        for texts in chunks:
            distinct = texts.unique(maintain_order=True)
            stamps.update(distinct.head(5000))
            cells = distinct.str.split(JOINT).explode()
            pattern = r"(?:^|[^\d\-/.])(\d\d?[-/. ]\d\d?[-/. ]\d\d(?:\d\d)?)(?:[^\d:]|$)"
            dates = cells.str.extract(pattern).drop_nulls().unique(maintain_order=True)
            seen.update(dict.fromkeys(dates.head(5000)))
            readable = {
                order: sum(try_stamp(date, [order]) is not None for date in seen)
                for order in spellings.DATE_ORDERS[:2]
            }
            if len(set(readable.values())) > 1 or not any(readable.values()):
                break
        # Where stamps fill their days, the next date should be the next day.
        whole_days = bool(self.columns.slots) or len(stamps) >= 12 * len(seen)
        try:
            orders = spellings.date_orders(seen, whole_days=whole_days)
            self.order = spellings.only_order(orders, seen)
        except ValueError as error:
            raise self._head.error(f"{error}; pass --date-order dmy or mdy (or ymd)") from None

    def _parse(self, text: str) -> tuple[int, int, int]:
        stamp = try_stamp(text, [self.order])
        day, clock_s, offset_s = (NONE if part is None else part for part in stamp or (None,) * 3)
        return day, clock_s, offset_s

    def _only_day(self, text: str) -> int:
        day, clock_s, _ = self._parse(text)
        return day if clock_s == NONE else NONE

    def _only_clock(self, text: str) -> tuple[int, int]:
        day, clock_s, offset_s = self._parse(text)
        return clock_s if day == NONE else NONE, offset_s

    def _cells(self, texts: pl.Series, column: Column) -> Array:
        """Return the day, clock and offset of each cell. Few days and clocks make many stamps."""
        if column.kind == "serial":
            days = texts.str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False)
            valid = days.is_between(_SERIAL_DAY_1970, 80_000).fill_null(False).to_numpy()
            minutes = np.rint((np.where(valid, days.to_numpy(), 0) - _SERIAL_DAY_1970) * 1440)
            day, clock_s = np.divmod(minutes.astype(np.int64) * MINUTE_S, DAY_S)
            return np.where(valid, [day, clock_s, np.full(day.size, NONE)], NONE)
        if column.kind != "stamp":
            return self._parts(texts)
        if column.cells[0][:10].isdecimal():
            done = texts.str.contains(r"^1[0-9]{9}(000)*(\.\d*)?$").to_numpy()
            unix_s = texts.str.head(10).cast(pl.Int64, strict=False).fill_null(0).to_numpy()
            parts = np.array([*np.divmod(unix_s, DAY_S), np.zeros_like(unix_s)])
        else:
            date, clock = texts.str.head(10), texts.str.slice(10)
            if not ((dates := self._days(date)) != NONE).all():  # Not all dates are that long.
                split = texts.str.strip_chars().str.replace(r"(\d)T", "$1 ").str.splitn(" ", 2)
                date, clock = split.struct.unnest().fill_null("")
                dates = self._days(date)
            parts = np.concatenate((dates, self._clocks(clock)))
            done = (parts[0] != NONE) & (parts[1] != NONE)
        if not done.all():
            parts[:, ~done] = self._parts(texts.filter(~done))
        if vocabulary.LOCAL(column.name) and column.cells[0][:10].isdecimal():
            parts[2] = NONE  # The wall clock, written as Unix time.
        return parts

    def _side(self, cells: list[Array]) -> tuple[Array, Array]:
        """Combine a date with its clock time into wall-clock seconds and an offset."""
        day, (_, clock_s, offset_s) = cells[0][0], cells[-1]
        clock_s = clock_s if len(cells) > 1 else np.maximum(clock_s, 0)
        wall_s = day * DAY_S + clock_s + DAY_S * (self.midnight_ends_day & (clock_s == 0))
        readable = (day >= 0) & (clock_s >= 0) & (wall_s < MAX_TIME_S)
        return np.where(readable, wall_s, NONE), offset_s

    def walls(self, texts: pl.Series) -> tuple[Array, Array, Array | None, Array | None]:
        """Return the wall clock and offset of each row's stamp, and of its end if it has both."""
        plan = self.columns
        text = {plan.columns[0]: texts}
        if len(plan.columns) > 1:
            fields = texts.str.split_exact(JOINT, len(plan.columns) - 1).struct.unnest()
            text = dict(zip(plan.columns, fields.fill_null(""), strict=True))
        end = [self._cells(text[column], column) for column in plan.end]
        if plan.ranged:
            last = plan.start[-1]
            both = text[last].str.strip_chars().str.replace_all("\xa0", " ")
            pattern = SHORT_RANGE if re.match(SHORT_RANGE, last.cells[0]) else RANGE
            text[last] = both.str.extract(pattern, 1).fill_null("")
            end = [self._cells(both.str.extract(pattern, 2).fill_null(""), last)]
        start = [self._cells(text[column], column) for column in plan.start]
        wall_s, offset_s = self._side(start or end)
        if plan.offset:
            offset_s = self._parts("0:00 " + text[plan.offset])[2]
        if plan.ordinal:
            number = text[plan.ordinal].str.strip_chars().cast(pl.UInt16, strict=False)
            index = number.cast(pl.Int64).fill_null(-1).to_numpy() - plan.first_ordinal
            # Intervals from 1 are counted, so long days have more. An "hour ending" is a clock's.
            if plan.first_ordinal and not vocabulary.END(plan.ordinal.name):
                offset_s = wall_s - self.place(wall_s, offset_s)[1]
            wall_s = np.where((index < 0) | (wall_s < 0), NONE, wall_s + index * plan.step_s)
        if not (start and end):
            return wall_s, offset_s, None, None
        undated = (end[0][0] == NONE) | (plan.end[:1] == plan.start[:1])
        end[0][0] = np.where(undated, start[0][0], end[0][0])
        end_s, end_offset_s = self._side(end)
        past_midnight = undated & ((end_s == wall_s) | (end_s < wall_s - HOUR_S))
        whole_day = (end[-1][1] == NONE) & (end_s == wall_s)
        wall_s = np.where(end_s < 0, NONE, wall_s)
        return wall_s, offset_s, end_s + DAY_S * (past_midnight | whole_day), end_offset_s

    def place(
        self, wall_s: Array, offset_s: Array, *, ends: bool = False
    ) -> tuple[Array, Array, Array]:
        """Return each stamp's status, and its earliest and latest instant."""
        status = np.where(wall_s < 0, UNREADABLE, OK)
        early_s = wall_s - offset_s
        late_s = early_s.copy()
        if not (local := np.flatnonzero((offset_s == NONE) & (wall_s >= 0))).size:
            return status, early_s, late_s
        if self.zone is None:
            raise self._head.error(
                "the stamps have no UTC offset; pass --timezone, such as Europe/London or UTC"
            )
        self.used_zone = True
        days, which = np.unique(wall_s[local] // DAY_S, return_inverse=True)
        offsets_s = np.array([self._day_offset_s(day, self.zone) for day in days.tolist()])[which]
        early_s[local] = late_s[local] = wall_s[local] - offsets_s
        changing = local[offsets_s == NONE]
        walls_s, which = np.unique(wall_s[changing], return_inverse=True)
        results = np.zeros((3, walls_s.size), np.int64)
        for index, wall in enumerate(walls_s.tolist()):
            instants = set(instants_s(wall, self.zone))
            if ends:  # An interval's end may still be written in the time that it began in.
                instants.update(instant + 1 for instant in instants_s(wall - 1, self.zone))
            kind = (SKIPPED, OK, REPEATED)[len(instants)]
            results[:, index] = kind, min(instants, default=0), max(instants, default=0)
        status[changing], early_s[changing], late_s[changing] = results[:, which]
        return status, early_s, late_s

    @staticmethod
    def _day_offset_s(day: int, zone: tzinfo) -> int:
        """Return the offset of a local day, unless the clocks change in it."""
        walls_s = (day * DAY_S - 1, (day + 1) * DAY_S)
        offsets_s = [[wall - instant for instant in instants_s(wall, zone)] for wall in walls_s]
        return offsets_s[0][0] if len(offsets_s[0]) == 1 and offsets_s[0] == offsets_s[1] else NONE

    def resolve(self, texts: pl.Series) -> Array:
        wall_s, offset_s, end_s, end_offset_s = self.walls(texts)
        if self.columns.slots:  # Each slot is placed later, by `resolve_slots`.
            return np.array([np.where(wall_s < 0, UNREADABLE, OK), wall_s, offset_s])
        status, early_s, late_s = self.place(wall_s, offset_s, ends=self.stamps_end)
        if end_s is None or end_offset_s is None:
            lengths_s = [np.full(wall_s.size, self.columns.step_s)] * 2
        else:
            # An end like 00:14 or 00:14:59 is the last minute or second that is included.
            span_s = end_s - wall_s
            end_s = end_s + MINUTE_S * (span_s % 300 == 240) + (span_s % MINUTE_S == 59)
            end_s[status >= SKIPPED] = NONE
            _, first_s, last_s = self.place(end_s, end_offset_s, ends=True)
            if self.columns.offset:  # It is the start's offset, and the end's may differ.
                first_s, last_s = end_s - offset_s, end_s - offset_s + HOUR_S
            lengths_s = [np.where(first_s > at, first_s, last_s) - at for at in (early_s, late_s)]
        return np.array([status, wall_s, early_s, lengths_s[0], late_s, lengths_s[1]])

    def resolve_slots(self, days: Array) -> Array:
        """Given the result of `resolve` for some days, resolve each of their slots in turn."""
        wall_s = np.add.outer(days[WALL], self.columns.slot_starts_s).ravel()
        status, early_s, late_s = self.place(wall_s, np.repeat(days[2], len(self.columns.slots)))
        length_s = np.full(wall_s.size, self.columns.step_s)
        return np.array([status, wall_s, early_s, length_s, late_s, length_s])
