"""An audit's results as a page, as CSV and as JSON."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from hushgrid_lab.audit import charts
from hushgrid_lab.audit.appliances import spoken
from hushgrid_lab.audit.findings import LEVEL_MEANINGS, listed
from hushgrid_lab.audit.results import (
    DETECTABLE,
    FILE_NAME,
    LEAK_MARGIN,
    Audit,
    Boundary,
    Cell,
    Interval,
    Level,
    Record,
)
from hushgrid_operator.pages import Badge, Block, Bullets, Note, Section, Table, write_page
from hushgrid_operator.pages.blocks import Tone, tag
from hushgrid_protocol.tables import write_csv

PAGE_FILE = "report.html"
_TONES: dict[Level | None, Tone] = {"I": "bad", "II": "warn", "III": "good"}


def write_audit(audit: Audit, folder: Path) -> None:
    """Write report.html, audit.json, cells.csv and boundary.csv."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / FILE_NAME).write_text(audit.model_dump_json(indent=1), "utf-8")
    for name, records in (("cells.csv", audit.all_cells), ("boundary.csv", audit.boundary)):
        rows = [_flat(record) for record in records]
        header = list(dict.fromkeys(key for row in rows for key in row))
        write_csv(folder / name, header, ([row.get(key) for key in header] for row in rows))
    lead = f"What an adversary can learn of one home's appliances, measured on {audit.data}."
    write_page(folder / PAGE_FILE, "Privacy audit", _page(audit), lead)


def _flat(record: Record) -> dict[str, Any]:
    row: dict[str, Any] = {}
    for key, value in record:
        if key.endswith("_interval"):
            row[key.replace("interval", "low")], row[key.replace("interval", "high")] = value
        elif key == "membership":
            row |= {f"membership_auc_{test.days}d": test.auc for test in value}
        else:
            row[key] = " ".join(value) if isinstance(value, list) else value
    return row


def _page(audit: Audit) -> list[Block]:
    verdict = audit.verdict
    tone = _TONES.get(verdict.operator.level, "warn")
    if tone == "good" and (verdict.borderline or verdict.untested):
        tone = "warn"
    method = [
        "This repeats the study of Zhang et al., “Privacy Boundary Determination of Smart Meter "
        "Data Using an Artificial Intelligence Adversary” (“the paper”), and adds noise to it.",
        *audit.notes,
        f"Noise, where there is any, is {audit.noise.mechanism.title()} under {audit.noise.trust} "
        f"trust, with ε for {audit.noise.sensitivity_w:,} W over one reading.",
        "The adversary is trained afresh for each point. F1 scores whether an appliance ran in a "
        "window, and Pearson's ρ scores its mean power there.",
        f"The paper calls an appliance detectable when both exceed {DETECTABLE}, which guessing "
        f"often does. Here it leaks if F1 or ρ is also at least {LEAK_MARGIN} above the best of "
        "“always on”, the clock alone, and the same model with a stranger in the home's place, "
        "with a 95% interval above zero. That lead is its exposure.",
    ]
    return [
        Note(" ".join(verdict.text[:2]), tone),
        Section("Method", [Bullets(method)]),
        Section("Appliances", charts.heat_maps(audit)),
        Section("Models", charts.model_comparison(audit)),
        *([Section("α and σ together", blocks)] if (blocks := charts.surfaces(audit)) else []),
        *([Section("Example days", blocks)] if (blocks := charts.examples(audit)) else []),
        Section("The boundary", [_levels(audit.boundary), _traces(audit.boundary)]),
        Section("Which appliances are hard to hide", [_correlations(audit)]),
        Section(
            "Verdict",
            [
                *_scores(verdict.cells, verdict.control, "The adversary's best case"),
                *_scores(verdict.cells, verdict.collusion, "With the aggregator's help"),
                *_scores(verdict.cells, verdict.operator, "The operator alone"),
                Note(" ".join(verdict.text), tone),
            ],
        ),
    ]


def _ranged(value: float, interval: Interval) -> str:
    return f"{value:.2f} ({interval[0]:.2f} to {interval[1]:.2f})".replace(" ", "\xa0")


def _table(columns: dict[str, Callable[[Any], Any]], rows: Iterable[Any], caption: str) -> Table:
    return Table(list(columns), [[cell(row) for cell in columns.values()] for row in rows], caption)


def _name(found: Boundary) -> str:
    return f"With the aggregator: {found.label}" if found.view == "collusion" else found.label


def _levels(boundary: Sequence[Boundary]) -> Table:
    meanings = "; ".join(f"{level}: {meaning}" for level, meaning in LEVEL_MEANINGS.items())
    columns: dict[str, Callable[[Boundary], Any]] = {
        "Release": _name,
        "Measured": lambda b: b.level and Badge(b.level, _TONES[b.level]),
        "Table 7": lambda b: Badge(b.paper_level, _TONES[b.paper_level]),
        "Leaks": lambda b: listed(b.leaks) or "none",
    }
    return _table(
        columns, boundary, f"Level {meanings}. The paper's Table 7 takes no account of noise."
    )


def _traces(boundary: Sequence[Boundary]) -> Table:
    def auc(found: Boundary, days: int) -> str | None:
        tests = (test for test in found.membership if test.days == days)
        return next((_ranged(test.auc, test.auc_interval) for test in tests), None)

    columns: dict[str, Callable[[Boundary], Any]] = {
        "Release": _name,
        "Information, bits": lambda b: f"{b.information_bits:.3f}",
        "Without the home": lambda b: f"{b.information_without_home_bits:.3f}",
        "Membership, 1 day": lambda b: auc(b, 1),
        "Membership, 7 days": lambda b: auc(b, 7),
    }
    caption = (
        "Mutual information between the home and the release in one window, out of 4 bits. Some "
        "remains without the home, since neighbours keep the same hours. Membership is the AUC of "
        "telling from a home's true readings whether it is in the sums: 0.5 is a guess."
    )
    return _table(columns, boundary, caption)


def _correlations(audit: Audit) -> Table:
    rows = [
        [{"alpha": "α", "sigma": "σ"}[each.axis], each.quality, each.measured, each.paper]
        for each in audit.correlations
    ]
    caption = (
        "The paper's Table 6: across appliances, the correlation of each quality with the largest "
        "α (at σ = 1min) or σ (at α = 1) at which the appliance leaks without noise."
    )
    return Table(["Boundary in", "Quality", "Measured", "Paper"], rows, caption)


def _scores(cells: Sequence[Cell], found: Boundary, title: str) -> list[Block]:
    columns: dict[str, Callable[[Cell], Any]] = {
        "Appliance": lambda c: spoken(c.appliance),
        "Model": lambda c: c.model,
        "Leaks": lambda c: Badge("yes", "bad") if c.leaks else Badge("no", "good"),
        "F1": lambda c: _ranged(c.f1, c.f1_interval),
        "Always on": lambda c: f"{c.always_on_f1:.2f}",
        "Clock": lambda c: f"{c.clock_f1:.2f}",
        "F1 advantage": lambda c: f"{c.advantage_f1:+.2f}",
        "ρ": lambda c: _ranged(c.pearson, c.pearson_interval),
        "Clock ρ": lambda c: f"{c.baseline_pearson:.2f}",
        "ρ exposure": lambda c: f"{c.exposure_pearson:+.2f}",
    }
    best = charts.strongest(cell for cell in cells if cell.point == found.point)
    heading = tag("h3", f"{title}: {found.label}")
    return [heading, _table(columns, best, "The best model for each appliance.")]
