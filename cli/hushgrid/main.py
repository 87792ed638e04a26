"""The entry point: the list of commands, and how failures reach the user."""

import importlib
import sys
from typing import Annotated

import typer

from hushgrid.command import Command, with_shared_options
from hushgrid_protocol.errors import InputError

# A name's function is `run` in the module of that name under `hushgrid.commands`.
COMMANDS = (
    *("simulate", "inspect", "loadtest", "bench", "cluster", "classes", "plan", "audit"),
    *("init", "enroll", "revoke", "change", "keygen", "tariff", "token", "backup", "restore"),
    *("meter", "meter status", "fleet", "aggregator", "operator"),
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"hushgrid {version('hushgrid')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Private smart metering: noise at the meter, sums under encryption, exact bills."""


def build_app() -> typer.Typer:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # Rich tracebacks can show local variables.
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for name in COMMANDS:
        run = importlib.import_module(f"hushgrid.commands.{name.replace(' ', '_')}").run
        summary = run.__doc__.partition("\n")[0]
        app.command(name, cls=Command, short_help=summary)(with_shared_options(run))
    app.callback()(_root)
    return app


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:2] == ["meter", "status"]:  # `meter` takes a folder, so it cannot be a group.
        arguments[:2] = ["meter status"]
    try:
        build_app()(arguments, prog_name="hushgrid")
    except InputError as error:
        print(f"hushgrid: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        print(f"hushgrid: {where}{error.strerror or error}", file=sys.stderr)
        sys.exit(2)
