"""A load test's results, as a few lines of text and as a page."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from hushgrid.loadtest.outcome import STAGES, Outcome
from hushgrid_operator.pages import (
    Badge,
    Block,
    Figure,
    Note,
    Row,
    Section,
    Stat,
    Stats,
    Table,
    write_page,
)
from hushgrid_protocol.units import counted

Summary = dict[str, Any]

_COLUMNS = ["p50", "p99", "p99.9", "max"]
_MOST_POINTS = 3_000
_MOST_SAMPLES = 120


def _ms(value: float | None) -> str:
    return "-" if value is None else f"{value:,.1f}"


def _setup(s: Summary) -> str:
    order = "in random order" if s["order"] == "random" else "group by group"
    loss = f", {s['loss']:.1%} loss" if s["loss"] else ""
    return (
        f"{s['shape'].capitalize()} load from {s['meters']:,} simulated meters, {order}, through "
        f"{s['broker']}; {s['key_bits']}-bit keys, {counted(s['shards'], 'shard')}, "
        f"{counted(s['connections'], 'connection')}{loss}."
    )


def _balance(summary: Summary) -> str:
    fates = dict(summary["readings"])
    sent = fates.pop("sent")
    sign = "=" if sent == sum(fates.values()) else "≠"
    return f"{sent:,} sent {sign} " + " + ".join(f"{n:,} {fate}" for fate, n in fates.items())


def _frames(summary: Summary) -> str:
    frames = summary["frames"]
    dropped = "".join(f", {n:,} dropped as {why}" for why, n in frames["dropped"].items())
    return (
        f"{frames['sent']:,} of {counted(summary['readings_per_frame'], 'reading')} each, "
        f"{frames['resent']:,} resent{dropped}"
    )


def _totals(summary: Summary) -> str:
    totals = summary["totals"]
    right = totals["checked"] - totals["wrong"]
    return f"{right:,} of {totals['expected']:,} equal the sums of their plaintexts"


def _highest(summary: Summary) -> str:
    return f"{summary['highest_rate']:,.0f}" if summary["highest_rate"] else "none"


def describe(summary: Summary) -> str:
    lines = [_setup(summary), ""]
    if "steps" in summary:
        for step in summary["steps"]:
            verdict = "" if step["sustained"] else "  not sustained"
            p99 = _ms(step["latency_ms"]["p99"])
            lines.append(f"  {step['offered_rate']:9,.0f} frames/s   p99 {p99:>8} ms{verdict}")
        lines += [f"Highest rate within {summary['budget_p99_ms']:g} ms: {_highest(summary)}", ""]
    lines.append(f"  {'latency, ms':14}" + "".join(f"{name:>10}" for name in _COLUMNS))
    stages = {f"  {name}": row for name, row in summary["stages_ms"].items()}
    for name, row in {"due to stored": summary["latency_ms"], **stages}.items():
        lines.append(f"  {name:14}" + "".join(f"{_ms(value):>10}" for value in row.values()))
    lines += ["", f"  {'process':14}{'CPU, s':>10}{'µs/frame':>10}{'peak MB':>10}"]
    for name, used in summary["processes"].items():
        lines.append(f"  {name:14}" + "{:10.2f}{:10.1f}{:10.0f}".format(*used.values()))
    offered = (
        f"{summary['offered_rate']:,.0f} offered" if summary["offered_rate"] else "all at once"
    )
    lines += [
        "",
        f"  rate      {summary['achieved_rate']:,.0f} frames a second ({offered}); "
        f"finished after {summary['seconds']:.2f} s",
        f"  frames    {_frames(summary)}",
        f"  readings  {_balance(summary)}",
        f"  totals    {_totals(summary)}",
        "",
        *summary["notes"],
    ]
    return "\n".join(lines)


def _axes(x: str, y: str, **x_axis: Any) -> dict[str, Any]:
    return {
        "xaxis": {"title": {"text": x}, **x_axis},
        "yaxis": {"title": {"text": y}, "rangemode": "tozero"},
    }


def _line(name: str, x: Any, y: Any, mode: str = "lines") -> dict[str, Any]:
    return {"type": "scatter", "mode": mode, "name": name, "x": x, "y": y}


def _latency_figures(outcome: Outcome) -> list[Block]:
    latencies_ms, times_s = outcome.latencies_s * 1e3, outcome.totals.times_s
    if not len(latencies_ms):
        return []
    shares = 1 - np.logspace(0, -3, 61)
    ticks = {
        "tickvals": [2, 10, 100, 1000],
        "ticktext": ["50", "90", "99", "99.9"],
        "range": [0, 3.1],
    }
    curve = _line("latency", 1 / (1 - shares), np.quantile(latencies_ms, shares, method="higher"))
    ranks = np.linspace(0, len(latencies_ms) - 1, min(len(latencies_ms), _MOST_POINTS))
    kept = latencies_ms.argsort()[ranks.astype(int)]
    points = _line("total", times_s[kept, -1].round(3), latencies_ms[kept].round(1), "markers")
    points["marker"] = {"size": 4, "opacity": 0.5}
    return [
        Row(
            [
                Figure([curve], _axes("Percentile", "ms", type="log", **ticks), "By percentile"),
                Figure([points], _axes("Stored after, s", "ms"), "Over the run"),
            ]
        )
    ]


def _activity_figures(outcome: Outcome) -> Block:
    at_s = [sample.at_s for sample in outcome.samples]
    due = outcome.schedule.due_s.searchsorted(at_s, "right")
    backlog = [
        _line("due, not sent", at_s, due - [sample.sent for sample in outcome.samples]),
        _line("sent, not acknowledged", at_s, [s.sent - s.acknowledged for s in outcome.samples]),
    ]
    stride = max(2, len(at_s) // _MOST_SAMPLES)
    spans = [(a, b) for a, b in pairwise(outcome.samples[::stride]) if b.at_s > a.at_s]
    cpu = []
    for name in outcome.usage():
        seen = [(a, b) for a, b in spans if name in a.usage and name in b.usage]
        used = [(b.usage[name].cpu_s - a.usage[name].cpu_s) / (b.at_s - a.at_s) for a, b in seen]
        cpu.append(_line(name, [b.at_s for _, b in seen], used))
    return Row(
        [
            Figure(cpu, _axes("Time, s", "Cores"), "CPU"),
            Figure(backlog, _axes("Time, s", "Frames"), "Backlog"),
        ]
    )


def _ramp(summary: Summary) -> Block:
    steps = sorted(summary["steps"], key=lambda step: step["offered_rate"])
    rates = [step["offered_rate"] for step in steps]
    lines = [
        _line(name, rates, [step["latency_ms"][name] for step in steps], "lines+markers")
        for name in ("p50", "p99")
    ]
    budget = _line("budget", rates, [summary["budget_p99_ms"]] * len(rates))
    budget["line"] = {"dash": "dot", "color": "var(--bad)"}
    rows = [
        [
            round(step["offered_rate"]),
            step["latency_ms"]["p99"],
            Badge("yes", "good") if step["sustained"] else Badge("no", "bad"),
        ]
        for step in steps
    ]
    figure = Figure([*lines, budget], _axes("Frames a second", "ms"))
    return Section(
        "Ramp", [Row([figure, Table(["Frames a second", "p99, ms", "Sustained"], rows)])]
    )


def write_report(path: Path, summary: Summary, outcome: Outcome) -> None:
    latency, ramp = summary["latency_ms"], "steps" in summary
    rate = Stat(
        "Frames a second", f"{summary['achieved_rate']:,.0f}", f"for {summary['seconds']} s"
    )
    if ramp:
        rate = Stat("Highest rate", _highest(summary), "frames a second, shown below")
    stats = [
        rate,
        Stat("p99", f"{_ms(latency['p99'])} ms", f"median {_ms(latency['p50'])} ms"),
        Stat(
            "Totals checked", f"{summary['totals']['checked']:,}",
            f"{summary['totals']['wrong']:,} wrong", "bad" if outcome.faults else "good",
        ),
    ]  # fmt: skip
    if cpu_us := summary["aggregator"]["cpu_us_per_frame"]:
        stats.append(Stat("Aggregator", f"{cpu_us:,.1f} µs", "of CPU for each frame"))
    stages = [
        [f"{name}: {STAGES[name]}", *row.values()] for name, row in summary["stages_ms"].items()
    ]
    processes = [[name, *used.values()] for name, used in summary["processes"].items()]
    blocks: list[Block] = [
        Stats(stats),
        *(Note(f"Failed: {failure}.", "bad") for failure in summary["failures"]),
        *(Note(note, "plain") for note in summary["notes"]),
        *([_ramp(summary)] if ramp else []),
        Section(
            "Latency",
            [
                "From when a window's last frame was due to be sent, to its total being stored.",
                *_latency_figures(outcome),
                Table(["Stage, ms", *_COLUMNS], [["Overall", *latency.values()], *stages]),
            ],
        ),
        Section(
            "Processes",
            [
                _activity_figures(outcome),
                Table(["Process", "CPU, s", "CPU per frame, µs", "Peak memory, MB"], processes),
                f"The {summary['kernel']} kernel, on {summary['cores']} cores.",
            ],
        ),
        Section(
            "Balance",
            [
                f"Readings: {_balance(summary)}.",
                f"Frames: {_frames(summary)}.",
                f"Totals: {_totals(summary)}.",
            ],
        ),
    ]
    write_page(path, "hushgrid load test", blocks, _setup(summary))
