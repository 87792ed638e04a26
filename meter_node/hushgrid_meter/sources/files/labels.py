"""What a row's home, labels and column together say: its channel and unit."""

import re
from collections import defaultdict

from hushgrid_meter.sources.files import vocabulary
from hushgrid_meter.sources.files.columns import CHOOSE, Roles, Value
from hushgrid_meter.sources.files.header import Head
from hushgrid_meter.sources.files.layouts import Layout
from hushgrid_meter.sources.files.vocabulary import flow_of, is_other_quantity, unit_of
from hushgrid_protocol.spellings import name_key, words


class Labels:
    def __init__(self, head: Head, roles: Roles, layout: Layout, stem: str) -> None:
        self._head, self._roles, self._layout, self._stem = head, roles, layout, stem
        self._known: dict[tuple[Value, tuple[str, ...], str], tuple[bool, str, str] | None] = {}
        self._registers: dict[bool, dict[str, str]] = defaultdict(dict)
        self._told = {  # The row labels among the names given.
            name_key(name): bool(export)
            for export, names in enumerate((layout.import_columns, layout.export_columns))
            for name in names
            if name.isdecimal() or not head.find(name)
        }
        self.units: dict[str, str] = {}  # Each unit met, and what stated it.
        self.named: set[str] = set()  # The given labels that rows have had.
        self.skipped: dict[str, None] = {}
        self.directions: dict[str, bool] = {}

    def read(
        self, value: Value, labels: tuple[str, ...], section: str
    ) -> tuple[bool, str, str] | None:
        """Return whether it is export, its register and its unit, or None if it is not wanted."""
        key = (value, labels, section)
        if key not in self._known:
            name = section or value.column.name
            direction = self._direction(value, labels, name)
            if direction is None:
                self.skipped[" ".join(labels)] = None
            self._known[key] = direction and (*direction, self._unit(value, name, labels))
        return self._known[key]

    def _direction(
        self, value: Value, labels: tuple[str, ...], name: str
    ) -> tuple[bool, str] | None:
        if told := next((key for key in map(name_key, labels) if key in self._told), None):
            self.directions[" ".join(labels)] = self._told[told]
            self.named.add(told)
            return self._told[told], told
        if labels and False in self._told.values():  # The import is named, and this is not it.
            return None
        if not self._layout.one_label and any(map(is_other_quantity, labels)):
            return None
        if value.export is not None:
            return value.export, value.register
        label = next((text for text in labels if flow_of(text)), "")
        flow = flow_of(label) or flow_of(name)
        if self._layout.one_label:  # In such names, users mean either direction by "feed in".
            label, flow = labels[0], flow_of(labels[0].replace("feed_in", ""))
        if flow is None and not self._layout.one_label:
            for column, text in zip(self._roles.labels, labels, strict=True):
                varies = len(set(map(name_key, column.cells))) > 1 or text not in column.cells
                directed = vocabulary.DIRECTION(column.name)
                plain = unit_of(text) or vocabulary.PART(text) or vocabulary.ENERGY(text)
                if (varies or directed) and not plain:
                    raise self._head.error(
                        f"{text!r} in {column} is not a known direction; {CHOOSE}"
                    )
            titles = map(words, self._head.titles)
            flow = "export" if {"production", "injection"} & set(titles) else None
        export = flow in ("export", "generation")
        self._check_sum(label or name, export)
        self.directions[label or name] = export
        return export, name_key(label) if vocabulary.PART(label) else ""

    def _check_sum(self, label: str, export: bool) -> None:
        """Refuse labels that may count the same energy twice."""
        self._registers[export].setdefault(name_key(label), label)
        same_way = list(self._registers[export].values())
        every = [text for side in self._registers.values() for text in side.values()]
        whole = [text for text in same_way if not vocabulary.PART(text)]
        with_parts = whole and any("controlled" not in words(t) for t in same_way if t not in whole)
        twice = len({flow_of(text) for text in whole}) > 1 or with_parts
        unclear = self._layout.one_label or any(flow_of(text) == "net" for text in every)
        if twice or (unclear and len(every) > 1):
            names = ", ".join(map(repr, every[:8]))
            raise self._head.error(f"rows labelled {names} may count the same energy; {CHOOSE}")

    def _unit(self, value: Value, name: str, labels: tuple[str, ...]) -> str:
        # In a title, a unit after a number is a rating or a total.
        titles = [t for t in self._head.titles if not re.search(r"(?i)\d\s*[km]?w", t)]
        titled = {unit for t in titles if not vocabulary.is_side_column(t) and (unit := unit_of(t))}
        named = re.search(r"(?i)(?:^|[_ -])(k?wh?)$", self._stem)
        candidates = (
            (self._layout.unit and unit_of(self._layout.unit.upper()), "--unit"),
            (next(filter(None, map(unit_of, labels)), None), "the rows"),
            (None if name == value.meter and len(name) == 1 else unit_of(name), "the header"),
            (titled.pop() if len(titled) == 1 else None, "the title"),
            (named and unit_of(named[1].upper()), "the file's name"),
            (self._layout.usual_unit, "the publisher's habit"),
        )
        for unit, source in candidates:
            if unit:
                self.units.setdefault(unit, source)
                return unit
        raise self._head.error(f"no unit is stated for {name!r}; pass --unit kWh, Wh, kW or W")
