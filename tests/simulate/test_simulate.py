"""`hushgrid simulate` as a user runs it, against sums and bills worked out from the input file."""

import csv
import gzip
import json
import signal
import subprocess
import sys
from collections import defaultdict
from datetime import UTC, datetime
from fractions import Fraction
from itertools import accumulate

import numpy as np
import psutil
import pytest
from scipy import stats

import billing_oracle
from hushgrid.embedded_broker import free_port

STEP_S = 900
START_S = 1_729_893_600  # Saturday 2024-10-26 00:00 in Zurich. The next day has 25 hours.
QUICK = "--key-bits", 2048, "--timezone", "Europe/Zurich", "--billing-period", "week"
EXACT = "--mechanism", "none", "--allow-weak-privacy"


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def seconds(text):
    return int(datetime.fromisoformat(text).timestamp())


@pytest.fixture(scope="module")
def homes(tmp_path_factory):
    """Made-up readings of 26 homes over three days, with export, and a gap in one of them."""
    rng = np.random.default_rng(7)
    names = ["=1+1", "<script>alert(1)</script>", *(f"home {n}" for n in range(24))]
    readings = {
        name: {
            START_S + i * STEP_S: (int(rng.integers(900)), int(rng.integers(400)) * (row % 5 == 0))
            for i in range(292)
            if not (row == 3 and 41 <= i < 60)
        }
        for row, name in enumerate(names)
    }
    path = tmp_path_factory.mktemp("homes") / "homes.csv"
    lines = [
        f"{name},{datetime.fromtimestamp(t, UTC).isoformat()},{used / 1000},{sold / 1000}"
        for name, own in readings.items()
        for t, (used, sold) in own.items()
    ]
    path.write_text("\n".join(["meter,interval_start,import_kwh,export_kwh", *lines]))
    return path, readings


def errors_wh(out, readings, sigma_s=1800):
    """Return each row of load.csv with its difference from the plaintext sum."""
    members = defaultdict(list)
    for row in table(out / "groups.csv"):
        members[row["group"]].append(readings[row["meter"].removeprefix("'")])
    rows = table(out / "load.csv")
    for row in rows:
        times = range(seconds(row["window_start"]), seconds(row["window_start"]) + sigma_s, STEP_S)
        own = [home[t] for home in members[row["group"]] for t in times if t in home]
        assert int(row["readings"]) == len(own)
        row["error"] = int(row["energy_wh"]) - sum(used - sold for used, sold in own)
    assert len({(row["group"], row["window_start"]) for row in rows}) == len(rows)
    return rows


def check_bills(out, readings, period="week"):
    bills = defaultdict(list)
    for row in table(out / "bills.csv"):
        bills[row.pop("meter").removeprefix("'")].append(row)
    assert bills == {
        name: billing_oracle.bills(own, zone="Europe/Zurich", period=period)
        for name, own in readings.items()
    }


@pytest.mark.parametrize("network", ["embedded", "lossy", "mosquitto", "lossy mosquitto"])
def test_without_noise_sums_and_bills_equal_the_plaintext(
    hushgrid, homes, tmp_path, request, network
):
    path, readings = homes
    options = ["--loss", 0.05] * ("lossy" in network)
    if "mosquitto" in network:
        options += ["--broker", request.getfixturevalue("mosquitto").url]

    done = hushgrid(
        "simulate",
        path,
        *QUICK,
        *EXACT,
        "--alpha",
        10,
        *options,
        "--out",
        tmp_path,
        "--verify",
        "--json",
    )

    summary, sent = json.loads(done.stdout), sum(map(len, readings.values()))
    assert summary == json.loads((tmp_path / "summary.json").read_text())
    assert summary["readings"] == dict.fromkeys(summary["readings"], 0) | {
        "sent": sent,
        "released": sent,
    }
    assert summary["verified_releases"] == 32
    assert summary["traffic"]["resent"] > 0 or "lossy" not in network
    rows = errors_wh(tmp_path, readings)
    assert (len(rows), {row["error"] for row in rows}) == (2 * 146, {0})
    check_bills(tmp_path, readings)
    assert len(table(tmp_path / "clusters.csv")) == len(readings)
    assert "<script>alert" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    "noise", [("--loss", 0.05), ("--mechanism", "gaussian"), ("--trust", "distributed")]
)
def test_with_noise_errors_have_the_stated_spread_and_bills_stay_exact(
    hushgrid, homes, tmp_path, noise
):
    """The two statistical checks together fail by chance about once in a million runs."""
    path, readings = homes

    hushgrid("simulate", path, *QUICK, "--alpha", 10, *noise, "--out", tmp_path)

    z = np.array(
        [row["error"] / float(row["noise_sd_wh"]) for row in errors_wh(tmp_path, readings)]
    )
    assert abs(z.mean()) < stats.norm.isf(1e-7) / np.sqrt(len(z))
    assert 0.72 < z.std() < 1.32
    check_bills(tmp_path, readings)


