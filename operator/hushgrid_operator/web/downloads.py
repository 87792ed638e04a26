"""The CSV exports, streamed."""

import io
from collections.abc import Iterator
from itertools import chain, islice

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from hushgrid_operator.store import exports
from hushgrid_operator.store.bills import period_of
from hushgrid_operator.store.series import FOREVER_S
from hushgrid_operator.web.params import Moment, Number, Stored, seconds
from hushgrid_protocol.tables import write_csv


class Csv(StreamingResponse):
    media_type = "text/csv"


router = APIRouter(prefix="/api", default_response_class=Csv)


def _download(name: str, table: exports.Export) -> Csv:
    def chunks() -> Iterator[str]:
        rows = chain([table[0]], table[1])
        while part := list(islice(rows, 2000)):
            text = io.StringIO()
            write_csv(text, part[0], part[1:])  # type: ignore[arg-type]
            yield text.getvalue()

    return Csv(chunks(), headers={"Content-Disposition": f'attachment; filename="{name}.csv"'})


@router.get("/load.csv")
def load_csv(
    store: Stored,
    group: Number | None = None,
    start: Moment | None = None,
    end: Moment | None = None,
) -> Csv:
    """Every release, with an estimate that draws on earlier and later windows."""
    span_s = seconds(start, 0), seconds(end, FOREVER_S)
    return _download("load", exports.load_table(store, *span_s, group))


@router.get("/bills.csv")
def bills_csv(store: Stored, period: Moment | None = None) -> Csv:
    """Every bill's total, or those of the period around a time."""
    return _download("bills", exports.bills_table(store, period_of(store, seconds(period))))


@router.get("/clusters.csv")
def clusters_csv(store: Stored) -> Csv:
    """Each home's cluster."""
    return _download("clusters", exports.clusters_table(store))


@router.get("/groups.csv")
def groups_csv(store: Stored) -> Csv:
    """Each meter's group and feeder."""
    return _download("groups", exports.groups_table(store))


@router.get("/silent.csv")
def silent_csv(store: Stored) -> Csv:
    """The silent meters."""
    return _download("silent", exports.silent_table(store))
