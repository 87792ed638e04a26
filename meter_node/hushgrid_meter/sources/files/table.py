"""The one reader of tables: long, a column for each home, or a column for each time of day."""

from functools import cache
from itertools import chain, islice
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from hushgrid_meter.sources.files import trends, vocabulary
from hushgrid_meter.sources.files.cells import Cells, Chunk, ahead
from hushgrid_meter.sources.files.columns import find_roles
from hushgrid_meter.sources.files.containers import Text
from hushgrid_meter.sources.files.header import listed, read_head
from hushgrid_meter.sources.files.labels import Labels
from hushgrid_meter.sources.files.layouts import Layout, combined, known_layout
from hushgrid_meter.sources.files.lookup import JOINT, Lookup, joined
from hushgrid_meter.sources.files.spool import Array, Channel, Kind, Records, Spool
from hushgrid_meter.sources.files.store import Reading
from hushgrid_meter.sources.files.time_columns import TimeColumns, find_times
from hushgrid_meter.sources.files.times import (
    LATE_LENGTH,
    LATE_TIME,
    LENGTH,
    OK,
    REPEATED,
    SKIPPED,
    STATUS,
    TIME,
    UNREADABLE,
    WALL,
    Times,
)  # fmt: skip
from hushgrid_protocol.spellings import RepeatedHour, clean, name_key
from hushgrid_protocol.units import MINUTE_S

_NO_HOME = -2  # In place of a channel. Rows that are not wanted have -1.
_SECTION = -1  # A column of our own: the header that a block of rows repeats above itself.


