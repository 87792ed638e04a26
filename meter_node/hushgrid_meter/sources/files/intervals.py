"""Spooled records to each home's sorted intervals: duplicates, lengths, registers and channels."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from hushgrid_meter.sources.cumulative import MAX_POWER_W, Accumulator, Sample
from hushgrid_meter.sources.files.layouts import Layout
from hushgrid_meter.sources.files.spool import (
    MAX_HOME_READINGS,
    Array,
    Batch,
    Records,
    Spool,
    run_starts,
    within,
)
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import DAY_S, HOUR_S, MINUTE_S, format_time

# Energy is held in whole millijoules, which are exact for Wh and for W over whole seconds.
MJ_PER_WH = 3_600_000
MAX_MEAN_POWER_W = 1_000_000
_MAX_HOME_WH = 10**12
_SETTLED_RUN = 12  # So many equal steps in a row are a meter's rhythm, not a pattern of gaps.


class Pieces(NamedTuple):
    """Intervals of any length, sorted by home and time, that do not overlap."""

    meter: Array
    start_s: Array
    length_s: Array
    import_mj: Array
    export_mj: Array | None

    def starting_in(self, span_s: tuple[int, int]) -> "Pieces | None":
        if (kept := within(self.start_s, span_s)).all():
            return self
        columns = (None if column is None else column[kept] for column in self)
        return Pieces._make(columns) if kept.any() else None


def lengths_s(gaps_s: Array) -> Array:
    """Given the time from each row to its neighbour, tell longer intervals from missing rows."""
    firsts = run_starts(gaps_s)
    sizes = np.diff(firsts, append=gaps_s.size)
    settled = firsts[(sizes >= _SETTLED_RUN) & (gaps_s[firsts] <= HOUR_S)]
    shortest = gaps_s.min()
    if settled.size:
        run = np.maximum(settled.searchsorted(np.arange(gaps_s.size), "right") - 1, 0)
        step_s = gaps_s[settled[run]]
    elif (gaps_s % shortest).any():
        step_s = np.sort(gaps_s)[(gaps_s.size - 1) // 2]
    else:
        step_s = shortest
    return np.where(2 * gaps_s < 3 * step_s, gaps_s, step_s)


def _telling(time_s: Array, wh: Array, step_s: int) -> Array:
    """Mark a register's samples, except those within a step that only rise calmly."""
    rise_wh = np.diff(wh)
    calm = (rise_wh >= 0) & (rise_wh * HOUR_S <= MAX_POWER_W * np.diff(time_s).astype(float))
    calm &= np.diff(time_s // step_s) == 0
    kept: Array = ~(np.append(calm, False) & np.append(False, calm))
    return kept


class Settler:
    def __init__(self, spool: Spool, layout: Layout) -> None:
        self._spool, self._layout = spool, layout
        channels = list(spool.channels)
        registers = {name: number for number, name in enumerate({c[1:3] for c in channels})}
        self._register = np.array([registers[channel[1:3]] for channel in channels])
        self._export = np.array([channel.export for channel in channels])
        self._stamps_end = np.array([channel.stamps_end for channel in channels])
        self._power = np.array([channel.kind == "power" for channel in channels])
        self._cumulative = np.array([channel.kind == "cumulative" for channel in channels])

    def settle(self, batch: Batch) -> tuple[Pieces | None, Counter[str]]:
        counts: Counter[str] = Counter()
        records = self._spool.load(batch)
        if records.channel.size:
            records = self._sorted(records, batch, counts)
        if self._cumulative.any() and self._cumulative[records.channel].any():
            records = self._differenced(records, counts)
        if records.channel.size:
            records = self._with_lengths(records)
        if (empty := np.isnan(records.value)).any():
            counts["empty_values"] += int(within(records.time_s[empty], batch.own_s).sum())
            records = records.take(~empty)
        if not records.channel.size:
            return None, counts
        return self._merged(records).starting_in(batch.own_s), counts

    def _error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self._spool.place(int(line))}: {cause}")

    def _sorted(self, records: Records, batch: Batch, counts: Counter[str]) -> Records:
        key = records.channel.astype(np.int64) << 32 | records.time_s
        if (key[1:] > key[:-1]).all():
            return records
        order = np.argsort(key, kind="stable")
        records, key = records.take(order), key[order]
        if not (same := key[1:] == key[:-1]).any():
            return records
        repeated = np.append(same, False) | np.append(False, same)
        keep = ~(repeated & np.isnan(records.value))
        if not keep.any():
            return records.take(keep)
        records, key = records.take(keep), key[keep]
        same = key[1:] == key[:-1]
        differs = ~np.isclose(records.value[1:], records.value[:-1], rtol=1e-12, atol=1e-3)
        conflicts = np.flatnonzero(same & differs)
        if conflicts.size and not self._layout.duplicates:
            at = conflicts[0]
            raise self._error(
                records.line[at + 1],
                f"a conflicting duplicate of {self._spool.place(int(records.line[at]))}: two "
                f"values for one home at {format_time(int(records.time_s[at]))} ({conflicts.size} "
                "or more such rows). If they differ in home or direction, pass --meter-column or "
                "--direction-column; if clocks changed then, check --timezone and --stamp-zone; "
                "or keep one with --duplicates first or last",
            )
        own = same & within(records.time_s[1:], batch.own_s)
        counts["conflicting_values"] += int((own & differs).sum())
        counts["duplicate_values"] += int((own & ~differs).sum())
        last = self._layout.duplicates == "last"
        return records.take(np.append(~same, True) if last else np.append(True, ~same))

    def _differenced(self, records: Records, counts: Counter[str]) -> Records:
        """Replace register samples by intervals, on one grid for each home."""
        cumulative = self._cumulative[records.channel]
        parts = [records.take(~cumulative)]
        samples = records.take(cumulative & ~np.isnan(records.value))
        rows = np.split(np.arange(samples.channel.size), run_starts(samples.channel)[1:])
        series = [samples.take(part) for part in rows if part.size > 1]
        steps_s: dict[int, int] = {}
        for one in series:
            meter = self._spool.meter_of[one.channel[0]]
            usual_s = 1.1 * np.quantile(np.diff(one.time_s), 0.25, method="lower")
            step_s = max(s for s in (60, 300, 900, 1800, 3600) if s <= max(usual_s, MINUTE_S))
            steps_s[meter] = min(step_s, steps_s.get(meter, step_s))
        for one in series:
            step_s = steps_s[self._spool.meter_of[one.channel[0]]]
            longest = np.diff(one.time_s).argmax() + 1
            if (
                one.time_s[longest] - one.time_s[longest - 1] > 400 * DAY_S
                or (one.time_s[-1] - one.time_s[0]) // step_s > MAX_HOME_READINGS
            ):
                raise self._error(one.line[longest], "too long a gap between register readings")
            accumulator = Accumulator(step_s)
            kept = _telling(one.time_s, one.value, step_s)
            pairs = zip(one.time_s[kept].tolist(), one.value[kept].tolist(), strict=True)
            found = [i for t, wh in pairs for i in accumulator.add(Sample(t, (round(wh * 1e3),)))]
            start_s, wh, _, estimated = np.array(found + accumulator.close()).reshape(-1, 4).T
            if accumulator.events["reset"] + accumulator.events["glitch"] > 3 + one.line.size // 8:
                raise self._error(
                    one.line[0],
                    "the values jump too often for a home's cumulative register; check --unit, "
                    "or pass --values interval",
                )
            counts["estimated_intervals"] += int(estimated.sum())
            counts.update({f"register_{name}": n for name, n in accumulator.events.items()})
            line = one.line[np.minimum(one.time_s.searchsorted(start_s), one.line.size - 1)]
            columns = np.broadcast_arrays(one.channel[0], start_s, step_s, wh, line)
            parts.append(Records(*(c.astype(o.dtype) for c, o in zip(columns, one, strict=True))))
        return Records(*map(np.concatenate, zip(*parts, strict=True)))

    def _with_lengths(self, records: Records) -> Records:
        """Give every record a length, and make its time the start."""
        firsts = run_starts(records.channel)
        stops = np.append(firsts[1:], records.channel.size)
        length_s = records.length_s
        if not length_s.all():
            found_s = self._inferred_s(records, firsts, stops)
            length_s = np.where(length_s, length_s, found_s) if length_s.any() else found_s
            if length_s.min() == 0 or length_s.max() > DAY_S + HOUR_S:
                raise self._error(
                    records.line[((length_s == 0) | (length_s > DAY_S + HOUR_S)).argmax()],
                    "rows are single or more than a day apart, so the time that a value covers "
                    "is unknown; if it is a day or less, pass --row-step",
                )
        length_s, start_s = length_s.astype(np.uint32, copy=False), records.time_s
        if (stamps_end := self._stamps_end[records.channel[firsts]]).any():
            start_s = start_s - length_s * np.repeat(stamps_end, stops - firsts)
        return records._replace(time_s=start_s, length_s=length_s)

    def _inferred_s(self, records: Records, firsts: Array, stops: Array) -> Array:
        gaps_s = np.empty(records.time_s.size, np.uint32)
        np.subtract(records.time_s[1:], records.time_s[:-1], out=gaps_s[:-1])
        gaps_s[stops - 1] = np.where(stops - firsts > 1, gaps_s[np.maximum(stops - 2, 0)], 0)
        if step_s := self._layout.step_s:
            # A power holds until the next sample at most; an energy has to fit.
            held = self._power[records.channel] & ~self._stamps_end[records.channel]
            held[stops - 1] = False
            return np.where(held, np.minimum(gaps_s, step_s), step_s)
        uneven = np.minimum.reduceat(gaps_s, firsts) != np.maximum.reduceat(gaps_s, firsts)
        short = stops - firsts < _SETTLED_RUN
        usual_s = 0
        if short.any() and gaps_s.any():  # A few rows show no rhythm, so they follow the others.
            usual_s = int(np.quantile(gaps_s[gaps_s > 0], 0.25, method="lower"))
        for first, stop in zip(firsts[uneven | short], stops[uneven | short], strict=True):
            own_s = gaps_s[first:stop]
            if own_s.size < _SETTLED_RUN and not (usual_s and (own_s % usual_s).any()):
                own_s[:] = usual_s
            elif self._stamps_end[records.channel[first]]:
                own_s[1:] = lengths_s(own_s[:-1].astype(np.int64))
                own_s[0] = own_s[1]
            else:
                own_s[:-1] = lengths_s(own_s[:-1].astype(np.int64))
                own_s[-1] = own_s[-2]
        return gaps_s

    def _merged(self, records: Records) -> Pieces:
        firsts = run_starts(records.channel)
        sizes, channels = np.diff(firsts, append=records.channel.size), records.channel[firsts]
        energy = records.value * MJ_PER_WH
        if self._power[channels].any():
            power = np.repeat(self._power[channels], sizes)
            energy = np.where(power, records.value * 1000 * records.length_s, energy)
        total_wh = np.add.reduceat(np.abs(energy), firsts) / MJ_PER_WH
        hours = np.add.reduceat(records.length_s, firsts) / HOUR_S
        if (absurd := total_wh > np.minimum(MAX_MEAN_POWER_W * hours, _MAX_HOME_WH)).any():
            raise self._error(
                records.line[firsts[absurd.argmax()]],
                "this home would average more than 1 MW; check --unit, or pass --values cumulative",
            )
        import_mj, export_mj = np.rint(energy, out=energy).astype(np.int64), None
        if self._export[channels].any() or import_mj.min() < 0:
            outward = np.repeat(self._export[channels], sizes) | (import_mj < 0)
            export_mj = np.abs(import_mj) * outward
            import_mj *= ~outward
        meters = self._spool.meter_of[channels]
        pieces = Pieces(
            np.repeat(meters, sizes), records.time_s, records.length_s, import_mj, export_mj
        )
        line = records.line
        if (meters[1:] <= meters[:-1]).any():
            key = pieces.meter.astype(np.int64) << 32 | pieces.start_s
            order = np.argsort(key, kind="stable")
            key, length_s = key[order], pieces.length_s[order]
            register = np.repeat(self._register[channels], sizes)[order]
            joins = (key[1:] == key[:-1]) & (length_s[1:] == length_s[:-1])
            kept = np.flatnonzero(np.append(True, ~joins | (register[1:] == register[:-1])))
            first = order[kept]
            pieces = Pieces(
                *(column[first] for column in pieces[:3]),
                *(mj if mj is None else np.add.reduceat(mj[order], kept) for mj in pieces[3:]),
            )
            line = line[first]
        late = pieces.start_s[:-1] + pieces.length_s[:-1] > pieces.start_s[1:]
        if (overlaps := late & (pieces.meter[1:] == pieces.meter[:-1])).any():
            at = overlaps.argmax()
            raise self._error(
                line[at + 1],
                f"the interval overlaps that of {self._spool.place(int(line[at]))}; a home's "
                "readings must share their steps (check --row-step and --stamps)",
            )
        return pieces
