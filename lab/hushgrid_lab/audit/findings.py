"""From scores to conclusions: privacy levels, the paper's Table 6, and the verdict."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from hushgrid_lab.audit.appliances import PAPER_APPLIANCES, Load, appliance, spoken
from hushgrid_lab.audit.results import LEAK_MARGIN, Boundary, Cell, Correlation, Level, Verdict
from hushgrid_lab.audit.scores import rounded
from hushgrid_meter.sources.synthetic.households import EQUIPMENT

LEVEL_MEANINGS = {
    "I": "what people are doing shows",
    "II": "whether they are in shows",
    "III": "nothing shows, or only the refrigerator",
}
_TABLE_6: dict[Literal["alpha", "sigma"], tuple[float, ...]] = {
    "alpha": (0.44, 0.50, 0.53),
    "sigma": (0.34, 0.26, 0.74),
}
_TELLING_AUC = 0.6


def level_of(leaks: Iterable[str], findable: Iterable[str]) -> Level | None:
    """Apply the definitions in section 5.1 of the paper, if an active load could have shown."""
    loads = _loads(leaks)
    if "active" not in loads | _loads(findable):
        return None
    return "I" if "active" in loads else "II" if "intermittent" in loads else "III"


def _loads(names: Iterable[str]) -> set[Load]:
    return {appliance(name).load for name in names}


def correlations(cells: Sequence[Cell]) -> list[Correlation]:
    """Correlate the appliances' qualities with the largest α, and σ, at which each still leaks."""
    names = [name for name in PAPER_APPLIANCES if any(cell.appliance == name for cell in cells)]
    qualities: dict[str, list[float]] = {
        "rating": [EQUIPMENT[name].rating_w for name in names],
        "threshold": [appliance(name).threshold_w for name in names],
        "duration": [appliance(name).hours_a_day or 0 for name in names],
    }
    leaks = [cell for cell in cells if cell.leaks and cell.epsilon is None]
    along = {
        "alpha": [(cell.appliance, cell.alpha) for cell in leaks if cell.sigma_minutes == 1],
        "sigma": [(cell.appliance, cell.sigma_minutes) for cell in leaks if cell.alpha == 1],
    }
    found = []
    for axis, published in _TABLE_6.items():
        reach = [max((v for each, v in along[axis] if each == name), default=0) for name in names]
        for (quality, values), paper in zip(qualities.items(), published, strict=True):
            defined = len(names) > 2 and len(set(reach)) > 1 and len(set(values)) > 1
            measured = rounded(np.corrcoef(reach, values)[0, 1]) if defined else None
            found.append(Correlation(axis=axis, quality=quality, measured=measured, paper=paper))
    return found


def listed(names: Sequence[str]) -> str:
    words = [spoken(name) for name in names]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def verdict(
    operator: Boundary, collusion: Boundary, control: Boundary, cells: Sequence[Cell]
) -> Verdict:
    """Put into words what was found at the user's settings."""
    points = {each.point for each in (operator, collusion, control)}
    cells = [cell for cell in cells if cell.point in points]
    sought = {cell.appliance for cell in cells}
    untested = sorted(sought - {*control.leaks, *operator.leaks})

    def finding(found: Boundary) -> str:
        what = f"the {listed(found.leaks)}" if found.leaks else "no appliance"
        level = f": level {found.level}, where {LEVEL_MEANINGS[found.level]}" if found.level else ""
        return f"finds {what}{level}."

    text = [f"With {operator.label}, the operator {finding(operator)}"]
    if not operator.level:
        text = [
            f"No verdict on {operator.label}. That needs a score there for an appliance that "
            "people switch on, and that the adversary can find in one home's own data."
        ]
    elif untested:
        text.append(
            f"That says nothing of the {listed(untested)}, which the adversary misses even in one "
            "home's own data."
        )
    if operator.level == "III" and "intermittent" not in _loads(sought):
        text.append(
            "The homes have no labelled heating, cooling or car, which are hardest to hide."
        )
    borderline = sorted(
        {
            cell.appliance
            for cell in cells
            if cell.point == operator.point and cell.detectable
            for low, high in (cell.exposure_f1_interval, cell.exposure_pearson_interval)
            if low > 0 and high >= LEAK_MARGIN
        }
        - set(operator.leaks)
    )
    if borderline:
        text.append(
            f"It is close for the {listed(borderline)}: the home's own readings help the adversary "
            f"there, perhaps by the {LEAK_MARGIN} that counts as a leak."
        )
    if collusion.level:
        text.append(
            f"With the aggregator's help it sees {collusion.label}, and {finding(collusion)}"
        )
    for test in operator.membership[-1:]:
        can = test.auc_interval[0] > 0.5 and test.auc >= _TELLING_AUC
        text.append(
            f"Given {test.days} days of a home's true readings, our test "
            f"{'can' if can else 'cannot'} tell whether it is in a group "
            f"(AUC {test.auc:.2f}, where 0.5 is a guess)."
        )
    return Verdict(
        text=text,
        operator=operator,
        collusion=collusion,
        control=control,
        untested=untested,
        borderline=borderline,
        cells=cells,
    )
