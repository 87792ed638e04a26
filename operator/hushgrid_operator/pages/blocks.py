"""The pieces of a page. Every string given to one is shown as text, never read as HTML."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, Protocol

from markupsafe import Markup

Tone = Literal["plain", "good", "warn", "bad"]

_QUANTITY = re.compile(r"[-−+<>≤≥±~]? ?\d[\d,.]*(e[-+]?\d+)? ?[^\s\d]{0,4}")


class Html(Protocol):
    def __html__(self) -> str: ...


Block = Html | str
"""A plain string is a paragraph."""

Cell = Html | str | int | float | None


def tag(name: str, /, *content: object, **attributes: object) -> Markup:
    """Write an element, escaping its content and attributes. `data_x` becomes `data-x`."""
    pairs = Markup().join(
        Markup(' {}="{}"').format(key.rstrip("_").replace("_", "-"), value)
        for key, value in attributes.items()
        if value is not None
    )
    inside = Markup().join(content)  # type: ignore[arg-type]
    return Markup("<{0}{1}>" if name == "input" else "<{0}{1}>{2}</{0}>").format(
        name, pairs, inside
    )


def render(blocks: Iterable[Block]) -> Markup:
    return Markup().join(
        block if hasattr(block, "__html__") else tag("p", block) for block in blocks
    )


def _shown(cell: Cell) -> Html | str:
    """Write a number with separators and about three digits, and a missing value as a dash."""
    if isinstance(cell, bool):
        return "yes" if cell else "no"
    if isinstance(cell, Integral):
        return f"{cell:,}"
    if isinstance(cell, Real):
        value = float(cell)
        if math.isinf(value):
            return "∞" if value > 0 else "−∞"
        return "–" if math.isnan(value) else format(value, ",.0f" if abs(value) >= 100 else ".3g")
    return "–" if cell is None else cell  # type: ignore[return-value]


@dataclass(frozen=True)
class Link:
    """`target` is ours, such as `load.csv` or `#bills`: never a user's text."""

    text: str
    target: str

    def __html__(self) -> str:
        return tag("a", self.text, href=self.target)


@dataclass(frozen=True)
class Badge:
    text: str
    tone: Tone = "plain"

    def __html__(self) -> str:
        return tag("span", self.text, class_=f"badge {self.tone}")


@dataclass(frozen=True)
class Note:
    """A verdict or warning that stands out from the text."""

    text: str
    tone: Tone = "plain"

    def __html__(self) -> str:
        return tag("p", self.text, class_=f"note {self.tone}")


@dataclass(frozen=True)
class Code:
    text: str

    def __html__(self) -> str:
        return tag("pre", self.text)


@dataclass(frozen=True)
class Bullets:
    items: Sequence[Block]

    def __html__(self) -> str:
        return tag("ul", *(tag("li", item) for item in self.items))


@dataclass(frozen=True)
class Stat:
    label: str
    value: Cell
    hint: str = ""
    tone: Tone = "plain"

    def __html__(self) -> str:
        parts = tag("dt", self.label), tag("dd", _shown(self.value))
        return tag("div", *parts, tag("dd", self.hint, class_="hint"), class_=self.tone)


@dataclass(frozen=True)
class Stats:
    """A row of headline figures."""

    items: Sequence[Stat]

    def __html__(self) -> str:
        return tag("dl", *self.items, class_="stats")


@dataclass(frozen=True)
class Table:
    """A column of numbers, or of short quantities such as `12.5 ms`, is aligned right."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    caption: str = ""

    def __html__(self) -> str:
        rows = [[_shown(cell) for cell in row] for row in self.rows]
        kinds = [
            "number" if i and all(_is_quantity(row[i]) for row in rows) else None
            for i in range(len(self.columns))
        ]

        def line(name: str, cells: Iterable[object]) -> Markup:
            pairs = zip(cells, kinds, strict=True)
            return tag("tr", *(tag(name, cell, class_=kind) for cell, kind in pairs))

        head = tag("thead", line("th", self.columns))
        table = tag("table", head, tag("tbody", *(line("td", row) for row in rows)))
        return captioned(tag("div", table, class_="scroll", tabindex=0), self.caption)


def _is_quantity(cell: object) -> bool:
    return isinstance(cell, str) and (cell in "–∞" or _QUANTITY.fullmatch(cell) is not None)


def captioned(content: Markup, caption: str, title: str = "") -> Markup:
    above = tag("h3", title) if title else ""
    return tag("figure", above, content, tag("figcaption", caption) if caption else "")


@dataclass(frozen=True)
class Row:
    """Blocks side by side, or stacked on a narrow screen."""

    blocks: Sequence[Block]

    def __html__(self) -> str:
        return tag("div", render(self.blocks), class_="row")


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]

    def __html__(self) -> str:
        return tag("section", tag("h2", self.title), render(self.blocks))
