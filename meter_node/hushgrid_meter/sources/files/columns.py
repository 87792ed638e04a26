"""Which columns of a table hold the home, the values and their direction."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from hushgrid_meter.sources.files import vocabulary
from hushgrid_meter.sources.files.header import Column, Head, listed
from hushgrid_meter.sources.files.layouts import Layout
from hushgrid_meter.sources.files.time_columns import TimeColumns
from hushgrid_meter.sources.files.vocabulary import (
    Flow,
    flow_of,
    is_other_quantity,
    is_side_column,
    unit_of,
)
from hushgrid_protocol.spellings import name_key, words

CHOOSE = "choose with --import-column and --export-column"
_MARK = r"\d+|\b[a-z]\b"  # What tells one home's name from the next.
_SUFFIX = r"(?i)[\s_.:\-(\[]+(import|export|consumption|k?wh?)(?![a-z0-9])[)\]]?"


class Value(NamedTuple):
    column: Column
    export: bool | None = None  # None leaves it to the row's label.
    register: str = ""
    meter: str | None = None  # In a table with a column for each home.


@dataclass(frozen=True)
class Roles:
    meter: Column | None
    serial: Column | None
    labels: list[Column]
    values: list[Value]


def find_roles(head: Head, times: TimeColumns, layout: Layout) -> Roles:
    taken = {*times.columns, *times.slots}
    free = [column for column in head.columns if column not in taken]
    meter: Column | None
    if layout.meter_column:
        meter = head.column(layout.meter_column, "--meter-column")
    else:
        ranks = {c: rank for c in free if (rank := vocabulary.meter_rank(c.name)) is not None}
        names = (c for c in sorted(ranks, key=ranks.__getitem__) if _names_homes(c, free))
        meter = None if layout.wide else next(names, None)
    free = [column for column in free if column is not meter]
    serial = next((column for column in free if meter and vocabulary.SERIAL(column.name)), None)
    labels = [column for column in free if _is_label(column)]
    if layout.direction_column:
        direction = head.column(layout.direction_column, "--direction-column")
        labels = [direction, *(c for c in labels if c is not direction and unit_of(c.cells[0]))]
    numeric = [
        column
        for column in free
        if column not in labels
        and (
            column.kind == "number"
            or (column.kind == "empty" and column.name)
            or (column.kind == "text" and unit_of(column.name))
        )
        and (layout.wide or (vocabulary.meter_rank(column.name) is None or not meter))
    ]
    if times.slots:
        return Roles(meter, serial, labels, [Value(times.slots[0])])
    values = _told(head, layout, bool(labels))
    rest = [column for column in numeric if column not in (value.column for value in values)]
    if not values:
        values = _values(head, numeric, meter, layout)
    elif not layout.import_columns and any(not is_side_column(column.name) for column in rest):
        values += _values(head, rest, meter, layout)
    return Roles(meter, serial, labels, values)


def _names_homes(column: Column, others: list[Column]) -> bool:
    """A column called `id` may only number the rows, and one called `house` may hold its load."""
    cells = column.cells
    counting = name_key(column.name) == "id" and len(set(cells)) == len(cells) > 1
    counting = counting and all(cell.isdecimal() for cell in cells)
    measured = column.kind == "number" and any(re.fullmatch(r"-?\d+[.,]\d*[1-9]", c) for c in cells)
    # Beside `import_kwh`, a meter called "solar" is a home. Beside `kwh`, it is a direction.
    directed = any(c.kind == "number" and flow_of(c.name) == "import" for c in others)
    return not (counting or measured or (_plain_flows(column) and not directed))


def _is_label(column: Column) -> bool:
    """Say whether a column gives each row's direction, unit or quantity."""
    if not column.cells or vocabulary.STATUS(column.name) or unit_of(column.name):
        return False
    if vocabulary.meter_rank(column.name) is not None or vocabulary.SERIAL(column.name):
        return _plain_flows(column)
    texts = list(dict.fromkeys(column.cells))[:20]
    if re.search(r"\b[12]\.(8|29)\.\d\b", texts[0]) and column.kind != "date":
        return True
    if vocabulary.DIRECTION(column.name) or name_key(column.name) == "channel":
        return column.kind != "number" or (len(texts) < 10 and all(map(str.isdecimal, texts)))
    if all(name_key(text) in map(name_key, vocabulary.UNITS) for text in texts):
        return len(texts[0]) > 1  # A lone W may be a status.
    if column.kind == "text" and vocabulary.LABEL(column.name):
        return any(flow_of(text) or unit_of(text) or is_other_quantity(text) for text in texts)
    return _plain_flows(column)


def _plain_flows(column: Column) -> bool:
    return column.kind == "text" and all(
        flow_of(text) and len(words(text).split()) <= 3 and not re.search(r"\d", text)
        for text in set(column.cells)
    )


def _told(head: Head, layout: Layout, labelled: bool) -> list[Value]:
    values = []
    for export, names in enumerate((layout.import_columns, layout.export_columns)):
        found = [column for name in names if (column := head.find(name))]
        if len(found) < len(names) and not labelled:
            for name in names:
                head.column(name, "--export-column" if export else "--import-column")
        if labelled:  # A number is then a label, not a column's place.
            found = [c for c in found if name_key(c.name) in map(name_key, names)]
        values += [Value(c, bool(export), c.name if len(found) > 1 else "") for c in found]
    if labelled and len(values) == 1 and not values[0].export:
        return [Value(values[0].column)]
    return values


