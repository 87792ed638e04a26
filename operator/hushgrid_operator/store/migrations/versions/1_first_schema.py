"""The first schema. It is frozen: later revisions start from exactly these tables."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "1"
down_revision = None

_TYPES = {"": sa.BigInteger, "text": sa.Text, "real": sa.Double, "bytes": sa.LargeBinary}
_WIDE = {"groups", "tariffs", "bills", "profiles", "clusterings"}
_KEYS_AND_COLUMNS = {
    "epochs": "number | start_s sigma_s meters groups",
    "groups": "epoch group | size privacy_class:text feeder:text members:bytes",
    "meters": "meter | epoch group name:text feeder:text folded:text",
    "windows": "epoch start_s group | end_s meters readings expected_readings energy_wh "
    "received_us released_us arrived_us batch_us status:text noise_sd_wh:real delivered:bytes",
    "commits": "batch_us | durable_us",
    "totals": "epoch start_s pool | released suppressed invalid readings withheld energy_wh "
    "variance_wh2:real",
    "lost": "start_s end_s shard |",
    "tallies": "shard | serial now_s readings:text dropped:text",
    "tariffs": "version | effective_s name:text currency:text document:text",
    "refusals": "version meter stamp_s | reason:text",
    "bills": "meter stamp_s | period_s complete period_start_s period_end_s import_wh export_wh "
    "amount:text currency:text document:text",
    "bill_totals": "period_s currency near_minor | bills incomplete amount_minor import_wh "
    "export_wh",
    "profiles": "stamp_s meter | days:real sums_wh:bytes",
    "labels": "meter stamp_s | version cluster",
    "clusterings": "version | document:text",
    "meter_clusters": "meter | cluster trust:real",
    "group_clusters": "group | cluster trust:real",
}


def upgrade() -> None:
    for table, layout in _KEYS_AND_COLUMNS.items():
        keys, others = (part.split() for part in layout.split("|"))
        columns: list[sa.Column[Any]] = [
            sa.Column(name, _TYPES[kind], primary_key=name in keys, autoincrement=False)
            for name, _, kind in (column.partition(":") for column in keys + others)
        ]
        op.create_table(table, *columns, sqlite_with_rowid=table in _WIDE)
    op.create_index("bills_by_period", "bills", ["period_s", "complete", "meter", "stamp_s"])
