"""Runs the HTTP service in a thread beside the operator's core."""

import gc
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from hushgrid_operator.web.token import DEFAULT_PORT
from hushgrid_protocol.errors import InputError


@contextmanager
def serve(app: ASGIApp, host: str = "127.0.0.1", port: int = DEFAULT_PORT) -> Iterator[int]:
    """Serve while inside the block, and give the port. Port 0 picks a free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except (OSError, OverflowError) as error:
        raise InputError(
            f"cannot serve the dashboard on {host}, port {port} ({error}); choose another"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # Connections inherit it.
    config = uvicorn.Config(
        app, lifespan="off", ws="none", log_config=None, log_level="error", access_log=False,
        server_header=False, limit_concurrency=512, timeout_graceful_shutdown=2,
    )  # fmt: skip
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="http", daemon=True)
    with listener:
        bound_port = listener.getsockname()[1]
        gc.freeze()  # Else a view's rows set off 100 ms walks of every imported module.
        thread.start()
        try:
            yield bound_port
        finally:
            server.should_exit = True
            thread.join()
