"""Chromium uses each view of a real deployment: fleet, Mosquitto, aggregator and operator."""

import csv
import io
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from decimal import Decimal

import httpx
import pytest

from hushgrid.embedded_broker import free_port
from hushgrid_operator.web.token import ensure_token
from hushgrid_protocol.units import format_time
from web.browsing import click, downloaded, drawn
from web.sample import START_S, home_wh

NAMES = ["<script>hit=1</script>", "=1+1", *(f"home {i}" for i in range(21)), "unplugged"]


def wait_for_bills(port, token):
    headers, deadline = {"Authorization": f"Bearer {token}"}, time.monotonic() + 300
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as web:
        while time.monotonic() < deadline:
            with suppress(httpx.ConnectError):
                periods = web.get("/api/periods", headers=headers).json()
                later = web.get("/api/windows?start=2026-03-02T03:00", headers=headers).json()
                if later["items"] and periods and periods[-1]["bills"] == len(NAMES):
                    return
            time.sleep(0.3)
    pytest.fail("no bills came")


@pytest.fixture
def link(hushgrid, mosquitto, tmp_path):
    """Run 24 homes from a Sunday into the next week. One is unplugged on the first day."""
    site, port, readings = tmp_path / "site", free_port(), tmp_path / "readings.csv"
    lines = [
        f"{name},{format_time(START_S + i * 900)},{home_wh(i % 96 / 4, 10 + n % 2 * 9) / 2000:.3f}"
        for n, name in enumerate(NAMES)
        for i in range(48 if name == "unplugged" else 14 * 96)
    ]
    readings.write_text("\n".join(["meter,interval_start,import_kwh", *lines]))
    (tmp_path / "meters.csv").write_text("\n".join(["meter", *NAMES]))
    options = "--alpha 10 --key-bits 2048 --billing-period week --speed 40000 --start 2026-03-01"
    hushgrid("init", site, *options.split())
    hushgrid("enroll", site, tmp_path / "meters.csv")
    token = ensure_token(site / "operator")
    roles = ["aggregator"], ["operator", "--listen", str(port)], ["fleet", readings]
    with ExitStack() as stack:
        for role, *more in roles:
            command = [sys.executable, "-m", "hushgrid", role, site / role, *more]
            process = stack.enter_context(subprocess.Popen([*command, "--broker", mosquitto.url]))
            stack.callback(process.terminate)
        wait_for_bills(port, token)
        process.terminate()  # The fleet leads the clock, so time now stands still.
        process.wait()
        yield hushgrid("token", site / "operator").stdout.strip()


def cells(page):
    return page.locator("td").all_text_contents()


def rows(page, name):
    return list(csv.DictReader(io.StringIO(downloaded(page, name))))


def stat(page, label):
    return page.locator(f".stats dt:text-is('{label}') + dd").inner_text()


def test_a_person_logs_in_and_uses_each_view(link, page):
    page.goto(link)
    page.get_by_text("24 meters in 2 groups").wait_for()
    click(page, "Day")
    assert sum(kw is not None for kw in drawn(page, "Estimate")) == 48 + 2  # And the two edges.
    assert len({row["window_start"] for row in rows(page, "load.csv")}) == 48
    click(page, "Group 1")
    assert stat(page, "Suppressed") == "0"

    click(page, "Completeness")
    assert int(cells(page)[2].replace(",", "")) > 23 * 96
    click(page, "Silent")
    # The stop of the whole fleet may have been noticed too, but those meters were heard later.
    early = [row for row in rows(page, "silent.csv") if row["last_heard"] < "2026-03-01T13"]
    assert [row["meter"] for row in early] == ["unplugged"]
    assert "1 Mar 2026, 12:00 UTC" in cells(page)
    click(page, "Latency")
    assert min(drawn(page, "Median")) > 0

    click(page, "Bills")
    click(page, "Week of 23 Feb 2026")
    bills = rows(page, "bills.csv")
    assert {bill["meter"] for bill in bills} == {NAMES[0], "'=1+1", *NAMES[2:]}
    assert stat(page, "Billed") == f"{sum(Decimal(bill['amount']) for bill in bills):,} GBP"
    click(page, NAMES[0])
    click(page, "1 Mar 2026 to 1 Mar 2026")
    assert page.locator("main h1").inner_text() == f"Bill for {NAMES[0]}"
    assert "standing" in cells(page)
    click(page, "Tariffs")
    assert '"currency":"GBP"' in downloaded(page, "tariff-1.json")

    click(page, "Meters")
    assert set(NAMES) < set(cells(page))
    click(page, "Clusters")
    page.get_by_role("link", name="=1+1").wait_for()
    assert len(rows(page, "clusters.csv")) == len(NAMES) - 1
    click(page, "Privacy")
    click(page, "With a profile")
    assert {"profile", "microwave"} < set(cells(page))
    click(page, "API")
    assert '"/api/bills"' in downloaded(page, "openapi.json")
    assert page.evaluate("window.hit") is None
