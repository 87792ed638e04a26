"""The four figures of Wang, Luo and Wu, drawn from a study."""

from typing import Any

import numpy as np

from hushgrid_lab.segments.study import ClusterStudy
from hushgrid_operator.pages import Block, Figure, Row
from hushgrid_operator.pages.charts import cluster_chart

_MOST_ARROWS = 40
_LEAST_MOVE = 0.005
_SCALE_AXIS = {"title": {"text": "Laplace scale λ (Wh)"}, "rangemode": "tozero"}


def _line(name: str, x: Any, y: Any, colour: str, dash: str = "solid", **more: Any) -> Any:
    line = {"color": f"var(--{colour})", "dash": dash, "width": 2}
    return {"name": name, "x": x, "y": y, "mode": "lines+markers", "line": line, **more}


def _band(name: str, x: list[float], low: list[float], high: list[float], colour: str) -> Any:
    return {
        "name": name, "x": x + x[::-1], "y": high + low[::-1], "mode": "lines", "fill": "toself",
        "fillcolor": f"var(--{colour})/25", "line": {"width": 0}, "hoverinfo": "skip",
    }  # fmt: skip


def granularity(study: ClusterStudy) -> Block:
    rows = study.granularities
    minutes = [f"{row.minutes:g}" for row in rows]
    quality = [1 / row.cdi if row.cdi else None for row in rows]
    bars = {"type": "bar", "name": "k at the elbow", "x": minutes, "y": [row.k for row in rows]}
    layout = {
        "xaxis": {"title": {"text": "Slot length (minutes)"}, "type": "category"},
        "yaxis": {"title": {"text": "k"}},
        "yaxis2": {
            "title": {"text": "1 / CDI"}, "overlaying": "y", "side": "right", "showgrid": False,
            "rangemode": "tozero", "automargin": True, "tickmode": "auto",
        },
    }  # fmt: skip
    curves = [
        {"name": f"{label} min", "x0": 1, "y": row.errors, "mode": "lines"}
        for label, row in zip(minutes, rows, strict=True)
    ]
    elbows = {
        "name": "Elbow", "x": [row.k for row in rows], "y": [row.errors[row.k - 1] for row in rows],
        "mode": "markers", "marker": {"color": "var(--ink)", "size": 7},
    }  # fmt: skip
    axes = {"xaxis": {"title": {"text": "k"}}, "yaxis": {"title": {"text": "Mean squared error"}}}
    both = [bars, _line("1 / CDI (higher is better)", minutes, quality, "c2", yaxis="y2")]
    return Row([Figure(both, layout, "k and CDI"), Figure([*curves, elbows], axes, "The elbow")])


def centres(study: ClusterStudy) -> Block:
    sizes = np.bincount(study.clusters.labels).tolist()
    return cluster_chart(study.clusters.centres, sizes, members=f"{study.profiles.per}s")


def movement(study: ClusterStudy) -> list[Block]:
    """Draw the moves at up to four scales, on one colour range."""
    levels = np.unique(np.linspace(0, len(study.stability) - 1, 4).round().astype(int))
    moves = study.trials.moves[levels]
    shares = moves / moves.sum(axis=2, keepdims=True) * (1 - np.eye(study.clusters.k))
    most = max(float(shares.sum(axis=2).max()), 0.01)
    graphs = [
        _graph(share, most, study.stability[level].scale_wh)
        for level, share in zip(levels, shares, strict=True)
    ]
    return [Row(graphs[at : at + 2]) for at in range(0, len(graphs), 2)]


def _graph(shares: Any, most: float, scale_wh: float) -> Figure:
    k = len(shares)
    x, y = (turn(2 * np.pi * np.arange(k) / k).round(4) for turn in (np.sin, np.cos))
    largest = np.unravel_index(np.argsort(-shares, axis=None)[:_MOST_ARROWS], shares.shape)
    arrows = [
        {
            "ax": x[start], "ay": y[start], "x": x[end], "y": y[end], "axref": "x", "ayref": "y",
            "text": "", "arrowhead": 2, "arrowcolor": "var(--ink)/45", "standoff": 15,
            "startstandoff": 15, "arrowwidth": 0.8 + 4 * shares[start, end] / most,
        }
        for start, end in zip(*largest, strict=True)
        if shares[start, end] >= _LEAST_MOVE
    ]  # fmt: skip
    nodes = {
        "x": x, "y": y, "mode": "markers+text", "text": [str(number) for number in range(k)],
        "textfont": {"color": "#000"},
        "hovertemplate": "Cluster %{text}: %{marker.color:.1%} leave<extra></extra>",
        "marker": {
            "size": 26, "color": shares.sum(axis=1), "cmin": 0, "cmax": most,
            "colorscale": [[0, "#ffe873"], [1, "#f0502e"]],
            "colorbar": {"tickformat": ".1~%", "thickness": 10, "title": {"text": "Leave"}},
        },
    }  # fmt: skip
    hidden = {"visible": False, "range": [-1.15, 1.15]}
    layout = {
        "xaxis": hidden, "yaxis": {**hidden, "scaleanchor": "x"}, "annotations": arrows,
        "showlegend": False,
    }  # fmt: skip
    return Figure([nodes], layout, f"λ = {scale_wh:g} Wh")


def staying(study: ClusterStudy) -> list[Block]:
    scales, lower, mean, upper, p10, p90, _ = map(list, zip(*study.stability, strict=True))
    traces = [
        _band("Bracket", scales, lower, upper, "c3"),
        _band("10th to 90th percentile", scales, p10, p90, "c1"),
        _line("Monte Carlo", scales, mean, "c1"),
    ]
    layout: dict[str, Any] = {
        "xaxis": {**_SCALE_AXIS, "range": [0, 1.05 * max(*scales, 1)]},
        "yaxis": {"title": {"text": "Chance of staying"}, "tickformat": ".2~%"},
    }
    if min(lower) > 0.99:  # A flat line at 100% would otherwise be drawn halfway up to 200%.
        layout["yaxis"]["range"] = [0.99, 1.0005]
    if study.theorem is None:
        return [Figure(traces, layout, height_px=380)]
    peak_wh = study.theorem.peak_wh
    x, y = zip(*study.three_points, strict=True)
    end_wh = min(peak_wh, 1.05 * max(scales))  # The peak can lie far beyond the scales tried.
    shown = [at for at in x if at < end_wh] + [end_wh]
    three = _line("The paper's three points", shown, np.interp(shown, x, y), "c2", "dash")
    grid = np.linspace(peak_wh / 4, 3 * peak_wh, 100)
    curve = _line("Theorem 2", grid, study.theorem.log10(grid), "c4", "dashdot", mode="lines")
    logs = {"xaxis": _SCALE_AXIS, "yaxis": {"title": {"text": "log₁₀ of the bound"}}}
    return [
        Row(
            [
                Figure([*traces, {**three, "mode": "lines"}], layout, "Measured", height_px=380),
                Figure([curve], logs, "The paper's Theorem 2", height_px=380),
            ]
        ),
        f"For the median profile, Theorem 2 peaks at λ = {peak_wh:,.0f} Wh with a height of "
        f"10^{float(study.theorem.log10(peak_wh)):.1f}, where the measured chance is {y[-1]:.1%}. "
        f"The three points are therefore (0, 100%), ({x[1]:,.1f}, 100%) and that measured chance. "
        "Nothing else on this page rests on the theorem.",
    ]
