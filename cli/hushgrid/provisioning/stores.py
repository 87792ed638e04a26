"""Opening the operator's own store, and never an empty one in its place.

A receipt makes the aggregator forget, so bills that went into a stray database would be gone.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from hushgrid_operator.folder import OperatorFolder
from hushgrid_operator.store import Store
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.storage import write_file

_MARKER = "store-in-use"


@contextmanager
def own_store(folder: OperatorFolder, database: str | None) -> Iterator[Store]:
    marker = folder.path / _MARKER
    elsewhere = InputError(
        f"this operator has run before, but {'--database' if database else folder.store_file} "
        "holds nothing. Give the same --database as then, or run `hushgrid restore`; "
        f"to go on without the earlier totals and bills, delete {marker}"
    )
    if marker.exists() and not (database or folder.store_file.exists()):
        raise elsewhere
    with Store(database or folder.store_file, folder.deployment.settings) as store:
        if marker.exists() and not store.tariffs(only=1):
            raise elsewhere
        yield store


def mark_in_use(folder: OperatorFolder) -> None:
    """Call this once the store holds the first tariff."""
    if not (folder.path / _MARKER).exists():
        write_file(folder.path / _MARKER, b"")


def in_use(folder: OperatorFolder) -> bool:
    return (folder.path / _MARKER).exists()
