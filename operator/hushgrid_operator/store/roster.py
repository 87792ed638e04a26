"""Reading the meters and groups, and who among them has gone silent."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from hushgrid_operator.store.core import Listing, Store, now_us
from hushgrid_operator.store.schema import group_clusters, groups, meters, totals, windows
from hushgrid_operator.store.windows import current_epoch, last_stored_us, overdue_s, tallies
from hushgrid_protocol.units import HOUR_S, WEEK_S

_MOST_LOOKBACK = 400  # Windows searched for when a silent meter was last heard.
_RECENT_US = 10_000_000


def name_of(meter: sa.Column[Any]) -> sa.Label[Any]:
    """Select a meter's name by a look-up for each row, which no planner turns into a scan."""
    return sa.select(meters.c.name).where(meters.c.meter == meter).scalar_subquery().label("name")


def meter_listing(search: str = "", numbers: Sequence[int] | None = None) -> Listing:
    """List the meters whose name holds `search`, in any letter case."""
    query = sa.select(*(column for column in meters.c if column is not meters.c.folded))
    if search:
        query = query.where(meters.c.folded.contains(search.casefold(), autoescape=True))
    if numbers is not None:
        query = query.where(meters.c.meter.in_(numbers))
    return Listing(query, [meters.c.meter])


def group_listing(epoch: int, group: int | None = None) -> Listing:
    g = groups.c
    cluster = sa.select(group_clusters.c.cluster).where(group_clusters.c.group == g.group)
    query = sa.select(g.epoch, g.group, g.size, g.privacy_class, g.feeder, g.members)
    query = query.add_columns(cluster.scalar_subquery().label("cluster")).where(g.epoch == epoch)
    return Listing(query if group is None else query.where(g.group == group), [g.group])


def members_of(group: Any) -> NDArray[np.uint32]:
    """Return the meter numbers in a row of `group_listing`."""
    return np.frombuffer(group.members, "<u4")


def class_sizes(store: Store, epoch: int) -> dict[str, int]:
    query = sa.select(groups.c.privacy_class, sa.func.sum(groups.c.size))
    query = query.where(groups.c.epoch == epoch).group_by(groups.c.privacy_class)
    return {name: int(size) for name, size in sorted(store.rows(query))}


class SilentMeter(NamedTuple):
    """With `group_held`, its group has no record either, so the meter itself may be sending."""

    meter: int
    name: str
    feeder: str
    group: int
    group_held: bool
    last_heard_s: int | None  # None if not within the lookback.


class Silence:
    """The meters that delivered none of an epoch's newest windows in full.

    Those are the windows of two hours, but at least two and at most four. They follow the
    aggregator's clock too, so that a fleet that stops altogether is seen to be silent.
    """

    def __init__(self, store: Store, epoch: Any) -> None:
        self._store = store
        self._windows = sa.select(windows.c.group, windows.c.delivered).where(
            windows.c.epoch == epoch.number
        )
        self.epoch = epoch
        count = min(max(2 * HOUR_S // epoch.sigma_s, 2), 4)
        due_s = max((t.now_s for t in tallies(store)), default=0) - overdue_s(store, epoch)
        recent_us = now_us() - _RECENT_US
        flowing = (last_stored_us(store) or 0) >= recent_us
        missed = 0 if flowing else max(due_s - epoch.newest_s, 0) // epoch.sigma_s
        self.since_s = max(epoch.newest_s + (missed - count + 1) * epoch.sigma_s, epoch.start_s)
        heard: dict[int, int] = {}
        for group, delivered in store.rows(self._windows.where(windows.c.start_s >= self.since_s)):
            heard[group] = heard.get(group, 0) | int.from_bytes(delivered, "little")
        if flowing and len(heard) < epoch.groups:
            heard = self._catching_up(recent_us, count) | heard
        self._places: dict[int, tuple[int, int]] = {}
        self.held_groups: set[int] = set()
        query = sa.select(groups.c.group, groups.c.size, groups.c.members)
        for row in store.rows(query.where(groups.c.epoch == epoch.number)):
            if row.group not in heard:
                self.held_groups.add(row.group)
            if missing := ~heard.get(row.group, 0) & (1 << row.size) - 1:
                numbers = enumerate(members_of(row).tolist())
                self._places |= {n: (row.group, i) for i, n in numbers if missing >> i & 1}
        self.meters = sorted(self._places)

    def _catching_up(self, since_us: int, count: int) -> dict[int, int]:
        """Return the members heard in groups whose older windows are still being stored.

        After an outage, or on a fast simulated clock, a group that waits out its grace is many
        windows behind the full ones, yet it is not held.
        """
        query = self._windows.add_columns(windows.c.batch_us).order_by(windows.c.start_s.desc())
        query = query.where(windows.c.start_s < self.since_s).limit(5000)
        heard: dict[int, int] = {}
        seen: Counter[int] = Counter()
        for group, delivered, batch_us in self._store.rows(query):
            seen[group] += 1
            if batch_us >= since_us and seen[group] <= count:
                heard[group] = heard.get(group, 0) | int.from_bytes(delivered, "little")
        return heard

    def describe(self, numbers: Sequence[int]) -> list[SilentMeter]:
        """Name some of the silent meters, and look up to a week back for when each was heard."""
        epoch, t = self.epoch, totals.c
        earliest_s = self.since_s - min(WEEK_S, _MOST_LOOKBACK * epoch.sigma_s)
        query = sa.select(t.start_s).distinct().order_by(t.start_s.desc())
        query = query.where(t.epoch == epoch.number, t.start_s.between(earliest_s, self.since_s))
        starts_s = [start_s for (start_s,) in self._store.rows(query)]
        unheard: dict[int, dict[int, int]] = {}
        for number in numbers:
            group, position = self._places[number]
            unheard.setdefault(group, {})[position] = number
        heard_s: dict[int, int] = {}
        for first in range(0, len(starts_s), 64):
            wanted = [group for group, positions in unheard.items() if positions]
            query = self._windows.add_columns(windows.c.end_s).order_by(windows.c.start_s)
            query = query.where(windows.c.start_s.in_(starts_s[first : first + 64]))
            rows = self._store.rows(query.where(windows.c.group.in_(wanted)))
            for group, delivered, end_s in reversed(rows):
                bits = int.from_bytes(delivered, "little")
                for position in [i for i in unheard[group] if bits >> i & 1]:
                    heard_s[unheard[group].pop(position)] = end_s
        described = []
        for row in self._store.stream(meter_listing(numbers=numbers)):
            group = self._places[row.meter][0]
            state = group in self.held_groups, heard_s.get(row.meter)
            described.append(SilentMeter(row.meter, row.name, row.feeder, group, *state))
        return described


def silence(store: Store) -> Silence | None:
    """Find the silent meters, unless no window has come yet."""
    epoch = current_epoch(store)
    return Silence(store, epoch) if epoch and epoch.newest_s is not None else None
