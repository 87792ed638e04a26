"""An epoch's meters and groups, as arrays so that a million of them stay small."""

import io
import json
import zipfile
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.grouping import Group
from hushgrid_protocol.keys import KEY_BYTES
from hushgrid_protocol.storage import write_file
from hushgrid_protocol.terms import Terms

FORMAT = 1


class Member(NamedTuple):
    """`seal_key` is derived once, at enrolment. Only the aggregator's copy of a roster has it."""

    number: int
    name: str
    feeder: str
    privacy_class: str
    public_key: bytes
    seal_key: bytes

    def __repr__(self) -> str:
        return f"Member(number={self.number})"


def write_epoch(
    path: Path, terms: Terms, members: list[Member], groups: list[Group], *, for_aggregator: bool
) -> None:
    ordered = [members[position] for group in groups for position in group.members]
    blobs = {
        "terms": terms.model_dump_json().encode(),
        "classes": json.dumps([group.privacy_class for group in groups]).encode(),
        "names": json.dumps([member.name for member in ordered]).encode(),
        "feeders": json.dumps([member.feeder for member in ordered]).encode(),
        "public_keys": b"".join(member.public_key for member in ordered),
        "seal_keys": b"".join(member.seal_key for member in ordered) if for_aggregator else b"",
    }
    arrays: dict[str, Any] = {name: np.frombuffer(blob, np.uint8) for name, blob in blobs.items()}
    archive = io.BytesIO()
    np.savez(
        archive,
        format=FORMAT,
        numbers=np.array([member.number for member in ordered], np.uint32),
        sizes=np.array([len(group.members) for group in groups], np.uint32),
        **arrays,
    )
    write_file(path, archive.getvalue(), replace=not for_aggregator)


class Epoch:
    """A stored epoch, read part by part as needed.

    Meters are in order of group, then number. A meter's index in that order is its position.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        if self._array("format") != FORMAT:
            raise InputError(f"{path} was written by a newer hushgrid; upgrade to open it")
        self.terms = Terms.model_validate_json(self._array("terms").tobytes())

    def _array(self, name: str) -> NDArray[Any]:
        try:
            with np.load(self._path) as archive:
                return np.asarray(archive[name])
        except (zipfile.BadZipFile, KeyError, ValueError, EOFError):
            raise InputError(f"{self._path} is damaged; copy it again, or restore it") from None

    def _texts(self, name: str) -> list[str]:
        return list(json.loads(self._array(name).tobytes()))

    @cached_property
    def numbers(self) -> NDArray[np.uint32]:
        return self._array("numbers")

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        return self._array("sizes").astype(np.int64)

    @cached_property
    def firsts(self) -> NDArray[np.int64]:
        """The position of each group's first member."""
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def groups(self) -> NDArray[np.uint32]:
        """The group at each position."""
        return np.repeat(np.arange(len(self.sizes), dtype=np.uint32), self.sizes)

    @cached_property
    def classes(self) -> list[str]:
        """Each group's privacy class."""
        return self._texts("classes")

    @cached_property
    def positions(self) -> NDArray[np.int32]:
        """The position of each meter number, or -1."""
        positions = np.full(int(self.numbers.max(initial=0)) + 1, -1, np.int32)
        positions[self.numbers] = np.arange(len(self.numbers))
        return positions

    @cached_property
    def _public_keys(self) -> bytes:
        return self._array("public_keys").tobytes()

    @cached_property
    def _seal_keys(self) -> bytes:
        return self._array("seal_keys").tobytes()

    def position_of(self, number: int) -> int:
        return int(self.positions.item(number)) if number < len(self.positions) else -1

    def span(self, group: int) -> slice:
        """Return the positions of a group's members."""
        first = self.firsts.item(group)
        return slice(first, first + self.sizes.item(group))

    def public_key(self, position: int) -> bytes:
        return self._public_keys[position * KEY_BYTES : (position + 1) * KEY_BYTES]

    def seal_key(self, position: int) -> bytes:
        return self._seal_keys[position * KEY_BYTES : (position + 1) * KEY_BYTES]

    def names(self) -> list[str]:
        return self._texts("names")

    def feeders(self) -> list[str]:
        return self._texts("feeders")

    def members(self) -> list[Member]:
        columns = self.numbers.tolist(), self.names(), self.feeders(), self.groups.tolist()
        return [
            Member(number, name, feeder, self.classes[group], self.public_key(i), self.seal_key(i))
            for i, (number, name, feeder, group) in enumerate(zip(*columns, strict=True))
        ]
