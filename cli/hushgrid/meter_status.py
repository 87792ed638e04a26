"""What a meter's outbox says, for its owner. It can be read while the meter runs."""

import json
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Table

from hushgrid_meter.folder import MeterFolder
from hushgrid_meter.outbox import Item, Outbox
from hushgrid_meter.recorder import Recorder
from hushgrid_meter.routes import Routes
from hushgrid_meter.sources.cumulative import Accumulator
from hushgrid_meter.sources.live.home import STATE, endless
from hushgrid_operator import ledger
from hushgrid_operator.ledger.words import format_epsilon
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.frames import Channel
from hushgrid_protocol.tariffs.statement import Statement
from hushgrid_protocol.units import format_time


@contextmanager
def _snapshot(path: Path) -> Iterator[Outbox]:
    """Never create the outbox: made under sudo, it would lock the meter out."""
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Outbox(path if path.exists() else Path(scratch, path.name))) as outbox,
    ):
        outbox.sql.execute("BEGIN")
        yield outbox


def status(folder: MeterFolder) -> dict[str, Any]:
    if folder.ticket.fleet:
        raise InputError(f"{folder.path} is a fleet's; see the /metrics of `fleet --listen PORT`")
    settings, meter = folder.deployment.settings, folder.ticket.meters[0]
    step_s, noise = settings.interval_s, settings.noise_of(meter.privacy_class)
    with _snapshot(folder.outbox_file) as outbox:
        routes = Routes(folder, outbox)
        recorder = Recorder(folder, outbox, routes, endless(step_s))
        sent = dict(zip((c.name.lower() for c in Channel), recorder.sent[0].tolist(), strict=True))
        route, classed = routes.latest(0), bool(meter.privacy_class)
        waiting = list(outbox.every("items"))
        left = [
            *_entries(outbox.every("history"), step_s, acknowledged=True),
            *_entries(waiting, step_s, acknowledged=False),
        ]
        current = settings.model_copy(update={"sigma_s": routes.terms[route.epoch].sigma_s})
        return {
            "meter": meter.name,
            "epoch": route.epoch,
            "group": route.group,
            "revoked_from": format_time(route.stop * step_s) if routes.revoked else None,
            "below_floor": routes.objection or None,
            "recorded_until": format_time(recorder.position.cursor_s)
            if recorder.position.rows
            else None,
            "source": _source(outbox.get(STATE)),
            "billing": recorder.registers.status(0),
            "sent": sent,
            "backlog": {
                "readings": outbox.backlog(),
                "reports": sum(item.channel != Channel.LOAD for item in waiting),
            },
            "dropped_readings": outbox.dropped(),
            "privacy_spent": ledger.spent(
                current,
                noise,
                readings=sent["load"],
                profiles=sent["profile"],
                labels=sent["label"],
                classed=classed,
            ),
            "ledger": ledger.ledger(current, noise, folder.floor.share, classed),
            "left_the_house": sorted(left, key=lambda entry: entry["time"]),
        }


