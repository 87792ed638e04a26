"""A source's homes, picked by name and put in another order."""

from collections.abc import Sequence

from hushgrid_meter.readings import Block, Source
from hushgrid_protocol.errors import InputError


class NamedHomes:
    def __init__(self, source: Source, names: Sequence[str]) -> None:
        rows = {name: row for row, name in enumerate(source.meters)}
        if missing := [name for name in names if name not in rows]:
            raise InputError(
                f"the files have no readings for {len(missing)} enrolled meter(s), such as "
                f"{missing[0]!r}; enrol meters under the names that `hushgrid inspect` shows"
            )
        self._source = source
        self._rows = [rows[name] for name in names]
        self.meters = names
        self.step_s = source.step_s
        self.spans_s = source.spans_s[self._rows]

    def read(self, start_s: int, end_s: int, step_s: int) -> Block:
        return self._source.read(start_s, end_s, step_s).of_rows(self._rows)
