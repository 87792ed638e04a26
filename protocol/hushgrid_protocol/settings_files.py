"""The small TOML files that people edit: options, a privacy floor and privacy classes."""

import tomllib
from pathlib import Path
from typing import Any

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.tables import read_limited

MAX_SETTINGS_BYTES = 1 << 20


def read_settings_file(path: Path) -> dict[str, Any]:
    data = read_limited(path, MAX_SETTINGS_BYTES)
    try:
        return tomllib.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}") from None
