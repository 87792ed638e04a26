"""The processes under test: starting and ending them, and what they use."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Self

import psutil

from hushgrid.provisioning.site import Site
from hushgrid_aggregator.checkpoint import lock_file
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.link import Broker

_START_S = 60.0
_MOSQUITTO = """
listener {port} 127.0.0.1
allow_anonymous true
set_tcp_nodelay true
max_queued_messages 200000
log_type error
"""


class Usage(NamedTuple):
    cpu_s: float
    peak_rss_mb: float


def _usage(process: psutil.Process) -> Usage:
    """Where the system keeps no peak, the present size stands for it."""
    peak = process.memory_info().rss
    with suppress(OSError, IndexError):
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = 1024 * int(status.split("VmHWM:")[1].split()[0])
    return Usage(sum(process.cpu_times()[:2]), peak / 1e6)


def _server_locks(site: Site) -> dict[str, Path]:
    shards = site.epochs()[-1].terms.shards
    names = ["aggregator"] if shards == 1 else [f"aggregator {i}" for i in range(shards)]
    locks = {name: lock_file(site.aggregator, shard) for shard, name in enumerate(names)}
    return locks | {"operator": site.operator.lock_file}


class Processes:
    """Those that it started end with it. Those that it only found are left alone."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._started: dict[str, subprocess.Popen[bytes]] = {}
        self._watched = {"generator": psutil.Process()}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._started.values():
            child.kill()  # Their state is thrown away, and this leaves no time for a second Ctrl-C.
        for child in self._started.values():
            child.wait()

    def start(self, name: str, command: Sequence[object], settings: Mapping[str, str]) -> None:
        # A user's own variables, such as a database's address, must not reach a test's servers.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("HUSHGRID_")}
        with (self._folder / f"{name}.log").open("wb") as log:
            self._started[name] = child = subprocess.Popen(
                list(map(str, command)), env=inherited | dict(settings),
                stdin=subprocess.DEVNULL, stdout=log, stderr=log,
            )  # fmt: skip
        self._watched[name] = psutil.Process(child.pid)

    def check(self) -> None:
        for name, child in self._started.items():
            if child.poll() is not None:
                log = (self._folder / f"{name}.log").read_text(errors="replace").strip()
                last_line = log.rpartition("\n")[2]
                raise InputError(f"the {name} stopped with status {child.returncode}: {last_line}")

    def usage(self) -> dict[str, Usage]:
        self.check()
        found = {}
        for name, process in self._watched.items():
            with suppress(psutil.Error):
                found[name] = _usage(process)
        return found

    def start_broker(self) -> tuple[Broker, str]:
        """Start Mosquitto, or else amqtt, on a free loopback port. Return it with its name."""
        from hushgrid.embedded_broker import free_port

        port_file, config = self._folder / "port", self._folder / "mosquitto.conf"
        folders = os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/usr/local/sbin"])
        if mosquitto := shutil.which("mosquitto", path=folders):
            name, port = "a private Mosquitto", free_port()
            port_file.write_text(str(port))
            config.write_text(_MOSQUITTO.format(port=port))
            self.start("broker", [mosquitto, "-c", config], {})
        else:
            name = "the embedded amqtt, since Mosquitto is not installed"
            self.start("broker", [sys.executable, "-m", f"{__package__}.fallback", port_file], {})
        deadline_s = time.monotonic() + _START_S
        while time.monotonic() < deadline_s:
            self.check()
            with suppress(FileNotFoundError, ConnectionError):
                broker = Broker("127.0.0.1", int(port_file.read_text()))
                socket.create_connection((broker.host, broker.port)).close()
                return broker, name
            time.sleep(0.02)
        raise InputError("the test's own broker did not start; name one with --broker")

    def start_servers(self, site: Site, broker_settings: Mapping[str, str]) -> None:
        hushgrid = [sys.executable, "-m", "hushgrid"]
        *aggregators, operator = _server_locks(site)
        arguments = ["operator", site.operator.path, "--listen", "127.0.0.1:0"]
        self.start(operator, hushgrid + arguments, broker_settings)
        for shard, name in enumerate(aggregators):
            arguments = ["aggregator", site.aggregator.path, f"--shard={shard}/{len(aggregators)}"]
            self.start(name, hushgrid + arguments, broker_settings)

    def find_servers(self, site: Site) -> None:
        """Watch those of a running deployment's servers that are on this machine."""
        names = {str(lock.resolve()): name for name, lock in _server_locks(site).items()}
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if {"aggregator", "operator"} & set(process.cmdline()):
                    held = names.keys() & {file.path for file in process.open_files()}
                    self._watched |= {names[lock]: process for lock in held}

    def find_broker(self, broker: Broker) -> None:
        """Watch a broker that is on this machine, if its process can be seen."""
        if broker.host in ("127.0.0.1", "localhost", "::1"):
            with suppress(psutil.Error):
                for link in psutil.net_connections("tcp"):
                    if link.pid and link.status == "LISTEN" and link.laddr.port == broker.port:
                        self._watched["broker"] = psutil.Process(link.pid)
