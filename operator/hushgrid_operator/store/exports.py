"""The CSV tables that `simulate` writes and the API serves, as a header and streaming rows."""

from collections.abc import Iterator, Sequence

import numpy as np

from hushgrid_operator.store.bills import bill_listing
from hushgrid_operator.store.core import Store
from hushgrid_operator.store.homes import cluster_listing
from hushgrid_operator.store.roster import group_listing, meter_listing, silence
from hushgrid_operator.store.schema import bills
from hushgrid_operator.store.series import FOREVER_S, spans
from hushgrid_protocol.units import format_time

Export = tuple[Sequence[str], Iterator[Sequence[object]]]


def load_table(
    store: Store, start_s: int = 0, end_s: int = FOREVER_S, only_group: int | None = None
) -> Export:
    """One row for each release. Its estimate draws on the windows on both sides."""

    def rows() -> Iterator[Sequence[object]]:
        for span in spans(store, start_s, end_s, past_only=False):
            times: list[str] = []
            for group in store.stream(group_listing(span.epoch.number, only_group)):
                s, meters = span.of_group(group.group, group.size)
                times = times or [format_time(int(start_s)) for start_s in s.starts_s]
                at = np.flatnonzero(s.readings)
                yield from zip(
                    [group.group] * len(at),
                    [times[i] for i in at],
                    *np.array([meters, s.readings, s.energy_wh])[:, at].astype(np.int64).tolist(),
                    *np.array([s.noise_sd_wh, s.estimate_wh])[:, at].round(1).tolist(),
                    [span.epoch.number] * len(at),
                    strict=True,
                )

    columns = "group window_start meters readings energy_wh noise_sd_wh estimate_wh epoch"
    return columns.split(), rows()


def bills_table(store: Store, period_s: int | None = None) -> Export:
    listing = bill_listing(period_s)
    brief = (c for c in listing.query.selected_columns if c is not bills.c.document)
    rows = (
        (
            b.name, format_time(b.period_start_s), format_time(b.period_end_s), b.import_wh,
            b.export_wh, b.amount, b.currency, "true" if b.complete else "false",
        )
        for b in store.stream(listing._replace(query=listing.query.with_only_columns(*brief)))
    )  # fmt: skip
    columns = "meter period_start period_end import_wh export_wh amount currency complete"
    return columns.split(), rows


def clusters_table(store: Store) -> Export:
    rows = (
        (c.name, c.cluster, None if c.trust is None else round(c.trust, 3), c.version)
        for c in store.stream(cluster_listing())
    )
    return ("meter", "cluster", "trust", "version"), rows


def groups_table(store: Store) -> Export:
    """Each meter's group in the last epoch that has it."""
    rows = ((m.name, m.group, m.feeder, m.epoch) for m in store.stream(meter_listing()))
    return ("meter", "group", "feeder", "epoch"), rows


def silent_table(store: Store) -> Export:
    def rows() -> Iterator[Sequence[object]]:
        if (found := silence(store)) is None:
            return
        for first in range(0, len(found.meters), 1000):
            for m in found.describe(found.meters[first : first + 1000]):
                heard = None if m.last_heard_s is None else format_time(m.last_heard_s)
                yield m.name, m.feeder, m.group, "true" if m.group_held else "false", heard

    return ("meter", "feeder", "group", "group_held", "last_heard"), rows()
