"""The charts that report.html and the dashboard share."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from hushgrid_operator.pages.figure import Figure
from hushgrid_protocol.units import HOUR_S

Floats = NDArray[np.float64]
Trace = dict[str, Any]

_OVER_TIME = {"xaxis": {"type": "date", "title": {"text": "UTC"}}, "hovermode": "x unified"}


def _floats(values: ArrayLike) -> Floats:
    return np.asarray(values, dtype=np.float64)


def _dates(unix_s: ArrayLike) -> NDArray[np.datetime64]:
    return np.rint(unix_s).astype(np.int64).astype("datetime64[s]")


def _runs(starts_s: Floats, ends_s: Floats, values: Floats) -> list[tuple[Floats, Any]]:
    """Split windows at every gap, into the times and the indices of each unbroken line.

    A line passes through its windows' middles and reaches their outer edges, so that a window
    between two gaps still shows.
    """
    known = np.flatnonzero(np.isfinite(values))
    breaks = np.flatnonzero(starts_s[known[1:]] != ends_s[known[:-1]]) + 1
    middles_s = (starts_s + ends_s) / 2
    return [
        (
            np.concatenate([starts_s[run[:1]], middles_s[run], ends_s[run[-1:]]]),
            np.concatenate([run[:1], run, run[-1:]]),
        )
        for run in np.split(known, breaks)
        if run.size
    ]


def _joined(pieces: Sequence[tuple[Floats, Floats]], **trace: Any) -> Trace:
    """Make one trace of several lines, with a gap after each."""
    times_s = np.concatenate([[], *(part for x, _ in pieces for part in (x, x[-1:]))])
    values = np.concatenate([[], *(part for _, y in pieces for part in (y, [np.nan]))])
    return {"x": _dates(times_s), "y": values.round(4), "mode": "lines", **trace}


def time_chart(
    starts_s: ArrayLike,
    window_s: ArrayLike,
    lines: Mapping[str, ArrayLike],
    unit: str,
    *,
    title: str = "",
    caption: str = "",
) -> Figure:
    """Draw named values for each window. NaN, or a window that is left out, is a gap."""
    starts = _floats(starts_s)
    ends = starts + _floats(window_s)
    traces = []
    for name, given in lines.items():
        values = _floats(given)
        pieces = [(x, values[at]) for x, at in _runs(starts, ends, values)]
        traces.append(_joined(pieces, name=name, hovertemplate=f"%{{y:,.4~r}} {unit}"))
    layout = {**_OVER_TIME, "yaxis": {"title": {"text": unit}, "rangemode": "tozero"}}
    return Figure(traces, layout, title, caption)


def load_chart(
    starts_s: ArrayLike,
    window_s: ArrayLike,
    estimate_wh: ArrayLike,
    low_wh: ArrayLike,
    high_wh: ArrayLike,
    *,
    decrypted_wh: ArrayLike | None = None,
    true_wh: ArrayLike | None = None,
    title: str = "",
    caption: str = "",
) -> Figure:
    """Draw each window's energy as mean power, inside its 95% band. Gaps are as in `time_chart`."""
    to_kw = HOUR_S / 1000 / _floats(window_s)
    large = np.nan_to_num(np.abs(_floats(estimate_wh) * to_kw)).max(initial=0) >= 5000
    unit, factor = ("MW", to_kw / 1000) if large else ("kW", to_kw)
    styles = {
        "Decrypted": (decrypted_wh, {"color": "var(--muted)/55", "width": 1}),
        "Estimate": (estimate_wh, {"color": "var(--c1)", "width": 2}),
        "True": (true_wh, {"color": "var(--c2)", "width": 1.5}),
    }
    lines = {name: _floats(wh) * factor for name, (wh, _) in styles.items() if wh is not None}
    plain = time_chart(starts_s, window_s, lines, unit)
    starts, low, high = _floats(starts_s), _floats(low_wh) * factor, _floats(high_wh) * factor
    outlines = [
        (np.concatenate([x, x[::-1]]), np.concatenate([high[at], low[at][::-1]]))
        for x, at in _runs(starts, starts + _floats(window_s), low + high + lines["Estimate"])
    ]
    band = _joined(
        outlines, name="95% band", fill="toself", fillcolor="var(--c1)/20", line={"width": 0},
        hoverinfo="skip",
    )  # fmt: skip
    traces = [{**trace, "line": styles[trace["name"]][1]} for trace in plain.data]
    return Figure([band, *traces], plain.layout, title, caption, height_px=360)


