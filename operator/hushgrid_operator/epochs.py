"""The epochs that the operator knows of, and what their rosters say about each account."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from hushgrid_operator import records
from hushgrid_operator.billing import Account
from hushgrid_operator.decryption import Decryptor
from hushgrid_operator.folder import OperatorFolder
from hushgrid_operator.store import Store
from hushgrid_protocol.roster import Epoch

_LOADED_EPOCHS = 8


class Epochs:
    """`groups[i]` is the number of groups in epoch i + 1. Only recently used rosters are loaded."""

    def __init__(self, folder: OperatorFolder, store: Store, threads: int) -> None:
        self.groups: list[int] = []
        self.decryptor = lru_cache(_LOADED_EPOCHS)(self._load)
        self._folder = folder
        self._store = store
        self._threads = threads
        self._accounts: dict[int, Account] = {}
        self._vacated_s: dict[str, int] = {}  # When each name that is not in use was revoked.

    def _load(self, number: int) -> Decryptor:
        epoch = Epoch(self._folder.epoch_file(number))
        return Decryptor(self._folder, epoch, self._accounts, self._threads)

    def look_for_more(self) -> None:
        found = self._folder.epochs_after(len(self.groups))
        while found:
            epoch = found.pop(0)
            terms, classes = epoch.terms, dict(enumerate(epoch.classes))
            self._store.add_epoch(
                terms.epoch, terms.start_s, terms.sigma_s, _members(epoch), classes
            )
            if self.groups:
                self._note_departures(Epoch(self._folder.epoch_file(len(self.groups))), epoch)
            self.groups.append(len(epoch.sizes))

    def _note_departures(self, before: Epoch, after: Epoch) -> None:
        """Note when revoked meters' accounts end, and which new meters take over their names."""
        at_s = after.terms.start_s
        for number, name in _not_in(before, after):
            self._accounts[number] = self._accounts.get(number, Account())._replace(ends_s=at_s)
            self._vacated_s[name] = at_s
        if self._vacated_s:
            for number, name in _not_in(after, before):
                if name in self._vacated_s:
                    self._accounts[number] = Account(took_over_s=self._vacated_s.pop(name))


def _not_in(epoch: Epoch, other: Epoch) -> list[tuple[int, str]]:
    """Return the number and name of each meter that the other epoch lacks."""
    positions = np.flatnonzero(~np.isin(epoch.numbers, other.numbers)).tolist()
    names = epoch.names() if positions else []
    return [(epoch.numbers.item(position), names[position]) for position in positions]


def _members(epoch: Epoch) -> Iterator[records.Member]:
    columns = epoch.numbers.tolist(), epoch.names(), epoch.feeders(), epoch.groups.tolist()
    yield from map(records.Member._make, zip(*columns, strict=True))
