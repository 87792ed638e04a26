"""The billing accounts of a fleet: readings in, one report per meter and period out."""

from collections import defaultdict
from datetime import date
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hushgrid_meter.readings import Block, Report
from hushgrid_meter.registers import settle, storage
from hushgrid_meter.registers.costs import ABSENT, Costs
from hushgrid_meter.registers.timeline import Terms, Timeline
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.periods import local_date, period_around
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.tariffs import BillingFloor, Refusal, TariffVersion
from hushgrid_protocol.tariffs.lookup import Ints
from hushgrid_protocol.tariffs.money import minor_digits
from hushgrid_protocol.tariffs.statement import COST, NO_VERSION, UNPRICED, Statement
from hushgrid_protocol.units import DAY_S, format_time, round_up

_NEVER = 1 << 40
_UNOPENED = np.array([[_NEVER], [_NEVER], [-DAY_S], [0], [0], [0]])
Mask = NDArray[np.bool_]


class Registers:
    """`rows` is anything that indexes a numpy array: row numbers, or a mask of the fleet.

    An interval belongs to the period, account and tariff in which it starts.
    """

    def __init__(self, settings: Settings, floor: BillingFloor, meters: int) -> None:
        self._settings, self._floor, self._meters = settings, floor, meters
        self._timeline = Timeline(settings, floor)
        self._costs = Costs(meters)
        self._now_s: int | None = None
        self._held: defaultdict[int, Ints] = defaultdict(
            lambda: np.zeros((settle.FIELDS, meters), np.int64)
        )
        # Each account's current bill runs from `start` (never, if closed) to at most `until`.
        self._accounts = np.zeros((6, meters), np.int64)
        self._start_s, self._until_s, self._stamp_s = self._accounts[:3]
        self._read_s, self._estimated_s, self._brought_s = self._accounts[3:]
        self._accounts[:] = _UNOPENED

    def adopt(self, version: TariffVersion) -> Refusal | None:
        """Take a version, or refuse it and go on with the last one accepted."""
        return self._timeline.adopt(version, self._now_s or 0)

    def open(self, rows: ArrayLike, at_s: ArrayLike) -> None:
        """Start accounts, at one time or a time each, which may lie ahead. Open ones stay so."""
        chosen = self._rows(rows)
        earliest_s = 0 if self._now_s is None else self._period(self._now_s)[0]
        billed_s = self._stamp_s[chosen] + self._settings.interval_s
        start_s = np.maximum(at_s, np.maximum(earliest_s, billed_s))
        closed = self._start_s[chosen] == _NEVER
        self._start_s[chosen[closed]] = start_s[closed]

    def close(self, rows: ArrayLike, at_s: ArrayLike) -> list[Report]:
        """End accounts. For a time that lies ahead, `add` returns the report on reaching it."""
        self._schedule_closing(rows, at_s)
        return [] if self._now_s is None else self._report(self._now_s, period_over=False)

    def add(
        self, block: Block, *, closing: ArrayLike = (), estimated: Mask | None = None
    ) -> list[Report]:
        """Count a block, and end the `closing` accounts with it. Time already added is skipped.

        `estimated` marks energy that is known only across a gap: billed, but not coverage.
        """
        if block.step_s != self._settings.interval_s or len(block.present) != self._meters:
            raise ValueError("the block does not have the fleet's rows and interval")
        self._schedule_closing(closing, block.end_s)
        if self._now_s is None:
            self._now_s = min(block.start_s, round_up(int(self._start_s.min()), block.step_s))
        reports = self._report(self._now_s, period_over=False) if block.end_s <= self._now_s else []
        while self._now_s < block.end_s:
            start_s = self._now_s
            boundary_s = round_up(self._period(start_s)[1], block.step_s)
            if start_s < block.start_s:
                self._now_s = min(boundary_s, block.start_s)
                self._costs.note(np.array([start_s]), np.full((self._meters, 1), ABSENT, np.int8))
            else:
                self._now_s = min(boundary_s, block.end_s)
                first, stop = (
                    (at - block.start_s) // block.step_s for at in (start_s, self._now_s)
                )
                guessed = None if estimated is None else estimated[:, first:stop]
                self._count(block.between(start_s, self._now_s), guessed)
            reports += self._report(start_s, period_over=self._now_s == boundary_s)
        return reports

    def is_open(self, row: int) -> bool:
        return bool(self._start_s[row] != _NEVER)

    def _rows(self, rows: ArrayLike) -> Ints:
        given = np.atleast_1d(rows)
        return np.flatnonzero(given) if given.dtype == bool else given.astype(np.int64)

    def _period(self, at_s: int) -> tuple[int, int]:
        return period_around(at_s, self._settings.billing_period, self._settings.zone)

    def _schedule_closing(self, rows: ArrayLike, at_s: ArrayLike) -> None:
        chosen = self._rows(rows)
        until_s = np.clip(at_s, self._now_s or 0, _NEVER)
        self._until_s[chosen] = np.where(self._start_s[chosen] == _NEVER, _NEVER, until_s)

    def _count(self, block: Block, estimated: Mask | None) -> None:
        starts_s = block.starts_s
        energy_wh, read = (block.import_wh, block.export_wh), block.present
        if self._start_s.max() > starts_s[0] or self._until_s.min() <= starts_s[-1]:
            open_ = (self._start_s[:, None] <= starts_s) & (starts_s < self._until_s[:, None])
            energy_wh, read = (energy_wh[0] * open_, energy_wh[1] * open_), read & open_
            estimated = None if estimated is None else estimated & open_
        if estimated is not None:
            read = read & ~estimated
        found = self._timeline.at(starts_s)
        keys = found[:, 0]
        edges = [0, *(np.flatnonzero(np.diff(keys)) + 1).tolist(), len(keys)]
        for run in map(slice, edges, edges[1:]):
            held = self._held[int(keys[run.start])]
            held[settle.IMPORT_WH] += energy_wh[0][:, run].sum(axis=1)
            held[settle.EXPORT_WH] += energy_wh[1][:, run].sum(axis=1)
            for field, total_s, mask in (
                (settle.READ_S, self._read_s, read),
                (settle.ESTIMATED_S, self._estimated_s, estimated),
            ):
                if mask is not None:
                    seconds = block.step_s * mask[:, run].sum(axis=1)
                    held[field] += seconds
                    total_s += seconds
        if COST in keys:
            self._costs.add(energy_wh, found[:, 1:])
        if COST in self._held or UNPRICED in self._held:
            states = read * np.int8(2) + (np.int8(0) if estimated is None else estimated)
            self._costs.note(starts_s, states)

    def _report(self, inside_s: int, period_over: bool) -> list[Report]:
        """Settle the accounts that have ended and, if the period around `inside_s` has, all."""
        assert self._now_s is not None
        first_s, last_s = self._period(inside_s)
        ended = self._until_s <= self._now_s
        rows = np.flatnonzero(ended | (self._start_s < last_s) if period_over else ended)
        reports = self._settle(rows, min(last_s, self._now_s), period_over) if len(rows) else []
        if period_over:
            self._turn_over(first_s, last_s)
        return reports

    def _settle(self, rows: Ints, end_s: int, period_over: bool) -> list[Report]:
        assert self._now_s is not None
        step_s, timeline = self._settings.interval_s, self._timeline
        rules = self._rules(end_s, period_over)
        costed = rows[:0]
        if COST in self._held:
            costed = rows[self._held[COST][settle.READ_S : settle.CREDIT_WH, rows].any(axis=0)]
        judged = self._costs.quotes(costed, end_s, timeline, step_s, rules.min_coverage_s)
        quotes = dict(zip(costed.tolist(), judged, strict=False))
        held = {key: register[:, rows].T.tolist() for key, register in self._held.items()}
        accounts = self._accounts[:, rows].T.tolist()
        terms: dict[tuple[int, int], Terms] = {}
        reports = []
        for place, row in enumerate(rows.tolist()):
            start_s, until_s, stamp_s, read_s, estimated_s, brought_s = accounts[place]
            closing = until_s <= self._now_s
            span = min(start_s, until_s, end_s), min(until_s, end_s)
            own = {key: registers[place] for key, registers in held.items()}
            outcome = rules.settle(own, quotes.get(row), closing)
            if span[0] < span[1] or brought_s or outcome.expired_wh:
                if span not in terms:
                    terms[span] = timeline.terms(*span)
                t, o = terms[span], outcome
                statement = Statement(
                    *span, t.version, t.newest_seen, t.refused, t.refusal, t.late_s,
                    read_s, estimated_s, t.unpriced_s, brought_s, o.carried_s, o.merged_s,
                    o.unbilled_s, o.credit_wh, o.expired_wh, t.fixed, t.gaps, o.registers,
                )  # fmt: skip
                stamp_s = max(round_up(span[1], step_s) - step_s, stamp_s + step_s)
                reports.append(Report(row, stamp_s, statement.to_slots()))
            bounds = (_NEVER, _NEVER) if closing else (end_s, until_s)
            accounts[place] = [*bounds, stamp_s, 0, 0, outcome.carried_s]
        self._accounts[:, rows] = np.transpose(accounts)
        for key, registers in held.items():
            self._held[key][:, rows] = np.transpose(registers)
        if COST in self._held:
            rows = rows[~self._held[COST][:, rows].any(axis=0)]
        self._costs.clear(rows)
        return reports

    def _rules(self, end_s: int, period_over: bool) -> settle.Settlement:
        tariff, zone = self._timeline.tariff_at(end_s - 1), self._settings.zone
        net_metering = bool(tariff and tariff.net_metering)
        new_year = date(local_date(end_s, zone).year, 1, 1)
        year_over = period_over and local_date(self._period(end_s - 1)[0], zone) < new_year
        return settle.Settlement(
            min_coverage_s=self._floor.min_coverage_s,
            bands=self._timeline.bands,
            live=self._timeline.live_keys(end_s),
            minor_digits=minor_digits(tariff.currency if tariff else ""),
            net_metering=net_metering,
            credit_expires=year_over or not net_metering,
        )

    def _turn_over(self, start_s: int, end_s: int) -> None:
        """Hand credit on to the next season's or version's bands, and drop what is spent."""
        if any(register[settle.CREDIT_WH].any() for register in self._held.values()):
            heirs = self._timeline.successors(start_s, end_s, self._period(end_s)[1])
            for key, heir in heirs.items():
                self._held[heir][settle.CREDIT_WH] += self._held[key][settle.CREDIT_WH]
                self._held[key][settle.CREDIT_WH] = 0
        for key in [key for key, register in self._held.items() if not register.any()]:
            del self._held[key]
        self._timeline.forget(self._costs.oldest_s(end_s - 1), set(self._held))

    def status(self, row: int) -> dict[str, Any]:
        """Describe one account to its own household: this includes energy not yet reported."""
        names = {COST: "half-hourly", UNPRICED: "unpriced"}
        names |= {key: band.name for key, band in self._timeline.bands.items()}
        fields = ("import_wh", "export_wh", "read_s", "estimated_s", "credit_wh")
        start_s = int(self._start_s[row])
        now_s = self._now_s or start_s
        terms = self._timeline.terms(now_s, now_s + 1)
        return {
            "period_start": None if start_s == _NEVER else format_time(start_s),
            "tariff_version": None if terms.version == NO_VERSION else terms.version,
            "refusals": self._timeline.refusals,
            "registers": [
                {"band": names[key], **dict(zip(fields, register[:, row].tolist(), strict=True))}
                for key, register in sorted(self._held.items())
                if register[:, row].any()
            ],
        }

    def _columns(self) -> list[Ints]:
        held = (column for register in self._held.values() for column in register)
        return [*self._accounts, *self._costs.limbs, self._costs.state, *held]

    def _grid(self) -> list[int | str]:
        return [self._settings.interval_s, self._settings.billing_period, self._settings.timezone]

    def to_bytes(self) -> bytes:
        timeline, tariffs = self._timeline.dump()
        head = {
            "meters": self._meters,
            "grid": self._grid(),
            "now_s": self._now_s,
            "keys": list(self._held),
            "timeline": timeline,
        }
        columns = map(storage.pack_column, [*self._costs.log, *self._columns()])
        return storage.pack(head, [*columns, *tariffs])

    def restore(self, data: bytes) -> None:
        """Replace all state, tariffs included. Rows beyond those stored are not yet open."""
        head, blobs = storage.unpack(data)
        if head["grid"] != self._grid():
            raise InputError(
                f"the billing registers were kept with τ, billing period and zone {head['grid']}; "
                "close the accounts under those settings before changing them"
            )
        if (stored := head["meters"]) > self._meters:
            raise InputError(f"the billing registers hold {stored} meters, not {self._meters}")
        self._now_s, self._costs = head["now_s"], Costs(self._meters)
        self._accounts[:] = _UNOPENED
        self._held.clear()
        self._held |= {key: self._held[key] for key in head["keys"]}
        self._costs.log = np.array([storage.unpack_column(blob) for blob in blobs[:3]])
        columns = self._columns()
        for column, blob in zip(columns, blobs[3:], strict=False):
            column[:stored] = storage.unpack_column(blob)
        self._timeline.load(head["timeline"], blobs[3 + len(columns) :])
