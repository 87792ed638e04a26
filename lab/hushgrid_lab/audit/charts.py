"""The paper's figures, drawn from an audit's results."""

from collections.abc import Callable, Iterable, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from hushgrid_lab.audit.appliances import spoken
from hushgrid_lab.audit.results import Audit, Cell, Point
from hushgrid_operator.pages import Block, Figure, Row
from hushgrid_protocol.units import MINUTE_S, format_duration

_COLOURS = {"Best case": "var(--c2)", "With the aggregator": "var(--c1)", "Operator": "var(--ink)"}
_METRICS = {"f1": "F1", "pearson": "Pearson's ρ"}


def _sigma(minutes: int) -> str:
    return format_duration(minutes * MINUTE_S)


_AXES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "alpha": ("α", str),
    "sigma_minutes": ("σ", _sigma),
    "epsilon": ("ε", lambda epsilon: "none" if epsilon is None else f"{epsilon:g}"),
}


def strongest(cells: Iterable[Cell]) -> list[Cell]:
    """Keep the best model's cell for each point and appliance."""
    best: dict[tuple[Point, str], Cell] = {}
    for cell in cells:
        key = cell.point, cell.appliance
        best[key] = max(best.get(key, cell), cell, key=lambda c: (c.leaks, c.f1 + c.pearson))
    return list(best.values())


def _privacy(point: Point) -> tuple[float, ...]:
    return point.alpha, point.sigma_minutes, 1 / (point.epsilon or np.inf)


def _lines(audit: Audit) -> list[tuple[str, list[Point]]]:
    """Return the lines through the grid from its least private corner, along α, σ and ε."""
    grid = sorted({cell.point for cell in audit.cells}, key=_privacy)
    lines = [
        (
            axis,
            [
                p
                for p in grid
                if all(getattr(p, a) == getattr(grid[0], a) for a in _AXES if a != axis)
            ],
        )
        for axis in _AXES
    ]
    return [(axis, points) for axis, points in lines if len(points) > 1] or lines[: bool(grid)]


def _ticks(axis: str, points: Sequence[Point]) -> tuple[list[str], dict[str, Any], str]:
    """Return a line's labels, the layout of its axis, and what stays fixed along it."""
    symbol, show = _AXES[axis]
    others = (f"{s} = {f(getattr(points[0], a))}" for a, (s, f) in _AXES.items() if a != axis)
    layout = {"type": "category", "title": {"text": symbol}}
    return [show(getattr(p, axis)) for p in points], layout, ", ".join(others)


def heat_maps(audit: Audit) -> list[Block]:
    best = {(cell.point, cell.appliance): cell for cell in strongest(audit.cells)}
    names = list(dict.fromkeys(name for _, name in best))
    blocks: list[Block] = [
        "The best model's score, with the better of “always on” and the clock in brackets. The "
        "colour is the advantage over that baseline, and a star marks a leak."
    ]
    for axis, points in _lines(audit):
        labels, xaxis, fixed = _ticks(axis, points)
        cells = [[best.get((point, name)) for point in points] for name in names]
        figures = []
        for metric, title in _METRICS.items():

            def text(cell: Cell, metric: str = metric) -> str:
                score, baseline = getattr(cell, metric), getattr(cell, f"baseline_{metric}")
                return f"{score:.2f}{'*' * cell.leaks} ({baseline:.2f})"

            trace = {
                "type": "heatmap", "x": labels, "y": [spoken(name) for name in names],
                "z": [[c and getattr(c, f"advantage_{metric}") for c in row] for row in cells],
                "text": [[text(c) if c else "" for c in row] for row in cells],
                "texttemplate": "%{text}", "hovertemplate": "%{text}<extra></extra>",
                "colorscale": [[0, "#f7f4ea"], [0.4, "#f9c784"], [1, "#ee7f52"]],
                "textfont": {"color": "#1b1b1b"},
                "zmin": 0, "zmax": 1, "showscale": False, "xgap": 2, "ygap": 2,
            }  # fmt: skip
            layout = {"xaxis": xaxis, "yaxis": {"autorange": "reversed"}}
            figures.append(
                Figure([trace], layout, f"{title} at {fixed}", "", 110 + 28 * len(names))
            )
        blocks += figures if len(points) > 6 else [Row(figures)]
    return blocks


def _mean(cells: Iterable[Cell], field: str) -> float | None:
    values = [getattr(cell, field) for cell in cells]
    return round(fmean(values), 3) if values else None


