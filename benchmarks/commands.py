"""The CPU and wall time of the commands that look after a deployment, by its size.

python benchmarks/commands.py 200 2000 20000

The aggregator and operator have not run, so a backup holds only their keys and rosters.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TARIFF = Path(__file__).resolve().parents[1] / "examples/tariffs/time_of_use.toml"


def cost(*arguments):
    command = [sys.executable, "-m", "hushgrid", *map(str, arguments)]
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    complaint = process.stderr.read()
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, complaint
    return f"{usage.ru_utime + usage.ru_stime:.2f} / {time.perf_counter() - start:.2f}"


def measure(meters, scratch):
    site, table, archive = scratch / "site", scratch / "feeders.csv", scratch / "backup.tar"
    table.write_text("meter,feeder\n" + "".join(f"m{n},F{n // 130}\n" for n in range(meters)))
    yield "init --meters", cost("init", scratch / "other", "--meters", meters)
    yield "init", cost("init", site)
    yield "enroll FILE", cost("enroll", site, table)
    yield "enroll --name", cost("enroll", site, "--name", "pi")
    yield "revoke", cost("revoke", site, "m7")
    yield "change --sigma", cost("change", site, "--sigma", "1h")
    yield "change --rotate-key", cost("change", site, "--rotate-key")
    yield "keygen meter", cost("keygen", "meter", scratch / "meter")
    yield "keygen operator", cost("keygen", "operator", scratch / "operator")
    yield "tariff", cost("tariff", site / "operator", "--tariff", TARIFF)
    yield "backup", cost("backup", site / "aggregator", archive)
    shutil.rmtree(site / "aggregator")
    yield "restore", cost("restore", site / "aggregator", archive)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("meters", type=int, nargs="+")
    sizes, columns = parser.parse_args().meters, []
    for meters in sizes:
        with tempfile.TemporaryDirectory() as scratch:
            columns.append(dict(measure(meters, Path(scratch))))
    print(f"{'CPU / wall, s':20}", *(f"{meters:>14,}" for meters in sizes))
    for name in columns[0]:
        print(f"{name:20}", *(f"{column[name]:>14}" for column in columns))


if __name__ == "__main__":
    main()
