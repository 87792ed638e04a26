"""From scores to conclusions: privacy levels, the paper's Table 6, and the verdict."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from hushgrid_lab.audit.appliances import PAPER_APPLIANCES, appliance, spoken
from hushgrid_lab.audit.results import Boundary, Cell, Correlation, Level, Verdict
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


def level_of(leaks: Iterable[str]) -> Level:
    """Apply the definitions in section 5.1 of the paper."""
    loads = {appliance(name).load for name in leaks}
    return "I" if "active" in loads else "II" if "intermittent" in loads else "III"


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
        level = f"level {found.level}, where {LEVEL_MEANINGS[found.level]}"
        what = f"the {listed(found.leaks)}" if found.leaks else f"none of {len(sought)} appliances"
        return f"finds {what}: {level}."

    text = [f"With {operator.label}, the operator {finding(operator)}"]
    if not control.leaks and not operator.leaks:
        text = [f"No verdict on {operator.label}: the adversary fails even on one home's own data."]
    elif untested:
        text.append(
            f"That says nothing of the {listed(untested)}, which the adversary misses even in one "
            "home's own data."
        )
    if hidden := [c for c in cells if c.point == operator.point and not operator.leaks]:
        closest = max(hidden, key=lambda cell: cell.exposure_pearson)
        low, high = closest.exposure_pearson_interval
        text.append(
            f"The closest is the {spoken(closest.appliance)}, where the home's own readings add "
            f"{closest.exposure_pearson:.2f} to ρ (95%: {low:.2f} to {high:.2f})."
        )
    if control.leaks:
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
        cells=cells,
    )
