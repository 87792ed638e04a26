"""The real homes that the lab's benchmarks share, from the folder $HUSHGRID_TEST_DATA."""

import os
from pathlib import Path

import numpy as np

from hushgrid_meter.readings import Block, Source
from hushgrid_meter.sources.files.reader import read_files
from hushgrid_protocol.units import WEEK_S, parse_time_s

HOUSEHOLDS = Path(os.environ["HUSHGRID_TEST_DATA"]) / "households"
# Each set's file, zone and first Monday.
SETS = {
    "Swiss": (HOUSEHOLDS / "swiss_15min_kwh.csv.gz", "Europe/Zurich", "2018-10-29T00:00+01:00"),
    "London": (HOUSEHOLDS / "lcl_2013.csv.gz", "Europe/London", "2013-01-07T00:00Z"),
}


def open_set(name: str) -> Source:
    path, zone, _ = SETS[name]
    return read_files([path], zone)


def weeks(name: str, source: Source, first: int, count: int) -> Block:
    start_s = parse_time_s(SETS[name][2]) + first * WEEK_S
    return source.read(start_s, start_s + count * WEEK_S, source.step_s)


def home_weeks(block: Block, seed: int | None = None) -> Block:
    """Make each complete week of each home a home. They stay in order unless a seed is given."""
    length = WEEK_S // block.step_s
    rows = np.flatnonzero(block.present.reshape(-1, length).all(axis=1))
    if seed is not None:
        rows = np.random.default_rng(seed).permutation(rows)
    columns = (block.import_wh, block.export_wh, block.present)
    return Block(block.start_s, block.step_s, *(a.reshape(-1, length)[rows] for a in columns))
