"""Crash, cut off and starve real processes, and compare what is stored with the plain readings.

    python benchmarks/chaos.py [--kills 50] [--meters 100] [--seed 0]

It needs Linux, Mosquitto and util-linux. The homes are synthetic, and noise is off so that every
total can be compared exactly. The tests run the same scenarios with fewer kills and meters.
"""

import argparse
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from brokers import Mosquitto
from services import scenarios


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--meters", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    program = shutil.which("mosquitto") or "/usr/sbin/mosquitto"
    usual = {"interval_s": 900, "sigma_s": 1800, "alpha": 40, "key_bits": 3072}
    runs = {
        f"{given.kills} kills": partial(
            scenarios.crashes, kills=given.kills, seed=given.seed, speed=21_600
        ),
        **{
            f"24 h without the {victim}": partial(scenarios.outage, victim=victim)
            for victim in ("broker", "aggregator", "operator")
        },
        "three full disks": partial(scenarios.full_disks, speed=43_200),
    }
    for name, run in runs.items():
        began = time.monotonic()
        with tempfile.TemporaryDirectory() as scratch, Mosquitto(program, Path(scratch)) as broker:
            truth = run(Path(scratch, "site"), broker, meters=given.meters, **usual)
        print(
            f"{name}: {truth.readings:,} readings in {len(truth.load):,} totals, and "
            f"{len(truth.bills):,} bills, all exact ({time.monotonic() - began:.0f} s)",
            flush=True,
        )


if __name__ == "__main__":
    main()