def _source(stored: bytes | None) -> dict[str, Any] | None:
    if stored is None:
        return None
    state = json.loads(stored)
    accumulator = Accumulator.restore(state["accumulator"])
    time_s, import_mwh, export_mwh, _ = state["accumulator"]["samples"][0]
    return {
        "name": state["source"],
        "read_at": format_time(time_s),
        "import_wh": [mwh // 1000 for mwh in import_mwh],
        "export_wh": [mwh // 1000 for mwh in export_mwh],
        "messages": state["counts"],
        "events": dict(accumulator.events),
    }


def _entries(items: Iterable[Item], step_s: int, *, acknowledged: bool) -> Iterator[dict[str, Any]]:
    """Yield each plaintext that was encrypted, or is about to be."""
    for item in items:
        values: list[int] = item.values.tolist()
        if item.channel == Channel.LOAD:
            contents: list[dict[str, Any]] = [{"noisy_wh": wh} for wh in values]
        elif item.channel == Channel.BILLING:
            statement = Statement.from_slots(values)
            registers = [register._asdict() for register in statement.registers]
            contents = [{"statement": statement._asdict() | {"registers": registers}}]
        else:
            contents = [{"values": values}]
        for interval, content in enumerate(contents, item.first):
            channel, time = Channel(item.channel).name.lower(), format_time(interval * step_s)
            yield {"channel": channel, "time": time, **content, "acknowledged": acknowledged}


def _content(entry: dict[str, Any]) -> str:
    if "noisy_wh" in entry:
        return f"{entry['noisy_wh']:,} Wh, noise included"
    if statement := entry.get("statement"):
        span = f"{format_time(statement['start_s'])} to {format_time(statement['end_s'])}"
        registers = (
            f"{r['import_wh']:,} Wh in and {r['export_wh']:,} Wh out"
            for r in statement["registers"]
        )
        return f"{span}, exact: {'; '.join(registers) or 'no energy'}"
    return " ".join(map(str, entry["values"]))


def _lines(found: dict[str, Any]) -> Iterator[str]:
    backlog, billing = found["backlog"], found["billing"]
    yield f"Meter {found['meter']}, in group {found['group']} of epoch {found['epoch']}"
    if found["revoked_from"]:
        yield f"  revoked   from {found['revoked_from']}"
    if found["below_floor"]:
        yield f"  refuses   {found['below_floor']}, which is below its privacy floor"
    until = found["recorded_until"]
    yield f"  recorded  {f'until {until}' if until else 'nothing yet'}"
    if source := found["source"]:
        counts = {**source["messages"], **source["events"]}
        kwh = (
            " + ".join(f"{wh / 1000:.3f}" for wh in source[side]) or "no"
            for side in ("import_wh", "export_wh")
        )
        yield f"  source    {source['name']}: " + ", ".join(f"{n:,} {k}" for k, n in counts.items())
        yield "  registers {} kWh import and {} kWh export at {}".format(*kwh, source["read_at"])
    readings, *reports = found["sent"].values()
    yield f"  made      {readings:,} noisy readings and {sum(reports):,} reports in all"
    yield f"  backlog   {backlog['readings']:,} readings and {backlog['reports']:,} reports"
    yield f"  dropped   {found['dropped_readings']:,} readings"
    if billing["period_start"]:
        yield f"  billing   since {billing['period_start']}, tariff {billing['tariff_version']}"


def describe(found: dict[str, Any], last: int) -> None:
    console = Console(markup=False, emoji=False, highlight=False)

    def table(title: str, columns: Sequence[str], rows: Sequence[Sequence[str]], note: str) -> None:
        if rows:
            shown = Table(*columns, box=SIMPLE_HEAD, show_edge=False)
            for row in rows:
                shown.add_row(*row)
            console.print(f"\n{title}", shown, *filter(None, [note]), sep="\n")

    console.print(*_lines(found), sep="\n", soft_wrap=True)
    table(
        "Billing registers",
        ["Band", "Import Wh", "Export Wh", "Hours read", "Hours estimated"],
        [
            [r["band"], f"{r['import_wh']:,}", f"{r['export_wh']:,}"]
            + [f"{r[part] / 3600:.2f}" for part in ("read_s", "estimated_s")]
            for r in found["billing"]["registers"]
        ],
        "These stay in the house until the period ends.",
    )
    left = found["left_the_house"]
    readings = [entry for entry in left if entry["channel"] == "load"]
    shown = readings[max(0, len(readings) - last) :] + [e for e in left if e["channel"] != "load"]
    table(
        "What has left the house, encrypted",
        ["Time", "Channel", "Content", "Acknowledged"],
        [
            [e["time"], e["channel"], _content(e), "yes" if e["acknowledged"] else "not yet"]
            for e in shown
        ],
        f"--json lists all {len(left):,} that are kept.",
    )
    table(
        "Privacy spent (ε)",
        ["Channel", "Operator alone", "With the aggregator"],
        [
            [name, *map(format_epsilon, cost.values())]
            for name, cost in found["privacy_spent"].items()
            if name == "total" or cost["with_aggregator"] != 0
        ],
        f"For {found['ledger']['sensitivity_w']:,} W more in every reading made so far.",
    )
    for parts in ledger.tables(found["ledger"]):
        table(*parts)
    console.print("", *found["ledger"]["notes"], sep="\n")
