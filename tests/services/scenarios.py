"""Crashes, an outage and full disks. Each checks every total and bill, and returns them."""

import contextlib
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest import mock

from hushgrid_protocol.units import DAY_S, HOUR_S, MINUTE_S
from services.stack import MONDAY_S, Stack, make_site
from services.truth import Truth, check_until_monday

# What each process is about to work on when it is killed.
_WORK = {"broker": "frames", "aggregator": "frames", "operator": "bulletins", "fleet": "acks"}
PARTIES = ("aggregator", "operator", "fleet")


def crashes(folder, broker, kills, seed, **site):
    """Kill the four processes in turn, each within 30 ms of work reaching it."""
    dice = random.Random(seed)
    victims = [name for _ in range(kills) for name in dice.sample(list(_WORK), 4)][:kills]
    with Stack(make_site(folder, **site), broker) as stack:
        stack.start_all()
        for name in victims:
            stack.wait_healthy(*(PARTIES if name == "broker" else [name]))
            stack.wait_for_traffic(_WORK[name])
            time.sleep(dice.uniform(0, 0.03))
            if name == "broker":
                broker.kill()
                broker.start()
            else:
                stack.kill(name)
                stack.start(name)
        stack.wait_healthy(*PARTIES)
        return check_until_monday(stack)


def outage(folder, broker, victim, meters=20, **settings):
    """Take a process away for 24 hours, across the end of a billing period, while meters read.

    The deployment is on the wall clock, which is moved forward under all the processes at once.
    """
    with mock.patch("time.time", return_value=MONDAY_S - 3 * DAY_S):
        site = make_site(folder, meters, speed=None, start_s=None, **settings)
    shift, step_s = folder / "shift", site.deployment.settings.interval_s

    def set_clock(time_s):
        """Land after every group's turn to send."""
        (draft := folder / "next-shift").write_text(str(time_s + 10 * MINUTE_S - int(time.time())))
        draft.replace(shift)

    def backlog():
        return stack.metric("fleet", "backlog_readings")

    began_s, ended_s = MONDAY_S - 12 * HOUR_S, MONDAY_S + 12 * HOUR_S
    set_clock(began_s)
    launcher = sys.executable, Path(__file__).with_name("shifted.py"), shift
    with Stack(site, broker, launcher) as stack:
        stack.start_all()
        stack.wait(lambda: stack.now_s() == began_s and not backlog())
        broker.kill() if victim == "broker" else stack.kill(victim)
        set_clock(ended_s)
        stack.wait(lambda: stack.now_s() == ended_s)
        if victim == "operator":
            stack.wait(lambda: not backlog())
            assert stack.metric("aggregator", "backlog_bulletins")
        else:
            assert backlog() == meters * DAY_S // step_s
        broker.start() if victim == "broker" else stack.start(victim)
        stack.wait_healthy(*PARTIES)
        sent = meters * (ended_s - site.epochs()[0].terms.start_s) // step_s
        stack.wait(lambda: stack.api("status")["readings"].get("released") == sent)
        return Truth(site, MONDAY_S).check(stack)


@contextlib.contextmanager
def _small_disks(site):
    """Put each party on a tmpfs of its own. Yield a way in, and the root as it is seen there."""
    originals = site.path / "originals"
    for party in PARTIES:
        shutil.copytree(site.path / party, originals / party)
    script = (
        "for p; do mount -t tmpfs -o size=96m disk $p && cp -r originals/$p . || exit; done; "
        "echo mounted; read -r _"
    )
    with subprocess.Popen(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", *PARTIES],
        cwd=site.path, stdin=subprocess.PIPE, stdout=subprocess.PIPE,
    ) as holder:  # fmt: skip
        assert holder.stdout.readline() == b"mounted\n"
        enter = ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]
        yield enter, Path(f"/proc/{holder.pid}/root")


def full_disks(folder, broker, **site):
    """Fill each party's disk until it says that it cannot store, and then free it."""
    site = make_site(folder, **site)
    with Stack(site, broker) as stack, _small_disks(site) as (enter, root):
        stack.launcher = [*enter, *stack.launcher]
        stack.start_all()
        for party in PARTIES:
            stack.wait_for_traffic("bulletins")
            filler = root / (site.path / party).relative_to("/") / "filler"
            with contextlib.suppress(OSError), filler.open("wb", buffering=0) as file:
                while True:
                    file.write(bytes(1 << 20))
            stack.wait(lambda party=party: stack.problem(party).startswith("cannot store"))
            time.sleep(1.5)  # It tries again, and fails again.
            filler.unlink()
            stack.wait_healthy(party)
        return check_until_monday(stack)
