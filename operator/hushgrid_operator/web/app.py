"""The application: what is public, what needs the token, and the headers on every answer."""

import hmac
from collections.abc import Callable, Mapping
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import FileResponse, JSONResponse
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from hushgrid_operator.pages import document
from hushgrid_operator.store import Store, StoreError
from hushgrid_operator.web import api, downloads, views
from hushgrid_protocol.errors import InputError

Health = Callable[[], tuple[bool, Mapping[str, Any]]]

_OWN = document.STATIC.parents[1] / "web" / "static"
_HEADERS = {
    # plotly.js styles its text through attributes, so styles alone may be inline.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; connect-src 'self'; "
    "style-src 'self' 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def _with_headers(app: ASGIApp) -> ASGIApp:
    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        await app(scope, receive, sending)

    return wrapped


def _public(health: Health) -> APIRouter:
    """Health, and the dashboard's empty shell. Neither holds any data."""
    router = APIRouter()
    files = {path.name: path for folder in (_OWN, document.STATIC) for path in folder.iterdir()}
    files["plotly.js"] = document.plotly_script()

    @router.get("/health", responses={503: {"description": "Unhealthy"}})
    async def health_check() -> JSONResponse:
        """Whether the operator can receive and store. It needs no token."""
        ok, details = health()
        return JSONResponse({"ok": ok, **details}, 200 if ok else 503)

    @router.get("/", include_in_schema=False)
    async def shell() -> FileResponse:
        return FileResponse(files["index.html"])

    @router.get("/static/{name}", include_in_schema=False)
    async def static(name: str) -> FileResponse:
        if name not in files:
            raise HTTPException(404)
        kept = {"Cache-Control": "max-age=86400"} if name == "plotly.js" else None
        return FileResponse(files[name], headers=kept)

    return router


def create_app(store: Store, token: str, health: Health = lambda: (True, {})) -> FastAPI:
    """`health` must not block, and anyone who can connect sees the details that it gives."""
    app = FastAPI(
        title="hushgrid operator",
        version=version("hushgrid"),
        description="Energy is in Wh, and times are ISO 8601 in UTC. A list comes in pages: "
        "pass `next` back as `after` until it is null.",
        openapi_url=None,
    )
    app.state.store = store
    bearer = HTTPBearer(auto_error=False, description="`hushgrid token DIR --json` prints it.")

    async def authorise(
        given: Annotated[HTTPAuthorizationCredentials | None, Depends(bearer)],
    ) -> None:
        if not (given and hmac.compare_digest(given.credentials.encode(), token.encode())):
            message = "send `Authorization: Bearer TOKEN`; `hushgrid token DIR --json` prints it"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    private = APIRouter(dependencies=[Depends(authorise)])

    @private.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """The operator's metrics, for Prometheus."""
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    @private.get("/openapi.json", include_in_schema=False)
    def openapi() -> JSONResponse:
        return JSONResponse(app.openapi())

    @app.exception_handler(InputError)
    @app.exception_handler(StoreError)
    async def refuse(_: Request, error: Exception) -> JSONResponse:
        if isinstance(error, StoreError):
            return JSONResponse({"detail": f"the database failed: {error.strerror}"}, 503)
        return JSONResponse({"detail": str(error)}, 422)

    for router in (api.router, downloads.router, *views.ROUTERS):
        private.include_router(router)
    app.include_router(private)
    app.include_router(_public(health))
    app.add_middleware(_with_headers)
    return app
