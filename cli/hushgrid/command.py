"""What every command shares: option groups, `--config`, `HUSHGRID_*` variables and JSON output."""

import dataclasses
import functools
import inspect
import json
import signal
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperOption

from hushgrid_protocol.errors import InputError


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2, ensure_ascii=False, allow_nan=False))


def stop_like_ctrl_c() -> None:
    """Unwind on any request to stop, so that child processes and temporary keys are removed."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))


def _setting_name(text: str) -> str:
    return text.lstrip("-").lower().replace("-", "_").replace(" ", "_")


def _options(command: Any) -> Iterator[tuple[str, TyperOption]]:
    """Yield each option of a command and its subcommands, under its name as a setting."""
    for parameter in command.params:
        if isinstance(parameter, TyperOption):
            yield _setting_name(max(parameter.opts, key=len)), parameter
    for subcommand in getattr(command, "commands", {}).values():
        yield from _options(subcommand)


def _read_config(context: typer.Context, path: Path | None) -> None:
    """Make a TOML file's values the defaults. One file can serve several commands."""
    if path is None:
        return
    from hushgrid_protocol.settings_files import read_settings_file

    values = read_settings_file(path)
    known = dict(_options(context.find_root().command))
    own = dict(_options(context.command))
    defaults = {}
    for key, value in values.items():
        name = _setting_name(key)
        if name not in known:
            raise InputError(f"{path}: no command has a setting called {key!r}")
        if list(map(_setting_name, values)).count(name) > 1:
            raise InputError(f"{path}: {key!r} is set twice")
        if isinstance(value, dict):
            raise InputError(f"{path}: [{key}] is a table; write `{key} = VALUE` instead")
        if name in own:
            # As text, a value meets the same checks as one typed on the command line.
            texts = [str(item) for item in (value if isinstance(value, list) else [value])]
            defaults[str(own[name].name)] = texts if own[name].multiple else ",".join(texts)
    context.default_map = defaults


_Config = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="FILE.toml", help="Take any option from this file.",
        is_eager=True, callback=_read_config,
    ),
]  # fmt: skip


class Command(TyperCommand):
    """A command whose option `--some-name` can also be given as `HUSHGRID_SOME_NAME`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        for name, option in _options(self):
            option.envvar = f"HUSHGRID_{name.upper()}"
            option.show_envvar = False


def with_shared_options(run: Callable[..., None]) -> Callable[..., None]:
    """Add `--config`, and spread each dataclass parameter into one option per field."""

    def keyword(name: str, annotation: Any, default: Any) -> inspect.Parameter:
        kind = inspect.Parameter.KEYWORD_ONLY
        return inspect.Parameter(name, kind, annotation=annotation, default=default)

    groups: dict[str, Any] = {}
    parameters = []
    for name, given in inspect.signature(run).parameters.items():
        if dataclasses.is_dataclass(given.annotation):
            groups[name] = given.annotation
            fields = dataclasses.fields(given.annotation)
            parameters += [keyword(field.name, field.type, field.default) for field in fields]
        else:
            parameters.append(keyword(name, given.annotation, given.default))
    parameters.append(keyword("config", _Config, None))

    @functools.wraps(run)
    def spread(config: object, **values: Any) -> None:
        gathered = {
            name: group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group)})
            for name, group in groups.items()
        }
        run(**values, **gathered)

    spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    spread.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return spread
