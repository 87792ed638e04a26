"""The tables. A change here needs a revision in `migrations/versions`, and `database.REVISION`.

Windows are kept in time order with no second index, so that storing one is an append. Views
over the whole fleet read rollups, which change in the transaction that stores what they sum.
"""

from typing import Any

import sqlalchemy as sa

POOLS = 8
"""Totals are split by group number modulo this, to tell what kind of load a window lacks."""

metadata = sa.MetaData()


def _table(
    name: str, key: str, numbers: str = "", /, *, wide: bool = False, **others: Any
) -> sa.Table:
    """Define a table of 64-bit integers, then `others`. Unless `wide`, rows lie in key order."""
    return sa.Table(
        name,
        metadata,
        *(sa.Column(c, sa.BigInteger, primary_key=True, autoincrement=False) for c in key.split()),
        *(sa.Column(c, sa.BigInteger) for c in numbers.split()),
        *(sa.Column(c, kind) for c, kind in others.items()),
        sqlite_with_rowid=wide,
    )


epochs = _table("epochs", "number", "start_s sigma_s meters groups")
groups = _table(
    "groups", "epoch group", "size", wide=True,
    privacy_class=sa.Text, feeder=sa.Text, members=sa.LargeBinary,  # Ascending uint32.
)  # fmt: skip
# A meter's row is that of the last epoch that had it.
meters = _table("meters", "meter", "epoch group", name=sa.Text, feeder=sa.Text, folded=sa.Text)

windows = _table(
    "windows", "epoch start_s group",
    "end_s meters readings expected_readings energy_wh received_us released_us arrived_us batch_us",
    status=sa.Text, noise_sd_wh=sa.Double, delivered=sa.LargeBinary,
)  # fmt: skip
# No commit can hold the time at which it ended, so the next one records it.
commits = _table("commits", "batch_us", "durable_us")
totals = _table(
    "totals", "epoch start_s pool", "released suppressed invalid readings withheld energy_wh",
    variance_wh2=sa.Double,
)  # fmt: skip
lost = _table("lost", "start_s end_s shard")
tallies = _table("tallies", "shard", "serial now_s", readings=sa.Text, dropped=sa.Text)

tariffs = _table(
    "tariffs", "version", "effective_s", wide=True, name=sa.Text, currency=sa.Text, document=sa.Text
)
refusals = _table("refusals", "version meter stamp_s", reason=sa.Text)
bills = _table(
    "bills", "meter stamp_s",
    "period_s complete period_start_s period_end_s import_wh export_wh", wide=True,
    amount=sa.Text, currency=sa.Text, document=sa.Text,
)  # fmt: skip
sa.Index("bills_by_period", bills.c.period_s, bills.c.complete, bills.c.meter, bills.c.stamp_s)
# `near_minor` is the amount cut to three digits, and `currency` its three letters as a number.
bill_totals = _table(
    "bill_totals", "period_s currency near_minor",
    "bills incomplete amount_minor import_wh export_wh",
)  # fmt: skip

profiles = _table(
    "profiles", "stamp_s meter", wide=True, days=sa.Double, sums_wh=sa.LargeBinary,  # Of int64.
)  # fmt: skip
labels = _table("labels", "meter stamp_s", "version cluster")
clusterings = _table("clusterings", "version", wide=True, document=sa.Text)
meter_clusters = _table("meter_clusters", "meter", "cluster", trust=sa.Double)
group_clusters = _table("group_clusters", "group", "cluster", trust=sa.Double)
