"""A whole page in one file, which opens offline and can load nothing."""

import base64
import functools
import hashlib
import importlib.util
from collections.abc import Sequence
from pathlib import Path

from markupsafe import Markup

from hushgrid_operator.pages.blocks import Block, render, tag

STATIC = Path(__file__).parent / "static"

_PAGE = Markup("""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data: blob:; \
style-src 'unsafe-inline'; script-src {hashes}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title><link rel="icon" href="data:,"><style>{style}</style></head>
<body><header class="bar"><span class="brand">hushgrid</span>
<button id="theme" aria-label="Switch between light and dark">◐</button></header>
<main><h1>{title}</h1>{lead}{body}</main>{scripts}</body></html>
""")


def plotly_script() -> Path:
    """Find plotly.js in the installed package, without the cost of importing that."""
    spec = importlib.util.find_spec("plotly")
    assert spec and spec.origin
    return Path(spec.origin).parent / "package_data" / "plotly.min.js"


@functools.cache
def _inline(path: Path) -> tuple[Markup, str]:
    """Return a script's element, and the hash by which the page's policy lets it run."""
    source = path.read_text(encoding="utf-8")
    digest = base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
    return tag("script", Markup(source)), f"'sha256-{digest}'"


def render_page(title: str, blocks: Sequence[Block], lead: str = "") -> str:
    """Return the page's HTML. `lead` is a line under the title."""
    body = render(blocks)
    plotly = [plotly_script()] if 'class="plot"' in body else []
    scripts, hashes = zip(*map(_inline, [*plotly, STATIC / "page.js"]), strict=True)
    return str(
        _PAGE.format(
            title=title,
            lead=tag("p", lead, class_="lead") if lead else "",
            body=body,
            style=Markup((STATIC / "page.css").read_text(encoding="utf-8")),
            scripts=Markup().join(scripts),
            hashes=" ".join(hashes),
        )
    )


def write_page(path: Path, title: str, blocks: Sequence[Block], lead: str = "") -> None:
    # A file name that is not UTF-8 may be quoted in the page, and must not lose it.
    path.write_text(render_page(title, blocks, lead), encoding="utf-8", errors="replace")
