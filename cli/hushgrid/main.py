"""The entry point: the list of commands, and how failures reach the user."""

import importlib
import importlib.util
import sys

import typer

from hushgrid.command import Command, with_shared_options
from hushgrid_protocol.errors import InputError

# A name's function is `run` in the module of that name under `hushgrid.commands`.
COMMANDS = {
    "Try it": ("simulate", "inspect"),
    "Set up a deployment": ("init", "enroll", "revoke", "change", "keygen", "backup", "restore"),
    "Run a service": ("meter", "fleet", "aggregator", "operator"),
    "Operate": ("meter status", "tariff", "token"),
    "Measure speed": ("loadtest", "bench"),
    "Study privacy": ("cluster", "classes", "plan", "audit"),
}


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Private smart metering: noise at the meter, sums under encryption, exact bills.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,  # Rich tracebacks can show local variables.
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    for names in COMMANDS.values():
        for name in names:
            if importlib.util.find_spec(path := f"hushgrid.commands.{name.replace(' ', '_')}"):
                module = importlib.import_module(path)
                app.command(name, cls=Command)(with_shared_options(module.run))
    app.callback()(lambda: None)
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