def completeness_chart(
    starts_s: ArrayLike,
    window_s: ArrayLike,
    expected: ArrayLike,
    released: ArrayLike,
    withheld: ArrayLike = 0,
    *,
    title: str = "",
    caption: str = "",
) -> Figure:
    """Draw each window's readings as shares of those expected. Nothing is drawn for none.

    `withheld` counts the readings in suppressed and invalid windows.
    """
    widths_s = np.broadcast_to(_floats(window_s), np.shape(starts_s))
    traces = []
    for name, counts, colour in (("Released", released, "c1"), ("Withheld", withheld, "warn")):
        share = np.where(_floats(counts) > 0, _floats(counts) / np.maximum(expected, 1), np.nan)
        traces.append(
            {
                "type": "bar",
                "name": name,
                "x": _dates(starts_s),
                "y": share.round(5),
                "offset": 0,
                "width": widths_s * 1000,
                "marker": {"color": f"var(--{colour})/65", "line": {"width": 0}},
                "hovertemplate": "%{y:.2%}",
            }
        )
    axis = {"tickformat": ".0%", "range": [0, 1.02], "title": {"text": "of expected readings"}}
    return Figure(traces, {**_OVER_TIME, "barmode": "stack", "yaxis": axis}, title, caption, 260)


def cluster_chart(
    centres: ArrayLike,
    sizes: Sequence[int],
    *,
    members: str = "homes",
    title: str = "",
    caption: str = "",
) -> Figure:
    """Draw each centre, a row of values over the local day. Clusters are numbered from 0."""
    traces = [
        {
            "x": ((np.arange(len(shape)) + 0.5) * 24 / len(shape)).round(3),
            "y": shape.round(5),
            "name": f"{cluster}: {size:,} {members.removesuffix('s' * (size == 1))}",
            "mode": "lines",
            "line": {"width": 2, "dash": ("solid", "dot", "dash")[cluster // 8 % 3]},
            "hovertemplate": "%{y:.3~r}",
        }
        for cluster, (shape, size) in enumerate(zip(_floats(centres), sizes, strict=True))
    ]
    hours = range(0, 25, 4)
    layout = {
        "xaxis": {
            "title": {"text": "Local time"},
            "range": [0, 24],
            "tickvals": hours,
            "ticktext": [f"{hour:02}:00" for hour in hours],
        },
        "yaxis": {"title": {"text": "Normalised use"}, "rangemode": "tozero"},
    }
    return Figure(traces, layout, title, caption, height_px=360)


def bill_chart(
    amounts: ArrayLike,
    currency: str,
    counts: ArrayLike | None = None,
    *,
    title: str = "",
    caption: str = "",
) -> Figure:
    """Draw how many bills have each amount, in major units. `counts` weights the amounts.

    The outer bars take in the extreme hundredths, so that one factory does not flatten the rest.
    """
    values = _floats(amounts)
    weights = np.ones(len(values)) if counts is None else _floats(counts)
    layout = {
        "xaxis": {"title": {"text": f"Amount ({currency})"}},
        "yaxis": {"title": {"text": "Bills"}},
        "showlegend": False,
    }
    if not len(values):
        return Figure([], layout, title, caption)
    low, high = np.quantile(values, [0.01, 0.99], weights=weights, method="inverted_cdf")
    rough = max((high - low) / np.clip(2 * np.sqrt(weights.sum()), 5, 50), abs(high) / 100, 0.01)
    steps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
    step = steps[steps >= rough][0]
    bins, first, last = (np.floor(x / step + 1e-9).astype(int) for x in (values, low, high))
    heights = np.bincount(np.clip(bins, first, last) - first, weights)
    edges = (first + np.arange(len(heights) + 1)) * step
    lows, highs = edges[:-1].copy(), edges[1:].copy()
    lows[0], highs[-1] = min(lows[0], values.min()), max(highs[-1], values.max())
    bars = {
        "type": "bar",
        "x": edges[:-1] + step / 2,
        "y": heights,
        "width": step * 0.9,
        "customdata": np.column_stack([lows, highs]),
        "hovertemplate": "%{y:,} at %{customdata[0]:,.2f} to %{customdata[1]:,.2f}<extra></extra>",
    }
    return Figure([bars], layout, title, caption, height_px=280)
