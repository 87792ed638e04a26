"""Plan on some weeks of real data, then run those settings through `simulate` on later weeks.

Pass words from the names of the cases to run only those.
"""

import csv
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from lab_data import SETS, home_weeks, open_set, weeks

from hushgrid_meter.readings import Block, Source
from hushgrid_protocol.tables import write_csv
from hushgrid_protocol.units import HOUR_S, format_time, parse_time_s

# The set, the weeks to plan on, the weeks to simulate, and whether `plan` is told their mean use.
CASES = {
    "Swiss, week 1 then 2": ("Swiss", [0], [1], False),
    "Swiss, week 4 then 5": ("Swiss", [3], [4], False),
    "Swiss, week 1 then 7": ("Swiss", [0], [6], False),
    "Swiss, week 1 then 7, told the mean": ("Swiss", [0], [6], True),
    "London, odd then even weeks": ("London", range(0, 50, 2), range(1, 50, 2), False),
    "London, first half then second": ("London", range(25), range(26, 51), False),
}
LONDON_HOME_WEEKS = 300


def hushgrid(*arguments: object) -> dict:
    command = [sys.executable, "-m", "hushgrid", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def save(block: Block, path: Path) -> Path:
    stamps = [format_time(start_s) for start_s in block.starts_s.tolist()]
    rows = (
        (f"h{home:04}", stamp, wh / 1000)
        for home, readings in enumerate(block.net_wh.tolist())
        for stamp, wh in zip(stamps, readings, strict=True)
    )
    write_csv(path, ("meter", "interval_start", "import_kwh"), rows)
    return path


def measured_error(block: Block, out: Path, sigma_s: int) -> float:
    with (out / "groups.csv").open() as file:
        groups = np.array([row["group"] for row in csv.DictReader(file)])
    net_wh, pairs = block.net_wh, []
    with (out / "load.csv").open() as file:
        for row in csv.DictReader(file):
            if row["estimate_wh"]:
                first = (parse_time_s(row["window_start"]) - block.start_s) // block.step_s
                window = net_wh[groups == row["group"], first : first + sigma_s // block.step_s]
                pairs.append((float(row["estimate_wh"]), window.sum()))
    estimate_wh, true_wh = np.array(pairs).T
    return np.sqrt(np.mean((estimate_wh - true_wh) ** 2)) / true_wh.mean()


def homes(data: str, source: Source, numbers: Sequence[int]) -> Block:
    """Return one Swiss week, or a random choice of London's home-weeks as homes."""
    if data == "Swiss":
        return weeks(data, source, numbers[0], 1)
    blocks = [home_weeks(weeks(data, source, number, 1)) for number in numbers]
    wh = np.random.default_rng(0).permutation(np.vstack([block.import_wh for block in blocks]))
    wh = wh[:LONDON_HOME_WEEKS]
    return Block(blocks[0].start_s, source.step_s, wh, 0 * wh, np.ones(wh.shape, bool))


def run(name: str, folder: Path) -> None:
    data, *numbers, told = CASES[name]
    source, zone = open_set(data), ("--timezone", SETS[data][1] if data == "Swiss" else "UTC")
    before, after = (homes(data, source, each) for each in numbers)
    mean_w = after.net_wh.mean() * HOUR_S / after.step_s
    hint = ("--mean-w", mean_w) if told else ()
    planned = hushgrid("plan", save(before, folder / "before.csv"), *zone, *hint, "--out", folder)
    settings = ("--config", folder / "settings.toml", "--key-bits", 2048)
    hushgrid("simulate", save(after, folder / "after.csv"), *zone, *settings, "--out", folder)
    error = measured_error(after, folder, 60 * planned["sigma_minutes"])
    ratio, growth = error / planned["expected_error"], mean_w / planned["mean_w"]
    print(
        f"| {name} | {planned['alpha']}, {planned['sigma_minutes']} min, {planned['epsilon']} "
        f"| {planned['expected_error']:.1%} | {error:.1%} | {ratio - 1:+.0%} "
        f"| {growth - 1:+.0%} | {ratio * growth - 1:+.0%} |",
        flush=True,
    )


if __name__ == "__main__":
    print("| Case | α, σ, ε | Predicted | Measured | Off by | Mean use moved | Off by, in Wh |")
    for case in CASES:
        if all(word in case for word in sys.argv[1:]):
            with tempfile.TemporaryDirectory() as scratch:
                run(case, Path(scratch))
