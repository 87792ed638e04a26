"""Where a party keeps its keys and what it has agreed to."""

import logging
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.keys import Identity
from hushgrid_protocol.notices import TARIFF, encode_notice
from hushgrid_protocol.roster import Epoch
from hushgrid_protocol.storage import Document
from hushgrid_protocol.tariffs import TariffVersion
from hushgrid_protocol.terms import Deployment

log = logging.getLogger(__name__)

_T = TypeVar("_T")


class _StoredTariff(Document):
    version: TariffVersion


def _read_on(known: int, file_of: Callable[[int], Path], read: Callable[[Path], _T]) -> list[_T]:
    """Read the numbered files after the `known` ones, of which a new one may be half copied."""
    found: list[_T] = []
    while (file := file_of(known + len(found) + 1)).exists():
        try:
            found.append(read(file))
        except InputError as error:
            if not known:
                raise
            log.warning("%s", error)
            break
    return found


class Folder:
    """One party's folder. It holds that party's secrets and nobody else's."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.identity_file = path / "identity.key"
        self.deployment_file = path / "deployment.json"
        self.lock_file = path / "service.lock"

    def existing(self, file: Path) -> Path:
        if not file.exists():
            raise InputError(
                f"{file} is missing; name this party's own folder, "
                "as `hushgrid init` and `hushgrid enroll` wrote it"
            )
        return file

    @cached_property
    def identity(self) -> Identity:
        return Identity.read(self.existing(self.identity_file))

    @cached_property
    def deployment(self) -> Deployment:
        return Deployment.read(self.existing(self.deployment_file))

    def epoch_file(self, number: int) -> Path:
        return self.path / "epochs" / f"{number:05}.npz"

    def epochs_after(self, number: int = 0) -> list[Epoch]:
        return _read_on(number, self.epoch_file, Epoch)

    def _tariff_file(self, number: int) -> Path:
        return self.path / "tariffs" / f"{number:05}.json"

    def add_tariff(self, version: TariffVersion) -> None:
        encode_notice(TARIFF, version)  # Refuses one that could not be published.
        _StoredTariff(version=version).write(self._tariff_file(version.number))

    def tariffs_after(self, number: int = 0) -> list[TariffVersion]:
        return _read_on(number, self._tariff_file, lambda file: _StoredTariff.read(file).version)
