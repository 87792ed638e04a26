"""`hushgrid token`."""

from pathlib import Path
from typing import Annotated

import typer

from hushgrid.command import print_json
from hushgrid.options import Json


def run(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The operator's folder.")],
    url: Annotated[
        str | None,
        typer.Option(
            "--url",
            metavar="URL",
            help="Where your browser reaches the operator. [default: its port on 127.0.0.1]",
        ),
    ] = None,
    json: Json = False,
) -> None:
    """Print a link that logs in to the operator's dashboard."""
    from hushgrid_operator.web.token import login_link, read_token

    link = login_link(folder, url)
    if json:
        print_json({"link": link, "token": read_token(folder)})
    else:
        print(link)
