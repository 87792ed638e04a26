"""The JSON API."""

import math
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query

from hushgrid_operator.store import bills, homes, roster, windows
from hushgrid_operator.web import models, summaries
from hushgrid_operator.web.models import Page
from hushgrid_operator.web.params import (
    After,
    Limit,
    Moment,
    Number,
    Search,
    Stored,
    latest_group,
    live_series,
    longest_span_s,
    only,
    page_of,
    read_cursor,
    seconds,
    slice_of,
    stored_span,
    write_cursor,
)
from hushgrid_protocol.profile import Share
from hushgrid_protocol.tariffs import TariffVersion
from hushgrid_protocol.units import DAY_S

router = APIRouter(prefix="/api")


def _page(items: list[Any], following: str | None) -> dict[str, Any]:
    return {"items": items, "next": following}


@router.get("/status")
def status(store: Stored) -> models.Deployment:
    """The settings, the epochs, and what became of every reading."""
    return summaries.deployment(store)


@router.get("/load", response_model=Page[models.Load])
def load(
    store: Stored,
    group: Number | None = None,
    start: Moment | None = None,
    end: Moment | None = None,
    after: After = None,
) -> Any:
    """The load of the fleet or one group, with its 95% band. By default, the newest day."""
    if group is not None:
        latest_group(store, group)
    first_s, newest_s = stored_span(store)
    end_s = min(seconds(end, newest_s), newest_s)
    (start_s,) = read_cursor(after, 1) or (seconds(start, end_s - DAY_S),)
    start_s = max(start_s, first_s)
    stop_s = start_s + longest_span_s(store, start_s, end_s)
    columns = (column.round(1).tolist() for column in live_series(store, group, start_s, stop_s))
    names = list(models.Load.model_fields)
    items = [
        {name: None if math.isnan(value) else value for name, value in zip(names, row, strict=True)}
        for row in zip(*columns, strict=True)
    ]
    return _page(items, str(stop_s) if stop_s < end_s else None)


@router.get("/windows", response_model=Page[models.Window])
def releases(
    store: Stored, start: Moment | None = None, after: After = None, limit: Limit = 100
) -> Any:
    """Every group's windows as they were decrypted, suppressed or found invalid, in time order."""
    if start and not after:
        start_s = seconds(start)
        later = (e.number for e in windows.epochs(store) if (e.newest_s or 0) >= start_s)
        after = write_cursor((min(later, default=2**32), start_s, -1))
    return _page(*page_of(store, windows.WINDOWS, after, limit))


@router.get("/lost", response_model=Page[models.Lost])
def lost(store: Stored, after: After = None, limit: Limit = 100) -> Any:
    """Spans that a shard will never release, because its state was lost or restored."""
    return _page(*page_of(store, windows.LOST, after, limit))


@router.get("/latency")
def latency(store: Stored) -> models.Latency:
    """From a window's last needed frame to its total being stored, for the newest releases."""
    return summaries.latency(windows.timings_us(store))


@router.get("/groups", response_model=Page[models.Group])
def groups(
    store: Stored, epoch: Number | None = None, after: After = None, limit: Limit = 100
) -> Any:
    """The groups of an epoch, by default the current one."""
    if epoch is None:
        epoch = current.number if (current := windows.current_epoch(store)) else 0
    return _page(*page_of(store, roster.group_listing(epoch), after, limit))


@router.get("/meters", response_model=Page[models.Meter])
def meters(store: Stored, search: Search = "", after: After = None, limit: Limit = 100) -> Any:
    """Every meter that has been enrolled."""
    return _page(*page_of(store, roster.meter_listing(search), after, limit))


@router.get("/meters/{meter}", response_model=models.Meter)
def meter(store: Stored, meter: Number) -> Any:
    """One meter, by its number."""
    return only(store, roster.meter_listing(numbers=[meter]), f"meter {meter}")


@router.get("/silent", response_model=Page[models.SilentMeter])
def silent(
    store: Stored, after: After = None, limit: Annotated[int, Query(ge=1, le=50)] = 50
) -> Any:
    """The meters that delivered none of the newest windows in full."""
    silence = roster.silence(store)
    if silence is None:
        return _page([], None)
    numbers, following = slice_of(silence.meters, after, limit)
    return _page(silence.describe(numbers), following)


@router.get("/periods", response_model=list[models.Period])
def periods(store: Stored) -> Any:
    """The bills' totals for each billing period, newest first."""
    return bills.period_totals(store)


@router.get("/bills", response_model=Page[models.MeterBill])
def itemised_bills(
    store: Stored,
    period: Annotated[Moment | None, Query(description="Any time in the period.")] = None,
    meter: Number | None = None,
    after: After = None,
    limit: Limit = 100,
) -> Any:
    """Itemised bills by meter. Within a period, the incomplete ones come first."""
    listing = bills.bill_listing(bills.period_of(store, seconds(period)), meter)
    rows, following = page_of(store, listing, after, limit)
    return _page(list(map(models.MeterBill.of, rows)), following)


@router.get("/tariffs")
def tariffs(store: Stored) -> list[models.TariffSummary]:
    """The published versions of the tariff."""
    return summaries.tariffs(store)


@router.get("/tariffs/{version}")
def tariff(store: Stored, version: Number) -> TariffVersion:
    """One version in full, as meters received it."""
    for found in store.tariffs(version):
        return found
    raise HTTPException(404, f"there is no tariff version {version}")


@router.get("/refusals", response_model=Page[models.Refusal])
def refusals(store: Stored, after: After = None, limit: Limit = 100) -> Any:
    """The meters whose privacy floor refused a tariff, and why."""
    return _page(*page_of(store, bills.REFUSALS, after, limit))


@router.get("/clusters", response_model=models.Clustering)
def clusters(store: Stored, version: Number | None = None) -> Any:
    """The centres of the homes' and the groups' clusters, by default the latest."""
    if found := homes.clustering(store, version):
        return found
    raise HTTPException(404, "there is no such clustering yet")


@router.get("/clusters/meters", response_model=Page[models.Assignment])
def assignments(store: Stored, after: After = None, limit: Limit = 100) -> Any:
    """The cluster of each home that shares a profile or a label."""
    return _page(*page_of(store, homes.cluster_listing(), after, limit))


@router.get("/privacy")
def privacy(store: Stored, privacy_class: str = "", share: Share = "none") -> dict[str, Any]:
    """The privacy ledger of a home in this class that shares this much."""
    return summaries.privacy(store, privacy_class, share)
