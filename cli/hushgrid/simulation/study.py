"""A simulation from start to end: set up, run, cluster and write the results."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import uvloop

from hushgrid.machine import usable_cores
from hushgrid.provisioning.enrolment import Candidate, enroll
from hushgrid.provisioning.site import Site
from hushgrid.simulation.report import write_report
from hushgrid.simulation.summary import summarise
from hushgrid.simulation.system import Network, run_system
from hushgrid.simulation.wiretap import Wiretap
from hushgrid_meter.classes import choose_classes
from hushgrid_meter.noise import draw_noise
from hushgrid_meter.readings import Source
from hushgrid_operator.segments import recluster
from hushgrid_operator.store import Store, exports
from hushgrid_protocol.classes import Classes
from hushgrid_protocol.paillier import warm_up
from hushgrid_protocol.periods import local_date, midnight_s
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.tables import write_csv
from hushgrid_protocol.tariffs import Tariff
from hushgrid_protocol.units import WEEK_S, round_up

Progress = Callable[[str, float], None]  # the stage, and how far through the data it is

_TABLES = {
    "groups.csv": exports.groups_table,
    "load.csv": exports.load_table,
    "bills.csv": exports.bills_table,
    "clusters.csv": exports.clusters_table,
}


def simulate(
    homes: Source,
    settings: Settings,
    tariff: Tariff,
    out: Path,
    *,
    origin: str,
    network: Network = Network(),  # noqa: B008
    classes: Classes | None = None,
    verify: bool = False,
    progress: Progress = lambda stage, share: None,
) -> dict[str, Any]:
    """Run homes through the whole system, write the results to `out` and return the summary.

    `origin` says in the report where the homes came from. Keys are made afresh and thrown away.
    """
    started_s = time.perf_counter()
    stages_s: dict[str, float] = {}

    @contextmanager
    def stage(name: str, share: float) -> Iterator[None]:
        progress(name, share)
        began_s = time.perf_counter()
        yield
        stages_s[name] = time.perf_counter() - began_s

    step_s, zone = settings.interval_s, settings.zone
    first_s, end_s = int(homes.spans_s[:, 0].min()), int(homes.spans_s[:, 1].max())
    start_s = midnight_s(local_date(first_s, zone), zone) // step_s * step_s
    out.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=out).close()  # Fail now if the results could not be written.
    with tempfile.TemporaryDirectory(prefix="hushgrid-") as scratch:
        with stage("loading kernels", 0):
            warm_up()
            for noise in (settings.noise, *settings.classes.values()):
                draw_noise(noise, step_s, settings.alpha, 1)
        with stage("making keys", 0):
            site = Site(Path(scratch))
            site.create(settings, tariff, start_s=start_s, speed=0)
            chosen = [""] * len(homes.meters)
            if classes:
                week = homes.read(start_s, round_up(min(start_s + WEEK_S, end_s), step_s), step_s)
                chosen = choose_classes(classes, week, zone)
            enroll(site, [Candidate(n, "", c) for n, c in zip(homes.meters, chosen, strict=True)])
        with Store(site.operator.store_file, settings) as store:
            wiretap = Wiretap(site)

            def metered(now_s: int) -> None:
                progress("metering", (now_s - start_s) / (end_s - start_s))

            with stage("metering", 0):
                threads = usable_cores()
                run = uvloop.run(run_system(site, homes, store, network, wiretap, threads, metered))
            with stage("clustering", 1):
                recluster(store)
            with stage("writing results", 1):
                for name, table in _TABLES.items():
                    write_csv(out / name, *table(store))
                summary = summarise(site, store, run, network.conditions)
                summary["verified_releases"] = wiretap.verify(store) if verify else None
            summary["stage_seconds"] = {name: round(s, 2) for name, s in stages_s.items()}
            write_report(
                out / "report.html", origin, summary, site, store, homes, wiretap.hops(homes)
            )
    summary["seconds"] = round(time.perf_counter() - started_s, 2)
    (out / "summary.json").write_text(
        json.dumps(summary, indent=2, ensure_ascii=False) + "\n", "utf-8"
    )
    return summary
