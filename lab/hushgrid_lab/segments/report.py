"""A cluster study as one page and a few tables."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hushgrid_lab.segments import figures
from hushgrid_lab.segments.homes import Home, mean_by_home
from hushgrid_lab.segments.study import ClusterStudy, Stability
from hushgrid_operator.pages import Block, Cell, Note, Section, Stat, Stats, Table, write_page
from hushgrid_protocol.tables import write_csv

_LISTED = 15
_PAPER = (
    "The figures are numbered as in the paper that they repeat: Wang, Luo and Wu, "
    "Differential Privacy in Consumer Behavior Analysis."
)


def write_study(study: ClusterStudy, folder: Path, data: str = "") -> Path:
    """Write cluster.html and the CSV files, and return the page's path. `data` names the input."""
    folder.mkdir(parents=True, exist_ok=True)
    profiles, clusters = study.profiles, study.clusters
    slots = profiles.wh.shape[1]
    clock = [f"{at // 60:02}:{at % 60:02}" for at in (s * 1440 // slots for s in range(slots))]
    sizes = np.bincount(clusters.labels).tolist()
    names = (profiles.meters[home] for home in profiles.homes.tolist())
    write_csv(
        folder / "granularity.csv",
        ("minutes", "k", "cdi"),
        (row[:3] for row in study.granularities),
    )
    write_csv(
        folder / "centres.csv",
        ("cluster", "profiles", *clock),
        ((at, sizes[at], *row) for at, row in enumerate(clusters.centres.round(6).tolist())),
    )
    write_csv(
        folder / "profiles.csv",
        ("meter", "date", "cluster"),
        zip(names, profiles.dates.astype(str).tolist(), clusters.labels.tolist(), strict=True),
    )
    write_csv(folder / "moves.csv", ("scale_wh", "from", "to", "share"), _moves(study))
    write_csv(folder / "stability.csv", Stability._fields, study.stability)
    write_csv(
        folder / "home_stability.csv",
        ("meter", "scale_wh", "lower", "monte_carlo", "upper"),
        _home_stability(study),
    )
    write_csv(
        folder / "homes.csv",
        ("rank", *Home._fields),
        ((rank, *home) for rank, home in enumerate(study.homes, 1)),
    )
    page = folder / "cluster.html"
    write_page(page, "Segments, and what noise does to them", _blocks(study), data)
    return page


def _moves(study: ClusterStudy) -> Iterator[tuple[object, ...]]:
    for level, moves in zip(study.stability, study.trials.moves, strict=False):
        shares = (moves / moves.sum(axis=1, keepdims=True)).tolist()
        for start, end in np.argwhere(moves).tolist():
            yield level.scale_wh, start, end, shares[start][end]


def _home_stability(study: ClusterStudy) -> Iterator[tuple[object, ...]]:
    homes = study.profiles.homes
    names = [study.profiles.meters[home] for home in np.unique(homes).tolist()]
    for at, level in enumerate(study.stability):
        columns = study.bracket.lower[at], study.trials.stay[at], study.bracket.upper[at]
        means = (mean_by_home(homes, column).round(4).tolist() for column in columns)
        yield from zip(names, [level.scale_wh] * len(names), *means, strict=True)


def _blocks(study: ClusterStudy) -> list[Block]:
    profiles, homes, per = study.profiles, study.homes, study.profiles.per
    at = f"λ = {study.home_scale_wh:g} Wh"
    stay = study.trials.stay[len(study.stability)].mean()
    stable: list[tuple[Cell, ...]] = [
        (rank, h.meter, h.cluster, *(f"{x:.1%}" for x in (h.reliability, h.regularity, h.stay)),
         round(h.peak_wh))
        for rank, h in enumerate(homes[:_LISTED], 1)
    ]  # fmt: skip
    costly: list[tuple[Cell, ...]] = [
        (h.meter, h.cluster, f"{h.stay:.1%}",
         *(f"{x:,.2f}" for x in (h.cost, h.extra_cost, h.overcharge)))
        for h in sorted(homes, key=lambda home: -home.extra_cost)[:_LISTED]
    ]  # fmt: skip
    headline = [
        Stat("Homes", len(homes)),
        Stat("Profiles", len(profiles.wh), f"one a {per}; {profiles.left_out:,} left out"),
        Stat("Clusters", study.clusters.k),
        Stat("CDI", study.clusters.cdi, "spread over separation; lower is better"),
        Stat("Stay in their cluster", f"{stay:.1%}", f"at {at}"),
    ]
    centres = {"Figure 2. The centres": [figures.centres(study)]}
    sections: dict[str, list[Block]] = {
        "Figure 1. Granularity and the number of clusters": [
            f"From {len(profiles.fine_wh):,} profiles, each scaled to unit length.",
            figures.granularity(study),
        ],
        **centres,
        "Figure 3. Movement between clusters": [
            "Arrows are the largest moves that take at least 0.5% of a cluster.",
            *figures.movement(study),
        ],
        "Figure 4. The chance of staying": [
            "Each slot of each profile gets its own Laplace noise, "
            f"{study.trials.by_repeat.shape[1]:,} times over. The bracket needs no sampling.",
            *figures.staying(study),
        ],
        "Stable homes for demand response": [
            Table(
                ["Rank", "Home", "Cluster", "Reliability", "Regularity", "Stays", "Peak use (Wh)"],
                stable,
                f"Reliability is the chance that a {per} with noise of {at} is in the home's usual "
                "cluster, and regularity is the same without noise. homes.csv lists every home.",
            )
        ],
        "The cost of being misclassified": [
            Table(
                ["Home", "Cluster", "Stays", "Cost", "Expected extra", "Overcharge alone"],
                costly,
                f"{study.currency or 'Cost'} a year at {at}, if each cluster has its own tariff. "
                "These are the homes that lose most; others gain.",
            )
        ],
    }
    about: Block = _PAPER
    if study.clusters.k == 1:
        about, sections = Note("With one cluster, noise has nowhere to move a home."), centres
    return [Stats(headline), about, *(Section(*section) for section in sections.items())]
