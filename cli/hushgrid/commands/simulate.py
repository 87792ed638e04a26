import importlib.util
from pathlib import Path
from typing import Annotated, Any

import typer

from hushgrid.command import print_json, stop_like_ctrl_c
from hushgrid.condition_options import ConditionOptions
from hushgrid.deployment_options import BrokerOptions, Connections, DeploymentOptions
from hushgrid.homes import Files, HomeOptions, open_homes
from hushgrid.options import Json, Loss, Out, PrivacyOptions
from hushgrid.tariff_options import TariffOptions
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import MINUTE_S, counted, format_duration


def run(
    files: Files = None,
    *,
    out: Out = Path("out"),
    privacy: PrivacyOptions,
    deployment: DeploymentOptions,
    tariff: TariffOptions,
    broker: BrokerOptions,
    loss: Loss = 0.0,
    connections: Connections = 2,
    conditions: ConditionOptions,
    verify: Annotated[
        bool, typer.Option("--verify", help="Have phe decrypt a sample of the releases too.")
    ] = False,
    json: Json = False,
    homes: HomeOptions,
) -> None:
    """Run the whole system over MQTT on this machine.

    Without a FILE, the homes are synthetic: 200 of them, for 7 days.
    """
    if verify and not importlib.util.find_spec("phe"):
        raise InputError("--verify needs phe; install hushgrid's `verify` extra")
    # With files τ is not known yet, but every other mistake can be caught before they are read.
    interval_s = deployment.interval_s(MINUTE_S if files else 15 * MINUTE_S)
    zone = deployment.settings(privacy, homes.timezone, interval_s).zone
    prices = tariff.load(zone if homes.timezone else None)
    named_broker = None if broker == BrokerOptions() else broker.resolve()
    modelled = conditions.resolve(homes.seed)
    source = open_homes(files, homes)

    from hushgrid.progress import progress_bar
    from hushgrid.simulation.study import simulate
    from hushgrid.simulation.system import Network
    from hushgrid_protocol.settings import default_interval_s
    from hushgrid_protocol.tariffs import BillingFloor, check

    interval_s = deployment.interval_s(default_interval_s(source.step_s))
    if interval_s % source.step_s:
        raise InputError(
            f"--interval must be a multiple of the data's {format_duration(source.step_s)}"
        )
    settings = deployment.settings(privacy, homes.timezone, interval_s)
    if tariff.tariff is None and check(prices, settings, BillingFloor()):
        # Readings this coarse cannot tell the example's peak from the rest of the day.
        flat = {"name": "Example flat rate", "bands": prices.bands[:1], "rules": ()}
        prices = prices.model_validate(dict(prices) | flat)
    origin = "Homes from " + ", ".join(f.name for f in files) if files else "Synthetic homes"
    stop_like_ctrl_c()
    with progress_bar() as progress:
        summary = simulate(
            source, settings, prices, out, origin=origin, verify=verify, progress=progress,
            network=Network(named_broker, loss, connections, modelled),
            classes=deployment.load_classes(),
        )  # fmt: skip
    if json:
        print_json(summary)
    else:
        print(_describe(summary, origin, out))


def _describe(summary: dict[str, Any], origin: str, out: Path) -> str:
    readings, bills = dict(summary["readings"]), summary["bills"]
    sent = readings.pop("sent")
    sigma = format_duration(round(summary["sigma_minutes"] * 60))
    noise = (
        "noise by privacy class" if "classes" in summary["privacy"] else summary["privacy"]["noise"]
    )
    live, modelled = (summary["per_meter_day"][whose] for whose in ("live", "modelled"))
    board_ms = modelled["encrypt_cpu_ms"]
    lines = [
        f"{origin}: {counted(summary['meters'], 'meter')} in {counted(summary['groups'], 'group')}",
        f"  readings  {sent:,} sent = "
        + " + ".join(f"{n:,} {fate}" for fate, n in readings.items()),
        f"  privacy   {noise}; α = {summary['alpha']}, σ = {sigma}",
        f"  load      {summary['windows']['released']:,} sums decrypted"
        + (f"; phe agrees on all {n} sampled" if (n := summary["verified_releases"]) else ""),
        f"  bills     {bills['count']:,}, for {bills['amount']} {bills['currency'] or ''}",
        f"  clusters  {summary['clusters']}",
        f"  a meter   would send {live['bytes'] / 1000:,.0f} kB a day live, and encrypt for "
        f"{live['encrypt_cpu_ms']:,.0f} ms"
        + (f" here or {board_ms:,.0f} ms on its board (modelled)" if board_ms else " here"),
        f"  time      {summary['seconds']:.1f} s with {summary['key_bits']}-bit keys on the "
        f"{summary['kernel']} kernel",
        *summary["notes"],
        f"Report: {out / 'report.html'}",
    ]
    return "\n".join(lines)
