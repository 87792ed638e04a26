"""All that differs between SQLite and PostgreSQL: connecting, migrating and inserting in bulk."""

import functools
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from hushgrid_protocol.errors import InputError

REVISION = "1"
_MIGRATION_LOCK = 0x68757368

Row = tuple[Any, ...]
Merge = Callable[[Any, Any], dict[str, Any]]
"""From the stored and the offered columns, gives the `set_` and `where` of an upsert."""

for _kind in (np.int32, np.uint32, np.int64, np.uint64):  # sqlite3 would store these as blobs.
    sqlite3.register_adapter(_kind, int)  # type: ignore[arg-type]


def connect(location: Path | str) -> sa.Engine:
    """Reach a SQLite file or a PostgreSQL URL. Errors never quote the values in a statement."""
    if isinstance(location, Path) or "://" not in location:
        return _connect_sqlite(Path(location))
    try:
        url = sa.make_url(location)
    except (sa.exc.ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() == "sqlite" and url.database:
        return _connect_sqlite(Path(url.database))
    if not url or url.get_backend_name() not in ("postgresql", "postgres"):
        raise InputError("the database must be a SQLite file or postgresql://USER@HOST/NAME")
    try:
        return sa.create_engine(
            url.set(drivername="postgresql+psycopg"),
            hide_parameters=True,
            pool_pre_ping=True,
            max_overflow=45,
            connect_args={
                "connect_timeout": 10,
                "tcp_user_timeout": 30_000,
                "client_encoding": "utf8",
            },
        )
    except ImportError:
        raise InputError("PostgreSQL needs a driver: pip install 'hushgrid[postgres]'") from None


def _connect_sqlite(path: Path) -> sa.Engine:
    if not path.exists():
        path.touch(mode=0o600)  # SQLite gives its journal the same mode.
    engine = sa.create_engine(
        sa.URL.create("sqlite", database=str(path)),
        hide_parameters=True,
        max_overflow=45,
        connect_args={"timeout": 60},
    )

    @sa.event.listens_for(engine, "connect")
    def prepare(connection: sqlite3.Connection, _: object) -> None:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")  # What is acknowledged outlives the power.

    return engine


def migrate(engine: sa.Engine) -> None:
    """Bring the tables up to this release's schema, in one transaction."""
    with engine.begin() as connection:
        if engine.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN IMMEDIATE")
        else:
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        found = None
        if sa.inspect(connection).has_table("alembic_version"):
            found = connection.scalar(sa.text("SELECT version_num FROM alembic_version"))
        if found == REVISION:
            return
        if found and not (found.isdecimal() and int(found) < int(REVISION)):
            raise InputError(
                f"the database has schema {found}, and this hushgrid knows up to {REVISION}; "
                "upgrade hushgrid, or name another database"
            )
        from alembic import command, config

        setup = config.Config(attributes={"connection": connection})
        setup.set_main_option("script_location", "hushgrid_operator.store:migrations")
        command.upgrade(setup, REVISION)


@functools.lru_cache(maxsize=64)
def _insert_sql(dialect: sa.Dialect, table: sa.Table, merge: Merge | None) -> str:
    insert: Any = sqlite.insert(table)
    keys = list(table.primary_key)
    if dialect.name == "postgresql":  # One array a column makes one statement for any count.
        arrays = [sa.bindparam(column.name, type_=sa.ARRAY(column.type)) for column in table.c]
        insert = postgresql.insert(table).from_select(
            list(table.c), sa.select(*map(sa.func.unnest, arrays))
        )
    if merge:
        insert = insert.on_conflict_do_update(
            index_elements=keys, **merge(table.c, insert.excluded)
        )
    elif dialect.name == "postgresql":
        insert = insert.on_conflict_do_nothing().returning(*keys)
    else:
        insert = insert.on_conflict_do_nothing()
    return str(insert.compile(dialect=dialect))


class Writer:
    """Inserts rows, whose values are in their table's order with the key first.

    SQLAlchemy compiles each statement once, and the driver's own cursor runs it: SQLAlchemy's
    handling of parameters would cost more than the insert does.
    """

    def __init__(self, connection: sa.Connection) -> None:
        self.connection = connection
        self._cursor: Any = connection.connection.cursor()
        self._by_arrays = connection.dialect.name == "postgresql"

    def insert(self, table: sa.Table, rows: Sequence[Row]) -> list[bool]:
        """Store each row whose key is new, and tell which those were."""
        if not rows:
            return []
        sql = _insert_sql(self.connection.dialect, table, None)
        if not self._by_arrays:
            return [self._cursor.execute(sql, row).rowcount == 1 for row in rows]
        new = dict.fromkeys(self._cursor.execute(sql, _arrays(table, rows)).fetchall(), True)
        width = len(table.primary_key)
        return [new.pop(row[:width], False) for row in rows]

    def upsert(self, table: sa.Table, rows: Sequence[Row], merge: Merge) -> None:
        """Store rows with distinct keys, merging each with any that has its key."""
        if not rows:
            return
        sql = _insert_sql(self.connection.dialect, table, merge)
        if self._by_arrays:
            self._cursor.execute(sql, _arrays(table, rows))
        else:
            self._cursor.executemany(sql, rows)


def _arrays(table: sa.Table, rows: Sequence[Row]) -> dict[str, list[Any]]:
    return dict(zip(table.c.keys(), map(list, zip(*rows, strict=True)), strict=True))
