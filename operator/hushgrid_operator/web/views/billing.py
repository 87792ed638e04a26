"""Bills by period, one itemised bill, and the tariffs."""

from decimal import Decimal
from typing import Annotated, Any

from fastapi import Query
from fastapi.responses import HTMLResponse

from hushgrid_operator.billing import Bill
from hushgrid_operator.pages import Badge, Block, Bullets, Cell, Link, Section, Stat, Stats, Table
from hushgrid_operator.pages.charts import bill_chart
from hushgrid_operator.store import Store, bills
from hushgrid_operator.web import summaries
from hushgrid_operator.web.params import After, Moment, Number, Stored, only, page_of, seconds
from hushgrid_operator.web.views import parts
from hushgrid_operator.web.views.parts import ROWS, address, quantity, toolbar, view, when
from hushgrid_protocol.units import counted, format_time

router = parts.new_router()


def _money(amount: str, currency: str) -> str:
    return f"{Decimal(amount):,f} {currency}"


def _state(complete: object) -> Badge:
    return Badge("complete", "good") if complete else Badge("incomplete", "warn")


def _days(store: Store, start_s: int, end_s: int) -> str:
    first, last = (when(s, store.settings.zone, "%d %b %Y") for s in (start_s, end_s - 1))
    return f"{first} to {last}"


def _period_name(store: Store, period_s: int) -> str:
    if store.settings.billing_period == "month":
        return when(period_s, store.settings.zone, "%B %Y")
    return "Week of " + when(period_s, store.settings.zone, "%d %b %Y")


def bill_table(store: Store, rows: list[Any]) -> Table:
    cells: list[list[Cell]] = [
        [
            parts.meter_link(b),
            Link(
                _days(store, b.period_start_s, b.period_end_s),
                address("#bill", meter=b.meter, stamp=b.stamp_s),
            ),
            _state(b.complete),
            f"{b.import_wh / 1000:,.3f}",
            f"{b.export_wh / 1000:,.3f}",
            _money(b.amount, b.currency),
        ]
        for b in rows
    ]
    return Table(["Meter", "Bill", "State", "Import (kWh)", "Export (kWh)", "Amount"], cells)


@router.get("/bills")
def period_bills(store: Stored, period: Moment | None = None, after: After = None) -> HTMLResponse:
    totals = bills.period_totals(store)
    if not totals:
        length = store.settings.billing_period
        return parts.waiting("Bills", f"Meters report their registers at the end of each {length}.")
    period_s = bills.period_of(store, seconds(period, totals[0].period_s))
    assert period_s is not None
    chosen, name = [t for t in totals if t.period_s == period_s], _period_name(store, period_s)
    incomplete = sum(t.incomplete for t in chosen)
    stats = [
        *(Stat("Billed", _money(t.amount, t.currency), counted(t.bills, "bill")) for t in chosen),
        Stat("Import", quantity(sum(t.import_wh for t in chosen), "Wh")),
        Stat("Export", quantity(sum(t.export_wh for t in chosen), "Wh")),
        Stat("Incomplete", incomplete, "bills with notes", "warn" if incomplete else "good"),
    ]
    charts = []
    for total in chosen:
        values, counts = bills.amounts(store, total)
        charts.append(bill_chart(values, total.currency, counts))
    rows, following = page_of(store, bills.bill_listing(period_s), after, ROWS)
    listed: list[Block] = [
        toolbar(
            parts.form("#meters", "search", "Find a meter", type="search", maxlength=200),
            parts.download("bills.csv", period=format_time(period_s)),
        ),
        bill_table(store, rows),
        parts.pager("#bills", after, following, period=format_time(period_s)),
    ]
    periods: list[list[Cell]] = [
        [
            Link(
                _period_name(store, t.period_s), address("#bills", period=format_time(t.period_s))
            ),
            t.bills,
            t.incomplete,
            _money(t.amount, t.currency),
        ]
        for t in totals
    ]
    return view(
        "Bills",
        f"{name}. Bills are exact: they come from each meter's registers, which carry no noise.",
        Stats(stats),
        Section("Amounts", charts),
        Section("By meter", listed),
        Section("Periods", [Table(["Period", "Bills", "Incomplete", "Amount"], periods)]),
        live=True,
    )


@router.get("/bill")
def itemised(
    store: Stored, meter: Number, stamp: Annotated[int, Query(ge=0, lt=2**53)]
) -> HTMLResponse:
    row = only(store, bills.bill_listing(meter=meter, stamp_s=stamp), "such bill")
    bill = Bill.model_validate_json(row.document)
    lines: list[list[Cell]] = [
        [
            line.label,
            line.kind,
            line.quantity and f"{line.quantity} {line.unit or ''}",
            line.price,
            line.tariff_version,
            "no price" if line.amount is None else line.amount,
        ]
        for line in bill.lines
    ]
    lines.append(["Total", "", "", "", "", bill.amount])
    columns = ["Item", "Kind", "Quantity", "Price", "Tariff version", f"Amount ({bill.currency})"]
    state = "complete" if bill.complete else "incomplete"
    return view(
        f"Bill for {row.name}",
        f"{_days(store, bill.period_start_s, bill.period_end_s)}, {store.settings.timezone} time.",
        Stats(
            [
                Stat(
                    "Amount", _money(bill.amount, bill.currency), state, _state(bill.complete).tone
                ),
                Stat("Import", f"{bill.import_wh / 1000:,.3f} kWh"),
                Stat("Export", f"{bill.export_wh / 1000:,.3f} kWh"),
                Stat("Coverage", parts.percent(bill.coverage), "of the period was read"),
            ]
        ),
        Section("Notes", [Bullets(bill.notes)]) if bill.notes else None,
        Section("Charges", [Table(columns, lines, "The total is rounded once, half up.")]),
        toolbar(parts.button("All of this meter's bills", parts.meter_link(row).target)),
    )


@router.get("/tariffs")
def tariffs(store: Stored, after: After = None) -> HTMLResponse:
    versions: list[list[Cell]] = [
        [
            t.version,
            t.name or None,
            when(t.effective.timestamp()) if t.effective.timestamp() else "the start",
            t.currency,
            parts.download(f"tariffs/{t.version}", saved_as=f"tariff-{t.version}.json"),
            t.refused_by,
        ]
        for t in summaries.tariffs(store)
    ]
    refusals, following = page_of(store, bills.REFUSALS, after, ROWS)
    rows: list[list[Cell]] = [
        [parts.meter_link(r), when(r.stamp_s), r.reason, r.version] for r in refusals
    ]
    listed: list[Block] = [
        Table(["Meter", "When", "Reason", "Version"], rows),
        parts.pager("#tariffs", after, following),
    ]
    columns = ["Version", "Name", "In force from", "Currency", "Prices", "Refused by"]
    return view(
        "Tariffs",
        "Each meter checks a published tariff against its own privacy floor, and may refuse it.",
        Section("Published", [Table(columns, versions)]),
        Section("Refusals", listed if rows else ["No meter has refused a tariff."]),
        live=True,
    )
