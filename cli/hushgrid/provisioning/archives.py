"""A backup's format: a tar file of a party's folder, which ends with a list of checksums."""

import hashlib
import shutil
import tarfile
import time
from pathlib import Path, PurePosixPath
from typing import IO

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.storage import Document

_MANIFEST = "backup.json"


class Manifest(Document):
    made_s: int
    sha256: dict[str, bytes]


def _checksums(folder: Path) -> dict[str, bytes]:
    found = {}
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            found[str(path.relative_to(folder))] = hashlib.file_digest(file, "sha256").digest()
    return found


def pack(folder: Path, archive: IO[bytes]) -> None:
    manifest = Manifest(made_s=int(time.time()), sha256=_checksums(folder))
    manifest.write(folder / _MANIFEST)
    with tarfile.open(fileobj=archive, mode="w|") as tar:
        for name in (*manifest.sha256, _MANIFEST):
            tar.add(folder / name, name)


def unpack(archive: IO[bytes], folder: Path, where: object) -> Manifest:
    """Write the archive's plain files into an empty folder, at mode 0600, and check them all."""
    try:
        with tarfile.open(fileobj=archive, mode="r|") as tar:
            for member in tar:
                name = PurePosixPath(member.name)
                source = tar.extractfile(member) if member.isfile() else None
                if source is None or name.is_absolute() or ".." in name.parts:
                    raise tarfile.TarError(f"it holds {member.name[:60]!r}")
                (folder / name).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                (folder / name).touch(mode=0o600)
                with (folder / name).open("wb") as file:
                    shutil.copyfileobj(source, file)
    except tarfile.TarError as error:
        raise InputError(f"{where} is cut short, or not a hushgrid backup: {error}") from None
    if not (folder / _MANIFEST).exists():
        raise InputError(f"{where} is cut short, or not a hushgrid backup: no {_MANIFEST}")
    manifest = Manifest.read(folder / _MANIFEST)
    (folder / _MANIFEST).unlink()
    if _checksums(folder) != manifest.sha256:
        raise InputError(f"{where} is damaged: its checksums do not match; use another backup")
    return manifest