def _bars(
    cells: Sequence[Cell], points: Sequence[Point], labels: list[str], xaxis: Any, where: str
) -> Row:
    at = [[cell for cell in cells if cell.point == point] for point in points]
    figures = []
    for metric, title in _METRICS.items():
        traces: list[dict[str, Any]] = [
            {
                "type": "bar", "name": model, "x": labels,
                "y": [_mean((c for c in here if c.model == model), metric) for here in at],
            }
            for model in dict.fromkeys(cell.model for cell in cells)
        ]  # fmt: skip
        baseline = {
            "name": "baseline", "x": labels, "y": [_mean(h, f"baseline_{metric}") for h in at],
            "mode": "markers",
            "marker": {"symbol": "diamond", "size": 9, "color": "var(--ink)"},
        }  # fmt: skip
        layout = {"xaxis": xaxis, "yaxis": {"range": [0, 1]}}
        figures.append(Figure([*traces, baseline], layout, f"Mean {title} {where}"))
    return Row(figures)


def model_comparison(audit: Audit) -> list[Block]:
    verdict = audit.verdict
    judged = [each.point for each in (verdict.control, verdict.collusion, verdict.operator)]
    labels = ["best case", "with aggregator", "operator"]
    blocks: list[Block] = [_bars(verdict.cells, judged, labels, {}, "at your settings")]
    for axis, points in _lines(audit) if len({cell.model for cell in audit.cells}) > 1 else ():
        labels, xaxis, fixed = _ticks(axis, points)
        blocks.append(_bars(audit.cells, points, labels, xaxis, f"at {fixed}"))
    return blocks


def surfaces(audit: Audit) -> list[Block]:
    """Draw the mean score over α and σ, above the mean baseline, for the least noise."""
    best = strongest(audit.cells)
    alphas, sigmas = (sorted({getattr(c, a) for c in best}) for a in ("alpha", "sigma_minutes"))
    if min(len(alphas), len(sigmas)) < 2:
        return []
    epsilon = min(best, key=_privacy).epsilon
    at = [
        [
            [c for c in best if (c.alpha, c.sigma_minutes, c.epsilon) == (a, s, epsilon)]
            for a in alphas
        ]
        for s in sigmas
    ]

    def axis(name: str, values: list[int]) -> dict[str, Any]:
        symbol, show = _AXES[name]
        ticks = {"tickvals": list(range(len(values))), "ticktext": [*map(show, values)]}
        return {"title": {"text": symbol}, **ticks}

    figures = []
    for metric, title in _METRICS.items():
        score, baseline = (
            {
                "type": "surface",
                "z": [[_mean(c, field) for c in row] for row in at],
                "showscale": False,
            }
            for field in (metric, f"baseline_{metric}")
        )
        score |= {"name": title, "colorscale": "Viridis", "cmin": 0, "cmax": 1}
        baseline |= {"name": "baseline", "colorscale": [[0, "#999"], [1, "#999"]], "opacity": 0.4}
        scene = {
            "xaxis": axis("alpha", alphas),
            "yaxis": axis("sigma_minutes", sigmas),
            "zaxis": {"title": {"text": ""}, "range": [0, 1]},
            "aspectmode": "cube",
            "camera": {"eye": {"x": 1.7, "y": -1.5, "z": 0.6}},
        }
        caption = f"The best models at ε = {_AXES['epsilon'][1](epsilon)}. Grey is the baseline."
        figures.append(Figure([score, baseline], {"scene": scene}, f"Mean {title}", caption, 420))
    return [Row(figures)]


def examples(audit: Audit) -> list[Block]:
    """Draw one test day of some appliances, with the best model's estimate at each judged point."""
    verdict = audit.verdict
    chosen = {(c.point, c.appliance, c.model) for c in strongest(verdict.cells)}
    days = {
        (e.point, e.appliance): e
        for e in audit.examples
        if (e.point, e.appliance, e.model) in chosen
    }
    views = {
        "Best case": verdict.control,
        "With the aggregator": verdict.collusion,
        "Operator": verdict.operator,
    }
    figures = []
    for name in dict.fromkeys(name for _, name in days):
        shown = {
            view: days[found.point, name]
            for view, found in views.items()
            if (found.point, name) in days
        }
        finest = next(iter(shown.values()))
        lines = [("True", finest.sigma_minutes, finest.true_w)]
        lines += [(view, day.sigma_minutes, list(day.guessed_w)) for view, day in shown.items()]
        traces: list[dict[str, Any]] = [
            {
                "name": view, "x0": 0, "dx": minutes / 60, "y": [*power_w, power_w[-1]],
                "mode": "lines", "line": {"shape": "hv", "width": 1.4, "color": _COLOURS.get(view)},
            }
            for view, minutes, power_w in lines
        ]  # fmt: skip
        traces[0] |= {
            "fill": "tozeroy",
            "fillcolor": "var(--muted)/40",
            "line": {"shape": "hv", "width": 0},
        }
        layout = {
            "xaxis": {"title": {"text": "Hour"}, "dtick": 4},
            "yaxis": {"title": {"text": "W"}},
        }
        figures.append(Figure(traces, layout, spoken(name).capitalize()))
    return [Row(figures[first : first + 2]) for first in range(0, len(figures), 2)]
