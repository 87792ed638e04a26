"""The look that reports and the dashboard share: blocks of content, and pages made of them."""

from hushgrid_operator.pages.blocks import (
    Badge,
    Block,
    Bullets,
    Cell,
    Code,
    Link,
    Note,
    Row,
    Section,
    Stat,
    Stats,
    Table,
)
from hushgrid_operator.pages.document import render_page, write_page
from hushgrid_operator.pages.figure import Figure

__all__ = [
    "Badge",
    "Block",
    "Bullets",
    "Cell",
    "Code",
    "Figure",
    "Link",
    "Note",
    "Row",
    "Section",
    "Stat",
    "Stats",
    "Table",
    "render_page",
    "write_page",
]
