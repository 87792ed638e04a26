"""Time every dashboard view and API page over HTTP, and the store's writes, on synthetic records.

python benchmarks/dashboard.py [--postgres] [--meters 100000] [--days 31] [--database LOCATION]
"""

import argparse
import contextlib
import statistics
import sys
import tempfile
import time
from pathlib import Path

import httpx

from hushgrid_operator.store import Store
from hushgrid_operator.store.windows import epochs
from hushgrid_operator.web.app import create_app
from hushgrid_operator.web.server import serve
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.units import DAY_S, format_time

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from postgres_server import Postgres
from web import sample

BUDGET_MS = 300
REPEATS = 7


def paths(meters: int, days: int) -> list[str]:
    """Every view and list, at its longest span or page, and also deep into it."""
    start, group, deep = format_time(sample.START_S), meters // sample.SIZE - 1, meters * 9 // 10
    middle = format_time(sample.START_S + days // 2 * DAY_S)
    stamp_s = sample.bill(0, 0).stamp_s
    views = f"""load load?span=31d load?group={group} load?group=1&span=31d completeness
        completeness?span=31d silent silent?after={deep} latency bills bills?after=1_{deep}_0
        bill?meter={deep}&stamp={stamp_s} tariffs meters meters?search=nobody meters?meter={deep}
        clusters clusters?after={deep} privacy privacy?share=profile api"""
    api = f"""status load load?start={start} load?group={group - 1}&start={start} lost latency
        windows?limit=1000 windows?start={middle}&limit=1000 groups?limit=1000 meters/{deep}
        meters?limit=1000&after={deep} meters?search=nobody silent periods
        bills?limit=1000 bills?period={start}&after=1_{deep}_0&limit=1000 bills?meter={deep}
        tariffs tariffs/1 refusals clusters clusters/meters?limit=1000&after={deep} privacy"""
    return [f"/views/{path}" for path in views.split()] + [f"/api/{path}" for path in api.split()]


def time_pages(store: Store, meters: int, days: int) -> float:
    print(f"{'first':>7} {'median':>7} {'slowest':>7}  ms, of {REPEATS} requests")
    worst_ms, headers = 0.0, {"Authorization": "Bearer benchmark"}
    with (
        serve(create_app(store, "benchmark"), port=0) as port,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", headers=headers, trust_env=False) as web,
    ):
        web.get("/views/login").raise_for_status()
        time.sleep(2)  # As a person would, while the ledger's accountant is imported.
        for path in paths(meters, days):
            times_ms = []
            for _ in range(REPEATS):
                began_s = time.perf_counter()
                web.get(path).raise_for_status()
                times_ms.append((time.perf_counter() - began_s) * 1000)
            worst_ms = max(worst_ms, *times_ms)
            figures = times_ms[0], statistics.median(times_ms), max(times_ms)
            print(*(f"{ms:7.0f}" for ms in figures), "", path)
    print(f"slowest request: {worst_ms:.0f} ms, against {BUDGET_MS}")
    return worst_ms


def time_writes(store: Store, groups: int) -> None:
    """Append further windows, and time the whole durable commit."""
    step = (epochs(store)[0].newest_s - sample.START_S) // sample.SIGMA_S + 1
    windows = (
        sample.window(i % groups, step + i // groups, 9000, (0,) * (i % 10 == 0))
        for i in range(10**6)
    )
    for size, batches in ((1, 300), (20, 100), (500, 20)):
        times_s = []
        for batch in [[next(windows) for _ in range(size)] for _ in range(batches)]:
            began_s = time.perf_counter()
            store.record(batch)
            times_s.append(time.perf_counter() - began_s)
        took_s = statistics.median(times_s)
        print(
            f"batches of {size:3}: {took_s * 1e3:5.2f} ms, {took_s / size * 1e6:4.0f} µs a window"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--meters", type=int, default=100_000)
    parser.add_argument("--days", type=int, default=31)
    parser.add_argument("--postgres", action="store_true", help="start a throwaway server")
    parser.add_argument("--database", help="a file or URL, filled if it is empty and then kept")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        if options.postgres:
            location = stack.enter_context(Postgres(fsync=True)).new_database()
        else:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            location = options.database or folder / "store.sqlite"
        store = stack.enter_context(Store(location, Settings()))
        groups, steps = options.meters // sample.SIZE, options.days * DAY_S // sample.SIGMA_S
        if not epochs(store):
            print(f"storing {groups * steps:,} windows of {options.meters:,} meters", flush=True)
            sample.fill(store, groups, steps)
        elif [version.tariff for version in store.tariffs()] != [sample.TARIFF]:
            parser.error("that database holds other data, and this benchmark writes to it")
        worst_ms = time_pages(store, options.meters, options.days)
        time_writes(store, groups)
    return int(worst_ms > BUDGET_MS)


if __name__ == "__main__":
    sys.exit(main())
