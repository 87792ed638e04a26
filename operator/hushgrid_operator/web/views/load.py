"""The load of the fleet, and of one group."""

from typing import Any

import numpy as np
from fastapi.responses import HTMLResponse

from hushgrid_operator.pages import Block, Section, Stat, Stats, Table
from hushgrid_operator.store import Store, roster, windows
from hushgrid_operator.store.series import Series
from hushgrid_operator.web import summaries
from hushgrid_operator.web.params import (
    After,
    Moment,
    Number,
    Stored,
    latest_group,
    page_of,
    seconds,
    slice_of,
)
from hushgrid_operator.web.views import parts
from hushgrid_operator.web.views.delivery import milliseconds, released_stat, silent_stat
from hushgrid_operator.web.views.homes import meter_table
from hushgrid_operator.web.views.parts import ROWS, SpanName, quantity, toolbar, view, when
from hushgrid_protocol.units import HOUR_S, counted, format_duration

router = parts.new_router()

_CAPTION = (
    "Each estimate uses only its own and earlier windows, and allows for missing readings. "
    "A gap means that nothing was released, not that nothing was used."
)


def _load_stats(s: Series) -> list[Stat]:
    known = np.flatnonzero(np.isfinite(s.estimate_wh))
    if not len(known):
        return [Stat("Latest load", None, "nothing released in this span")]
    power_w, margin_w = np.array([s.estimate_wh, s.high_wh - s.estimate_wh]) * HOUR_S / s.window_s
    last, peak = known[-1], int(np.nanargmax(power_w))
    since = when(s.starts_s[last], pattern="%H:%M").zfill(5)
    return [
        Stat(
            "Latest load",
            quantity(power_w[last], "W"),
            f"± {quantity(margin_w[last], 'W')} at {since}",
        ),
        Stat("Peak", quantity(power_w[peak], "W"), when(s.starts_s[peak], pattern="%d %b, %H:%M")),
    ]


def _chart(shown: parts.Shown, group: int | None) -> Section:
    export = parts.download("load.csv", group=group, **shown.bounds)
    return Section("Load", [toolbar(*shown.controls, export), shown.series.chart(caption=_CAPTION)])


@router.get("/load")
def load(
    store: Stored,
    group: Number | None = None,
    span: SpanName = "3d",
    end: Moment | None = None,
    after: After = None,
) -> HTMLResponse:
    shown = parts.shown(store, "#load", span, seconds(end), group)
    query = {"group": group, "span": span, "end": end and end.isoformat()}
    if group is not None:
        return _group(store, latest_group(store, group), shown, after, query)
    if (silence := roster.silence(store)) is None:
        return parts.waiting("Fleet", "No window has been released yet.")
    epoch = silence.epoch
    total = summaries.latency(windows.timings_us(store)).latency_ms.get("total")
    stats = [
        *_load_stats(shown.series),
        released_stat(shown.series),
        silent_stat(silence),
        Stat("Latency", milliseconds(total.p99) if total else None, "99th percentile"),
    ]
    groups, following = page_of(store, roster.group_listing(epoch.number), after, ROWS)
    rows = [
        [
            parts.group_link(g.group),
            g.feeder or None,
            g.privacy_class or "default",
            g.size,
            g.cluster,
        ]
        for g in groups
    ]
    listed: list[Block] = [
        toolbar(parts.form("#load", "group", "Group number", type="number", min=0, required="")),
        Table(["Group", "Feeder", "Privacy class", "Homes", "Cluster"], rows),
        parts.pager("#load", after, following, **query),
    ]
    return view(
        "Fleet",
        f"{epoch.meters:,} meters in {counted(epoch.groups, 'group')}. "
        f"Sums of at least {counted(store.settings.alpha, 'home')} over "
        f"{format_duration(epoch.sigma_s)}, up to {when(epoch.newest_s + epoch.sigma_s)}.",
        parts.stalled(store),
        Stats(stats),
        _chart(shown, None),
        Section("Groups", listed),
        live=True,
    )


def _group(
    store: Store, group: Any, shown: parts.Shown, after: str | None, query: dict[str, Any]
) -> HTMLResponse:
    series = shown.series
    numbers, following = slice_of(roster.members_of(group).tolist(), after, ROWS)
    members: list[Block] = [
        meter_table(list(store.stream(roster.meter_listing(numbers=numbers)))),
        parts.pager("#load", after, following, **query),
    ]
    where = f" on {group.feeder}" if group.feeder else ""
    suppressed = int(series.suppressed.sum())
    return view(
        f"Group {group.group}",
        f"{counted(group.size, 'home')}{where}."
        + " Before the roster last changed, this number may have meant other homes."
        * (group.epoch > 1),
        Stats(
            [
                *_load_stats(series),
                released_stat(series),
                Stat(
                    "Suppressed", suppressed, "windows below α", "warn" if suppressed else "plain"
                ),
            ]
        ),
        _chart(shown, group.group),
        Section("Completeness", [series.completeness_chart()]),
        Section("Members", members),
        live=True,
    )