def test_energy_in_a_partly_read_interval_is_billed_but_is_no_reading(hushgrid, tmp_path):
    stamps = (datetime.fromtimestamp(START_S + 300 * i, UTC) for i in range(288) if i != 100)
    lines = ["meter,interval_start,import_kwh", *(f"a,{t.isoformat()},0.1" for t in stamps)]
    (tmp_path / "a.csv").write_text("\n".join(lines))

    done = hushgrid("simulate", tmp_path / "a.csv", *QUICK, "--out", tmp_path, "--json")

    assert json.loads(done.stdout)["readings"]["sent"] == 95
    assert [bill["import_wh"] for bill in table(tmp_path / "bills.csv")] == ["28700"]


def test_daily_readings_are_billed_at_a_flat_rate_unless_a_tariff_is_given(hushgrid, tmp_path):
    lines = ["meter,interval_start,import_kwh", *(f"a,2026-03-0{d}T00:00Z,10" for d in (2, 3, 4))]
    (tmp_path / "a.csv").write_text("\n".join(lines))

    hushgrid("simulate", tmp_path / "a.csv", "--key-bits", 2048, "--out", tmp_path)

    assert [bill["amount"] for bill in table(tmp_path / "bills.csv")] == ["7.50"]


def test_real_homes_give_their_plaintext_sums(hushgrid, real_data, tmp_path):
    path = real_data / "households" / "swiss_15min_kwh.csv.gz"
    with gzip.open(path, "rt") as file:
        rows = [row for row, _ in zip(csv.DictReader(file), range(96), strict=False)]
    starts_s = [seconds(row["interval_start"]) for row in rows]
    readings = {}
    for name in list(rows[0])[1:61]:  # Fractions of a Wh carry over: it is totals that are rounded.
        wh = [Fraction(row[name]) * 1000 for row in rows]
        totals = (accumulate(max(sign * one, 0) for one in wh) for sign in (1, -1))
        sides = (np.diff([0, *(int(t + Fraction(1, 2)) for t in side)]).tolist() for side in totals)
        readings[name] = dict(zip(starts_s, zip(*sides, strict=True), strict=True))

    hushgrid("simulate", path, *QUICK, *EXACT, "--meters", 60, "--days", 1, "--out", tmp_path)

    assert [row["error"] for row in errors_wh(tmp_path, readings)] == [0] * 48
    check_bills(tmp_path, readings)


def test_fewer_than_alpha_homes_are_billed_and_told_why_there_is_no_load(hushgrid, tmp_path):
    done = hushgrid("simulate", "--meters", 3, "--days", 1, *QUICK, "--out", tmp_path)

    assert "No load was released: a sum needs α = 40 homes" in done.stdout
    assert (len(table(tmp_path / "load.csv")), len(table(tmp_path / "bills.csv"))) == (0, 3)
    assert json.loads((tmp_path / "summary.json").read_text())["readings"]["suppressed"] == 3 * 96


def test_one_home_can_be_released_alone_over_eight_hours(hushgrid, homes, tmp_path):
    path, readings = homes

    hushgrid(
        "simulate",
        path,
        *QUICK,
        *EXACT,
        "--meters",
        2,
        "--days",
        1,
        "--alpha",
        1,
        "--sigma",
        "8h",
        "--out",
        tmp_path,
    )

    assert [row["error"] for row in errors_wh(tmp_path, readings, 8 * 3600)] == [0] * 6


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--sigma", "40min"], "not a multiple"),
        (["--sigma", "soon"], "--sigma"),
        (["--epsilon", "0"], "ε must be a positive number"),
        (["--epsilon", "nan"], "ε must be a positive number"),
        (["--key-bits", "1024"], "too weak"),
        (["--timezone", "Mars/Olympus"], "unknown time zone"),
        (["--alpha", "5"], "--allow-weak-privacy"),
        (["--mechanism", "none"], "--allow-weak-privacy"),
        (["--loss", "1"], "--loss"),
        (["--broker", "http://127.0.0.1"], "mqtt://HOST:PORT"),
        (["--tariff", "nowhere.toml"], "nowhere.toml"),
        (["nowhere.csv"], "nowhere.csv"),
    ],
)
def test_impossible_input_is_refused_before_any_work(hushgrid, tmp_path, arguments, cause):
    done = hushgrid("simulate", *arguments, "--out", tmp_path / "out", status=2)

    assert cause in done.stderr
    assert not (tmp_path / "out").exists()


def test_a_broker_that_is_not_there_is_named(hushgrid, tmp_path):
    url = f"mqtt://127.0.0.1:{free_port()}"

    done = hushgrid("simulate", "--meters", 1, *QUICK, "--broker", url, "--out", tmp_path, status=2)

    assert f"cannot use the broker {url}" in done.stderr


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_stopping_it_leaves_no_process_and_no_keys(tmp_path, monkeypatch, stop):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "hushgrid", "simulate", "--days", "300", *map(str, QUICK)]
    with psutil.Popen(
        [*command, "--out", tmp_path / "out"], stderr=subprocess.PIPE, text=True
    ) as run:
        next(line for line in run.stderr if "metering" in line)
        with pytest.raises(psutil.TimeoutExpired):
            run.wait(1)
        children = run.children(recursive=True)
        run.send_signal(stop)

        assert run.wait(60) != 0
        assert "Traceback" not in run.stderr.read()
    assert not any(child.is_running() for child in children)
    assert not list(tmp_path.rglob("*.key"))
