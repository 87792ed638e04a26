"""Plotly figures as plain dictionaries, made safe to show."""

import html
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hushgrid_operator.pages.blocks import captioned, tag


@dataclass(frozen=True)
class Figure:
    """Traces and a layout in plotly.js's own terms. Values may be numpy arrays; NaN is a gap.

    The colours `var(--c1)` to `var(--c8)`, `--good`, `--warn`, `--bad`, `--ink`, `--muted` and
    `--line` follow the theme, and `var(--c1)/20` is that colour at 20% opacity. Strings are shown
    as text. Only `hovertemplate` and `texttemplate` hold markup, so keep users' text out of them.
    """

    data: Sequence[Mapping[str, Any]]
    layout: Mapping[str, Any] = field(default_factory=dict)
    title: str = ""
    caption: str = ""
    height_px: int = 320

    def __html__(self) -> str:
        figure = _plain({"data": self.data, "layout": {"height": self.height_px, **self.layout}})
        text = json.dumps(figure, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
        label = self.title or self.caption or "Chart"
        plot = tag("div", class_="plot", role="img", aria_label=label, data_figure=text)
        return captioned(plot, self.caption, self.title)


def _plain(value: Any) -> Any:
    """Return what JSON can hold, with plotly's own subset of HTML escaped."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.kind == "f":
            return np.where(np.isfinite(value), value, None).tolist()  # type: ignore[call-overload]
        if value.dtype.kind == "M":
            return np.datetime_as_string(value).tolist()  # type: ignore[arg-type]
        return value.tolist() if value.dtype.kind in "iub" else _plain(value.tolist())
    if isinstance(value, str):
        return html.escape(value, quote=False)
    if isinstance(value, Mapping):
        return {
            key: item if key in ("hovertemplate", "texttemplate") else _plain(item)
            for key, item in value.items()
        }
    if isinstance(value, Sequence):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
