"""Which columns of a table say when a reading was taken."""

import re
from dataclasses import dataclass, field

import numpy as np

from hushgrid_meter.sources.files import vocabulary
from hushgrid_meter.sources.files.header import TRANSPOSE, Column, Head, listed, split_range
from hushgrid_meter.sources.files.layouts import Layout
from hushgrid_protocol.spellings import Stamp, name_key, try_stamp
from hushgrid_protocol.units import DAY_S, HOUR_S

_NUMBERED_SLOT = re.compile(
    r"(?:h|hh|he|hr|hour|p|period|interval|i|v|q|slot|value|k?wh)?(\d+)(?:k?wh)?"
)
_SLOT_STEP_S = {24: 3600, 48: 1800, 96: 900, 144: 600, 288: 300}


@dataclass
class TimeColumns:
    """A side is a stamp, or a date and then a clock time."""

    start: list[Column] = field(default_factory=list)
    end: list[Column] = field(default_factory=list)
    stated: bool = False  # The names say which side of its interval a stamp is on.
    ranged: bool = False  # The last of `start` holds both sides.
    offset: Column | None = None
    ordinal: Column | None = None  # Counts intervals of `step_s` since local midnight.
    first_ordinal: int = 1
    slots: list[Column] = field(default_factory=list)  # One column for each time of day.
    slot_starts_s: list[int] = field(default_factory=list)
    step_s: int = 0

    @property
    def spans(self) -> bool:
        """Say whether the table gives both ends of each interval."""
        return bool(self.slots or self.ordinal or self.ranged or (self.start and self.end))

    @property
    def columns(self) -> list[Column]:
        every = [*self.start, *self.end, self.offset, self.ordinal]
        return list(dict.fromkeys(filter(None, every)))


def _first_stamp(column: Column) -> Stamp:
    stamps = (try_stamp(split_range(cell)[0]) for cell in column.cells)
    return next(filter(None, stamps), Stamp(None, None, None))


def _at_midnight(column: Column) -> bool:
    return not any((stamp := try_stamp(cell)) and stamp.clock_s for cell in column.cells[:50])


def _side(head: Head, own: list[Column], neutral: list[Column]) -> list[Column]:
    clocks = [column for column in own if column.kind == "clock"]
    dates = [column for column in own if column.kind != "clock"]
    if clocks and (days := [c for c in dates or neutral if c.kind != "clock" and _at_midnight(c)]):
        dates = days
    elif own:
        clocks = [c for c in neutral if c.kind == "clock" and all(map(_at_midnight, dates))]
        dates = [column for column in dates if column.kind != "date"] or dates
    if len(dates) > 1 or len(clocks) > 1:
        absolute = [
            c for c in dates if _first_stamp(c).offset_s is not None or "utc" in name_key(c.name)
        ]
        instants_s = {s.wall_s - (s.offset_s or 0) for s in map(_first_stamp, absolute)}
        if len(clocks) > 1 or len(instants_s) != 1:
            raise head.error(
                f"the time could be in {listed(own)}; choose with --time-column and --stamps"
            )
        dates, clocks = absolute[:1], []
    return dates + clocks if dates and (not clocks or _at_midnight(dates[0])) else dates


