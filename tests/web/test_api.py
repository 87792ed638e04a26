import csv
import io
import json
import socket
from contextlib import contextmanager
from decimal import Decimal

import httpx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushgrid_operator.store import Store, StoreError, windows
from hushgrid_operator.web import params
from hushgrid_operator.web.app import create_app
from hushgrid_operator.web.server import serve
from hushgrid_operator.web.token import ensure_token, read_token, remember_port
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.units import format_time
from web import sample

TOKEN = "t" * 32
VIEWS = "load completeness silent latency bills tariffs meters clusters privacy api"
STEPS = 60


@contextmanager
def client_of(store, **options):
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with (
        serve(create_app(store, TOKEN, **options), port=0) as port,
        httpx.Client(
            base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False, timeout=60
        ) as client,
    ):
        client.store = store
        yield client


@pytest.fixture(scope="module")
def web(new_location):
    with Store(new_location(), Settings()) as store:
        sample.fill(store, groups=11, steps=STEPS)
        with client_of(store) as client:
            yield client


def get(web, path, **query):
    return web.get(path, params=query).raise_for_status().json()


def everything(web, path, **query):
    page = get(web, path, **query)
    return page["items"] + (
        everything(web, path, **query | {"after": page["next"]}) if page["next"] else []
    )


def table(web, path, **query):
    return list(csv.DictReader(io.StringIO(web.get(path, params=query).raise_for_status().text)))


def documented(web):
    paths = get(web, "/openapi.json")["paths"]
    return {path.format(meter=1, version=1): methods["get"] for path, methods in paths.items()}


def test_only_health_and_the_empty_shell_are_public(web):
    private = [*documented(web), "/openapi.json", *(f"/views/{name}" for name in VIEWS.split())]
    private.remove("/health")
    assert len(private) > 30
    for path in private:
        assert web.get(path).status_code == 200, path
        for wrong in (b"", b"Bearer", b"Bearer \xe9", f"Bearer {TOKEN[1:]}", f"Basic {TOKEN}"):
            assert web.get(path, headers={"Authorization": wrong}).status_code == 401, path
    for path, status in (
        ("/", 200),
        ("/health", 200),
        ("/docs", 404),
        ("/static/..%2fapp.py", 404),
    ):
        answer = web.get(path, headers={"Authorization": ""})
        assert answer.status_code == status
        assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
        assert answer.headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize(
    ("path", "query", "count"),
    [
        ("/api/meters", {"limit": 50}, 550),
        ("/api/groups", {"limit": 4}, 11),
        ("/api/windows", {"limit": 97}, 11 * (STEPS - 2)),
        ("/api/windows", {"limit": 7, "start": format_time(sample.START_S + 57 * 1800)}, 33),
        ("/api/bills", {"limit": 200}, 550),
        ("/api/bills", {"limit": 101, "period": "2026-03-17"}, 550),
        ("/api/bills", {"period": "2026-04-01"}, 0),
        ("/api/clusters/meters", {"limit": 300}, 550),
        ("/api/silent", {"limit": 1}, 2),
    ],
)
def test_pages_give_every_item_once(web, path, query, count):
    items = everything(web, path, **query)
    assert len(items) == len(set(map(json.dumps, items))) == count


def test_load_has_gaps_and_pages_by_time(web, monkeypatch):
    monkeypatch.setattr(params, "MAX_WINDOWS", 25)
    fleet = everything(web, "/api/load", start="2020-01-01")
    group = everything(web, "/api/load", start="2026-03-01T01:00:00+01:00", group=1)

    assert [w["start"] for w in fleet] == [
        format_time(sample.START_S + i * 1800) for i in range(STEPS)
    ]
    assert [i for i, w in enumerate(fleet) if w["estimate_wh"] is None] == [36, 37]
    assert [i for i, w in enumerate(group) if w["energy_wh"] is None] == list(range(30, 38))
    assert (fleet[30]["suppressed_groups"], fleet[30]["withheld_readings"]) == (1, 60)
    true_wh = [550 * sample.home_wh(i % 48 / 2) for i in range(STEPS)]
    pairs = [(w, wh) for w, wh in zip(fleet, true_wh, strict=True) if w["readings"]]
    assert sum(w["low_wh"] < wh < w["high_wh"] for w, wh in pairs) > 0.8 * len(pairs)


def test_a_page_that_ends_in_a_gap_still_shows_it(web):
    start, end = (format_time(sample.START_S + step * 1800) for step in (34, 38))
    items = everything(web, "/api/load", start=start, end=end)
    assert [w["energy_wh"] is None for w in items] == [False, False, True, True]


