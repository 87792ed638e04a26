"""The CPU time and memory of `hushgrid enroll` on a synthetic feeder map, and of one later swap.

python benchmarks/enrolment.py 100000 1000000 [--public-keys]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path


def cost(*arguments):
    command = [sys.executable, "-m", "hushgrid", *arguments]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    assert status == 0
    return f"{usage.ru_utime + usage.ru_stime:.1f} CPU-s, {usage.ru_maxrss >> 10} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("meters", type=int, nargs="+")
    parser.add_argument("--public-keys", action="store_true", help="give each meter a folder")
    given = parser.parse_args()
    for meters in given.meters:
        with tempfile.TemporaryDirectory() as scratch:
            site, table = Path(scratch, "site"), Path(scratch, "feeders.csv")
            with table.open("w") as file:
                file.write("meter,feeder,public_key\n")
                for n in range(meters):
                    key = os.urandom(32).hex() if given.public_keys else ""
                    file.write(f"{n:013},F{n // 130},{key}\n")
            cost("init", site)
            print(f"{meters:,} meters: {cost('enroll', site, table)}", flush=True)
            print(
                f"  a swap: {cost('enroll', site, '--name', f'{0:013}', '--replace')}", flush=True
            )


if __name__ == "__main__":
    main()
