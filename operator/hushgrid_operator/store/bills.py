"""Reading bills, their totals by period, and refusals of tariffs."""

from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from hushgrid_operator.store.core import Listing, Store
from hushgrid_operator.store.roster import name_of
from hushgrid_operator.store.schema import bill_totals, bills, refusals, tariffs
from hushgrid_protocol.periods import period_around
from hushgrid_protocol.tariffs.money import format_units, minor_digits

REFUSALS = Listing(sa.select(refusals, name_of(refusals.c.meter)), list(refusals.primary_key))


class PeriodTotal(NamedTuple):
    """All the bills in one currency of the local month or week that begins at `period_s`."""

    period_s: int
    currency: str
    bills: int
    incomplete: int
    amount: str
    import_wh: int
    export_wh: int


def period_of(store: Store, unix_s: int | None) -> int | None:
    """Return the start of the billing period around a time, if one is given."""
    if unix_s is None:
        return None
    return period_around(unix_s, store.settings.billing_period, store.settings.zone)[0]


def bill_listing(
    period_s: int | None = None, meter: int | None = None, stamp_s: int | None = None
) -> Listing:
    """List bills by meter and time. In a whole period's listing, incomplete bills come first."""
    query, keys = sa.select(bills, name_of(bills.c.meter)), list(bills.primary_key)
    if period_s is not None:
        query = query.where(bills.c.period_s == period_s)
    if stamp_s is not None:
        query = query.where(bills.c.stamp_s == stamp_s)
    if meter is not None:
        return Listing(query.where(bills.c.meter == meter), keys)
    return Listing(query, keys if period_s is None else [bills.c.complete, *keys])


def period_totals(store: Store) -> list[PeriodTotal]:
    """Return each period's totals, newest first."""
    keys = bill_totals.c.period_s, bill_totals.c.currency
    sums = (sa.func.sum(column) for column in bill_totals.c if not column.primary_key)
    rows = store.rows(sa.select(*keys, *sums).group_by(*keys).order_by(keys[0].desc(), keys[1]))
    result = []
    for row in rows:
        period_s, code, count, incomplete, minor, import_wh, export_wh = map(int, row)
        currency = code.to_bytes(3).decode()
        amount = format_units(minor, minor_digits(currency))
        result.append(
            PeriodTotal(period_s, currency, count, incomplete, amount, import_wh, export_wh)
        )
    return result


def amounts(store: Store, total: PeriodTotal) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return a period's amounts in major units, cut to three digits, and the bills with each."""
    t = bill_totals.c
    query = sa.select(t.near_minor, t.bills).where(t.period_s == total.period_s)
    code = int.from_bytes(total.currency.encode())
    minor, counts = store.columns(query.where(t.currency == code))
    return minor / 10 ** minor_digits(total.currency), counts


def tariff_rows(store: Store) -> list[Any]:
    """List the tariff's versions without their prices, which can run to megabytes."""
    t = tariffs.c
    return store.rows(sa.select(t.version, t.effective_s, t.name, t.currency).order_by(t.version))


def refusal_counts(store: Store) -> dict[int, int]:
    """Return how many meters refused each version."""
    query = sa.select(refusals.c.version, sa.func.count(refusals.c.meter.distinct()))
    return dict(store.rows(query.group_by(refusals.c.version)))
