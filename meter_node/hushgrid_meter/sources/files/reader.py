"""The reader behind every command."""

import logging
import re
from collections.abc import Iterable
from datetime import timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from hushgrid_meter.sources.files import formats
from hushgrid_meter.sources.files.cells import ahead
from hushgrid_meter.sources.files.containers import Text, open_texts
from hushgrid_meter.sources.files.header import NoTable
from hushgrid_meter.sources.files.intervals import Settler
from hushgrid_meter.sources.files.layouts import Layout
from hushgrid_meter.sources.files.spool import MAX_TIME_S, Spool
from hushgrid_meter.sources.files.store import FileHomes, Reading
from hushgrid_meter.sources.files.table import TableReader
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.periods import local_date, midnight_s
from hushgrid_protocol.units import DAY_S, find_zone

_log = logging.getLogger(__name__)


def read_files(
    paths: Iterable[Path | str] | Path | str,
    timezone: str | None = None,
    layout: Layout | None = None,
    *,
    meters: int | None = None,
    days: int | None = None,
    allow_empty: bool = False,
) -> FileHomes:
    """Read the homes in some files: all, or the first `meters` and the first `days` local days.

    Rows for the same home are joined across files. `timezone` places stamps that have no offset,
    and `layout` says what the files do not. Anything unreadable or ambiguous raises `InputError`.
    """
    paths = [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths]
    zone, layout = find_zone(timezone) if timezone else None, layout or Layout()
    if layout.step_s and layout.step_s > DAY_S:
        raise InputError("--row-step is longer than a day, which is the longest reading")
    spool, homes = Spool(meters), FileHomes()
    for path in paths:
        homes.files += _read_file(path, spool, zone, layout)
    settler, names = Settler(spool, layout), list(spool.meters)
    end_s = _end_of_days(spool, settler, days, zone or ZoneInfo("UTC")) if days else None
    for pieces, counts in ahead(settler.settle, spool.batches()):
        homes.counts.update(counts)
        if pieces and (pieces := pieces.starting_in((0, end_s or MAX_TIME_S + 1))):
            homes.append(pieces, names)
    if not homes.meters and not allow_empty:
        raise InputError(
            f"{', '.join(map(str, paths))}: no interval has a reading "
            "(a cumulative register needs two)"
        )
    if absent := len(names) - len(homes.meters):
        homes.counts["meters_without_readings"] = absent
        if homes.meters:
            when = f" in the first {days} days" if days else ""
            _log.warning("%d of %d homes have no readings%s", absent, len(names), when)
    return homes


def _read_file(path: Path, spool: Spool, zone: ZoneInfo | None, layout: Layout) -> list[Reading]:
    readings, refusals = [], []
    for text in open_texts(path):
        spool.begin(text.where)
        try:
            readings.append(_read_text(text, spool, zone, layout))
        except NoTable as refusal:  # A workbook may have sheets of notes.
            refusals.append(refusal)
    if not readings:
        raise refusals[0] if refusals else InputError(f"{path} is empty")
    readings[0].notes += [f"skipped: {refusal}" for refusal in refusals]
    return readings


def _read_text(text: Text, spool: Spool, zone: ZoneInfo | None, layout: Layout) -> Reading:
    head = next(text.chunks(), b"")[: 1 << 16].removeprefix(b"\xef\xbb\xbf").lstrip()
    if not head:
        raise NoTable(f"{text.where} is empty")
    if head.startswith(b"<"):
        return formats.read_green_button(text, spool)
    if head.startswith((b"{", b"[")):
        raise InputError(f"{text.where} looks like JSON, which is not read; save it as CSV")
    if re.search(rb"(?m)^1-\d:1\.8\.\d\(", head):
        return formats.read_telegrams(text, spool, layout)
    if nem := re.search(rb'(?im)^"?(?:100"?([,;\t]) ?"?NEM1[23]|200"?([,;\t]).*\n"?300\b)', head):
        return formats.read_nem12(text, spool, layout, (nem[1] or nem[2]).decode())
    return TableReader(text, spool, zone, layout).read()


def _end_of_days(spool: Spool, settler: Settler, days: int, zone: ZoneInfo) -> int | None:
    settled = ahead(settler.settle, spool.batches())
    starts_s = [int(pieces.start_s.min()) for pieces, _ in settled if pieces]
    if not starts_s:
        return None
    return midnight_s(local_date(min(starts_s), zone) + timedelta(days), zone)
