"""Whether readings arrive, and how fast: completeness, silent meters and latency."""

from collections import Counter

import numpy as np
from fastapi.responses import HTMLResponse

from hushgrid_operator.pages import (
    Badge,
    Block,
    Cell,
    Figure,
    Note,
    Row,
    Section,
    Stat,
    Stats,
    Table,
)
from hushgrid_operator.store import roster, windows
from hushgrid_operator.store.series import Series
from hushgrid_operator.web import summaries
from hushgrid_operator.web.params import After, Moment, Stored, page_of, seconds, slice_of
from hushgrid_operator.web.views import parts
from hushgrid_operator.web.views.parts import ROWS, SpanName, percent, toolbar, view, when
from hushgrid_protocol.units import counted, format_duration

router = parts.new_router()

_FATES = {
    "released": "In a released sum",
    "late": "Came after its window was released",
    "suppressed": "In a window that never reached α",
    "rejected": "Refused by the aggregator",
    "pending": "Waiting for its window",
}
_STAGES = {
    "aggregator": "Aggregator: last needed frame to release",
    "broker": "Checkpoint and broker: release to arrival",
    "operator": "Operator: decrypt and store",
    "total": "In all",
}


def milliseconds(value: float) -> str:
    return f"{value / 1000:,.1f} s" if value >= 1000 else f"{value:.{int(value < 100)}f} ms"


def released_stat(series: Series) -> Stat:
    if not len(series.expected):
        return Stat("Released", None, "of expected readings")
    share = series.readings.sum() / series.expected.sum()
    tone = "good" if share >= 0.95 else "warn"
    return Stat("Released", percent(share), "of expected readings", tone)  # type: ignore[arg-type]


def silent_stat(silence: roster.Silence) -> Stat:
    count = len(silence.meters)
    return Stat("Silent meters", count, f"of {silence.epoch.meters:,}", "warn" if count else "good")


@router.get("/completeness")
def completeness(
    store: Stored, span: SpanName = "3d", end: Moment | None = None, after: After = None
) -> HTMLResponse:
    series, controls, _ = parts.shown(store, "#completeness", span, seconds(end))
    status = summaries.deployment(store)
    suppressed, invalid = int(series.suppressed.sum()), int(series.invalid.sum())
    stats = [
        released_stat(series),
        Stat("Suppressed", suppressed, "group windows below α", "warn" if suppressed else "plain"),
        Stat("Invalid", invalid, "sums that failed their checks", "bad" if invalid else "plain"),
        Stat("Pending", status.readings["pending"], "readings at the aggregator"),
    ]
    caption = (
        "Withheld readings fell in suppressed or invalid windows. Empty space is readings that "
        "never came, came late, or are still held: a window below α waits up to "
        f"{format_duration(store.settings.max_lateness_s)} before it is suppressed."
    )
    fates: list[list[Cell]] = [[f, text, status.readings[f]] for f, text in _FATES.items()]
    fates.append(["total", "Every reading that arrived", sum(status.readings.values())])
    dropped = sum((Counter(shard.dropped) for shard in status.shards), Counter[str]())
    drops: list[list[Cell]] = [
        [reason.replace("_", " "), count] for reason, count in dropped.most_common()
    ]
    shards = [[f"Shard {s.shard}", when(s.now.timestamp())] for s in status.shards]
    spans, following = page_of(store, windows.LOST, after, ROWS)
    lost: list[Block] = [
        "These will never be released, because an aggregator's state was lost or restored.",
        Table(["Shard", "From", "To"], [[s.shard, when(s.start_s), when(s.end_s)] for s in spans]),
        parts.pager("#completeness", after, following, span=span),
    ]
    aggregator: list[Block] = [
        Table(["Aggregator", "Its clock at its last report"], shards),
        Table(["Dropped frames", "Count"], drops) if drops else "No frame has been dropped.",
    ]
    return view(
        "Completeness",
        "Every reading is accounted for, and a window without a release is never counted as zero.",
        parts.stalled(store),
        Stats(stats),
        Section("Readings by window", [toolbar(*controls), series.completeness_chart(caption)]),
        Row(
            [
                Section("Since the start", [Table(["Fate", "Meaning", "Readings"], fates)]),
                Section("At the aggregator", aggregator if shards else ["It has not reported."]),
            ]
        ),
        Section("Lost spans", lost) if spans else None,
        live=True,
    )


@router.get("/silent")
def silent(store: Stored, after: After = None) -> HTMLResponse:
    if (silence := roster.silence(store)) is None:
        return parts.waiting("Silent meters", "No window has been released yet.")
    numbers, following = slice_of(silence.meters, after, ROWS)
    rows = [
        [
            parts.meter_link(m),
            parts.group_link(m.group),
            m.feeder or None,
            Badge("group held") if m.group_held else Badge("silent", "warn"),
            "not lately" if m.last_heard_s is None else when(m.last_heard_s),
        ]
        for m in silence.describe(numbers)
    ]
    caption = (
        "A held group has no record for these windows, either because it is below α or because "
        "all of it is silent. The operator cannot tell which of its meters are sending."
    )
    held = len(silence.held_groups)
    listed: list[Block] = [
        toolbar(parts.download("silent.csv")),
        Table(["Meter", "Group", "Feeder", "State", "Last heard"], rows, caption * bool(held)),
        parts.pager("#silent", after, following),
    ]
    return view(
        "Silent meters",
        f"Meters that have delivered no whole window since {when(silence.since_s)}.",
        parts.stalled(store),
        Stats(
            [
                silent_stat(silence),
                Stat(
                    "Groups held", held, f"of {silence.epoch.groups:,}", "bad" if held else "good"
                ),
            ]
        ),
        Section("Meters", listed) if silence.meters else Note("Every meter is reporting.", "good"),
        live=True,
    )


@router.get("/latency")
def latency(store: Stored) -> HTMLResponse:
    times_us = windows.timings_us(store)
    found = summaries.latency(times_us)
    if not found.windows:
        return parts.waiting("Latency", "No recent window has been released.")
    total = found.latency_ms["total"]
    names = "Median", "99th percentile", "99.9th percentile", "Slowest"
    stats = [Stat(name, milliseconds(ms)) for name, (_, ms) in zip(names, total, strict=True)]
    rows = [
        [text, *(milliseconds(ms) for _, ms in found.latency_ms[stage])]
        for stage, text in _STAGES.items()
    ]
    order = np.argsort(times_us[-1])
    slices = np.array_split(order, min(len(order), 120))
    total_ms = (times_us[-1] - times_us[0]) / 1000
    dates = np.array([times_us[-1, at[-1]] // 1000 for at in slices]).astype("datetime64[ms]")
    traces = [
        {"name": name, "x": dates, "y": [round(measure(total_ms[at]), 2) for at in slices]}
        | {"mode": "lines+markers", "line": {"width": 1.5}, "marker": {"size": 4}}
        for name, measure in (("Median", np.median), ("Slowest", np.max))
    ]
    layout = {
        "xaxis": {"title": {"text": "Wall clock when stored (UTC)"}},
        "yaxis": {"title": {"text": "ms"}, "rangemode": "tozero"},
        "hovermode": "x unified",
    }
    caption = (
        "A window that is not full is timed from the end of its grace. "
        "Stages that cross machines are only as right as those machines' clocks."
    )
    return view(
        "Latency",
        "From a window's last needed frame to its decrypted total being stored, over the newest "
        f"{counted(found.windows, 'release')}.",
        Stats(stats),
        Section("Over time", [Figure(traces, layout)]),
        Section("By stage", [Table(["Stage", *names], rows, caption)]),
        live=True,
    )
