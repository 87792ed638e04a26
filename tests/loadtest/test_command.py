"""`hushgrid loadtest` with real processes and brokers."""

import json
import os
import signal
import subprocess
import sys
import time
from functools import partial
from unittest import mock

import psutil
import pytest

from brokers import Mosquitto
from hushgrid.commands.loadtest import LoadOptions, TargetOptions
from hushgrid.deployment_options import BrokerOptions
from hushgrid.loadtest import processes, rig, stock
from hushgrid.loadtest.processes import Processes
from hushgrid.loadtest.report import describe, write_report
from hushgrid.loadtest.study import load_test
from hushgrid.provisioning.enrolment import Candidate, enroll, simulated_candidates
from hushgrid.provisioning.site import Site
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.tariffs import DEFAULT_TARIFF

SMALL = ["--meters", "200", "--key-bits", "2048"]


@pytest.fixture(autouse=True)
def small_stock(monkeypatch):
    monkeypatch.setattr(stock, "STOCK_SIZE", 600)


def make_site(path, speed=0):
    site = Site(path)
    site.create(Settings(key_bits=2048), DEFAULT_TARIFF, speed=speed)
    enroll(site, simulated_candidates(0, 100))
    return site


def run(target, broker=None, progress=lambda *_: None, **load):
    plan = LoadOptions(**load).plan()
    return load_test(plan, TargetOptions(**target).target(), BrokerOptions(broker), progress)


def balanced(sent):
    return {"sent": sent, "released": sent, "late": 0, "suppressed": 0, "rejected": 0, "pending": 0}


@pytest.fixture(scope="module")
def running(tmp_path_factory, program):
    """Runs load tests against one deployment of 100 meters, with σ = 2τ."""
    folder = tmp_path_factory.mktemp("running")
    site = make_site(folder / "site")
    with Mosquitto(program("mosquitto"), folder) as broker, Processes(folder) as servers:
        servers.start_servers(site, {"HUSHGRID_BROKER": broker.url})
        while not (site.operator.path / "token").exists():
            servers.check()
            time.sleep(0.1)
        yield lambda **load: run({"deployment": site.path}, broker.url, **load)


def test_a_lossy_sharded_run_balances_and_fails_on_its_threshold(hushgrid, program, tmp_path):
    program("mosquitto")
    options = "--rate 400 --duration 1s --order random --loss 0.02 --shards 2 --connections 5"
    settings = os.environ | {"HUSHGRID_SHARD": "7/9", "HUSHGRID_MAX_P99_MS": "1"}

    done = hushgrid(
        "loadtest", *SMALL, *options.split(), "--json", "--out", tmp_path, status=1, env=settings
    )

    result = json.loads(done.stdout)
    assert result["readings"] == balanced(400)
    assert result["totals"] == {"expected": 8, "checked": 8, "wrong": 0}
    assert list(result["latency_ms"]) == ["p50", "p99", "p999", "max"]
    assert result["aggregator"]["peak_rss_mb"] > 50
    assert set(result["processes"]) == {
        "generator", "broker", "operator", "aggregator 0", "aggregator 1",
    }  # fmt: skip
    assert len(result["failures"]) == 1
    assert "above --max-p99-ms 1" in done.stderr
    assert "beforehand" in (tmp_path / "loadtest.html").read_text()


