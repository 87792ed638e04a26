"""The privacy ledger, and the API's own description."""

import functools
import gc

from fastapi import BackgroundTasks, Request, Response
from fastapi.responses import HTMLResponse

from hushgrid_operator.ledger import tables
from hushgrid_operator.pages import Bullets, Code, Row, Section, Stat, Stats, Table
from hushgrid_operator.store import Store, roster, windows
from hushgrid_operator.web import summaries
from hushgrid_operator.web.params import Stored
from hushgrid_operator.web.views import parts
from hushgrid_operator.web.views.parts import tabs, toolbar, view
from hushgrid_protocol.profile import Share
from hushgrid_protocol.units import format_duration

router = parts.new_router()

_SHARES = {"none": "Load and bills", "profile": "With a profile", "label": "With a label"}


@functools.lru_cache(maxsize=1)
def _load_accountant(store: Store) -> None:
    summaries.privacy(store, "", "none")
    gc.freeze()  # As in `serve`, for the modules that this imported.


@router.get("/login")
def login(store: Stored, afterwards: BackgroundTasks) -> Response:
    """Confirm the token, then load the ledger's accountant, which takes a second to import."""
    afterwards.add_task(_load_accountant, store)
    return Response(status_code=204)


@router.get("/privacy")
def privacy(store: Stored, privacy_class: str = "", share: Share = "none") -> HTMLResponse:
    settings, epoch = store.settings, windows.current_epoch(store)
    ledger = summaries.privacy(store, privacy_class, share)
    query = {"privacy_class": privacy_class, "share": share}
    sizes = roster.class_sizes(store, epoch.number) if epoch else {}
    classes = {
        name: f"{name or 'default'} ({sizes.get(name, 0):,})" for name in ("", *settings.classes)
    }
    noise = settings.noise_of(privacy_class)
    epsilon = None if noise.mechanism == "none" else float(noise.epsilon)
    stats = [
        Stat("Homes in a sum, α", settings.alpha, "at least"),
        Stat("Window, σ", format_duration(epoch.sigma_s if epoch else settings.sigma_s)),
        Stat("Noise, ε", epsilon, f"per {noise.sensitivity_w / 1000:g} kW over one reading"),
        Stat("Privacy level", ledger["level"], "on Zhang's scale; III is best"),
    ]
    who, *costs = (Section(t.title, [Table(t.columns, t.rows, t.caption)]) for t in tables(ledger))
    return view(
        "Privacy ledger",
        "What is hidden, from whom, and over how long.",
        toolbar(
            tabs("#privacy", "share", _SHARES, query),
            tabs("#privacy", "privacy_class", classes, query) if settings.classes else None,
        ),
        Stats(stats),
        who,
        Row(costs),
        Section("Limits", [Bullets(ledger["notes"])]),
    )


@router.get("/api")
def api(request: Request) -> HTMLResponse:
    described = request.app.openapi()
    rows = [
        [path, get["description"], ", ".join(p["name"] for p in get.get("parameters", []))]
        for path, methods in described["paths"].items()
        for get in methods.values()
    ]
    example = (
        'curl -H "Authorization: Bearer $(cat OPERATOR_FOLDER/token)" \\\n'
        f"  {request.base_url}api/load"
    )
    export = parts.download("../openapi.json", saved_as="openapi.json")
    return view(
        "API",
        described["info"]["description"].replace("`", ""),
        Section("Calling it", [Code(example), toolbar(export)]),
        Section("Endpoints", [Table(["GET", "Gives", "Parameters"], rows)]),
    )
