"""A whole load test: set up, run the plan's loads, and sum up."""

import gc
import resource
import tempfile
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import uvloop

from hushgrid.deployment_options import BrokerOptions
from hushgrid.loadtest.generator import Generator
from hushgrid.loadtest.limits import find_limit
from hushgrid.loadtest.outcome import Outcome
from hushgrid.loadtest.plan import Plan, require_room
from hushgrid.loadtest.processes import Processes
from hushgrid.loadtest.rig import Progress, Rig
from hushgrid.loadtest.stock import STOCK_SIZE, Stock
from hushgrid.loadtest.target import create_site, open_site
from hushgrid.machine import usable_cores
from hushgrid_operator.store import Store
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.paillier import kernel_name, warm_up
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.storage import exclusive

_SPARE_DESCRIPTORS = 200

METHOD = (
    f"Frames were encrypted and sealed beforehand. Each reading is one of {STOCK_SIZE:,} made-up "
    "values whose ciphertexts the generator reuses; a real meter encrypts every reading afresh."
)


@dataclass(frozen=True)
class Throwaway:
    """A deployment that is made for the test."""

    settings: Settings
    meters: int
    shards: int


@dataclass(frozen=True)
class Running:
    """A test deployment whose servers are up. Its store is in `database`, or else its folder."""

    folder: Path
    database: str | None = None


class Result(NamedTuple):
    """`shown` is the only run or, in a ramp, the fastest that was sustained."""

    summary: dict[str, Any]
    shown: Outcome


def _allow_connections(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < (needed := count + _SPARE_DESCRIPTORS):
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (needed, hard))
        except ValueError:
            raise InputError(f"--connections {count} needs `ulimit -n {needed}`") from None


def load_test(
    plan: Plan, target: Throwaway | Running, named: BrokerOptions, progress: Progress
) -> Result:
    _allow_connections(plan.connections)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="hushgrid-")))
        processes = stack.enter_context(Processes(folder))
        if isinstance(target, Running):
            site = open_site(target.folder)
            stack.enter_context(exclusive(site.fleet.lock_file))
            location = target.database or site.operator.store_file
            if "://" not in str(location) and not Path(location).exists():
                raise InputError(f"{location} is missing; start the operator, or name --database")
            processes.find_servers(site)
            epoch = site.epochs()[-1]
            changes = {"sigma_s": epoch.terms.sigma_s, "key_bits": epoch.terms.key.bits}
            settings = site.deployment.settings.model_copy(update=changes)
            meters = len(epoch.numbers)
        else:
            settings, meters = target.settings, target.meters
        if meters < settings.alpha:
            raise InputError(
                f"{meters} meters are fewer than α = {settings.alpha}; none would count"
            )
        require_room(next(plan.loads(meters, settings)), meters, settings)

        if named == BrokerOptions() and isinstance(target, Throwaway):
            broker, broker_name = processes.start_broker()
            named = BrokerOptions(str(broker))
        else:
            broker_name = str(broker := named.resolve())
            processes.find_broker(broker)
        progress("Loading kernels", 0)
        warm_up()
        if isinstance(target, Throwaway):
            progress("Enrolling", 0)
            site = create_site(folder / "site", settings, meters, target.shards)
            epoch, location = site.epochs()[-1], site.operator.store_file
        store = stack.enter_context(Store(location, settings))
        if isinstance(target, Throwaway):
            given = {f"HUSHGRID_{k.upper()}": str(v) for k, v in asdict(named).items() if v}
            processes.start_servers(site, given)
        progress("Encrypting", 0)
        generator = Generator(site.deployment, epoch, broker, plan.connections)
        rig = Rig(epoch, store, Stock(site.deployment, epoch), generator, processes, progress)

        async def run() -> list[Outcome]:
            async with generator.connected():
                await rig.warm_up(site.now_s(), patient=isinstance(target, Throwaway))
                return await _run_loads(plan, rig, settings)

        gc.disable()  # A collection among a million frames would make the generator late.
        stack.callback(gc.enable)
        outcomes = uvloop.run(run())
    setup = {
        "shape": plan.shape, "order": plan.order, "meters": meters, "groups": len(epoch.sizes),
        "alpha": settings.alpha, "sigma_minutes": settings.sigma_s / 60,
        "shards": epoch.terms.shards, "connections": plan.connections, "loss": plan.loss,
        "key_bits": settings.key_bits, "kernel": kernel_name(), "cores": usable_cores(),
        "broker": broker_name,
    }  # fmt: skip
    return _sum_up(plan, setup, outcomes)


async def _run_loads(plan: Plan, rig: Rig, settings: Settings) -> list[Outcome]:
    meters = len(rig.epoch.numbers)
    loads, outcomes = plan.loads(meters, settings), []
    load = next(loads)
    while True:
        outcomes.append(await rig.run(load, plan.loss))
        if outcomes[-1].faults:
            return outcomes
        try:
            load = loads.send(_sustained(outcomes[-1], plan))
            require_room(load, meters, settings)
        except (StopIteration, InputError):
            return outcomes


def _sustained(outcome: Outcome, plan: Plan) -> bool:
    return not outcome.faults and outcome.figures()["latency_ms"]["p99"] <= plan.budget_ms


def _sum_up(plan: Plan, setup: dict[str, Any], outcomes: list[Outcome]) -> Result:
    """A ramp's limit is that of the slowest rate that it could not sustain."""
    failures = [fault for outcome in outcomes for fault in outcome.faults]
    shown, limited, notes, ramp = outcomes[0], outcomes[0], [METHOD], {}
    if plan.shape == "ramp":
        by_rate = sorted(outcomes, key=lambda outcome: outcome.schedule.load.rate or 0)
        good = [outcome for outcome in by_rate if _sustained(outcome, plan)]
        shown = good[-1] if good else by_rate[0]
        limited = by_rate[min(len(good), len(by_rate) - 1)]
        ramp = {
            "highest_rate": shown.schedule.load.rate if good else None,
            "budget_p99_ms": plan.budget_ms,
            "steps": [{**o.figures(), "sustained": _sustained(o, plan)} for o in outcomes],
        }
        if not good:
            failures.append(f"no rate that was tried kept p99 within {plan.budget_ms:g} ms")
        elif len(good) == len(outcomes):
            notes.append("The ramp found no limit: a higher rate was too large a test to prepare.")
    figures = shown.figures()
    p99_ms, rate = figures["latency_ms"]["p99"], ramp.get("highest_rate", figures["achieved_rate"])
    if plan.max_p99_ms and not ramp and (p99_ms or 0) > plan.max_p99_ms:
        failures.append(f"p99 is {p99_ms:,.1f} ms, above --max-p99-ms {plan.max_p99_ms:g}")
    if plan.min_rate and (rate or 0) < plan.min_rate:
        failures.append(f"{rate or 0:,.0f} frames a second is below --min-rate {plan.min_rate:g}")
    if limit := find_limit(limited, plan.loss, setup["cores"]):
        where = f" That was at {limited.schedule.load.rate:,.0f} frames a second." if ramp else ""
        notes.insert(0, limit.explanation + where)
    if (checked := figures["totals"]["checked"]) < 1000:
        notes.append(f"With only {checked:,} totals, p99.9 is the slowest of them.")
    if figures["aggregator"]["peak_rss_mb"] is None:
        notes.append("The aggregator's process is not visible from here, so it was not measured.")
    verdict = {"limit": limit and limit.part, "notes": notes, "failures": failures}
    return Result(setup | figures | ramp | verdict, shown)