def _values(head: Head, numeric: list[Column], meter: Column | None, layout: Layout) -> list[Value]:
    if not layout.wide:
        counts = (vocabulary.DURATION, vocabulary.ZONE, vocabulary.SERIAL)
        numeric = [c for c in numeric if unit_of(c.name) or not any(is_(c.name) for is_ in counts)]
        numeric = [c for c in numeric if not (_numbers_rows(c) or _is_code(c))]
        # Among homes called A, B, C and so on, A and V are not amps and volts.
        lettered = {"a", "b"} <= {name_key(column.name) for column in numeric}
        numeric = [
            c for c in numeric if (lettered and len(c.name) == 1) or not is_side_column(c.name)
        ]
    if not numeric:
        raise head.error(f"no column holds electricity among {listed(head.columns)}; {CHOOSE}")
    if layout.wide or (not meter and _are_homes(numeric)):
        return _homes(head, numeric)
    flows = {column: flow_of(column.name) for column in numeric}
    filled = [column for column in numeric if column.kind != "empty" or flows[column]] or numeric
    named = [c for c in filled if flows[c] or unit_of(c.name) or vocabulary.ENERGY(c.name)]
    named = named or [column for column in filled if vocabulary.VALUE(column.name)] or filled
    if any((unit_of(column.name) or "").endswith("h") for column in named):
        named = [column for column in named if unit_of(column.name) not in ("kW", "W")]
    by_flow: dict[Flow | None, list[Column]] = defaultdict(list)
    for column in named:
        by_flow[flows[column]].append(column)
    if len(named) == 1:
        return [Value(named[0])]
    if by_flow["export"] and (by_flow["import"] or not by_flow["generation"]):
        exports = by_flow["export"]
    elif by_flow["generation"] and not by_flow["net"]:
        raise head.error(
            f"{listed(by_flow['generation'])} may be all that the panels made, or only what left "
            f"the home; {CHOOSE}"
        )
    else:
        exports = []
    imports = by_flow["import"] or by_flow["use"] + by_flow[None]
    unknown = [column for column in by_flow[None] if unit_of(column.name)]
    if (unknown and by_flow["import"] and not exports) or (
        by_flow["net"] and exports and not imports
    ):
        raise head.error(
            f"it is not clear what {listed(unknown + by_flow['net'])} counts; {CHOOSE}"
        )
    if by_flow["net"] and not exports:
        imports = by_flow["net"]
    return _parts(head, imports, export=False) + _parts(head, exports, export=True)


def _parts(head: Head, columns: list[Column], *, export: bool) -> list[Value]:
    """Add up tariffs or phases, but never a total with its parts or a register with its rises."""

    def is_register(column: Column) -> bool:
        return vocabulary.CUMULATIVE(column.name) or (
            vocabulary.MAYBE_CUMULATIVE(column.name) and not vocabulary.TOTAL(column.name)
        )

    columns = [column for column in columns if not is_register(column)] or columns
    parts = [column for column in columns if vocabulary.PART(column.name)]
    whole = [column for column in columns if column not in parts]
    if len(whole) == 1 and (not parts or vocabulary.TOTAL(whole[0].name)):
        return [Value(whole[0], export)]
    controlled = len(whole) == 1 and all("controlled" in words(c.name) for c in parts)
    buildings = len(parts) > 1 and all(re.match(r"b\d", words(c.name)) for c in parts)
    if (whole and not controlled) or buildings:
        raise head.error(
            f"the {'export' if export else 'import'} could be in {listed(columns)}; {CHOOSE}, "
            "or pass --wide if each column is a home"
        )
    return [Value(column, export, name_key(column.name)) for column in columns]


def _numbers_rows(column: Column) -> bool:
    if column.name and name_key(column.name) not in ("id", "index", "no", "nr"):
        return False
    if len(column.cells) < 2 or not all(cell.isdecimal() for cell in column.cells[:50]):
        return False
    return all(int(cell) == int(column.cells[0]) + i for i, cell in enumerate(column.cells[:50]))


def _is_code(column: Column) -> bool:
    return bool(column.cells) and all(re.fullmatch(r"\d{13,}", cell) for cell in column.cells[:50])


def _are_homes(columns: list[Column]) -> bool:
    """Homes' names differ only in a number or a letter, unlike those of tariffs and appliances."""
    names = [re.sub(_SUFFIX, "", column.name) for column in columns]
    shapes = {re.sub(_MARK, "#", words(name)) for name in names}
    marks = {tuple(re.findall(_MARK, words(name))) for name in names}
    if 2 * len(marks) <= len(set(names)):  # Several quantities for each phase or home.
        return False
    if len(names) <= 8 and (any(map(flow_of, names)) or all(map(vocabulary.PART, names))):
        return False
    circuits = any(re.search("appliance|circuit|channel|ch ?#|sub|ct ?#", s) for s in shapes)
    alike = len(shapes) <= 2 or len(names) >= 12
    return len(names) > 1 and alike and all("#" in shape for shape in shapes) and not circuits


def _homes(head: Head, columns: list[Column]) -> list[Value]:
    values, seen = [], set()
    for column in columns:
        name = re.sub(_SUFFIX, "", column.name).strip() or f"column {column.index + 1}"
        export = bool(re.search(r"(?i)(?<![a-z])export(?![a-z])", column.name))
        if not export and flow_of(re.sub(r"(?i)\b[be]\d", "", column.name)) in (
            "export",
            "generation",
        ):
            raise head.error(f"{column} may belong to another column's home; name it HOME export")
        if (name, export) in seen:
            raise head.error(f"two columns are for the home {name!r}; rename or remove one")
        seen.add((name, export))
        values.append(Value(column, export, meter=name))
    return values
