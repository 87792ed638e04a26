"""A file of P1 telegrams, and the commands that the guide gives for one.

HUSHGRID_TEST_METER_PYTHON names another interpreter for the meter, such as an emulated arm64 one.
"""

import json
import os
import shlex
import subprocess
import sys
from contextlib import ExitStack, suppress

import httpx
import pytest

from hushgrid.embedded_broker import free_port
from hushgrid_meter.core import Meters
from hushgrid_meter.folder import MeterFolder
from hushgrid_meter.sources.live.capture import Capture
from hushgrid_meter.sources.telegrams import CENTRAL_EUROPE
from hushgrid_operator.store import exports
from hushgrid_operator.web.token import ensure_token
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import DAY_S, parse_time_s
from meter_rig import HUSHGRID, eventually, lone_meter, running, telegram
from world import HOUR, START, Party, World


def write(path, start_s, quarters):
    """The home uses 100 Wh each quarter of an hour."""
    path.write_bytes(b"".join(telegram(start_s + q * 900, 50 + q / 10) for q in quarters))
    return path


def test_a_capture_from_the_past_reaches_the_dashboard(hushgrid, mosquitto, tmp_path):
    python = shlex.split(os.environ.get("HUSHGRID_TEST_METER_PYTHON", "")) or [sys.executable]
    if machine := os.environ.get("HUSHGRID_TEST_METER_MACHINE"):
        asked = subprocess.check_output([*python, "-c", "import os; print(os.uname().machine)"])
        assert asked.decode().strip() == machine
    quarters = [*range(20), *range(23, 49)]
    capture = write(tmp_path / "p1.txt", parse_time_s("2024-03-01T06:00"), quarters)
    site, port, log = tmp_path / "demo", free_port(), tmp_path / "log"
    hushgrid("init", site, *shlex.split("--meters 9 --alpha 10 --speed 0 --start 2024-03-01"))
    hushgrid("enroll", site, "--name", "home")
    token, broker = ensure_token(site / "operator"), ["--broker", mosquitto.url]
    with ExitStack() as stack:

        def start(command, role, folder, *more):
            return stack.enter_context(
                running([*command, role, site / folder, *broker, *more], log)
            )

        meter = start([*python, "-m", "hushgrid"], "meter", "meter-10", "--source", capture)
        eventually(lambda: "connected" in log.read_text() or meter.poll() is not None, 600)
        start(HUSHGRID, "aggregator", "aggregator")
        start(HUSHGRID, "operator", "operator", "--listen", port)
        start(HUSHGRID, "fleet", "fleet", "--days", 2)
        assert meter.wait(300) == 0, log.read_text()

        def get(path):
            with suppress(httpx.ConnectError):
                headers = {"Authorization": f"Bearer {token}"}
                url = f"http://127.0.0.1:{port}{path}"
                return httpx.get(url, headers=headers, trust_env=False, timeout=60).json()["items"]
            return []

        eventually(lambda: len(get("/api/bills")) == 10)
        [bill] = [bill for bill in get("/api/bills") if bill["name"] == "home"]
        windows = eventually(lambda: len(w := get("/api/windows?limit=200")) == 96 and w)
    assert bill["import_wh"] == 4_800
    # All ten homes are needed, so these are the windows that the capture covers without a gap.
    released = [window for window in windows if window["status"] == "released"]
    assert len(released) == 24 - 3
    found = json.loads(hushgrid("meter", "status", site / "meter-10", "--json").stdout)
    assert (found["sent"]["load"], found["sent"]["billing"]) == (44, 1)
    assert len(found["left_the_house"]) == 45


@pytest.mark.parametrize(
    "quarters", [[0, 1, 9999, 2, 3, 4], [0, 1, -9999, 2, 3, 4], [*range(5), 999]]
)
def test_a_stray_stamp_costs_nothing(tmp_path, quarters):
    (path := tmp_path / "p1.txt").write_bytes(
        b"".join(telegram(START + q * 900, 50 + (q % 5) / 10) for q in quarters).rstrip()
    )
    capture = Capture(path, 900, CENTRAL_EUROPE)
    assert capture.spans_s.tolist() == [[START, START + HOUR]]
    assert capture.read(START, START + HOUR, 900).import_wh.tolist() == [[100] * 4]


@pytest.mark.parametrize(
    ("start_s", "quarters", "cause"),
    [
        (START, [0], "at least two"),
        (START + 15_000 * DAY_S, [0, 1], "future"),
        (START - 500 * DAY_S, [0, 1, 40_000, 40_001], "over a year"),
    ],
)
def test_an_unusable_capture_is_refused(tmp_path, start_s, quarters, cause):
    with pytest.raises(InputError, match=cause):
        Capture(write(tmp_path / "p1.txt", start_s, quarters), 900, CENTRAL_EUROPE)


def test_a_longer_capture_opens_the_account_again_and_bills_each_interval_once(tmp_path):
    with World(tmp_path, 1, interval_s=900) as world:
        folder, path = lone_meter(world), tmp_path / "p1.txt"
        write(path, START + 9 * HOUR, range(41))
        party = world.parties["home"] = Party(
            lambda: Meters(MeterFolder(folder), Capture(path, 900, CENTRAL_EUROPE))
        )
        world.run_until(START + DAY_S)
        write(path, START + 9 * HOUR, range(91))
        party.restart()
        world.run_until(START + 2 * DAY_S)
        assert [bill[3] for bill in exports.bills_table(world.store)[1]] == [4_000, 5_000]
        assert len(world.noisy_readings()) == 90
