"""The operator's database. `Store` writes; the other modules here read."""

from hushgrid_operator.store.core import Store, StoreError

__all__ = ["Store", "StoreError"]
