"""Measure the most exposed appliance, the electric vehicle, on many homes near the defaults.

Usage: python benchmarks/audit_vehicles.py [CHARGER_KW]   (default: the paper's 3 kW)
"""

import sys
from dataclasses import replace

from hushgrid_lab.audit.adversaries import built_in
from hushgrid_lab.audit.data import AuditData, Town
from hushgrid_lab.audit.results import Point
from hushgrid_lab.audit.sweep import Bench, Sweep

HOMES = 3000
NAME = "electric_vehicle"
POINTS = [(40, 2), (40, 1), (40, 0.5), (40, 0.35), (50, 2), (100, 1), (150, 2), (200, 2)]  # α, ε


def main() -> None:
    charger_kw = float(sys.argv[1]) if len(sys.argv) > 1 else 3
    town = Town(0, "UTC")
    homes, fold = town.targets(HOMES, [NAME])
    # Only the target's charger changes, which makes it stand out all the more.
    extra_w = homes.appliances_w * (charger_kw / 3 - 1)
    homes = replace(
        homes, mains_w=homes.mains_w + extra_w[..., 0], appliances_w=homes.appliances_w + extra_w
    )
    counts = {NAME: len(fold.test)}
    bench = Bench(AuditData("", [], [NAME], counts, homes, [fold], homes[:0], town, 100_000))
    [trees] = built_in(["trees"]).values()
    print(
        "| Release | F1 (baseline) | ρ (baseline) | Exposure in ρ | Leaks |\n|---|---|---|---|---|"
    )
    for alpha, epsilon in POINTS:
        point = Point(alpha=alpha, sigma_minutes=30, epsilon=epsilon)
        [cell] = bench.trial(Sweep().channel(point), "trees", trees).cells
        low, high = cell.exposure_pearson_interval
        print(
            f"| {point.label} | {cell.f1:.2f} ({cell.baseline_f1:.2f}) "
            f"| {cell.pearson:.2f} ({cell.baseline_pearson:.2f}) "
            f"| {cell.exposure_pearson:.3f} ({low:.3f} to {high:.3f}) | {cell.leaks} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
