"""How each kind of record becomes rows. Only a row that is new adds to a rollup."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from operator import add, attrgetter
from typing import Any

import numpy as np
import sqlalchemy as sa

from hushgrid_operator.records import Billed, Member, Profile, Status, Tally, Window
from hushgrid_operator.store import schema
from hushgrid_operator.store.database import Row, Writer
from hushgrid_protocol.periods import period_around
from hushgrid_protocol.settings import Settings


def _others(columns: Any) -> list[str]:
    return [column.name for column in columns if not column.primary_key]


def _summed(stored: Any, offered: Any) -> dict[str, Any]:
    return {"set_": {name: stored[name] + offered[name] for name in _others(stored)}}


def _newer(stored: Any, offered: Any) -> dict[str, Any]:
    """Keep the row whose first column after the key is higher."""
    names = _others(stored)
    replaced = {name: offered[name] for name in names}
    return {"set_": replaced, "where": offered[names[0]] > stored[names[0]]}


def _roll_up(writer: Writer, table: sa.Table, parts: Iterable[tuple[Row, Row]]) -> None:
    sums: dict[Row, Row] = {}
    for key, part in parts:
        sums[key] = tuple(map(add, sums[key], part)) if key in sums else part
    writer.upsert(table, [key + sums[key] for key in sorted(sums)], _summed)


def _window_total(w: Window) -> tuple[Row, Row]:
    key = w.epoch, w.start_s, w.group % schema.POOLS
    if w.status == Status.RELEASED:
        return key, (1, 0, 0, w.readings, 0, w.energy_wh, float(w.noise_sd_wh) ** 2)
    invalid = int(w.status == Status.INVALID)
    return key, (0, 1 - invalid, invalid, 0, w.readings, 0, 0.0)


def windows(writer: Writer, records: Sequence[Window], batch_us: int) -> None:
    rows = [
        (
            w.epoch, w.start_s, w.group, w.end_s, w.meters, w.readings, w.expected_readings,
            w.energy_wh if w.status == Status.RELEASED else None,
            w.received_us, w.released_us, w.arrived_us, batch_us,
            str(w.status), float(w.noise_sd_wh), w.delivered,
        )
        for w in records
    ]  # fmt: skip
    new = compress(records, writer.insert(schema.windows, rows))
    _roll_up(writer, schema.totals, map(_window_total, new))


def _bill_total(record: Billed, period_s: int) -> tuple[Row, Row]:
    bill = record.bill
    step = 10 ** max(len(str(abs(bill.amount_minor))) - 3, 0)
    key = period_s, int.from_bytes(bill.currency.encode()), int(bill.amount_minor / step) * step
    return key, (1, int(not bill.complete), bill.amount_minor, bill.import_wh, bill.export_wh)


def bills(writer: Writer, records: Sequence[Billed], settings: Settings) -> None:
    period_s = {
        start_s: period_around(start_s, settings.billing_period, settings.zone)[0]
        for start_s in {record.bill.period_start_s for record in records}
    }
    rows = [
        (
            meter, stamp_s, period_s[b.period_start_s], int(b.complete), b.period_start_s,
            b.period_end_s, b.import_wh, b.export_wh, b.amount, b.currency, b.model_dump_json(),
        )
        for meter, stamp_s, b in records
    ]  # fmt: skip
    new = compress(records, writer.insert(schema.bills, rows))
    parts = (_bill_total(record, period_s[record.bill.period_start_s]) for record in new)
    _roll_up(writer, schema.bill_totals, parts)


def profiles(writer: Writer, records: Sequence[Profile]) -> None:
    rows = [
        (p.stamp_s, p.meter, float(p.days), np.asarray(p.sums_wh, "<i8").tobytes()) for p in records
    ]
    writer.insert(schema.profiles, rows)


def tallies(writer: Writer, records: Sequence[Tally]) -> None:
    latest = {t.shard: t for t in sorted(records, key=lambda t: -t.serial)[::-1]}
    rows = [
        (t.shard, t.serial, t.now_s, json.dumps(dict(t.readings)), json.dumps(dict(t.dropped)))
        for t in latest.values()
    ]
    writer.upsert(schema.tallies, rows, _newer)


def plain(writer: Writer, table: sa.Table, records: Sequence[Any]) -> None:
    """Store records whose fields are the table's columns."""
    if records:
        writer.insert(table, list(map(attrgetter(*table.c.keys()), records)))


def roster(
    writer: Writer, epoch: int, members: Sequence[Member], classes: Mapping[int, str]
) -> None:
    """Store an epoch's meters and groups. The members are in ascending order of number."""
    by_group: dict[int, list[Member]] = {}
    for member in members:
        by_group.setdefault(member.group, []).append(member)
    for first in range(0, len(members), 50_000):
        rows: list[Row] = [
            (m.number, epoch, m.group, m.name, m.feeder, m.name.casefold())
            for m in members[first : first + 50_000]
        ]
        writer.upsert(schema.meters, rows, _newer)
    rows = [
        (
            epoch, group, len(homes), classes.get(group, ""),
            ", ".join(sorted({home.feeder for home in homes} - {""})),
            np.array([home.number for home in homes], "<u4").tobytes(),
        )
        for group, homes in sorted(by_group.items())
    ]  # fmt: skip
    writer.insert(schema.groups, rows)