def test_without_mosquitto_it_uses_amqtt_and_says_so(monkeypatch):
    monkeypatch.setattr(processes.shutil, "which", lambda *_, **__: None)
    before = psutil.Process().children()

    summary, _ = run({"meters": 100, "key_bits": 2048}, shape="burst")

    assert (summary["readings"], summary["failures"]) == (balanced(100), [])
    assert "Mosquitto is not installed" in describe(summary)
    assert psutil.Process().children() == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_no_process_or_folder(tmp_path, number):
    command = [sys.executable, "-m", "hushgrid", "loadtest", *SMALL, "--out", tmp_path / "out"]
    settings = os.environ | {"TMPDIR": str(tmp_path)}
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # Background jobs ignore it.
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=settings, preexec_fn=heed
    ) as test:
        next(line for line in test.stderr if line.startswith("Encrypting"))
        children = psutil.Process(test.pid).children(recursive=True)
        test.send_signal(number)

        assert "Traceback" not in test.stderr.read()
    assert len(children) == 3
    assert not any(child.is_running() for child in children)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_a_catch_up_packs_the_outage_into_one_frame_a_meter(running):
    summary, _ = running(shape="catch-up", outage="4h")

    assert (summary["frames"]["sent"], summary["readings"]) == (100, balanced(1600))
    assert summary["totals"] == {"expected": 16, "checked": 16, "wrong": 0}
    assert {"aggregator", "operator"} < summary["processes"].keys()


def test_a_stalled_aggregator_shows_in_the_latency_of_frames_due_meanwhile(running):
    [aggregator] = [p for p in psutil.Process().children() if "aggregator" in p.cmdline()]
    beats = []

    def stall(stage, share):
        if stage.startswith("Sending"):
            beats.append(share)
            aggregator.suspend() if len(beats) <= 12 else aggregator.resume()

    summary, _ = running(rate=1000, duration="1s", progress=stall)

    assert summary["latency_ms"]["p50"] > 500
    assert summary["stages_ms"]["delivery"]["max"] > 800
    assert summary["readings"] == balanced(1000)


def test_a_total_that_is_off_by_one_fails_the_test(running):
    def miscounting(store, epoch, schedule, values_wh, sending):
        values_wh[0, 0] += 1
        return check_totals(store, epoch, schedule, values_wh, sending)

    check_totals = rig.check_totals
    with mock.patch.object(rig, "check_totals", miscounting):
        summary, _ = running(shape="burst")

    assert summary["failures"] == ["1 stored totals differ from the sums of the plaintexts"]


def test_a_ramp_that_sustains_nothing_fails(running, tmp_path):
    summary, outcome = running(shape="ramp", rate=400, duration="1s", max_p99_ms=1)
    write_report(tmp_path / "page.html", summary, outcome)

    assert [step["offered_rate"] for step in summary["steps"]] == [400, 200, 100]
    assert summary["highest_rate"] is None
    assert "no rate that was tried" in (tmp_path / "page.html").read_text()


def test_readings_beyond_the_deployments_lateness_are_refused(running):
    with pytest.raises(InputError, match="max-lateness"):
        running(shape="catch-up", outage="4d")


@pytest.mark.parametrize("kind", ["wall clock", "outside its simulated", "has run", "not a deploy"])
def test_only_a_deployment_of_unused_simulated_meters_is_sent_anything(tmp_path, kind):
    site = make_site(tmp_path, None if kind == "wall clock" else 0)
    if kind == "outside its simulated":
        enroll(site, [Candidate("real")], standalone=True)
    if kind == "has run":
        site.fleet.outbox_file.touch()

    with pytest.raises(InputError, match=kind):
        run({"deployment": site.fleet.path if kind == "not a deploy" else site.path})


@pytest.mark.parametrize(
    ("target", "load", "cause"),
    [
        ({}, {"rate": float("nan")}, "--rate is nan"),
        ({}, {"rate": 1e7, "duration": "9h"}, "can spare"),
        ({"meters": 39}, {}, "fewer than α"),
        ({"sigma": "20min"}, {}, "not a multiple"),
        ({"database": "elsewhere.sqlite"}, {}, "give both or neither"),
        ({"deployment": "site", "meters": 5}, {}, "leave out --meters"),
    ],
)
def test_an_impossible_test_is_refused_before_any_work(target, load, cause):
    with pytest.raises(InputError, match=cause):
        run(target, progress=pytest.fail, **load)


def test_a_loss_above_half_is_refused(hushgrid):
    assert "--loss" in hushgrid("loadtest", "--loss", 0.9, status=2).stderr