class TableReader:
    def __init__(self, text: Text, spool: Spool, zone: ZoneInfo | None, given: Layout) -> None:
        self._text, self._spool, self._given = text, spool, given
        self._head = head = read_head(next(text.chunks()), text.where)
        self._layout = layout = combined(given, known_layout([c.name for c in head.columns]))
        self._plan = plan = TimeColumns() if layout.first_stamp_s else find_times(head, layout)
        self._roles = roles = find_roles(head, plan, layout)
        self._times = Times(head, plan, layout, zone)
        self._labels = Labels(head, roles, layout, text.stem)
        self._keys = [column for column in (roles.meter, roles.serial, *roles.labels) if column]
        self._values = plan.slots or [value.column for value in roles.values]
        self._cells = Cells(text, head, plan.columns + self._keys, self._values, layout)
        self._stamps = Lookup(self._times.resolve)
        self._channels = Lookup(self._channels_of, limit=1 << 23)
        self._repeats = RepeatedHour()
        self._cumulative = False
        self._section = ""
        self._notes: dict[str, None] = {}

    def read(self) -> Reading:
        chunks = self._cells.chunks()
        first = list(islice(chunks, 2))
        if first and self._plan.columns:
            if not self._times.order:
                frames = chain(first[:1], islice(self._cells.chunks(), 1, None))
                self._times.settle_order(self._stamp_texts(chunk.frame) for chunk in frames)
            self._study(first[0].frame, more_follows=len(first) > 1)
        batches = filter(None, map(self._records, chain(first, chunks)))
        for records, meter in ahead(self._spool.sort, batches):
            self._spool.write(records, meter)
        for name in self._given.import_columns + self._given.export_columns:
            if not self._head.find(name) and name_key(name) not in self._labels.named:
                raise self._head.error(f"no column and no row's label is {name!r}")
        return self._conclusions()

    def _stamp_texts(self, frame: pl.DataFrame) -> pl.Series:
        return joined(frame, [column.index for column in self._plan.columns])

    def _study(self, frame: pl.DataFrame, *, more_follows: bool) -> None:
        """Settle from the first rows what the header leaves open."""
        layout, times, plan = self._layout, self._times, self._plan
        wall_s = Lookup(lambda texts: times.walls(texts)[0][None])(self._stamp_texts(frame))[0]
        values = self._cells.numbers(frame)[0]
        keys = joined(frame, [column.index for column in self._keys])
        series, energies = [], []
        for key in keys.filter(wall_s >= 0).unique(maintain_order=True).head(8):
            rows = np.flatnonzero((keys == key).to_numpy() & (wall_s >= 0))[:3000]
            found = self._series_of(self._split(key)[1])[:8]
            for (channel, scale), numbers in zip(found, values, strict=False):
                series.append((wall_s[rows], numbers[rows]))
                if channel and channel.kind == "energy":
                    energies.append((wall_s[rows], numbers[rows] * scale))
        self._repeats = RepeatedHour(newest_first=trends.newest_first(series))
        names = [column.name for column in self._values[:8]]
        names += [cell for column in self._roles.labels for cell in column.cells[:1]]
        interval = plan.spans or "interval" in name_key(plan.columns[0].name)
        if layout.values:
            self._cumulative = layout.values == "cumulative"
        elif any(map(vocabulary.CUMULATIVE, names)):  # Load profiles borrow registers' codes.
            coded = not any(map(vocabulary.CUMULATIVE, (n.replace("8", "") for n in names)))
            self._cumulative = not coded or trends.looks_cumulative(
                energies, ["read"], self._head, False
            )
        elif not plan.slots:
            self._cumulative = trends.looks_cumulative(energies, names, self._head, interval)
        if series and not plan.spans:
            times.midnight_ends_day = trends.midnight_ends_day(series[0][0])
            if not (plan.stated or layout.stamps):
                ends = trends.looks_like_ends(wall_s[wall_s >= 0], more_follows=more_follows)
                times.stamps_end = ends or times.midnight_ends_day
            elif layout.stamps:
                times.stamps_end = layout.stamps == "end"
        else:
            times.stamps_end = False
        times.stamps_end &= not self._cumulative

    def _split(self, key: str) -> tuple[str, str]:
        """Return the home in a row's key, and the rest of the key."""
        if not self._roles.meter:
            return self._text.stem, key
        meter, _, rest = key.partition(JOINT)
        return clean(meter), rest

    def _series_of(self, rest: str) -> list[tuple[Channel | None, float]]:
        """Return the channel of each value, all but the row's home, and its scale."""
        cells = [*map(clean, rest.split(JOINT)), *[""] * len(self._keys)]
        serial = cells.pop(0) if self._roles.serial else ""
        *labels, section = cells[: len(self._roles.labels) + 1]
        series: list[tuple[Channel | None, float]] = []
        for value in self._roles.values:
            if not (found := self._labels.read(value, tuple(labels), section)):
                series.append((None, 1.0))
                continue
            export, register, unit = found
            kind: Kind = "power" if unit.endswith("W") else "energy"
            if self._cumulative and kind == "power":
                raise self._head.error(f"a register cannot count {unit}; pass --values interval")
            kind = "cumulative" if self._cumulative else kind
            register = f"{serial} {register}".strip()
            channel = Channel(value.meter or "", export, register, kind, self._times.stamps_end)
            series.append((channel, vocabulary.UNITS[unit]))
        return series

    def _channels_of(self, keys: pl.Series) -> Array:
        """Return each key's channels, one for each value, and then their scales."""
        channels, scales, count = [], [], len(self._roles.values)
        series_of = cache(self._series_of)
        for meter, rest in map(self._split, keys.to_list()):
            for channel, scale in series_of(rest) if meter else [(None, 1.0)] * count:
                if channel:
                    channels.append(self._spool.channel(Channel(channel[0] or meter, *channel[1:])))
                else:
                    channels.append(-1 if meter else _NO_HOME)
                scales.append(scale)
        return np.concatenate([np.reshape(side, (-1, count)).T for side in (channels, scales)])

    def _records(self, chunk: Chunk) -> Records | None:
        frame = chunk.frame
        lines = np.arange(chunk.first_line, chunk.first_line + frame.height, dtype=np.uint32)
        values, is_text = self._cells.numbers(frame)
        if first_s := self._layout.first_stamp_s:
            codes, table = np.arange(frame.height), np.zeros((6, frame.height), np.int64)
            table[LENGTH] = self._layout.step_s or 0
            table[TIME] = first_s + (lines - self._head.lines_above - 1) * table[LENGTH]
        else:
            codes = self._stamps.codes(self._stamp_texts(frame))
            table = self._stamps.table
        indices = [column.index for column in self._keys]
        unreadable = table[STATUS] == UNREADABLE
        if self._section or (unreadable.any() and unreadable[codes].any()):
            kept = ~unreadable[codes]
            frame = self._without_stamps(frame, ~kept, values, is_text, lines).filter(kept)
            codes, lines, values = codes[kept], lines[kept], values[:, kept]
            is_text, indices = None if is_text is None else is_text[:, kept], [*indices, _SECTION]
        if not frame.height:
            return None
        self._cells.check_width(frame, lines)
        keys, count = self._channels.codes(joined(frame, indices)), len(self._roles.values)
        found = self._channels.table
        channel = found[:count].astype(np.int32).take(keys, axis=1)
        if channel[0].min() == _NO_HOME:
            line = lines[channel[0].argmin()]
            raise self._head.error_at(
                line, f"{self._roles.meter} is empty; name the home on every row"
            )
        if is_text is not None and (is_text := is_text & (channel >= 0)).any():
            row, column = np.argwhere(is_text.T)[0]
            example = f"12{self._cells.mark or '.'}5"
            raise self._head.error_at(
                lines[row], f"{self._values[column]} is not a number like {example}"
            )
        outage = self._layout.outage_column and self._head.find(self._layout.outage_column)
        if outage and outage in self._values:
            values = np.where(values[self._values.index(outage)] == 0, np.nan, values)
        scales = found[count:]
        uniform = (scales == scales[:, :1]).all()
        values = values * (scales[:, :1] if uniform else scales.take(keys, axis=1))
        if self._plan.slots:
            table, width = self._times.resolve_slots(table[:, codes]), len(self._plan.slots)
            codes, values = np.arange(table.shape[1]), values.T.reshape(1, -1)
            channel, lines = np.repeat(channel, width, axis=1), np.repeat(lines, width)
        return self._timed(table, codes, channel, values, lines)

    def _without_stamps(
        self, frame: pl.DataFrame, rows: Array, values: Array, is_text: Array | None, lines: Array
    ) -> pl.DataFrame:
        """Allow empty rows, notes, totals and repeated headers, and mark the blocks under them."""
        for row in np.flatnonzero(rows & ~np.isnan(values).all(axis=0)).tolist():
            cells = [cell for cell in frame.row(row) if isinstance(cell, str)]
            names = {column.name for column in self._plan.columns} - {""}
            if not any(vocabulary.TOTAL(cell) or clean(cell) in names for cell in cells):
                stamp = " ".join(frame[str(c.index)][row] or "" for c in self._plan.columns)
                raise self._head.error_at(
                    lines[row],
                    f"{stamp.strip()[:40]!r} in {listed(self._plan.columns)} is not a date and "
                    "time like the others; correct it, or check --time-column and --date-order",
                )
            self._notes["rows of totals or repeated headers are skipped"] = None
        sections = pl.repeat(None, frame.height, dtype=pl.String, eager=True)
        for place, row in np.argwhere(rows & is_text).tolist() if is_text is not None else ():
            name, column = clean(frame[str(self._values[place].index)][row]), self._values[place]
            if vocabulary.flow_of(name) or vocabulary.unit_of(name):
                if len(self._values) == 1:
                    sections[row] = name
                elif not name_key(column.name).endswith(name_key(name)):
                    raise self._head.error_at(
                        lines[row], "the columns change here; split the file in two"
                    )
        sections = sections.forward_fill().fill_null(self._section)
        self._section = sections[-1]
        return frame.with_columns(sections.alias(str(_SECTION)))

    def _timed(
        self, table: Array, codes: Array, channel: Array, values: Array, lines: Array
    ) -> Records:
        time_s = table[TIME].take(codes)
        length_s = (
            table[LENGTH].take(codes) if table[LENGTH].any() else np.zeros(codes.size, np.int32)
        )
        if self._cumulative and not self._plan.slots:  # A register is read at an instant.
            length_s = np.zeros_like(length_s)
        if (table[STATUS] != OK).any():
            status = table[STATUS].take(codes)
            for row in np.flatnonzero(status == REPEATED).tolist():
                stamp = table[:, codes[row]]
                if self._repeats.is_late(int(stamp[WALL]), channel[:, row].tobytes()):
                    time_s[row], length_s[row] = stamp[LATE_TIME], stamp[LATE_LENGTH]
            if (skipped := status == SKIPPED).any():
                if (used := skipped & (np.nan_to_num(values) * (channel >= 0)).any(axis=0)).any():
                    raise self._head.error_at(
                        lines[used.argmax()],
                        f"clocks in {self._times.zone} skip this time, so the stamps are in "
                        "another zone or ignore summer time; pass --stamp-zone, such as UTC or "
                        "Etc/GMT-1 (which is UTC+1)",
                    )
                channel[:, skipped] = -1
        if (empty := np.isnan(values)).any():  # Between two steps, it says nothing of their length.
            channel[empty & (table[WALL].take(codes) % MINUTE_S != 0)] = -1
        width = len(values)
        time_s, length_s, lines = (
            np.tile(a, width) if width > 1 else a for a in (time_s, length_s, lines)
        )
        return Records(channel.ravel(), time_s, length_s, values.ravel(), lines)

    def _conclusions(self) -> Reading:
        plan, roles, layout, labels = self._plan, self._roles, self._layout, self._labels
        if self._cumulative:
            marks = "the instant of each reading"
        elif plan.spans:
            marks = "whole intervals"
        else:
            marks = (
                "the end of each interval"
                if self._times.stamps_end
                else "the start of each interval"
            )
            if plan.columns and not (plan.stated or layout.stamps):
                self._notes[f"the file does not say that stamps mark {marks}; see --stamps"] = None
        zone = f"in {self._times.zone}" if self._times.used_zone else "with their own offsets"
        sides = {
            value.column.name: value.export for value in roles.values if value.export is not None
        }
        sides |= labels.directions
        wide = roles.values[0].meter is not None
        conclusions = {
            "homes": f"from {roles.meter}"
            if roles.meter
            else "one for each column"
            if wide
            else "one, named after the file",
            "stamps": f"{listed(plan.columns)}, {zone}, marking {marks}" if plan.columns else "",
            "date order": self._times.order or "",
            "values": f"{listed(self._values)}{', cumulative' * self._cumulative}",
            "unit": ", ".join(f"{unit} (from {source})" for unit, source in labels.units.items()),
            "decimal mark": "comma" * (self._cells.mark == ","),
        }
        if not wide and not (plan.slots and not roles.labels):
            for export, side in enumerate(("import", "export")):
                conclusions[side] = ", ".join(
                    repr(name) for name, way in sides.items() if way == export
                )
        used = {*plan.columns, *self._keys, *self._values}
        unused = [c for c in self._head.columns if c not in used and c.kind == "number"]
        conclusions["not used"] = listed(unused)
        notes = [*self._notes, *filter(None, [layout.caveat])]
        notes += [f"skipped rows labelled {label!r}" for label in islice(labels.skipped, 10)]
        shape = "a row for each day" if plan.slots else "wide table" if wide else "long table"
        name = ", ".join(filter(None, (layout.name, self._text.container, shape)))
        return Reading(self._text.where, name, {k: v for k, v in conclusions.items() if v}, notes)
