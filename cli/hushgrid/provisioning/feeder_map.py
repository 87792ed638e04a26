"""Reading the table of meters that `enroll` takes."""

import re
from pathlib import Path

from hushgrid.provisioning.enrolment import Candidate, check_name
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.tables import read_table

MAX_BYTES = 1 << 30
_COLUMNS = {
    "meter": [
        "meter id", "meter name", "meter number", "meter no", "meter serial*", "mpan", "nmi", "ean",
        "id", "name",
    ],
    "feeder": ["feeder id", "feeder name", "feeder number", "*feeder*"],
    "class": ["privacy class"],
    "public_key": [],
}  # fmt: skip
_ROUNDED = re.compile(r"\d[.,]\d+[eE]\+\d+")


def parse_public_key(text: str) -> bytes:
    if not re.fullmatch(r"[0-9a-fA-F]{64}", text := text.strip()):
        raise InputError("a public key is the 64 hex digits that `hushgrid keygen meter` prints")
    return bytes.fromhex(text)


def read_candidates(path: Path) -> list[Candidate]:
    """Read a table of `meter`, and optionally `feeder`, `class` and `public_key`.

    A column that only some rows fill is refused where a guess would misplace a meter: an empty
    feeder may be a merged cell or a line of totals, and a real meter without its key would be
    replaced by a simulated one.
    """
    table = read_table(path, _COLUMNS, optional=list(_COLUMNS)[1:], max_bytes=MAX_BYTES)
    required = [column for column in ("feeder", "public_key") if any(table.texts(column))]
    candidates: dict[str, Candidate] = {}
    spellings: dict[str, str] = {}  # A feeder's first, whatever the case and spacing of others.
    for row in table.rows:
        name, feeder, privacy_class, key = (row.cells[column] for column in _COLUMNS)
        feeder = " ".join(feeder.split())
        feeder = spellings.setdefault(feeder.casefold(), feeder)
        try:
            check_name(name)
            if _ROUNDED.fullmatch(name):
                raise InputError(f"a spreadsheet rounded {name!r}; format the column as text")
            for column in required:
                if not row.cells[column]:
                    raise InputError(
                        f"{name!r} has no {column}, though others do; give it one, or remove "
                        "the row"
                    )
            public_key = parse_public_key(key) if key else None
            candidate = Candidate(name, feeder or None, privacy_class or None, public_key)
            if candidates.setdefault(name, candidate) != candidate:
                raise InputError(f"meter {name!r} is listed twice, with different details")
        except InputError as error:
            raise table.error(row, str(error)) from None
    if not candidates:
        raise InputError(f"{path} lists no meters")
    return list(candidates.values())
