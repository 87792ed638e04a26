"""What a simulation found, as the plain values of summary.json."""

from collections import Counter
from decimal import Decimal
from typing import Any

from hushgrid.provisioning.site import Site
from hushgrid.simulation.costs import per_meter_day
from hushgrid.simulation.system import Run
from hushgrid_meter.conditions import Conditions
from hushgrid_operator.billing import Bill
from hushgrid_operator.ledger import ledger
from hushgrid_operator.records import Status
from hushgrid_operator.store import Store
from hushgrid_operator.store.bills import bill_listing, period_totals
from hushgrid_operator.store.homes import clustering
from hushgrid_operator.store.windows import stored_windows
from hushgrid_protocol.paillier import kernel_name
from hushgrid_protocol.units import counted

_MOST_BILL_NOTES = 5


def summarise(site: Site, store: Store, run: Run, conditions: Conditions) -> dict[str, Any]:
    settings, epoch = store.settings, site.epochs()[-1]
    windows = Counter(window.status for window, _ in stored_windows(store))
    totals, clusters = period_totals(store), clustering(store)
    privacy = ledger(settings, share="profile")
    if settings.classes:
        privacy["classes"] = {
            name: ledger(settings, settings.classes[name], "profile", classed=True)
            for name in sorted(set(epoch.classes))
        }
    return {
        "meters": len(epoch.numbers),
        "groups": len(epoch.sizes),
        "alpha": settings.alpha,
        "sigma_minutes": settings.sigma_s / 60,
        "interval_minutes": settings.interval_s / 60,
        "timezone": settings.timezone,
        "readings": {"sent": run.sent, **run.tally.readings},
        "dropped_readings": run.dropped,
        "dropped_frames": {str(reason): count for reason, count in run.tally.dropped.items()},
        "windows": {str(status): windows[status] for status in Status},
        "bills": {
            "count": sum(total.bills for total in totals),
            "incomplete": sum(total.incomplete for total in totals),
            "amount": str(sum(Decimal(total.amount) for total in totals)),
            "currency": totals[0].currency if totals else None,
        },
        "clusters": len(clusters.homes.sizes) if clusters else 0,
        "notes": [
            *_load_notes(epoch.sizes.tolist(), settings.alpha, windows),
            *_delivery_notes(run),
            *_bill_notes(store),
        ],
        "kernel": kernel_name(),
        "key_bits": settings.key_bits,
        "traffic": {
            "frames": run.traffic.frames,
            "resent": run.traffic.resent,
            "bytes": run.traffic.bytes,
        },
        "per_meter_day": per_meter_day(run, epoch.terms.key, settings.interval_s, conditions),
        "busy_seconds": {
            "encrypting": round(run.traffic.encrypt_s, 2),
            **{role: round(seconds, 2) for role, seconds in run.busy_s.items()},
        },
        "privacy": privacy,
    }


def _load_notes(sizes: list[int], alpha: int, windows: Counter[Status]) -> list[str]:
    if max(sizes) < alpha:
        return [
            f"No load was released: a sum needs α = {alpha} homes, and the largest group has "
            f"{max(sizes)}. Add homes, or give each its own sum with --alpha 1 --sigma 8h."
        ]
    notes = []
    if suppressed := windows[Status.SUPPRESSED]:
        notes.append(
            f"Suppressed: {counted(suppressed, 'window')}, in which fewer than α = {alpha} homes "
            "had all of their readings."
        )
    if invalid := windows[Status.INVALID]:
        notes.append(f"Left out as implausible: {counted(invalid, 'window')} of over 1 MW a home.")
    return notes


def _delivery_notes(run: Run) -> list[str]:
    fates = (
        (run.tally.late, "came after their window had closed, and are in no sum"),
        (run.dropped, "were dropped from full outboxes, and are not counted as sent"),
    )
    return [f"{count:,} readings {fate}. They are still billed." for count, fate in fates if count]


def _bill_notes(store: Store) -> list[str]:
    """Return the commonest reasons why bills are incomplete."""
    notes = Counter(
        note
        for row in store.stream(bill_listing())
        if not row.complete
        for note in Bill.model_validate_json(row.document).notes
    )
    return [
        f"{counted(count, 'incomplete bill')}: {note}"
        for note, count in notes.most_common(_MOST_BILL_NOTES)
    ]