def test_exports_agree_with_the_api_and_names_stay_text(web):
    bills, [period] = table(web, "/api/bills.csv"), get(web, "/api/periods")
    assert sum(Decimal(bill["amount"]) for bill in bills) == Decimal(period["amount"])
    names = [sample.ODD_NAMES[0], "'=1+1", *sample.ODD_NAMES[2:]]
    for rows in (bills, table(web, "/api/groups.csv"), table(web, "/api/clusters.csv")):
        assert (len(rows), [row["meter"] for row in rows[:4]]) == (550, names)
    assert [row["meter"] for row in table(web, "/api/silent.csv")] == [names[0], "home-000500"]
    stored = windows.stored_windows(web.store)
    released = {(w.group, format_time(w.start_s), w.energy_wh) for w, _ in stored if w.energy_wh}
    rows = table(web, "/api/load.csv")
    assert {(int(r["group"]), r["window_start"], int(r["energy_wh"])) for r in rows} == released
    assert table(web, "/api/load.csv", group=3) == [row for row in rows if row["group"] == "3"]


def test_search_ignores_case_and_has_no_wildcards(web):
    for search, numbers in (("STRASSE", [3]), ("%", [3]), ("_", []), ("' OR 1=1 --", [])):
        assert [m["meter"] for m in everything(web, "/api/meters", search=search)] == numbers


def test_latency_is_that_of_the_stored_releases(web):
    released = [(w, us) for w, us in windows.stored_windows(web.store) if w.status == "released"]
    found = get(web, "/api/latency")
    assert found["windows"] == len(released)
    assert found["latency_ms"]["broker"]["p50"] == 0.5
    assert (
        found["latency_ms"]["total"]["max"] == max(us - w.received_us for w, us in released) / 1000
    )


ODD = [
    "",
    "0",
    "1",
    "-1",
    "\0",
    "9" * 30,
    "1_2",
    "1_2_3",
    "nan",
    "0001-01-01",
    "8999-12-31",
    "1970-01-01",
]


@given(st.data())
def test_no_parameter_breaks_the_service(web, data):
    accepted = {
        f"/views/{name}": "span end after group meter period search" for name in VIEWS.split()
    }
    for path, operation in get(web, "/openapi.json")["paths"].items():
        accepted[path] = " ".join(p["name"] for p in operation["get"].get("parameters", []))
    for path in data.draw(
        st.lists(st.sampled_from([p for p in accepted if accepted[p]]), max_size=4)
    ):
        value = st.sampled_from(ODD) | st.text(max_size=5)
        query = data.draw(
            st.dictionaries(st.sampled_from(accepted[path].split()), value, max_size=2)
        )
        assert web.get(path.format(meter=1, version=9), params=query).status_code in (200, 404, 422)


def test_an_empty_store_and_a_failing_one_answer_plainly(store, monkeypatch):
    with client_of(store, health=lambda: (False, {"problem": "no broker"})) as web:
        for _ in ("without a roster", "with one"):
            for path in [*documented(web), *(f"/views/{name}" for name in VIEWS.split())]:
                assert web.get(path).status_code in ((503,) if path == "/health" else (200, 404))
            store.add_epoch(1, sample.START_S, 1800, sample.members(1))
        assert web.get("/views/load?group=0").status_code == 200
        assert web.get("/health").json() == {"ok": False, "problem": "no broker"}

        def fail(query):
            raise StoreError(5, "disk I/O error", "store")

        monkeypatch.setattr(store, "rows", fail)
        assert web.get("/api/status").json() == {"detail": "the database failed: disk I/O error"}


def test_the_views_warn_when_windows_stop_coming(web, monkeypatch):
    assert "No new window" not in web.get("/views/silent").text
    monkeypatch.setattr(windows, "last_stored_us", lambda store: sample.BEGAN_US - 3601 * 10**6)
    assert "No new window" in web.get("/views/silent").text


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"port {port}"), serve(None, port=port):
            pass


def test_the_token_is_made_once_and_the_command_prints_its_link(tmp_path, hushgrid):
    assert "has started" in hushgrid("token", tmp_path, status=2).stderr
    token = ensure_token(tmp_path)
    remember_port(tmp_path, 9123)
    assert (ensure_token(tmp_path), (tmp_path / "token").stat().st_mode & 0o777) == (token, 0o600)
    assert hushgrid("token", tmp_path).stdout == f"http://127.0.0.1:9123/#token={token}\n"
    (tmp_path / "token").write_text("\n")
    with pytest.raises(InputError, match="delete it"):
        read_token(tmp_path)
