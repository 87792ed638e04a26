"""Reading what became of windows: the releases themselves, their timing, and the tallies."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from hushgrid_operator.records import Status, Tally, Window
from hushgrid_operator.store import schema
from hushgrid_operator.store.core import Listing, Store
from hushgrid_operator.store.schema import commits, totals, windows

LATENCY_SAMPLE = 5000

_DURABLE_US = sa.select(commits.c.durable_us).where(commits.c.batch_us == windows.c.batch_us)
_STORED_US = sa.func.coalesce(_DURABLE_US.scalar_subquery(), windows.c.batch_us).label("stored_us")
_NEWEST_FIRST = [key.desc() for key in windows.primary_key]

WINDOWS = Listing(
    sa.select(*(windows.c[name] for name in Window._fields), _STORED_US), list(windows.primary_key)
)
LOST = Listing(sa.select(schema.lost), list(schema.lost.primary_key))


def epochs(store: Store) -> list[Any]:
    """List the epochs, with the starts of their windows in `oldest_s` and `newest_s` (or None)."""
    table = schema.epochs
    edges = (
        sa.select(edge(totals.c.start_s)).where(totals.c.epoch == table.c.number).label(name)
        for name, edge in (("oldest_s", sa.func.min), ("newest_s", sa.func.max))
    )
    return store.rows(sa.select(table, *edges).order_by(table.c.number))


def overdue_s(store: Store, epoch: Any) -> int:
    """Return how long after its start a window has been released, unless it is held."""
    return int(epoch.sigma_s + store.settings.interval_s + store.settings.grace_s)


def current_epoch(store: Store) -> Any:
    """Return the last epoch that has a window, else the last of all, else None."""
    known = epochs(store)
    return next(reversed([e for e in known if e.newest_s is not None] or known), None)


def stored_windows(store: Store) -> Iterator[tuple[Window, int]]:
    """Yield each window in time order, with when it was stored.

    That is the end of its commit, or the start if the store has not been written or closed since.
    """
    for row in store.stream(WINDOWS):
        yield Window._make((*row[:4], Status(row[4]), *row[5:-1])), row.stored_us


def timings_us(store: Store) -> NDArray[np.float64]:
    """Return when each of the newest releases was received, released, arrived and was stored.

    A window that is not full waits out its grace by design, so its timing begins at its release.
    """
    w = windows.c
    began_us = sa.case((w.readings < w.expected_readings, w.released_us), else_=w.received_us)
    query = sa.select(began_us, w.released_us, w.arrived_us, _STORED_US, w.energy_wh)
    table = store.columns(query.order_by(*_NEWEST_FIRST).limit(LATENCY_SAMPLE))
    return table[:-1, np.isfinite(table[-1])]


def last_stored_us(store: Store) -> int | None:
    """Return when the newest window was stored."""
    rows = store.rows(sa.select(windows.c.batch_us).order_by(*_NEWEST_FIRST).limit(1))
    return rows[0].batch_us if rows else None


def tallies(store: Store) -> list[Tally]:
    rows = store.rows(sa.select(schema.tallies).order_by(schema.tallies.c.shard))
    return [Tally(r.shard, r.serial, r.now_s, *map(json.loads, r[3:])) for r in rows]


def group_energy(
    store: Store, epoch: int, start_s: int, end_s: int
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    """Return the groups with a release, the windows' starts, and the energy of each pair.

    Energy is scaled up for missing readings, and is NaN where nothing was released.
    """
    w = windows.c
    query = sa.select(w.group, w.start_s, w.end_s, w.energy_wh, w.expected_readings, w.readings)
    query = query.where(w.epoch == epoch, w.energy_wh.is_not(None), w.readings > 0)
    group, start, end, energy_wh, expected, readings = store.columns(
        query.where(w.start_s >= start_s, w.start_s < end_s)
    )
    groups, rows = np.unique(group.astype(np.int64), return_inverse=True)
    sigma_s = (end - start).max(initial=1)
    starts_s = np.arange(start.min(initial=end_s), start.max(initial=-1) + 1, sigma_s).astype(int)
    table = np.full((len(groups), len(starts_s)), np.nan)
    table[rows, np.searchsorted(starts_s, start)] = energy_wh * expected / readings
    return groups, starts_s, table
