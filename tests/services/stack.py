"""A deployment of real processes on loopback, without noise, so that every sum can be checked."""

import csv
import io
import json
import os
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from collections import defaultdict

import paho.mqtt.client as mqtt
from prometheus_client.parser import text_string_to_metric_families

from hushgrid.embedded_broker import free_port
from hushgrid.provisioning.enrolment import enroll, simulated_candidates
from hushgrid.provisioning.site import Site
from hushgrid_operator.web.token import ensure_token
from hushgrid_protocol.bulletins import decode_bulletin
from hushgrid_protocol.envelopes import Kind, verified
from hushgrid_protocol.errors import InvalidMessage
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.tariffs import DEFAULT_TARIFF
from hushgrid_protocol.units import DAY_S, parse_time_s

MONDAY_S = parse_time_s("2026-03-02")
SETTINGS = {
    "interval_s": 3600, "sigma_s": 7200, "alpha": 4, "key_bits": 2048, "billing_period": "week",
    "noise": {"mechanism": "none"}, "allow_weak_privacy": True,
}  # fmt: skip
PATIENCE_S = 120


def make_site(path, meters=20, *, speed=DAY_S, start_s=MONDAY_S, shards=1, **settings):
    site = Site(path)
    site.create(
        Settings.checked(SETTINGS | settings), DEFAULT_TARIFF,
        start_s=start_s, speed=speed, shards=shards,
    )  # fmt: skip
    enroll(site, simulated_candidates(0, meters))
    return site


class Tap:
    """Listens on the broker. The store would hide a second release of a window; this does not."""

    def __init__(self, port, deployment):
        self.releases = defaultdict(set)
        self.heard = defaultdict(threading.Event)
        self._deployment = deployment
        self.client = client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
        client.on_connect = lambda *_: client.subscribe("hushgrid/#")
        client.on_message = self._hear
        client.reconnect_delay_set(0.05, 0.05)
        client.connect_async("127.0.0.1", port)
        client.loop_start()

    def _hear(self, client, _, message):
        kind = message.topic.split("/")[2]
        self.heard[kind].set()
        if kind == "bulletins":
            try:
                body = verified(Kind.BULLETIN, message.payload, self._deployment)
            except InvalidMessage:
                return
            bulletin = decode_bulletin(body)
            for release in bulletin.releases:
                self.releases[release[:3]].add(bulletin.status.serial)

    def close(self):
        self.client.disconnect()
        self.client.loop_stop()


class Stack:
    """Processes are named fleet, operator, aggregator or aggregator-I. `launcher` runs hushgrid."""

    def __init__(self, site, broker, launcher=(sys.executable, "-m", "hushgrid")):
        self.site, self.broker, self.launcher = site, broker, launcher
        self.processes, self.ports, self._arguments = {}, {}, {}
        self.token = ensure_token(site.operator.path)
        self.tap = Tap(broker.port, site.deployment)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)
        self.tap.close()

    def start(self, name, *arguments):
        """Without arguments, a process gets those that it had before."""
        self._arguments[name] = arguments or self._arguments.get(name, ())
        self.ports[name], role = free_port(), name.partition("-")[0]
        command = [
            *self.launcher, role, self.site.path / role, "--broker", self.broker.url,
            "--listen", self.ports[name], *self._arguments[name],
        ]  # fmt: skip
        threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        with self.log(name).open("a") as log:
            self.processes[name] = subprocess.Popen(
                list(map(str, command)), stderr=log, env=os.environ | threads
            )

    def start_all(self, *fleet_arguments):
        """The fleet comes last, so that time does not run ahead of the others."""
        for name in ("operator", "aggregator"):
            if name not in self.processes:
                self.start(name)
        self.wait_healthy(*self.processes)
        self.start("fleet", *fleet_arguments)
        self.wait_healthy("fleet")

    def log(self, name):
        return self.site.path / f"{name}.log"

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait()

    def stop(self, name):
        self.processes[name].terminate()
        assert self.processes[name].wait(30) == 0, self.log(name).read_text()
        del self.processes[name]

    def get(self, name, path):
        """Return an answer's text, whatever its status, or nothing if nobody listens yet."""
        url = f"http://127.0.0.1:{self.ports[name]}/{path}"
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {self.token}"})
        try:
            with urllib.request.urlopen(request, timeout=PATIENCE_S) as answer:
                return answer.read().decode()
        except urllib.error.HTTPError as error:
            with error:
                return error.read().decode()
        except OSError:
            return ""

    def problem(self, name):
        return json.loads(self.get(name, "health") or '{"problem": "starting"}')["problem"]

    def metric(self, name, metric, **labels):
        return sum(
            sample.value
            for family in text_string_to_metric_families(self.get(name, "metrics"))
            for sample in family.samples
            if sample.name == f"hushgrid_{metric}" and labels.items() <= sample.labels.items()
        )

    def api(self, path):
        return json.loads(self.get("operator", f"api/{path}"))

    def table(self, name):
        return list(csv.DictReader(io.StringIO(self.get("operator", f"api/{name}.csv"))))

    def now_s(self):
        return int(self.metric("fleet", "recorded_until_seconds"))

    def wait(self, condition, every_s=0.1):
        deadline = time.monotonic() + PATIENCE_S
        while not condition():
            for name, process in self.processes.items():
                assert process.poll() is None, f"{name} exited:\n{self.log(name).read_text()}"
            logs = (self.log(name).read_text()[-1000:] for name in self.processes)
            assert time.monotonic() < deadline, "\n".join(["timed out", *logs])
            time.sleep(every_s)

    def wait_healthy(self, *names):
        self.wait(lambda: not any(map(self.problem, names)))

    def wait_for_traffic(self, kind):
        self.tap.heard[kind].clear()
        self.wait(lambda: self.tap.heard[kind].wait(1), 0)
