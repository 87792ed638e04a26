"""Run the compose stack as docs/operating.md describes. It needs a Docker engine.

It uses a project name of its own, whose volumes it removes at the end.
"""

import csv
import io
import json
import os
import subprocess
import time
import urllib.request
from pathlib import Path

from hushgrid_protocol.units import parse_time_s

os.environ["COMPOSE_PROJECT_NAME"] = "hushgrid-check"
METERS = int(os.environ.get("HUSHGRID_METERS", 200)) + 1
TARIFF = Path("examples/tariffs/time_of_use.toml")


def docker(*arguments, feed=b""):
    done = subprocess.run(["docker", *arguments], input=feed, capture_output=True, timeout=900)
    assert done.returncode == 0, (done.stdout + done.stderr)[-4000:].decode(errors="replace")
    return done.stdout


def compose(*arguments, feed=b""):
    return docker("compose", *arguments, feed=feed)


def admin(*arguments, feed=b""):
    return compose("run", "--rm", "-T", "admin", *arguments, feed=feed)


def timed(label, action):
    began = time.monotonic()
    action()
    print(f"{label}: {time.monotonic() - began:.0f} s", flush=True)


class Dashboard:
    def __init__(self):
        link = compose("exec", "-T", "operator", "hushgrid", "token", "operator").decode().strip()
        self.url, self.token = link.split("#token=")

    def text(self, path):
        headers = {"Authorization": f"Bearer {self.token}"}
        with urllib.request.urlopen(urllib.request.Request(self.url + path, None, headers)) as got:
            return got.read().decode()

    def status(self):
        return json.loads(self.text("api/status"))

    def table(self, name):
        return list(csv.DictReader(io.StringIO(self.text(f"api/{name}.csv"))))


def within(limit_s, label, condition, since):
    while not condition():
        assert time.monotonic() - since < limit_s, f"no {label} within {limit_s} s"
        time.sleep(0.5)
    print(f"{label}: {time.monotonic() - since:.0f} s", flush=True)


def check_confinement():
    for container in json.loads(docker("inspect", *compose("ps", "-q").decode().split())):
        service = container["Config"]["Labels"]["com.docker.compose.service"]
        party, host = service.partition("-")[0], container["HostConfig"]
        mounts = {m["Name"].rpartition("_")[2]: m["RW"] for m in container["Mounts"]}
        own = {"broker": {"broker": False}, "postgres": {"database": True, "database-login": False}}
        assert mounts == own.get(party, {party: True, "kernels": False}), (service, mounts)
        assert container["Config"]["User"] in ("10001:10001", "postgres")
        assert container["State"]["Health"]["Status"] == "healthy", service
        assert container["RestartCount"] == 0, f"{service} crashed"
        assert host["RestartPolicy"]["Name"] == "unless-stopped"
        for bindings in (host["PortBindings"] or {}).values():
            assert [binding["HostIp"] for binding in bindings] == ["127.0.0.1"]
        if service == "meter":
            assert (host["NanoCpus"], host["Memory"]) == (250_000_000, 384 << 20)


def check_topic_limits():
    """A meter's login may publish frames, but not in the aggregator's place."""
    password = compose("exec", "-T", "meter", "cat", "meter-1/broker-password").decode()
    publish = 'mosquitto_pub -h 127.0.0.1 -V 5 -q 1 -n -u meter -P "$0" -t "$1" 2>&1 || true'
    for topic, refused in (("frames/0", False), ("bulletins", True)):
        said = compose("exec", "-T", "broker", "sh", "-c", publish, password, f"hushgrid/0/{topic}")
        assert (b"Not authorized" in said) if refused else not said, said


def check_clean_stop():
    containers = compose("ps", "-q").decode().split()
    timed("stop", lambda: compose("stop"))
    assert {c["State"]["ExitCode"] for c in json.loads(docker("inspect", *containers))} == {0}


def check_administration(dashboard):
    rows = "".join(f"new-{n},{'north' if n % 2 else 'south'}\n" for n in range(10))
    enrolled = admin("enroll", ".", "/dev/stdin", "--json", feed=f"meter,feeder\n{rows}".encode())
    assert json.loads(enrolled)["added"] == 10
    epoch = json.loads(admin("change", ".", "--sigma", "1h", "--json"))["epoch"]
    mount = f"{TARIFF.resolve()}:/tariff.toml:ro"
    compose(
        "run", "--rm", "-T", "-v", mount, "admin", "tariff", "operator", "--tariff=/tariff.toml"
    )
    assert b"Brought back" in admin(
        "restore", "/tmp/copy", "-", feed=admin("backup", "operator", "-")
    )

    def changed():
        newest = dashboard.status()["epochs"][-1]
        return newest["number"] == epoch and newest["newest"]

    within(120, "totals under the new terms", changed, time.monotonic())
    assert len(json.loads(dashboard.text("api/tariffs"))) == 2


def check_scale_file():
    """To run that stack in full, name both files in COMPOSE_FILE."""
    files = "-f", "docker-compose.yml", "-f", "docker-compose.scale.yml"
    services = json.loads(compose(*files, "config", "--format", "json"))["services"]
    shards = [service for name, service in services.items() if name.startswith("aggregator")]
    assert [s["environment"]["HUSHGRID_SHARD"] for s in shards] == ["0/4", "1/4", "2/4", "3/4"]
    assert len({port["published"] for s in shards for port in s["ports"][:1]}) == 4


def check_stack():
    timed("build and start", lambda: compose("up", "--detach", "--wait"))
    healthy, dashboard = time.monotonic(), Dashboard()
    within(60, "totals", lambda: dashboard.status()["readings"].get("released"), healthy)
    within(
        300, "bills", lambda: len({b["meter"] for b in dashboard.table("bills")}) == METERS, healthy
    )
    check_confinement()
    check_topic_limits()

    before, bills = dashboard.table("load"), dashboard.table("bills")
    check_clean_stop()
    compose("down")
    timed("up again", lambda: compose("up", "--detach", "--wait"))
    resumed = len(dashboard.table("load"))
    within(60, "new totals", lambda: len(dashboard.table("load")) > resumed + 8, time.monotonic())
    after = {(row["group"], row["window_start"]): row for row in dashboard.table("load")}
    assert all(after[r["group"], r["window_start"]]["energy_wh"] == r["energy_wh"] for r in before)
    billed = dashboard.table("bills")
    assert all(bill in billed and bill["complete"] == "true" for bill in bills)

    check_administration(dashboard)
    fates = dashboard.status()["readings"]
    assert fates["late"] == fates["suppressed"] == fates["rejected"] == 0, fates
    first, following = (parse_time_s(e["start"]) for e in dashboard.status()["epochs"][2:4])

    def whole():
        rows = (row for row in dashboard.table("load") if row["epoch"] == "3")
        return sum(int(row["readings"]) for row in rows) == METERS * (following - first) // 900

    within(30, "every reading under the first terms", whole, time.monotonic())
    check_confinement()
    print(docker("stats", "--no-stream", "--format", "{{.Name}} {{.MemUsage}}").decode(), end="")


if __name__ == "__main__":
    check_scale_file()
    try:
        check_stack()
    except BaseException:
        subprocess.run(["docker", "compose", "logs", "--tail", "20"])
        raise
    finally:
        compose("down", "--volumes", "--timeout", "0")