def find_times(head: Head, layout: Layout) -> TimeColumns:
    given = [head.column(name, "--time-column") for name in layout.time_columns]
    timed = [
        column
        for column in given or head.columns
        if column.kind in ("stamp", "date", "clock", "serial")
        and (given or vocabulary.meter_rank(column.name) is None)
        and not (vocabulary.DURATION(column.name) or vocabulary.ZONE.only(column.name or "-x"))
    ]
    timed = [column for column in timed if not vocabulary.BOOKKEEPING(column.name)] or timed
    if len(timed) > 12:
        raise head.error(TRANSPOSE)
    starts = [column for column in timed if vocabulary.START(column.name)]
    ends = [column for column in timed if vocabulary.END(column.name) and column not in starts]
    neutral = [column for column in timed if column not in starts + ends]
    times = TimeColumns(_side(head, starts, neutral), _side(head, ends, neutral), stated=True)
    # Dates that bound the whole export, repeated on every row, are not the rows' own times.
    moving = [column for column in neutral if len(set(column.cells)) > 1]
    if moving and {len(set(column.cells)) for column in times.columns} == {1}:
        times, neutral = TimeColumns(), moving
    if not times.columns:
        times = TimeColumns(_side(head, neutral, neutral))
    if not times.columns:
        raise head.error(f"no column holds dates among {listed(head.columns)}; pass --time-column")
    if times.start and len(split_range(times.start[-1].cells[0])) == 2:
        times.ranged, times.stated, times.end = True, True, []
    for column in head.columns:
        named = column.cells and vocabulary.ZONE(column.name) and column not in times.columns
        if named and try_stamp(f"0:00 {column.cells[0]}"):
            times.offset = column
    if len(times.columns) == 1 + bool(times.offset) and _at_midnight(times.columns[0]):
        _find_slots(head, layout, times)
        if not times.slots:
            _find_ordinal(given or head.columns, head, layout, times)
    return times


def _slot_clocks(name: str) -> list[int]:
    clocks = re.findall(r"(?i)\d\d?[:h]\d\d(?::\d\d)?(?: ?[ap]m)?|\d\d? ?[ap]m", name)
    return [stamp.wall_s for clock in clocks if (stamp := try_stamp(clock))]


def _find_slots(head: Head, layout: Layout, times: TimeColumns) -> None:
    others = [c for c in head.columns if c not in times.columns and c.kind != "text"]
    clocked = [column for column in others if _slot_clocks(column.name)]
    numbered = {c: int(m[1]) for c in others if (m := _NUMBERED_SLOT.fullmatch(name_key(c.name)))}
    if len(clocked) >= 12:
        clocks_s = [_slot_clocks(column.name)[0] for column in clocked]
        times.step_s = int(np.median(np.abs(np.diff(clocks_s))))
        if not times.step_s:
            raise head.error("several columns name the same time of day; keep one set of them")
        ranged = len(_slot_clocks(clocked[0].name)) > 1
        ends = clocks_s[0] == times.step_s and clocks_s[-1] % DAY_S == 0
        if not ranged and (layout.stamps == "end" or (ends and not layout.stamps)):
            clocks_s = [(clock_s - times.step_s) % DAY_S for clock_s in clocks_s]
        times.slots, times.slot_starts_s = clocked, clocks_s
    elif len(numbered) >= 23 and not layout.wide and max(numbered.values()) <= len(numbered):
        if len(numbered) not in _SLOT_STEP_S:
            raise head.error(
                f"{len(numbered)} numbered columns do not divide a day; name them by clock time, "
                "or pass --wide if each is a home"
            )
        times.slots, times.step_s = list(numbered), _SLOT_STEP_S[len(numbered)]
        lowest = min(numbered.values())
        times.slot_starts_s = [(number - lowest) * times.step_s for number in numbered.values()]
    if times.slots:
        times.start, times.end, times.stated = times.start or times.end, [], True


def _find_ordinal(columns: list[Column], head: Head, layout: Layout, times: TimeColumns) -> None:
    for column in columns:
        whole = column.cells and all(re.fullmatch(r"\d{1,3}", cell) for cell in column.cells[:20])
        if whole and vocabulary.ORDINAL(column.name) and not vocabulary.unit_of(column.name):
            numbers = {int(cell) for cell in column.cells if re.fullmatch(r"\d{1,3}", cell)}
            if len(numbers) == 1:
                continue
            fits = (
                s for count, s in _SLOT_STEP_S.items() if abs(max(numbers) - count) <= HOUR_S // s
            )
            times.step_s = layout.step_s or next(fits, 0)
            if not times.step_s:
                raise head.error(f"{column} counts intervals of unknown length; pass --row-step")
            times.ordinal, times.first_ordinal = column, min(*numbers, 1)
            times.start, times.end, times.stated = times.start or times.end, [], True
            return
