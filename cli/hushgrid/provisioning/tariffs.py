"""Publishing a tariff ahead of the time at which it applies."""

import time

from hushgrid.provisioning.roles import aggregator_beside
from hushgrid_operator.folder import OperatorFolder
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.folders import Folder
from hushgrid_protocol.periods import period_around
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.tariffs import BillingFloor, Tariff, TariffVersion, check
from hushgrid_protocol.units import DAY_S, HOUR_S, format_time, round_up

MAX_NOTICE_S = 400 * DAY_S  # No version can apply before an earlier one, so a typo must not pass.
_SIMULATED_NOTICE_S = 15  # of real time


def require_billable(tariff: Tariff, settings: Settings) -> None:
    if refusal := check(tariff, settings, BillingFloor()):
        raise InputError(f"meters would refuse this tariff: {refusal.text}")


def _table_span_s(tariff: Tariff) -> tuple[int, int] | None:
    if prices := tariff.prices:
        return prices.start_s, prices.start_s + prices.step_s * len(prices.per_kwh)
    if schedule := tariff.schedule:
        return schedule.start_s, schedule.start_s + schedule.step_s * len(schedule.bands)
    return None


def require_current(tariff: Tariff, from_s: int) -> None:
    """Refuse a table that has run out, under which no energy would be charged."""
    if (span_s := _table_span_s(tariff)) and span_s[1] <= from_s:
        raise InputError(
            f"this tariff's table ends at {format_time(span_s[1])}, so it prices nothing from "
            f"{format_time(from_s)} on, when it would apply"
        )


def _soonest_s(folder: OperatorFolder, database: str | None) -> int:
    """Return the earliest time of which meters get fair notice."""
    if (clock := folder.deployment.clock) is None:
        return int(time.time()) + HOUR_S
    from hushgrid.provisioning.stores import in_use, own_store
    from hushgrid_operator.store.windows import tallies

    if in_use(folder):
        with own_store(folder, database) as store:
            if times_s := [tally.now_s for tally in tallies(store)]:
                return max(times_s) + clock.speed * _SIMULATED_NOTICE_S
    return folder.epochs_after()[0].terms.start_s


def copy_tariffs(source: Folder, target: Folder) -> int:
    """Copy the versions that `target` lacks, and count them."""
    versions = source.tariffs_after(len(target.tariffs_after()))
    for version in versions:
        target.add_tariff(version)
    return len(versions)


def publish_tariff(
    folder: OperatorFolder, tariff: Tariff | None, at_s: int | None, database: str | None
) -> None:
    """Add a version to the folder, where the running operator finds, signs and publishes it."""
    if tariff is None:
        raise InputError("give the tariff to publish with --tariff FILE")
    settings, last = folder.deployment.settings, folder.tariffs_after()[-1]
    require_billable(tariff, settings)
    if tariff.currency != last.tariff.currency:
        raise InputError(
            f"this deployment bills in {last.tariff.currency}, not {tariff.currency}; "
            "the currency is that of the tariff given to `hushgrid init`"
        )
    noticed_s = _soonest_s(folder, database)
    soonest_s = max(noticed_s, last.effective_s)
    latest_s = max(noticed_s + MAX_NOTICE_S, soonest_s)
    if (span_s := _table_span_s(tariff)) and span_s[0] > (at_s or latest_s):
        raise InputError(
            f"this tariff's table starts at {format_time(span_s[0])}, and it would apply by "
            f"{format_time(at_s or latest_s)}: the time between would have no price"
        )
    if at_s is None and span_s:
        at_s = max(span_s[0], soonest_s)
    elif at_s is None:
        at_s = period_around(soonest_s - 1, settings.billing_period, settings.zone)[1]
    elif not soonest_s <= at_s <= latest_s:
        raise InputError(
            f"--at must be from {format_time(soonest_s)} to {format_time(latest_s)}: "
            "a tariff is published in advance, and after the one before it"
        )
    at_s = round_up(at_s, settings.interval_s)
    require_current(tariff, at_s)
    folder.add_tariff(TariffVersion(last.number + 1, at_s, tariff))
    if aggregator := aggregator_beside(folder):  # A restore of the operator takes it from there.
        copy_tariffs(folder, aggregator)
