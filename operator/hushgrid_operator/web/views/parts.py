"""What views are made of, beyond the blocks that reports have too."""

import math
import time
from collections.abc import Mapping
from datetime import UTC, datetime, tzinfo
from typing import Any, Literal, NamedTuple
from urllib.parse import urlencode

from fastapi import APIRouter
from fastapi.responses import HTMLResponse
from markupsafe import Markup

from hushgrid_operator.pages import Block, Link, Note
from hushgrid_operator.pages.blocks import render, tag
from hushgrid_operator.store import Store, windows
from hushgrid_operator.store.series import Series
from hushgrid_operator.web.params import live_series, longest_span_s, stored_span
from hushgrid_protocol.units import format_time, parse_duration_s

ROWS = 25
SpanName = Literal["6h", "1d", "3d", "7d", "31d"]
_SPANS = {"6h": "6 hours", "1d": "Day", "3d": "3 days", "7d": "Week", "31d": "Month"}


def new_router() -> APIRouter:
    return APIRouter(prefix="/views", include_in_schema=False)


def view(title: str, lead: str, *blocks: Block | None, live: bool = False) -> HTMLResponse:
    """A `live` view is fetched again every few seconds."""
    heading = tag("h1", title, data_live="" if live else None), tag("p", lead, class_="lead")
    return HTMLResponse(render([*heading, *filter(None, blocks)]))


def waiting(title: str, what: str) -> HTMLResponse:
    return view(title, "", Note(f"{what} This page updates by itself."), live=True)


def stalled(store: Store) -> Note | None:
    """Warn if a new window is overdue by the wall clock, as when the aggregator is down."""
    if (stored_us := windows.last_stored_us(store)) is None:
        return None
    if time.time() - stored_us / 1e6 <= windows.overdue_s(store, windows.current_epoch(store)):
        return None
    advice = "Check the aggregator, the broker and the meters."
    return Note(f"No new window has been stored since {when(stored_us / 1e6)}. {advice}", "bad")


def address(path: str, **query: object) -> str:
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"{path}?{given}" if given else path


def meter_link(row: Any) -> Link:
    return Link(row.name or f"meter {row.meter}", address("#meters", meter=row.meter))


def group_link(group: int) -> Link:
    return Link(f"Group {group}", address("#load", group=group))


def button(text: str, target: str) -> Markup:
    return tag("a", text, href=target, class_="button")


def download(path: str, saved_as: str = "", **query: object) -> Markup:
    target, name = address(f"api/{path}", **query), saved_as or path
    return tag("a", f"↓ {name}", href=target, download=name, class_="button")


def toolbar(*controls: Block | None) -> Markup:
    return tag("div", *filter(None, controls), class_="toolbar")


def tabs(path: str, name: str, choices: Mapping[Any, str], query: Mapping[str, Any]) -> Markup:
    """Offer each choice for one parameter, keeping the rest of the query."""
    links = (
        tag(
            "a", text, href=address(path, **{**query, name: value}),
            aria_current="true" if value == query[name] else None,
        )
        for value, text in choices.items()
    )  # fmt: skip
    return tag("span", *links, class_="tabs")


def form(path: str, name: str, label: str, **attributes: object) -> Markup:
    field = tag("input", name=name, placeholder=label, aria_label=label, **attributes)
    return tag("form", field, tag("button", "Go"), data_path=path)


def pager(path: str, after: str | None, following: str | None, **query: object) -> Block:
    links = [button("First page", address(path, **query))] if after else []
    if following:
        links.append(button("Next page", address(path, **query, after=following)))
    return tag("div", *links, class_="pager")


def when(unix_s: float, zone: tzinfo = UTC, pattern: str = "%d %b %Y, %H:%M %Z") -> str:
    return datetime.fromtimestamp(unix_s, zone).strftime(pattern).removeprefix("0")


def quantity(value: float, unit: str) -> str:
    """Write watts or watt-hours with a prefix and about three digits."""
    if math.isnan(value):
        return "–"
    power = min(int(math.log10(max(abs(value), 1)) // 3), 4)
    scaled = value / 1000**power
    digits = 0 if abs(scaled) >= 100 or not power else 1 if abs(scaled) >= 10 else 2
    return f"{scaled:.{digits}f} {('', 'k', 'M', 'G', 'T')[power]}{unit}"


def percent(share: float) -> str:
    """Round down, so that only all is 100%."""
    return f"{math.floor(share * 1000 + 1e-9) / 10:g}%"


class Shown(NamedTuple):
    """A span of load, the controls that move it, and its bounds as a query."""

    series: Series
    controls: list[Block]
    bounds: dict[str, Any]


def shown(
    store: Store, path: str, span: SpanName, end_s: int | None, group: int | None = None
) -> Shown:
    """Read the span that ends at `end_s`, or else with the newest window."""
    first_s, newest_s = stored_span(store)
    end_s = min(end_s or newest_s, newest_s)
    length_s = longest_span_s(store, end_s - parse_duration_s(span), end_s)
    start_s = end_s - length_s

    def query(at_s: int) -> dict[str, Any]:
        return {"group": group, "span": span, "end": format_time(at_s) if at_s < newest_s else None}

    controls: list[Block] = [tabs(path, "span", _SPANS, query(end_s))]
    if start_s > first_s:
        controls.append(button("‹ Earlier", address(path, **query(start_s))))
    if end_s < newest_s:
        controls.append(button("Later ›", address(path, **query(end_s + length_s))))
        controls.append(button("Newest", address(path, **query(newest_s))))
    bounds = {"start": format_time(max(start_s, 0)), "end": format_time(end_s)}
    return Shown(live_series(store, group, start_s, end_s), controls, bounds)
