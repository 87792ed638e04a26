"""Meters, and the clusters of their daily shapes."""

from typing import Any

from fastapi.responses import HTMLResponse

from hushgrid_operator.pages import Block, Cell, Row, Section, Stat, Stats, Table
from hushgrid_operator.pages.charts import cluster_chart
from hushgrid_operator.store import Store, bills, homes, roster, windows
from hushgrid_operator.store.core import Clusters
from hushgrid_operator.web.params import After, Number, Search, Stored, only, page_of
from hushgrid_operator.web.views import parts
from hushgrid_operator.web.views.billing import bill_table
from hushgrid_operator.web.views.parts import ROWS, percent, toolbar, view, when
from hushgrid_protocol.units import counted

router = parts.new_router()


def meter_table(meters: list[Any]) -> Table:
    rows: list[list[Cell]] = [
        [parts.meter_link(m), parts.group_link(m.group), m.feeder or None, str(m.meter)]
        for m in meters
    ]
    return Table(["Meter", "Group", "Feeder", "Number"], rows)


def _basis(assignment: Any) -> str:
    if assignment.trust is None:
        return f"its own label, of version {assignment.version}"
    return f"{percent(assignment.trust)} trust"


@router.get("/meters")
def meters(
    store: Stored, meter: Number | None = None, search: Search = "", after: After = None
) -> HTMLResponse:
    if meter is not None:
        return _meter(store, meter, after)
    rows, following = page_of(store, roster.meter_listing(search.strip()), after, ROWS)
    field = parts.form("#meters", "search", "Part of a name", type="search", value=search)
    listed: list[Block] = [
        toolbar(field, parts.download("groups.csv")),
        meter_table(rows) if rows else "No meter matches.",
        parts.pager("#meters", after, following, search=search),
    ]
    lead = "The operator holds each home's bills, but none of its readings."
    return view("Meters", lead, Section("Roster", listed))


def _meter(store: Store, number: int, after: str | None) -> HTMLResponse:
    meter = only(store, roster.meter_listing(numbers=[number]), f"meter {number}")
    group = only(store, roster.group_listing(meter.epoch, meter.group), "such group")
    later = [epoch for epoch in windows.epochs(store) if epoch.number > meter.epoch]
    clusters = store.rows(homes.cluster_listing(number).query)
    stats = [
        Stat("Summed in", parts.group_link(meter.group), counted(group.size, "home")),
        Stat("Feeder", meter.feeder or None),
        Stat("Privacy class", group.privacy_class or "default"),
        *(Stat("Cluster", found.cluster, _basis(found)) for found in clusters),
    ]
    rows, following = page_of(store, bills.bill_listing(meter=number), after, ROWS)
    listed: list[Block] = [
        bill_table(store, rows),
        parts.pager("#meters", after, following, meter=number),
    ]
    return view(
        meter.name,
        f"Meter number {number}." + (f" Revoked from {when(later[0].start_s)}." if later else ""),
        Stats(stats),
        Section("Bills", listed if rows else ["None yet."]),
    )


def _shapes(title: str, found: Clusters, members: str, otherwise: str) -> Section:
    if not found.sizes:
        return Section(title, [otherwise])
    rows: list[list[Cell]] = [
        [f"Cluster {cluster}", size, percent(size / sum(found.sizes)), percent(trust)]
        for cluster, (size, trust) in enumerate(zip(found.sizes, found.trust, strict=True))
    ]
    chart = cluster_chart(found.centres, found.sizes, members=members)
    return Section(title, [chart, Table(["", members.title(), "Share", "Mean trust"], rows)])


@router.get("/clusters")
def clusters(store: Stored, after: After = None) -> HTMLResponse:
    if (found := homes.clustering(store)) is None:
        return parts.waiting("Clusters", "Clusters appear once a week's profiles have arrived.")
    assigned, following = page_of(store, homes.cluster_listing(), after, ROWS)
    rows: list[list[Cell]] = [
        [parts.meter_link(a), f"Cluster {a.cluster}", _basis(a)] for a in assigned
    ]
    listed: list[Block] = [
        toolbar(parts.download("clusters.csv")),
        Table(["Meter", "Cluster", "Basis"], rows),
        parts.pager("#clusters", after, following),
    ]
    return view(
        "Clusters",
        f"Version {found.version}, from {when(found.stamp_s)}. "
        "Trust is the chance that the noise did not change a cluster.",
        Row(
            [
                _shapes("Homes that opt in", found.homes, "homes", "No home shares its profile."),
                _shapes("Groups", found.groups, "groups", "No group has enough released load."),
            ]
        ),
        Section("By meter", listed) if rows else None,
        live=True,
    )
