"""The token that opens the API and the dashboard, kept in the operator's folder."""

import re
import secrets
from pathlib import Path

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.storage import write_file

DEFAULT_PORT = 8000


def read_token(folder: Path) -> str:
    path = folder / "token"
    if not path.exists():
        raise InputError(
            f"{path} is missing; name the operator's own folder, after `hushgrid operator` "
            "has started there once"
        )
    token = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    if not re.fullmatch(r"[A-Za-z0-9_-]{32,512}", token):
        raise InputError(
            f"{path} must hold 32 to 512 letters, digits, - and _; "
            "delete it, and the operator makes a new token when it starts"
        )
    return token


def ensure_token(folder: Path) -> str:
    """Return the folder's token, making one if there is none."""
    if not (folder / "token").exists():
        write_file(folder / "token", secrets.token_hex(32).encode() + b"\n")
    return read_token(folder)


def remember_port(folder: Path, port: int) -> None:
    """Leave the dashboard's port where `login_link` finds it."""
    if _port(folder) != port:
        write_file(folder / "dashboard-port", b"%d\n" % port, replace=True)


def _port(folder: Path) -> int:
    try:
        return int((folder / "dashboard-port").read_bytes())
    except (FileNotFoundError, ValueError):
        return DEFAULT_PORT


def login_link(folder: Path, url: str | None = None) -> str:
    """Put the token in the fragment, which a browser sends to no server."""
    url = url or f"http://127.0.0.1:{_port(folder)}"
    if not re.fullmatch(r"https?://[^\s#?]+", url, re.IGNORECASE):
        raise InputError(f"--url is {url!r}; write it like https://grid.example.org")
    return f"{url.rstrip('/')}/#token={read_token(folder)}"
