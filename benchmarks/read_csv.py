"""Compare `read_files` with `polars.read_csv` on a synthetic CSV of ten million readings.

Each run is a fresh process, timed after its imports. The best of several runs is shown.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from hushgrid_meter.sources.files.reader import read_files

FIRST_S = 1_704_067_200
READERS = {"polars": pl.read_csv, "hushgrid": read_files}


def write_readings(path: Path, rows: int, homes: int, order: str) -> None:
    generator = np.random.default_rng(0)
    step_s = 1800 if rows // homes < 500_000 else 60
    with path.open("wb") as file:
        for first in range(0, rows, 1_000_000):
            row = np.arange(first, min(first + 1_000_000, rows))
            home, slot = divmod(row, rows // homes) if order == "home" else divmod(row, homes)[::-1]
            start = pl.Series((FIRST_S + slot * step_s) * 1000).cast(pl.Datetime("ms"))
            table = {
                "meter": "home-" + pl.Series(home).cast(pl.String),
                "interval_start": start.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
                "import_kwh": generator.integers(0, 2000, row.size) / 1000,
            }
            pl.DataFrame(table).write_csv(file, include_header=not first)


def measure(reader: str, path: Path) -> dict[str, float]:
    wall, cpu = time.perf_counter(), time.process_time()
    READERS[reader](path)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    peak_kb = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]
    return {"wall_s": wall, "cpu_s": cpu, "peak_mb": int(peak_kb) / 1024}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--homes", type=int, default=1000)
    parser.add_argument("--order", choices=("home", "time"), default="home")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(measure(options.measure[0], Path(options.measure[1]))))
        return
    runs: dict[str, list[dict[str, float]]] = {reader: [] for reader in READERS}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "readings.csv")
        write_readings(path, options.rows, options.homes, options.order)
        for reader in list(READERS) * options.runs:
            command = [sys.executable, __file__, "--measure", reader, str(path)]
            runs[reader].append(json.loads(subprocess.check_output(command)))
    best = {name: min(results, key=lambda run: run["wall_s"]) for name, results in runs.items()}
    for name, run in best.items():
        print(f"{name:9}{run['wall_s']:6.2f} s {run['cpu_s']:6.2f} CPU s {run['peak_mb']:6.0f} MB")
    wall, cpu = (best["polars"][key] / best["hushgrid"][key] for key in ("wall_s", "cpu_s"))
    print(f"speed relative to polars: {wall:.2f} by the clock, {cpu:.2f} by CPU time")


if __name__ == "__main__":
    main()
