"""The parameters that the API and the views share, and what they select."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Query, Request
from pydantic import AfterValidator, Field

from hushgrid_operator.store import Store
from hushgrid_operator.store.core import Listing
from hushgrid_operator.store.roster import group_listing
from hushgrid_operator.store.series import Series, fleet_series, group_series
from hushgrid_operator.store.windows import epochs
from hushgrid_protocol.errors import InputError

MAX_WINDOWS = 3000


async def _store(request: Request) -> Store:
    return request.app.state.store  # type: ignore[no-any-return]


def _in_utc(moment: datetime) -> datetime:
    if not 1970 <= moment.year <= 9000:
        raise ValueError("the year must be from 1970 to 9000")
    return moment.replace(tzinfo=moment.tzinfo or UTC)


Stored = Annotated[Store, Depends(_store)]
Number = Annotated[int, Field(ge=0, lt=2**32)]
Moment = Annotated[datetime, AfterValidator(_in_utc)]
After = Annotated[str | None, Query(description="The `next` of the page before.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
Search = Annotated[
    str, Query(max_length=200, pattern=r"^[^\x00]*$", description="Part of a meter's name.")
]


def seconds(moment: datetime | None, default: Any = None) -> Any:
    return default if moment is None else int(moment.timestamp())


def read_cursor(after: str | None, length: int) -> tuple[int, ...] | None:
    if after is None:
        return None
    if not re.fullmatch(r"_".join([r"-?[0-9]{1,15}"] * length), after):
        raise InputError("`after` is not a `next` that this list gave")
    return tuple(map(int, after.split("_")))


def write_cursor(key: Sequence[int] | None) -> str | None:
    return None if key is None else "_".join(map(str, key))


def page_of(
    store: Store, listing: Listing, after: str | None, limit: int
) -> tuple[list[Any], str | None]:
    rows, following = store.page(listing, read_cursor(after, len(listing.keys)), limit)
    return rows, write_cursor(following)


def slice_of(numbers: list[int], after: str | None, limit: int) -> tuple[list[int], str | None]:
    """Page through ascending numbers."""
    (last,) = read_cursor(after, 1) or (-1,)
    rest = [number for number in numbers if number > last]
    return rest[:limit], str(rest[limit - 1]) if len(rest) > limit else None


def only(store: Store, listing: Listing, what: str) -> Any:
    for row in store.page(listing, None, 1)[0]:
        return row
    raise HTTPException(404, f"there is no {what}")


def latest_group(store: Store, group: int) -> Any:
    """Find a group as it last was, passing over epochs that have yet to release anything."""
    for epoch in sorted(epochs(store), key=lambda e: (e.newest_s is None, -e.number)):
        for row in store.rows(group_listing(epoch.number, group).query):
            return row
    raise HTTPException(404, f"there is no group {group}")


def stored_span(store: Store) -> tuple[int, int]:
    """Return the start of the oldest window and the end of the newest."""
    active = [epoch for epoch in epochs(store) if epoch.newest_s is not None]
    ends_s = [epoch.newest_s + epoch.sigma_s for epoch in active]
    return min((epoch.oldest_s for epoch in active), default=0), max(ends_s, default=0)


def longest_span_s(store: Store, start_s: int, end_s: int) -> int:
    """Return the longest part of a span that surely holds at most `MAX_WINDOWS` windows."""
    within = (e for e in epochs(store) if e.start_s < end_s and (e.newest_s or 0) >= start_s)
    return int(min([end_s - start_s, *(MAX_WINDOWS * epoch.sigma_s for epoch in within)]))


def live_series(store: Store, group: int | None, start_s: int, end_s: int) -> Series:
    if group is None:
        return fleet_series(store, start_s, end_s, past_only=True)
    return group_series(store, group, start_s, end_s, past_only=True)
