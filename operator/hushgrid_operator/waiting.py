"""Records that need a key or a tariff which the operator lacks, as after a restore.

They are kept in the folder, still encrypted, so that they neither are lost nor hold up the rest.
"""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path

from hushgrid_operator.folder import OperatorFolder
from hushgrid_protocol.bulletins import (
    Bulletin,
    Forwarded,
    Release,
    Status,
    decode_bulletin,
    encode_bulletin,
)
from hushgrid_protocol.frames import WIRE_VERSION
from hushgrid_protocol.storage import write_file

log = logging.getLogger(__name__)


class Waiting:
    def __init__(self, folder: OperatorFolder) -> None:
        self._folder = folder
        self._path = folder.path / "waiting"
        self._tried_with: object = None

    def keep(self, status: Status, held: Sequence[Release | Forwarded]) -> Path:
        body = encode_bulletin(status, b"".join(record.encode() for record in held))
        file = self._path / f"{hashlib.sha256(body).hexdigest()[:32]}.v{WIRE_VERSION}"
        write_file(file, body, replace=True)
        log.error(
            "%d totals or reports wait in %s for a Paillier key or a tariff version that is "
            "missing from this folder; they are stored as soon as it is put back",
            len(held),
            self._path,
        )
        return file

    def worth_retrying(self, tariffs: int) -> Iterator[tuple[Path, Bulletin]]:
        """Yield all that waits, if keys or tariffs have come since the last time."""
        if self._tried_with != (present := (tariffs, self._folder.paillier_files())):
            for file in sorted(self._path.glob(f"*.v{WIRE_VERSION}")):
                yield file, decode_bulletin(file.read_bytes())
            self._tried_with = present
