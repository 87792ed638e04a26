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
        gone = np.flatnonzero(~np.isin(before.numbers, after.numbers)).tolist()
        if not gone:
            return
        at_s, names = after.terms.start_s, before.names()
        for number in before.numbers[gone].tolist():
            self._accounts[number] = self._accounts.get(number, Account())._replace(ends_s=at_s)
        vacated = {names[position] for position in gone}
        for number, name in zip(after.numbers.tolist(), after.names(), strict=True):
            if name in vacated:
                self._accounts[number] = Account(took_over_s=at_s)


def _members(epoch: Epoch) -> Iterator[records.Member]:
    columns = epoch.numbers.tolist(), epoch.names(), epoch.feeders(), epoch.groups.tolist()
    yield from map(records.Member._make, zip(*columns, strict=True))
