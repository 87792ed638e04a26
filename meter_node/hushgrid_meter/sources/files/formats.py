"""The formats that are not tables: Green Button XML, NEM12 and P1 captures."""

import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from xml.parsers import expat

import numpy as np

from hushgrid_meter.sources.files.containers import Text
from hushgrid_meter.sources.files.layouts import Layout
from hushgrid_meter.sources.files.spool import Channel, Spool
from hushgrid_meter.sources.files.store import Reading
from hushgrid_meter.sources.files.vocabulary import UNITS, unit_of
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.spellings import is_number, parse_number, parse_stamp
from hushgrid_protocol.tables import decode, split_rows
from hushgrid_protocol.units import DAY_S, HOUR_S, find_zone, format_time

MAX_XML_BYTES = 1 << 30
MAX_XML_DEPTH = 32
_MARKET_OFFSET_S = 10 * HOUR_S


def read_telegrams(text: Text, spool: Spool, layout: Layout) -> Reading:
    from hushgrid_meter.sources.telegrams import CENTRAL_EUROPE, TelegramReader

    reader = TelegramReader(find_zone(layout.stamp_zone) if layout.stamp_zone else CENTRAL_EUROPE)
    last, count = None, 0
    for chunk in text.chunks():
        rows = []
        for last in reader.feed(chunk):
            count += 1
            for export, registers in enumerate((last.import_mwh, last.export_mwh)):
                for number, mwh in enumerate(registers):
                    register = f"{last.serial} {number}"
                    channel = Channel(text.stem, bool(export), register, "cumulative")
                    rows.append((spool.channel(channel), last.time_s, 0, mwh / 1000, count))
        if rows:
            spool.add(*zip(*rows, strict=True))
    tally = ", ".join(f"{n} {name}" for name, n in reader.counts.items()) or "none is whole"
    if last is None:
        raise InputError(f"{text.where} has no P1 telegram with a valid CRC and time ({tally})")
    registers_wh = [sum(mwh) // 1000 for mwh in (last.import_mwh, last.export_mwh)]
    latest = "{} Wh import and {} Wh export".format(*registers_wh)
    conclusions = {
        "values": "cumulative registers",
        "telegrams": tally,
        "last registers": f"{latest} at {format_time(last.time_s)}",
    }
    return Reading(text.where, "DSMR P1 capture", conclusions)


def _rows(text: Text, separator: str) -> Iterator[tuple[int, list[str]]]:
    lines = (line for chunk in text.chunks() for line in decode(chunk, text.where).splitlines())
    return split_rows(lines, separator, text.where)


def read_nem12(text: Text, spool: Spool, layout: Layout, separator: str) -> Reading:
    """Read 200 (stream) and 300 (day) records. E streams are import and B streams export."""
    reading = Reading(text.where, "AEMO NEM12", {"stamps": "market time, UTC+10 all year"})
    channel, step_s, scale, skipped = -1, 0, 0.0, set()
    days: list[tuple[int, int, int, list[float], int]] = []

    def flush() -> None:
        if days:
            channels, starts_s, steps_s, values, lines = zip(*days, strict=True)
            sizes = list(map(len, values))
            times_s = [np.arange(t, t + DAY_S, s) for t, s in zip(starts_s, steps_s, strict=True)]
            ids, lengths_s, at = (np.repeat(part, sizes) for part in (channels, steps_s, lines))
            spool.add(ids, np.concatenate(times_s), lengths_s, np.concatenate(values), at)
            days.clear()

    for line, cells in _rows(text, separator):
        kind, cells = cells[0], cells + [""] * 9
        try:
            if kind == "100" and cells[1].upper() != "NEM12":
                raise ValueError("only NEM12 has interval readings; ask for that format")
            if kind == "200":
                if cells[8] not in ("1", "5", "10", "15", "30", "60"):
                    raise ValueError("the interval length is not 1, 5, 10, 15, 30 or 60 minutes")
                step_s, suffix, unit = int(cells[8]) * 60, cells[4].upper(), unit_of(cells[7])
                if suffix.startswith(("E", "B", "N")) and unit:
                    stream = Channel(cells[1], suffix[0] == "B", suffix)
                    channel = spool.channel(stream)
                    scale = UNITS[unit] * (1 if unit.endswith("h") else step_s / HOUR_S)
                elif suffix.startswith(("E", "B")):
                    raise ValueError(f"stream {suffix} has the unit {cells[7]!r}, not kWh")
                else:
                    channel = -1
                    skipped.add(suffix)
            elif kind == "300":
                values = _day_values(cells, step_s, "," if layout.decimal == "comma" else ".")
                start_s = parse_stamp(cells[1], layout.date_order).wall_s - _MARKET_OFFSET_S
                if len(days) >= 1000:
                    flush()
                days.append((channel, start_s, step_s, [v * scale for v in values], line))
            elif kind == "400" and cells[3].upper() == "N" and days:
                values = days[-1][3]
                for index in range(len(values))[int(cells[1]) - 1 : int(cells[2])]:
                    values[index] = np.nan
            elif step_s and kind not in ("100", "400", "500", "900"):
                raise ValueError("this is not a NEM12 record")
        except ValueError as error:
            cause = str(error)
            cause = f"a cell {cause}" if cause.startswith("is ") else cause
            raise InputError(f"{text.where}, line {line}: {cause}") from None
    flush()
    if skipped:
        reading.notes.append(f"skipped streams that are not energy: {', '.join(sorted(skipped))}")
    return reading


def _day_values(cells: list[str], step_s: int, mark: str) -> list[float]:
    if not step_s:
        raise ValueError("a 300 record comes before any 200 record")
    quality = (i for i, cell in enumerate(cells) if cell[:1].isalpha() and i > 1)
    end = next(quality, max(i for i, cell in enumerate(cells) if cell) + 1)
    if end - 2 != DAY_S // step_s:
        raise ValueError(
            f"{end - 2} values, but {step_s // 60}-minute intervals make {DAY_S // step_s} a day"
        )
    if cells[end].upper() == "N":  # Null data.
        return [np.nan] * (end - 2)
    try:
        return [float(cell or "nan") for cell in cells[2:end]]
    except ValueError:
        numbers = (parse_number(cell, mark) for cell in cells[2:end])
        return [np.nan if number is None else float(number) for number in numbers]


@dataclass
class _Entry:
    """One Atom entry: its links, the fields of its resource, and any readings."""

    links: dict[str, list[str]] = field(default_factory=dict)
    fields: dict[str, str] = field(default_factory=dict)
    kinds: set[str] = field(default_factory=set)
    readings: "array[float]" = field(default_factory=lambda: array("d"))

    @property
    def address(self) -> str:
        return (self.links.get("self") or self.links.get("up") or [""])[0]


def _entries(text: Text) -> list[_Entry]:
    parser = expat.ParserCreate(namespace_separator=" ")
    parser.buffer_text = True
    entries, path, content = [_Entry()], [""], [""]
    current: dict[str, str] = {}

    def refuse(cause: str) -> None:
        raise InputError(f"{text.where}, line {parser.CurrentLineNumber}: {cause}")

    def start(tag: str, attributes: dict[str, str]) -> None:
        path.append(name := tag.rpartition(" ")[2])
        content[0] = ""
        if len(path) > MAX_XML_DEPTH:
            refuse(f"XML is nested more than {MAX_XML_DEPTH} deep")
        if name == "entry":
            entries.append(_Entry())
        elif name == "link":
            rel, href = attributes.get("rel", ""), attributes.get("href", "")
            entries[-1].links.setdefault(rel, []).append(href.rstrip("/"))
        elif name in ("ReadingType", "MeterReading"):
            entries[-1].kinds.add(name)

    def end(_: str) -> None:
        name = path.pop()
        if name == "IntervalReading":
            texts = [current.get(key, "") for key in ("start", "duration", "value")]
            if not all(is_number(number, ".") for number in texts[: 2 + bool(texts[2])]):
                refuse("an IntervalReading needs a start, a duration and a value, as numbers")
            numbers = (parse_number(number) for number in texts)
            entries[-1].readings.extend(np.nan if n is None else float(n) for n in numbers)
            entries[-1].readings.append(parser.CurrentLineNumber)
            current.clear()
        elif path[-1] in ("IntervalReading", "timePeriod"):
            current[name] = content[0]
        elif path[-1] == "ReadingType":
            entries[-1].fields[name] = content[0].strip()

    def characters(data: str) -> None:
        content[0] = (content[0] + data).lstrip()[:200]

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = characters
    # Entities, and so entity bombs and external files, can only be declared in a DOCTYPE.
    parser.StartDoctypeDeclHandler = lambda *_: refuse("Green Button XML has no DOCTYPE")
    size = 0
    try:
        for chunk in text.chunks():
            parser.Parse(chunk if size else chunk.lstrip(), False)
            if (size := size + len(chunk)) > MAX_XML_BYTES:
                refuse("XML is limited to 1 GiB a file")
        parser.Parse(b"", True)
    except (expat.ExpatError, LookupError) as error:
        raise InputError(f"{text.where} is not well-formed XML: {error}") from None
    return entries


def read_green_button(text: Text, spool: Spool) -> Reading:
    """Follow each block's links to its ReadingType, which gives its unit and direction."""
    entries = _entries(text)
    types = {entry.address: entry for entry in entries if "ReadingType" in entry.kinds}
    type_of = {  # Under each address by which a block can name its MeterReading.
        address: types[link]
        for entry in entries
        if "MeterReading" in entry.kinds
        for link in entry.links.get("related", [])
        if link in types
        for address in (f"{entry.address}/IntervalBlock", *entry.links["related"])
    }
    only = next(iter(types.values())) if len(types) == 1 else None
    streams: dict[tuple[str, int, str], list[_Entry]] = {}
    for block in (entry for entry in entries if entry.readings):
        parents = [*block.links.get("up", []), block.address.rpartition("/")[0], block.address]
        kind = next((type_of[parent] for parent in parents if parent in type_of), only)
        if kind is None:
            raise InputError(f"{text.where}: an IntervalBlock is not linked to a ReadingType")
        if kind.fields.get("uom") == "72" and kind.fields.get("commodity", "1") in "012":
            point = block.address.partition("UsagePoint/")[2].partition("/")[0]
            flow = kind.fields.get("flowDirection", "1")
            streams.setdefault((point, id(kind), flow), []).append(block)
    if not streams:
        raise InputError(f"{text.where} is XML, but has no Green Button readings in Wh")
    kinds = {id(kind): kind.fields for kind in types.values()}
    points = {point for point, _, _ in streams}
    gross = {point for point, _, flow in streams if flow == "1"}
    for (point, kind_id, flow), blocks in streams.items():
        if flow == "4" and point in gross:
            continue  # The net flow repeats the forward and reverse ones.
        power = kinds[kind_id].get("powerOfTenMultiplier") or "0"
        if flow not in ("0", "1", "4", "19") or not re.fullmatch(r"-?\d", power):
            raise InputError(f"{text.where}: unknown flowDirection or powerOfTenMultiplier")
        cumulative = kinds[kind_id].get("accumulationBehaviour") in ("1", "2", "3", "9")
        start_s, length_s, value, line = (
            np.concatenate([b.readings for b in blocks]).reshape(-1, 4).T
        )
        if cumulative and (np.diff(value[np.argsort(start_s)]) >= 0).all() and value.size > 1:
            raise InputError(f"{text.where} holds register readings; download interval data")
        name = point if len(points) > 1 or len(point) > 4 else text.stem
        channel = spool.channel(Channel(name, flow == "19"))
        spool.add(channel, start_s, length_s, value * 10.0 ** int(power), line.astype(np.int64))
    return Reading(text.where, "Green Button XML", {"values": "Wh, scaled as the file states"})
