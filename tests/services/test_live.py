"""Changing a running deployment, and running it on other parts."""

import signal
import socket
import subprocess
import time
from types import SimpleNamespace

import pytest

import billing_oracle
from hushgrid.embedded_broker import free_port
from hushgrid_protocol.units import DAY_S, WEEK_S, format_time
from postgres_server import Postgres, find_programs
from services.stack import MONDAY_S, Stack, make_site
from services.truth import Truth, next_monday_s


def test_every_kind_of_change_loses_nothing_and_releases_nothing_twice(
    tmp_path, mosquitto, command
):
    site = make_site(tmp_path / "site", speed=2 * DAY_S)
    dearer = billing_oracle.DEFAULT_TOML.replace("0.40", "0.55")
    (tariff := tmp_path / "dearer.toml").write_text(dearer)
    (feeders := tmp_path / "map.csv").write_text(
        "meter,feeder\n" + "".join(f"home-{n:04},{'NS'[n % 2]}\n" for n in range(10, 31))
    )
    (swap := tmp_path / "swap.csv").write_text("meter\nhome-0003\n")
    changes = [
        ("enroll", feeders), ("enroll", swap, "--replace"), ("revoke", "home-0012"),
        ("change", "--sigma", "4h"), ("change", "--shards", 2), ("change", "--rotate-key"),
    ]  # fmt: skip
    with Stack(site, mosquitto) as stack:
        stack.start_all()
        stack.wait(lambda: stack.api("status")["readings"].get("released"))
        stack.processes["fleet"].send_signal(signal.SIGSTOP)  # Its time stands still meanwhile.
        now_s = site.now_s()
        tariff_s = next_monday_s(now_s + 32 * DAY_S)
        for day, (name, *arguments) in enumerate(changes, 24):
            command(name, site.path, *arguments, "--at", format_time(now_s + day * DAY_S))
        command("tariff", site.operator.path, "--tariff", tariff, "--at", format_time(tariff_s))
        stack.start("aggregator-1", "--shard", "1/2")
        stack.processes["fleet"].send_signal(signal.SIGCONT)

        assert len(site.epochs()) == 2 + len(changes)
        Truth(site, tariff_s + WEEK_S, tariffs={tariff_s: dearer}).check(stack)
        assert stack.metric("aggregator-1", "readings_total", fate="released")


@pytest.fixture
def nats(program, tmp_path):
    port, config = free_port(), tmp_path / "nats.conf"
    config.write_text(
        f'server_name: test\nlisten: "127.0.0.1:{free_port()}"\n'
        f'jetstream {{ store_dir: "{tmp_path}" }}\nmqtt {{ listen: "127.0.0.1:{port}" }}\n'
    )
    with subprocess.Popen([program("nats-server"), "-c", config], stderr=subprocess.DEVNULL) as run:
        try:
            while socket.socket().connect_ex(("127.0.0.1", port)):
                assert run.poll() is None, "NATS did not start"
                time.sleep(0.05)
            yield SimpleNamespace(port=port, url=f"mqtt://127.0.0.1:{port}")
        finally:
            run.kill()


@pytest.mark.skipif(not find_programs(), reason="PostgreSQL is not installed")
def test_four_shards_on_nats_and_postgresql_equal_one_on_mosquitto_and_sqlite(
    tmp_path, mosquitto, nats, command, hushgrid
):
    one, four = (make_site(tmp_path / str(n), 40, speed=2 * DAY_S, shards=n) for n in (1, 4))
    truth = Truth(one, MONDAY_S + 9 * DAY_S, closing=True)
    with Postgres() as server, Stack(one, mosquitto) as small, Stack(four, nats) as large:
        large.start("operator", "--database", server.new_database())
        for shard in range(4):
            large.start("aggregator" + f"-{shard}" * bool(shard), "--shard", f"{shard}/4")
        large.start_all("--days", 9)
        small.start_all("--days", 9)
        server.stop()
        large.wait(lambda: large.problem("operator").startswith("cannot store"))
        server.start()
        large.wait_healthy("operator")
        truth.check(small)
        truth.check(large)
        for name in ("load", "bills", "groups"):
            assert large.table(name) == small.table(name)
        status = large.api("status")
        assert status["readings"] == small.api("status")["readings"]
        assert [shard["readings"]["released"] for shard in status["shards"]] == [10 * 9 * 24] * 4
        small.wait(lambda: "the source has ended" in small.log("fleet").read_text())
        assert small.log("fleet").read_text().count("the source has ended") == 1
        large.stop("operator")
        for database in ([], ["--database", server.new_database()]):
            done = hushgrid(
                "operator", four.operator.path, "--broker", nats.url, *database, status=2
            )
            assert "has run before" in done.stderr
    assert "pg_dump" in command("backup", four.operator.path, tmp_path / "operator.tar")
