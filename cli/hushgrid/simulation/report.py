"""A simulation's report.html."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushgrid.provisioning.site import Site
from hushgrid.simulation import costs
from hushgrid.simulation.wiretap import Hops
from hushgrid_meter.readings import Source
from hushgrid_operator import ledger
from hushgrid_operator.pages import (
    Block,
    Figure,
    Note,
    Row,
    Section,
    Stat,
    Stats,
    Table,
    write_page,
)
from hushgrid_operator.pages.charts import bill_chart, cluster_chart
from hushgrid_operator.store import Store, exports
from hushgrid_operator.store.bills import amounts, period_totals
from hushgrid_operator.store.homes import clustering
from hushgrid_operator.store.series import Series, fleet_series, group_series
from hushgrid_protocol.roster import Epoch
from hushgrid_protocol.units import counted, format_duration, format_time

_READINGS_AT_ONCE = 1 << 20
_BILLS_SHOWN = 8


def write_report(
    path: Path,
    origin: str,
    summary: dict[str, Any],
    site: Site,
    store: Store,
    homes: Source,
    hops: Hops | None,
) -> None:
    readings, bills, settings = summary["readings"], summary["bills"], store.settings
    group = hops.group if hops else 0
    one_group = group_series(store, group)
    stats = [
        Stat("Homes", f"{summary['meters']:,}", f"in {counted(summary['groups'], 'group')}"),
        Stat("Readings", f"{readings['sent']:,}", f"{readings['released']:,} released in sums"),
        Stat(
            "Billed",
            f"{bills['amount']} {bills['currency'] or ''}",
            counted(bills["count"], "bill"),
        ),
        Stat("Key", f"{summary['key_bits']} bits", f"{summary['kernel']} kernel"),
    ]
    noise = "each privacy class's own noise" if settings.classes else settings.noise
    lead = (
        f"{origin}. Readings every {format_duration(settings.interval_s)} with {noise}, summed "
        f"over at least {settings.alpha} homes and {format_duration(settings.sigma_s)}."
    )
    blocks: list[Block] = [
        Stats(stats),
        *(Note(note, "warn") for note in summary["notes"]),
        *_load(store, site.epochs()[-1], homes, group, one_group),
        *_bills(store),
        *_clusters(store),
        *([_one_reading(hops, one_group)] if hops else []),
        *_privacy(summary["privacy"]),
        _costs(summary),
        _time(summary),
    ]
    write_page(path, "hushgrid simulation", blocks, lead)


def _true_wh(
    homes: Source, step_s: int, series: Series, rows: NDArray[np.int64]
) -> NDArray[np.float64]:
    """Return the plaintext totals of all homes and of some rows, in the windows of a series."""
    sigma_s, totals = int(series.window_s[0]), []
    stride_s = sigma_s * max(1, _READINGS_AT_ONCE * step_s // (sigma_s * len(homes.meters)))
    end_s = int(series.starts_s[-1]) + sigma_s
    for start_s in range(int(series.starts_s[0]), end_s, stride_s):
        net_wh = homes.read(start_s, min(start_s + stride_s, end_s), step_s).net_wh
        both = np.array([net_wh.sum(0), net_wh[rows].sum(0)], np.float64)
        totals.append(both.reshape(2, -1, sigma_s // step_s).sum(2))
    return np.concatenate(totals, axis=1)


def _load(store: Store, epoch: Epoch, homes: Source, group: int, own: Series) -> list[Block]:
    fleet = fleet_series(store)
    if not fleet.readings.any():
        return []
    rows = epoch.numbers[epoch.span(group)].astype(np.int64) - 1
    truths = _true_wh(homes, store.settings.interval_s, fleet, rows)
    titles = "All homes", f"Group {group}, of {len(rows)} homes"
    figures = []
    for title, series, true_wh in zip(titles, (fleet, own), truths, strict=True):
        caption = title
        if (whole := series.readings == series.expected).any() and true_wh[whole].any():
            raw, best = (
                np.sqrt(np.mean((wh - true_wh)[whole] ** 2)) / np.abs(true_wh[whole]).mean()
                for wh in (series.energy_wh, series.estimate_wh)
            )
            caption += f". RMS error over mean load: {raw:.1%} as decrypted, {best:.1%} estimated."
        figures.append(series.chart(true_wh, caption))
    text = "The operator decrypts only noisy sums. The true load is drawn for comparison."
    return [Section("Load", [text, *figures])]


def _bills(store: Store) -> list[Block]:
    if not (totals := period_totals(store)):
        return []
    largest = max(totals, key=lambda total: total.import_wh)
    values, counts = amounts(store, largest)
    columns, rows = exports.bills_table(store)
    shown: list[Any] = list(itertools.islice(rows, _BILLS_SHOWN))
    return [
        Section(
            "Bills",
            [
                "Bills are exact. They come from registers that each cover at least 8 hours.",
                bill_chart(
                    values, largest.currency, counts, caption="Bills of the fullest period."
                ),
                Table([name.replace("_", " ") for name in columns], shown, "All are in bills.csv."),
            ],
        )
    ]


def _clusters(store: Store) -> list[Block]:
    if (found := clustering(store)) is None:
        return []
    views = (
        (found.homes, "homes", "Homes, from the noisy weekly profiles that they share"),
        (found.groups, "groups", "Groups, from their released load"),
    )
    figures = [
        cluster_chart(clusters.centres, clusters.sizes, members=members, title=title)
        for clusters, members, title in views
        if clusters.sizes
    ]
    return [Section("Clusters", [Row(figures)])] if figures else []


def _one_reading(hops: Hops, series: Series) -> Section:
    at = np.flatnonzero(
        (series.starts_s <= hops.start_s) & (hops.start_s < series.starts_s + series.window_s)
    )
    operator = "nothing: its window was not released"
    if at.size and series.readings[at[0]]:
        operator = (
            f"{series.energy_wh[at[0]]:,.0f} Wh ± {series.noise_sd_wh[at[0]]:,.0f}, the sum of "
            f"{series.readings[at[0]]:,.0f} noisy readings"
        )
    rows = [
        ["Meter", "reads", f"{hops.true_wh:,} Wh"],
        ["Meter", "adds noise", f"{hops.noisy_wh:,} Wh"],
        ["Broker", "relays a sealed frame", f"{hops.sealed[:16].hex(' ', 4)} …"],
        [
            "Aggregator",
            "unseals and multiplies",
            f"{hops.ciphertext[:16].hex(' ', 4)} … ({len(hops.ciphertext)} bytes of ciphertext)",
        ],
        ["Operator", "decrypts the product", operator],
    ]
    caption = f"Home {hops.meter} at {format_time(hops.start_s)}, captured during this run."
    return Section("One reading, hop by hop", [Table(["Party", "Step", "Sees"], rows, caption)])


def _privacy(privacy: dict[str, Any]) -> list[Block]:
    sections: list[Block] = []
    for name, entries in privacy.get("classes", {"": privacy}).items():
        for title, columns, rows, caption in ledger.tables(entries):
            heading = f"{title}: class {name}" if name else title
            sections.append(Section(heading, [Table(columns, rows, caption)]))
    return [*sections, *(Note(note, "plain") for note in privacy["notes"])]


def _costs(summary: dict[str, Any]) -> Section:
    caption = (
        "A simulated meter packs all the readings that are due into one frame. Bytes leave out "
        "MQTT, TCP and TLS. Times are this machine's, except modelled ones, which no board or "
        "network has confirmed."
    )
    table = Table(["", "Frames", "Bytes", "Time"], costs.rows(summary["per_meter_day"]), caption)
    return Section("One meter's day", [table])


def _time(summary: dict[str, Any]) -> Section:
    def bars(title: str, seconds: dict[str, float], caption: str) -> Figure:
        trace = {"type": "bar", "orientation": "h", "y": list(seconds), "x": list(seconds.values())}
        layout = {"xaxis": {"title": {"text": "seconds"}}, "yaxis": {"autorange": "reversed"}}
        return Figure([trace], layout, title, caption, 240)

    busy, traffic = dict(summary["busy_seconds"]), summary["traffic"]
    busy["meters"] = round(busy["meters"] - busy["encrypting"], 2)
    sent = f"{traffic['frames']:,} frames and {traffic['bytes'] / 1e6:,.1f} MB were sent."
    figures = [
        bars("By stage", summary["stage_seconds"], "Wall time, one stage after another."),
        bars("Within metering", busy, f"Wall time in each role; they overlap. {sent}"),
    ]
    return Section("Where the time went", [Row(figures)])
