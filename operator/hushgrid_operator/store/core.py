"""The store: durable, idempotent writes, and paged reads that any thread may make."""

import errno
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray
from pydantic import BaseModel, TypeAdapter

from hushgrid_operator import records as kinds
from hushgrid_operator.store import schema, writes
from hushgrid_operator.store.database import Row, Writer, connect, migrate
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.tariffs import TariffVersion

if TYPE_CHECKING:
    from hushgrid_operator.clustering import Segmentation

Query = Any  # A SELECT of any columns.
_TARIFF = TypeAdapter(TariffVersion)


class StoreError(OSError):
    """The database failed. A write stored all of its records or none, and can be repeated."""


class Listing(NamedTuple):
    """A query, and those of its integer columns that give its rows a total order."""

    query: Query
    keys: Sequence[sa.Column[Any]]


class Clusters(BaseModel):
    """`trust` is the mean chance, in each cluster, that noise did not change an assignment."""

    centres: list[list[float]]
    sizes: list[int]
    trust: list[float]
    cdi: float | None

    @classmethod
    def of(cls, found: "Segmentation") -> Self:
        sizes = np.bincount(found.labels, minlength=found.k)
        trust = np.bincount(found.labels, found.trust, found.k) / np.maximum(sizes, 1)
        centres = found.centres.tolist()
        return cls(centres=centres, sizes=sizes.tolist(), trust=trust.tolist(), cdi=found.cdi)


class Clustering(BaseModel):
    version: int
    stamp_s: int
    homes: Clusters
    groups: Clusters


def now_us() -> int:
    return time.time_ns() // 1000


class Store:
    """`location` is a SQLite file or a `postgresql://` URL. Opening creates or upgrades it."""

    def __init__(self, location: Path | str, settings: Settings) -> None:
        self.settings = settings
        self._engine = connect(location)
        self._lock = threading.RLock()
        self._commits: list[Row] = []
        try:
            with self._failures():
                migrate(self._engine)
        except BaseException:
            self._engine.dispose()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._commits:
            with suppress(StoreError):  # Only the last batch's timing is at stake.
                self.record([])
        self._engine.dispose()

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (
            sa.exc.DBAPIError,
            sa.exc.TimeoutError,
            self._engine.dialect.loaded_dbapi.Error,
        ) as e:
            # The lines after the first can quote rows.
            cause = str(getattr(e, "orig", e)).partition("\n")[0]
            url = self._engine.url
            where = f"database {url.database} on {url.host}" if url.host else url.database
            raise StoreError(errno.EIO, cause, where) from None

    @contextmanager
    def _writing(self) -> Iterator[Writer]:
        with self._lock, self._failures(), self._engine.begin() as connection:
            yield Writer(connection)

    def record(self, batch: Iterable[kinds.Record]) -> int:
        """Store records in one durable transaction, and return when it ended, in wall µs.

        A record whose natural key is stored already changes nothing.
        """
        given: defaultdict[type, list[Any]] = defaultdict(list)
        for record in batch:
            given[type(record)].append(record)
        with self._lock:
            batch_us = now_us()
            with self._writing() as writer:
                writer.insert(schema.commits, self._commits)
                writes.windows(writer, given[kinds.Window], batch_us)
                writes.bills(writer, given[kinds.Billed], self.settings)
                writes.profiles(writer, given[kinds.Profile])
                writes.plain(writer, schema.labels, given[kinds.Label])
                writes.plain(writer, schema.refusals, given[kinds.Refusal])
                writes.plain(writer, schema.lost, given[kinds.Lost])
                writes.tallies(writer, given[kinds.Tally])
            durable_us = now_us()
            self._commits = [(batch_us, durable_us)] if given[kinds.Window] else []
        return durable_us

    def add_epoch(
        self,
        number: int,
        start_s: int,
        sigma_s: int,
        members: Iterable[kinds.Member],
        classes: Mapping[int, str] | None = None,
    ) -> None:
        """Store a roster, with each group's privacy class. If it is known, `members` is unread."""
        if self.rows(sa.select(schema.epochs).where(schema.epochs.c.number == number)):
            return
        ordered = sorted(members)
        row = number, start_s, sigma_s, len(ordered), len({member.group for member in ordered})
        with self._writing() as writer:
            if writer.insert(schema.epochs, [row]) == [True]:
                writes.roster(writer, number, ordered, classes or {})

    def add_tariff(self, version: TariffVersion) -> None:
        tariff, document = version.tariff, _TARIFF.dump_json(version).decode()
        row = version.number, version.effective_s, tariff.name, tariff.currency, document
        with self._writing() as writer:
            writer.insert(schema.tariffs, [row])

    def tariffs(self, only: int | None = None) -> list[TariffVersion]:
        query = sa.select(schema.tariffs.c.document).order_by(schema.tariffs.c.version)
        if only is not None:
            query = query.where(schema.tariffs.c.version == only)
        return [_TARIFF.validate_json(document) for (document,) in self.rows(query)]

    def save_clustering(
        self,
        stamp_s: int,
        meters: Iterable[int],
        homes: "Segmentation",
        groups: Iterable[int],
        of_groups: "Segmentation",
    ) -> int:
        """Replace the assignments, and return the centres' version. Earlier centres are kept."""
        with self._writing() as writer:
            newest = sa.select(sa.func.max(schema.clusterings.c.version))
            version: int = (writer.connection.scalar(newest) or 0) + 1
            result = Clustering(
                version=version, stamp_s=stamp_s,
                homes=Clusters.of(homes), groups=Clusters.of(of_groups),
            )  # fmt: skip
            writer.insert(schema.clusterings, [(version, result.model_dump_json())])
            for table, numbers, found in (
                (schema.meter_clusters, meters, homes),
                (schema.group_clusters, groups, of_groups),
            ):
                writer.connection.execute(table.delete())
                columns = map(int, numbers), found.labels.tolist(), map(float, found.trust)
                writer.insert(table, list(zip(*columns, strict=True)))
        return version

    def rows(self, query: Query) -> list[Any]:
        with self._failures(), self._engine.connect() as connection:
            return list(connection.execute(query).all())

    def columns(self, query: Query) -> NDArray[np.float64]:
        """Return a numeric query's result with one row for each of its columns. NULL is NaN."""
        with self._failures(), self._engine.connect() as connection:
            rows = connection.execute(query).cursor.fetchall()
        return np.array(rows, np.float64).reshape(-1, len(query.selected_columns)).T

    def page(
        self, listing: Listing, after: Sequence[int] | None, limit: int
    ) -> tuple[list[Any], tuple[int, ...] | None]:
        """Return the rows past a key, and the key to go on from if there are more."""
        query, keys = listing
        if after is not None:
            bounds = (sa.literal(value, sa.BigInteger) for value in after)
            query = query.where(sa.tuple_(*keys) > sa.tuple_(*bounds))
        rows = self.rows(query.order_by(*keys).limit(limit + 1))
        if len(rows) <= limit:
            return rows, None
        return rows[:limit], tuple(rows[limit - 1]._mapping[key] for key in keys)

    def stream(self, listing: Listing) -> Iterator[Any]:
        """Yield every row, holding no transaction open between pages."""
        rows, after = self.page(listing, None, 5000)
        yield from rows
        while after:
            rows, after = self.page(listing, after, 5000)
            yield from rows
