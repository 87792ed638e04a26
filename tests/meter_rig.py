"""A made-up P1 meter on a real pseudo-terminal, and one live meter in a test's world."""

import os
import subprocess
import sys
import time
import tty
from contextlib import ExitStack, contextmanager
from datetime import datetime
from unittest import mock

from files.test_telegrams import crc16
from hushgrid.meter_status import status
from hushgrid.provisioning.enrolment import Candidate, enroll
from hushgrid_meter.core import Meters
from hushgrid_meter.floor import PrivacyFloor
from hushgrid_meter.folder import MeterFolder
from hushgrid_meter.sources.live import p1
from hushgrid_meter.sources.live.home import LiveHome
from hushgrid_meter.sources.live.timekeeper import Clocks, Timekeeper
from hushgrid_meter.sources.telegrams import CENTRAL_EUROPE
from world import Party, World

HUSHGRID = [sys.executable, "-m", "hushgrid"]
# What a three-phase DSMR 5 meter sends besides its registers, and a gas meter with no clock.
_FILLER = "".join(
    f"1-0:{phase + kind}.{what}\r\n"
    for phase in (20, 40, 60)
    for kind, what in [
        (1, "7.0(00.056*kW)"), (2, "7.0(00.000*kW)"), (11, "7.0(001*A)"),
        (12, "7.0(229.9*V)"), (12, "32.0(00001)"), (12, "36.0(00001)"),
    ]
) + (
    "0-0:96.14.0(0001)\r\n1-0:1.7.0(00.168*kW)\r\n1-0:2.7.0(00.000*kW)\r\n0-0:96.7.21(00005)\r\n"
    f"0-0:96.13.0({'30' * 48})\r\n0-1:24.1.0(003)\r\n0-1:96.1.0({'31' * 17})\r\n"
    "0-1:24.2.1(000000000000W)(00000.000*m3)\r\n"
)  # fmt: skip


def telegram(time_s, first_kwh, second_kwh=0.0, serial="A"):
    shown = datetime.fromtimestamp(time_s, CENTRAL_EUROPE)
    body = (
        f"/XMX5 TEST\r\n\r\n1-3:0.2.8(50)\r\n"
        f"0-0:1.0.0({shown:%y%m%d%H%M%S}{'S' if shown.dst() else 'W'})\r\n"
        f"0-0:96.1.1({serial.encode().hex()})\r\n"
        f"1-0:1.8.1({first_kwh:09.3f}*kWh)\r\n1-0:1.8.2({second_kwh:09.3f}*kWh)\r\n"
        f"1-0:2.8.1(00000.000*kWh)\r\n1-0:2.8.2(00000.000*kWh)\r\n{_FILLER}!"
    ).encode()
    return body + b"%04X\r\n" % crc16(body)


def eventually(condition, seconds=120):
    deadline_s = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "it did not happen in time"
        time.sleep(0.005)
    return result


@contextmanager
def terminal():
    """Yield the end to write to, and the name of the port."""
    writer, port = os.openpty()
    tty.setraw(port)
    with os.fdopen(writer, "wb", buffering=0) as cable, os.fdopen(port, "rb"):
        yield cable, os.ttyname(port)


@contextmanager
def running(command, log):
    """Run a process with its stderr in a file, and stop it afterwards."""
    with log.open("ab") as file, subprocess.Popen(list(map(str, command)), stderr=file) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()


def lone_meter(world, name="home"):
    """Enrol one meter, and retire the world's fleet."""
    world.parties.pop("fleet").core.close()
    with world.provisioning():
        number = enroll(world.site, [Candidate(name)], standalone=True).added[0].number
    folder = world.site.meter(number)
    folder.floor_file.unlink()
    folder.offer_floor(PrivacyFloor.of_simulated_homes(world.settings, "none"))
    return folder.path


class House:
    """The board's clocks show, as each telegram is read, what the test said that they would."""

    def __init__(self, path, **settings):
        self._stack = stack = ExitStack()
        settings = {"interval_s": 900, "sigma_s": 900, "alpha": 1} | settings
        self.world = world = stack.enter_context(World(path, 1, **settings))
        self.folder, self._clocks = lone_meter(world), []
        stack.enter_context(mock.patch.object(p1, "_GATHER_S", 0.005))
        self.cable, self.port = stack.enter_context(terminal())
        self._boot()
        self.party = world.parties["home"] = Party(self._open)

    def _open(self):
        return Meters(MeterFolder(self.folder), LiveHome(self.feed, self.world.settings.interval_s))

    def _boot(self):
        keeper = Timekeeper(clocks=lambda: self._clocks.pop(0))
        stream = p1.serial_stream(self.port, 115_200)
        self.feed = self._stack.enter_context(p1.P1Feed("P1", stream, CENTRAL_EUROPE, keeper))
        self.drain()

    def drain(self):
        """Wait until all that was written has been read. Opening a port discards its input."""
        before = self.feed.counts["malformed"]
        eventually(
            lambda: self.cable.write(b"/END\r\n!\r\n") and self.feed.counts["malformed"] > before
        )

    def reboot(self):
        self.feed.__exit__()
        self.cable, self.port = self._stack.enter_context(terminal())
        self._boot()
        self.party.restart()

    def write(self, time_s, *registers, wrong_s=0, synchronised=False, **options):
        self._clocks.append(Clocks(time_s + wrong_s, time_s, synchronised))
        self.cable.write(telegram(time_s, *registers, **options))

    def run_until(self, time_s):
        self.drain()
        self.world.run_until(time_s)

    def play(self, start_s, values):
        """Send a telegram every τ, but for None, and then let all that follows happen."""
        step_s = self.world.settings.interval_s
        for index, value in enumerate(values):
            if value is not None:
                kwh, serial = value if isinstance(value, tuple) else (value, "A")
                self.write(start_s + index * step_s, kwh, serial=serial)
        for index in (-1, 0, 1):
            self.run_until(start_s + (len(values) + index) * step_s)

    def status(self):
        return status(MeterFolder(self.folder))

    def billed(self, field="import_wh"):
        registers = self.party.core.recorder.registers.status(0)["registers"]
        return sum(register[field] for register in registers)

    def load(self):
        """Return what reached the broker, by the start of each interval."""
        return {start_s: wh for (_, start_s), (wh,) in self.world.noisy_readings().items()}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stack.close()
