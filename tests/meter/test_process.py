"""The meter as a process: real clocks, a real pseudo-terminal, Mosquitto and SIGKILL."""

import itertools
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client

from hushgrid.meter_status import status
from hushgrid.source_options import SourceOptions
from hushgrid_meter.core import Meters
from hushgrid_meter.folder import MeterFolder
from hushgrid_meter.outbox import Outbox
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.frames import read_header
from hushgrid_protocol.topics import Message
from hushgrid_protocol.units import parse_time_s
from meter_rig import HUSHGRID, eventually, lone_meter, running, telegram, terminal
from world import START, Homes, World

UNIT = Path(__file__).parents[2] / "deploy/systemd/hushgrid-meter.service"
HEAVY = {
    "sklearn", "polars", "pandas", "pyarrow", "plotly", "matplotlib", "torch", "fastapi",
    "starlette", "uvicorn", "sqlalchemy", "alembic", "psycopg", "amqtt", "dp_accounting",
    "hushgrid_operator", "hushgrid_aggregator", "hushgrid_lab",
}  # fmt: skip


@pytest.fixture
def world(tmp_path):
    with World(tmp_path, 1, interval_s=1, sigma_s=1, alpha=1, noise={"epsilon": "1/1000"}) as world:
        world.meter = lone_meter(world)
        yield world


@contextmanager
def p1_port():
    """A meter that counts 5 Wh a second."""
    stop = threading.Event()

    def send():
        while not stop.wait(0.25):
            with suppress(BlockingIOError):
                os.write(cable.fileno(), telegram(now_s := int(time.time()), now_s % 10**6 / 200))

    with terminal() as (cable, port):
        os.set_blocking(cable.fileno(), False)
        (thread := threading.Thread(target=send)).start()
        try:
            yield port
        finally:
            stop.set()
            thread.join()


@contextmanager
def bridged(world, broker):
    """Yield a function that lets the world's aggregator answer what has reached the broker."""
    heard, client = queue.SimpleQueue(), Client(CallbackAPIVersion.VERSION2)
    client.on_message = lambda *given: heard.put(Message(given[2].topic, given[2].payload))
    client.connect("127.0.0.1", broker.port)
    client.subscribe(world.site.deployment.topics.frames(0))
    client.loop_start()

    def serve():
        time.sleep(0.05)
        while not heard.empty():
            world.wire.append(heard.get())
            world.deliver(world.wire[-1])
        for message in world.aggregator.step(time.time()):
            client.publish(*message)

    try:
        yield serve
    finally:
        client.disconnect()
        client.loop_stop()


def stored(folder):
    with closing(Outbox(folder / "outbox.sqlite")) as outbox:
        assert outbox.sql.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        items = itertools.chain(outbox.every("history"), outbox.every("items"))
        return {
            time_s: wh
            for item in items
            if not item.channel
            for time_s, wh in enumerate(item.values.tolist(), item.first)
        }


def test_a_kill_in_mid_write_loses_nothing_stored_and_noises_nothing_again(
    world, mosquitto, program, tmp_path
):
    folder, log, kept = world.meter, tmp_path / "log", {}
    with p1_port() as port, bridged(world, mosquitto) as serve:
        meter = ["meter", folder, "--source", port, "--broker", mosquitto.url]
        with running([sys.executable, "-X", "importtime", "-m", "hushgrid", *meter], log):
            eventually(lambda: serve() or len(world.frames()) >= 2)
        loaded = set(re.findall(r"\| +(\w+)\S*$", log.read_text(), re.MULTILINE))
        assert {"numba", "serial", "dsmr_parser"} <= loaded and not loaded & HEAVY

        # strace sends SIGKILL between two writes of one transaction, and then just before a sync.
        for call, count in (("pwrite64", 5), ("fdatasync", 3)):
            kept |= stored(folder)
            tracer = [program("strace"), "-f", "-o", tmp_path / "trace", "-e", f"trace={call}"]
            tracer += ["-P", folder / "outbox.sqlite-wal"]
            tracer += ["-e", f"inject={call}:signal=KILL:when={count}"]
            with running([*tracer, *HUSHGRID, *meter], log) as process:
                eventually(lambda: serve() or process.poll() is not None)
            assert process.returncode == -signal.SIGKILL
            assert kept.items() <= stored(folder).items()

        kept, restart_s = stored(folder), time.time()
        with running([*HUSHGRID, *meter], log):
            eventually(lambda: serve() or read_header(world.frames()[-1]).interval > restart_s + 1)
        serve()

    sent = {start_s: values for (_, start_s), values in world.noisy_readings().items()}
    assert all(sent[time_s] == {wh} for time_s, wh in kept.items())
    assert all(len(values) == 1 for values in sent.values())
    with closing(Meters(MeterFolder(folder), Homes(MeterFolder(folder)))) as core:
        billing, until_s = core.recorder.registers.status(0), core.cursor_s
    billed_wh = sum(register["import_wh"] for register in billing["registers"])
    assert billed_wh == pytest.approx(5 * (until_s - parse_time_s(billing["period_start"])), abs=10)


def test_on_the_wall_clock_made_up_readings_have_to_be_asked_for(tmp_path, hushgrid):
    with World(tmp_path, 1) as world:
        folder = lone_meter(world)
    assert "--source" in hushgrid("meter", folder, status=2).stderr
    assert status(MeterFolder(folder))["recorded_until"] is None
    assert not (folder / "outbox.sqlite").exists()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("ttyUSB0", "no file"),
        ("tcp://127.0.0.1", "tcp://HOST:PORT"),
        ("http://127.0.0.1:1", "tcp://HOST:PORT"),
        ("mqtt://127.0.0.1:1", "name the register"),
        ("mqtt://127.0.0.1:1/tele/+/SENSOR", "wildcards"),
        ("mqtt://127.0.0.1:1/tele/#", "wildcards"),
        ("old.txt", "--speed 0 --start 2026-01-02"),
    ],
)
def test_a_source_that_cannot_work_is_refused(world, source, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("old.txt").write_bytes(telegram(START - 172_800, 1) + telegram(START - 172_790, 1))
    with (
        pytest.raises(InputError, match=cause),
        SourceOptions(source).opened(MeterFolder(world.meter)),
    ):
        pass


def test_help_loads_nothing_slow():
    command = [sys.executable, "-X", "importtime", "-m", "hushgrid", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = set(re.findall(r"\| +(\w+)\S*$", done.stderr, re.MULTILINE))
    assert "meter status" in done.stdout and "typer" in loaded
    assert not loaded & {"numpy", "pydantic", "numba", "cryptography", *HEAVY}


def test_the_systemd_unit_is_valid_and_hardened(program, tmp_path):
    unit = tmp_path / UNIT.name
    unit.write_text(UNIT.read_text().replace("/opt/hushgrid/bin/hushgrid", sys.executable))
    analyze = program("systemd-analyze")
    verified = subprocess.run([analyze, "verify", unit], capture_output=True, text=True)
    assert verified.returncode == 0 and UNIT.name not in verified.stderr, verified.stderr
    subprocess.run([analyze, "security", "--offline=true", "--threshold=25", unit], check=True)
