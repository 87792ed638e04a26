"""Compare a year of synthetic homes with the London and New South Wales households.

Usage: HUSHGRID_TEST_DATA=FOLDER python benchmarks/synthetic_realism.py [PICTURE.svg]
"""

import os
import sys
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from hushgrid_meter.sources.synthetic import SyntheticHomes

HALF_HOUR_S = 1800
# File, the zone its stamps are read in, the homes' zone, and whether stamps mark the end.
PLACES = {
    "London": ("lcl_2013.csv.gz", "UTC", "Europe/London", True),
    "New South Wales": ("sgsc_30min_kwh.csv.gz", "Australia/Sydney", "Australia/Sydney", False),
}


def real(file: str, stamps: str, zone: str, marks_end: bool) -> pl.DataFrame:
    path = Path(os.environ["HUSHGRID_TEST_DATA"], "households", file)
    table = pl.read_csv(path, infer_schema=False, new_columns=["home", "time", "kwh"])
    time = pl.col("time").str.to_datetime().dt.offset_by("-30m" if marks_end else "0m")
    time = time.dt.replace_time_zone(stamps, ambiguous="null", non_existent="null")
    watts = pl.col("kwh").str.strip_chars().cast(pl.Float64, strict=False) * 2000
    return table.select("home", time.dt.convert_time_zone(zone), w=watts).drop_nulls().unique()


def synthetic(zone: str) -> pl.DataFrame:
    """Neither real data set has export, so homes with solar panels are left out."""
    start_s = int(datetime(2013, 1, 1, tzinfo=ZoneInfo(zone)).astimezone(UTC).timestamp())
    homes = SyntheticHomes(200, 365, 0, zone, start_s)
    homes = homes.subset(np.flatnonzero(~homes.owns("solar")))
    block = homes.read(homes.start_s, homes.end_s, HALF_HOUR_S)
    home, time = np.meshgrid(np.arange(len(homes.meters)), block.starts_s, indexing="ij")
    table = pl.DataFrame(
        {"home": home.ravel(), "time": time.ravel(), "w": block.net_wh.ravel() * 2}
    )
    return table.with_columns(pl.from_epoch("time").dt.convert_time_zone(zone))


def describe(table: pl.DataFrame) -> tuple[dict[str, str], np.ndarray]:
    """Return the figures, and the mean day with each home weighted by its own mean."""
    w, time = pl.col("w"), pl.col("time")
    table = table.sort("home", "time")
    days = table.group_by("home", time.dt.date()).agg(mean=w.mean(), peak=w.max(), n=pl.len())
    homes = (
        days.filter(pl.col("n") >= 46)
        .group_by("home")
        .agg(
            pl.col("mean", "peak").mean(),
            by_day=pl.col("mean").std() / pl.col("mean").mean(),
        )
        .join(table.group_by("home").agg(cv=w.std() / w.mean(), lag=pl.corr(w, w.shift())), "home")
    )
    slot = time.dt.hour().cast(int) * 2 + time.dt.minute() // 30
    shares = table.select(slot=slot, w=w / w.mean().over("home"))
    shape = shares.group_by("slot").mean().sort("slot")["w"].to_numpy()
    figures = {
        "Homes": f"{len(homes)}",
        "Mean power, W": f"{homes['mean'].mean():,.0f}",
        "Median half hour, W": f"{table['w'].median():,.0f}",
        "99th percentile half hour, W": f"{table['w'].quantile(0.99):,.0f}",
        "A home's daily peak, W": f"{homes['peak'].median():,.0f}",
        "Variation between homes": f"{homes['mean'].std() / homes['mean'].mean():.2f}",
        "Variation between a home's days": f"{homes['by_day'].median():.2f}",
        "Variation between its half hours": f"{homes['cv'].median():.2f}",
        "Correlation with the next half hour": f"{homes['lag'].median():.2f}",
        "Peak of the mean day, over its mean": f"{shape.max():.2f}",
        "Time of that peak": f"{shape.argmax() // 2:02}:{shape.argmax() % 2 * 30:02}",
    }
    return figures, shape


def picture(shapes: dict[str, tuple[np.ndarray, np.ndarray]]) -> str:
    parts = ['<rect width="720" height="220" fill="white"/>']
    for left, (place, pair) in zip((40, 400), shapes.items(), strict=True):
        parts.append(f'<text x="{left}" y="16">{place}: power over its daily mean</text>')
        for level in range(3):
            y = 195 - 80 * level
            parts.append(f'<path d="M{left} {y}h288" stroke="#ddd"/>')
            parts.append(f'<text x="{left - 16}" y="{y + 4}">{level}</text>')
        parts += [f'<text x="{left + 12 * h - 16}" y="212">{h:02}:00</text>' for h in (6, 12, 18)]
        lines = zip(pair, ("real", "synthetic"), ("#222", "#d55e00"), (52, 68), strict=True)
        for shape, name, colour, y in lines:
            points = " ".join(f"{left + 3 + 6 * i},{195 - 80 * v:.0f}" for i, v in enumerate(shape))
            parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}"/>')
            parts.append(f'<text x="{left + 4}" y="{y}" fill="{colour}">{name}</text>')
    head = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 720 220" width="720" '
    return head + 'font-family="sans-serif" font-size="12">\n' + "\n".join(parts) + "\n</svg>\n"


def main() -> None:
    columns, shapes = {}, {}
    for place, (file, stamps, zone, marks_end) in PLACES.items():
        columns[place], real_shape = describe(real(file, stamps, zone, marks_end))
        columns[f"Synthetic, {zone}"], made_shape = describe(synthetic(zone))
        shapes[place] = real_shape, made_shape
    print("| |", " | ".join(columns), "|\n|---" + "|--:" * len(columns) + "|")
    for name in columns["London"]:
        print("|", name, "|", " | ".join(figures[name] for figures in columns.values()), "|")
    for place, pair in shapes.items():
        print(f"{place}: the mean days correlate at {np.corrcoef(*pair)[0, 1]:.2f}")
    if len(sys.argv) > 1:
        Path(sys.argv[1]).write_text(picture(shapes))


if __name__ == "__main__":
    main()
