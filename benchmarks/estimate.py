"""The estimator's error and coverage on weeks that it was not tuned on, and its speed."""

import time

import numpy as np
from lab_data import home_weeks, open_set, weeks

from hushgrid_lab.release import release, sum_groups
from hushgrid_meter.readings import Block
from hushgrid_operator.estimate import estimate_load
from hushgrid_protocol.grouping import split_evenly
from hushgrid_protocol.mechanism import Noise

SEEDS = range(20)


def halved(block: Block) -> Block:
    """Split each half hour in two, to get the noise of τ = 15 min on half-hourly data."""
    parts = (
        np.stack([wh // 2, wh - wh // 2], axis=2).reshape(len(wh), -1)
        for wh in (block.import_wh, block.export_wh)
    )
    return Block(block.start_s, block.step_s // 2, *parts, block.present.repeat(2, axis=1))


def accuracy(name: str, block: Block) -> None:
    sums = sum_groups(block, split_evenly(len(block.present), 40), 1800, 40)
    true_wh, cells = sums.true_wh, [name, f"{len(sums.sizes)}"]
    releases = [release(sums, Noise(), seed=seed) for seed in SEEDS]
    raw = np.array([np.sqrt(np.mean((each.energy_wh - true_wh) ** 2)) for each in releases])
    cells.append(f"{raw.mean() / true_wh.mean():.1%}")
    for past_only in (False, True):
        found = [each.estimate(past_only=past_only) for each in releases]
        ratios = np.array([np.sqrt(np.mean((each.wh - true_wh) ** 2)) for each in found]) / raw
        inside = np.mean([(each.low_wh <= true_wh) & (true_wh <= each.high_wh) for each in found])
        cells += [f"{ratios.mean():.2f} ({ratios.max():.2f})", f"{inside:.1%}"]
    print("|", " | ".join(cells), "|")


def main() -> None:
    print("| Homes | Groups | Raw error | Ratio (worst) | Covered | Live ratio | Live covered |")
    london = weeks("London", open_set("London"), 26, 25)
    accuracy("London home-weeks, shuffled", home_weeks(london, 0))
    accuracy("London home-weeks, home by home", home_weeks(london))
    accuracy("The shuffled ones at τ = 15 min", halved(home_weeks(london, 0)))
    accuracy("Home by home at τ = 15 min", halved(home_weeks(london)))
    swiss = open_set("Swiss")
    for week in range(3, 7):
        accuracy(f"Swiss, week {week + 1}", weeks("Swiss", swiss, week, 1))

    sums = np.random.default_rng(0).normal(10_000, 2500, (2000, 1500))
    fleet = sums.sum(axis=0), np.full(1500, 50 * 2000)
    for groups in (1, 2000):
        start = time.perf_counter()
        estimate_load(sums[:groups], 2500, 50, 50, window_s=1800, interval_s=1800, fleet=fleet)
        print(f"{groups} × 1,500 windows: {1000 * (time.perf_counter() - start):.0f} ms")


if __name__ == "__main__":
    main()
