"""Measure one meter with the default settings while a pseudo-terminal sends a telegram a second.

    python benchmarks/meter.py [SECONDS]

It needs Mosquitto. τ is 1 min rather than 15, so that readings are noised, stored, encrypted and
acknowledged during the run. Both CPU and memory are therefore a little higher than by default.
"""

import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from brokers import Mosquitto
from hushgrid_meter.outbox import Outbox
from meter_rig import HUSHGRID, eventually, running, telegram, terminal

seconds = int(sys.argv[1]) if len(sys.argv) > 1 else 180


def timed_s(*arguments):
    began_s = time.perf_counter()
    subprocess.run([*HUSHGRID, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began_s


def start(stack, command, log):
    """Return the process, and how long it took to load its kernels and reach the broker."""
    log.unlink(missing_ok=True)
    began_s = time.perf_counter()
    process = stack.enter_context(running(command, log))
    eventually(lambda: "connected" in log.read_text())
    return psutil.Process(process.pid), time.perf_counter() - began_s


def send_telegrams(cable, count):
    for _ in range(count):
        time.sleep(1 - time.time() % 1)
        cable.write(telegram(now_s := int(time.time()), now_s % 10**6 / 1000))


with ExitStack() as stack:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    mosquitto = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
    broker = ["--broker", stack.enter_context(Mosquitto(mosquitto, folder)).url]
    cable, port = stack.enter_context(terminal())
    timed_s("init", folder, "--interval", "1min")
    timed_s("enroll", folder, "--name", "home")
    floor = folder / "meter-1/floor.toml"
    floor.write_text(floor.read_text().replace("min_interval_s = 900", "min_interval_s = 1"))
    start(stack, [*HUSHGRID, "aggregator", folder / "aggregator", *broker], folder / "other.log")
    meter, log = [*HUSHGRID, "meter", floor.parent, "--source", port, *broker], folder / "log"

    starts_s = []
    for _ in range(4):  # The first start may compile.
        with ExitStack() as run:
            starts_s.append(start(run, meter, log)[1])
    print(f"start: {statistics.median(starts_s[1:]):.2f} s")
    print(f"hushgrid --help: {statistics.median(timed_s('--help') for _ in range(9)):.3f} s")

    with ExitStack() as run:
        process, _ = start(run, meter, log)
        before_s, began_s = sum(process.cpu_times()[:2]), time.perf_counter()
        send_telegrams(cable, seconds)
        share = (sum(process.cpu_times()[:2]) - before_s) / (time.perf_counter() - began_s)
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak_mb = int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
        print(f"CPU: {share:.2%} of a core over {seconds} s\npeak memory: {peak_mb:.0f} MB")
    with closing(Outbox(floor.parent / "outbox.sqlite")) as outbox:
        print(f"readings acknowledged: {len(list(outbox.every('history')))}")
