"""The files that a study of privacy classes writes."""

from pathlib import Path
from typing import Any

import tomli_w

from hushgrid_lab.classes import ClassStudy, chance_of_nearest
from hushgrid_operator.ledger import load_epsilon
from hushgrid_operator.ledger.words import TextTable, format_epsilon
from hushgrid_operator.pages import Block, Cell, Code, Figure, Note, Row, Section, Table, write_page
from hushgrid_protocol.classes import CLASS_EPSILON, FACTORS
from hushgrid_protocol.tables import write_csv
from hushgrid_protocol.units import DAY_S

_TITLES = {
    "mean_w": "Mean use (W)",
    "peak_to_mean": "Peak over mean",
    "night_share": "Night share",
    "evening_share": "Evening share",
    "daily_variation": "Day-to-day variation",
    "step_w": "Large hourly step (W)",
    "absence_visibility": "Visibility of absence",
}


def summary(study: ClassStudy) -> dict[str, Any]:
    """Return the findings as JSON values."""
    settings, entries = study.settings, study.classes.classes
    day = DAY_S // settings.interval_s
    classes: list[dict[str, Any]] = [
        {
            "name": entry.name,
            "homes": int((study.nearest == index).sum()),
            "expected_homes": study.expected_homes[index],
            "mechanism": entry.noise.mechanism,
            "trust": entry.noise.trust,
            "epsilon": float(entry.noise.epsilon),
            "sensitivity_w": entry.noise.sensitivity_w,
            "expected_error": study.errors[index],
            "day_epsilon": load_epsilon(settings, entry.noise, day),
            "why": entry.why,
            "centre": dict(zip(FACTORS, entry.centre, strict=True)),
        }
        for index, entry in enumerate(entries)
    ]
    warnings = [
        f"In a fleet the size of this sample, {row['name']} would get about "
        f"{row['expected_homes']:.0f} homes. A group should have {settings.group_size}, and one "
        f"with fewer than α = {settings.alpha} releases no load."
        for row in classes
        if row["expected_homes"] < settings.group_size
    ]
    if study.left_out:
        warnings.append(f"Homes left out for using no energy: {study.left_out}.")
    return {
        "homes": len(study.meters),
        "floor": str(settings.noise),
        "max_error": study.max_error,
        "choice_epsilon": CLASS_EPSILON,
        "chance_of_nearest": chance_of_nearest(len(entries)),
        "classes": classes,
        "warnings": warnings,
    }


def recommendations(found: dict[str, Any]) -> TextTable:
    return TextTable(
        "Recommended noise",
        ["Class", "Homes", "Noise", "ε a reading", "ε a day", "Error", "Why"],
        [
            [
                row["name"],
                str(row["homes"]),
                row["mechanism"].title(),
                f"{row['epsilon']:g}",
                format_epsilon(row["day_epsilon"]),
                f"{row['expected_error']:.1%}",
                row["why"],
            ]
            for row in found["classes"]
        ],
        f"The floor is {found['floor']}. ε a day is against the operator alone. Error is the noise "
        f"in a group's total, before smoothing; the target is {found['max_error']:.0%}.",
    )


def _scatter(study: ClassStudy, across: str, up: str) -> Figure:
    x, y = (study.factors[:, FACTORS.index(name)].round(3) for name in (across, up))
    traces = [
        {"x": x[inside], "y": y[inside], "name": name, "mode": "markers", "opacity": 0.7}
        for index, name in enumerate(study.classes.names)
        for inside in [(study.nearest == index).nonzero()[0][:2000]]
    ]
    axes = {
        axis: {"title": {"text": _TITLES[name]}}
        | ({"type": "log", "dtick": 1} if name.endswith("_w") else {})
        for axis, name in (("xaxis", across), ("yaxis", up))
    }
    return Figure(traces, axes)


def write_classes(study: ClassStudy, folder: Path, *, synthetic: bool = False) -> None:
    """Write classes.toml, which can be published, and a page and a table of the sample."""
    found, names = summary(study), study.classes.names
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "classes.toml").write_text(
        f"# Privacy classes. Weights and centres list: {', '.join(FACTORS)}\n"
        + tomli_w.dumps(study.classes.model_dump(mode="json")),
        encoding="utf-8",
    )
    homes = zip(study.meters, study.nearest, study.factors.round(3).tolist(), strict=True)
    rows = ([meter, names[index], *factors] for meter, index, factors in homes)
    write_csv(folder / "classes.csv", ["meter", "class", *FACTORS], rows)
    advice = recommendations(found)
    centres: list[list[Cell]] = [[entry.name, *entry.centre] for entry in study.classes.classes]
    blocks: list[Block] = [
        *(Note(warning, "warn") for warning in found["warnings"]),
        Section(advice.title, [Table(advice.columns, advice.rows, advice.caption)]),
        Section(
            "The sample",
            [
                Row([_scatter(study, "mean_w", up) for up in ("absence_visibility", "step_w")]),
                Table(["Class", *map(_TITLES.__getitem__, FACTORS)], centres, "Typical homes."),
            ],
        ),
        Section(
            "Using the classes",
            [
                f"Each meter works out its own factors and sends only a class, chosen once at "
                f"ε = {CLASS_EPSILON}. It picks its nearest class "
                f"{found['chance_of_nearest']:.0%} of the time. Publish classes.toml alone: "
                "this page and classes.csv show the sample's homes without noise.",
                Code("hushgrid simulate --classes classes.toml"),
            ],
        ),
    ]
    lead = f"{len(names)} classes, fitted on {found['homes']:,} {'synthetic ' * synthetic}homes."
    write_page(folder / "classes.html", "Privacy classes", blocks, lead)
