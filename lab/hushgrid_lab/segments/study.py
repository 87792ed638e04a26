"""The study as a whole: choose a granularity and k, cluster, then measure what noise does."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hushgrid_lab.segments.homes import Home, cluster_tariffs, mean_prices, rank_homes
from hushgrid_lab.segments.monte_carlo import Trials, try_noise
from hushgrid_lab.segments.profiles import GRANULARITIES_S, Profiles
from hushgrid_lab.segments.theorem import Theorem, three_points
from hushgrid_operator.clustering import Segmentation, kmeans, segment
from hushgrid_operator.clustering.bracket import Bracket, stay_bracket
from hushgrid_operator.clustering.kmeans import Floats
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.tariffs import DEFAULT_TARIFF, Tariff
from hushgrid_protocol.units import DAY_S, MINUTE_S

# For days, the paper's levels. For weeks, levels around the profile channel's default.
SCALES_WH = {"day": range(15, 51, 5), "week": range(50, 401, 50)}
MAX_SCALES = 50
MAX_SCALE_WH = 10**8
MAX_REPEATS = 100_000


class Granularity(NamedTuple):
    """The elbow's k and its CDI at one slot length, and the mean squared error for k = 1, 2..."""

    minutes: float
    k: int
    cdi: float | None
    errors: list[float]


class Stability(NamedTuple):
    """The mean chance of staying at one Laplace scale. Percentiles are over the repeats."""

    scale_wh: float
    lower: float
    monte_carlo: float
    upper: float
    p10: float
    p90: float
    theorem_2_log10: float | None


@dataclass(frozen=True)
class ClusterStudy:
    """`bracket` and `trials` start with one row for each entry of `stability`.

    `homes` is ranked for demand response, at the noise scale `home_scale_wh`.
    """

    profiles: Profiles
    clusters: Segmentation
    granularities: list[Granularity]
    stability: list[Stability]
    theorem: Theorem | None
    three_points: list[tuple[float, float]]
    home_scale_wh: float
    currency: str
    homes: list[Home] = field(repr=False)
    tariffs: Floats = field(repr=False)
    bracket: Bracket = field(repr=False)
    trials: Trials = field(repr=False)

    def summary(self) -> dict[str, Any]:
        return {
            "k": self.clusters.k,
            "cdi": self.clusters.cdi,
            "stability": [level._asdict() for level in self.stability],
            "homes": len(self.homes),
            "profiles": len(self.profiles.wh),
            "left_out": self.profiles.left_out,
            "per": self.profiles.per,
            "sizes": np.bincount(self.clusters.labels).tolist(),
            "granularities": [
                {"minutes": row.minutes, "k": row.k, "cdi": row.cdi} for row in self.granularities
            ],
            "three_points": self.three_points,
            "home_scale_wh": self.home_scale_wh,
        }


def study_clusters(
    profiles: Profiles,
    *,
    k: int | None = None,
    scales_wh: Sequence[float] | None = None,
    home_scale_wh: float | None = None,
    repeats: int = 100,
    prices: Tariff | ArrayLike = DEFAULT_TARIFF,
    seed: int = 0,
) -> ClusterStudy:
    """Cluster the noiseless profiles, and add Laplace noise of each scale to each of their slots.

    Homes are ranked and priced at `home_scale_wh`, by default the middle scale. `prices` is a
    tariff, or a price per kWh for each slot, or one for each cluster and slot.
    """
    scales = sorted(
        {float(s) for s in (SCALES_WH[profiles.per] if scales_wh is None else scales_wh)}
    )
    if not 1 <= len(scales) <= MAX_SCALES:
        raise InputError(f"give from 1 to {MAX_SCALES} noise scales")
    home_scale = scales[len(scales) // 2] if home_scale_wh is None else float(home_scale_wh)
    if not all(0 <= scale <= MAX_SCALE_WH for scale in (*scales, home_scale)):
        raise InputError(f"a noise scale must be from 0 to {MAX_SCALE_WH:,} Wh")
    if not 1 <= repeats <= MAX_REPEATS:
        raise InputError(f"repeats is {repeats}; choose from 1 to {MAX_REPEATS:,}")

    wh = profiles.wh
    clusters = segment(wh, k=k, seed=seed)
    labels, centres = clusters.labels, clusters.centres
    per_kwh = mean_prices(prices, profiles) if isinstance(prices, Tariff) else prices
    tariffs = cluster_tariffs(centres, per_kwh)
    theorem = Theorem.typical(wh, labels, centres)
    tried = np.array([*scales, home_scale, *([theorem.peak_wh] if theorem else [])])
    trials = try_noise(
        wh, labels, centres, tried, landing_at=len(scales), repeats=repeats, seed=seed
    )
    bracket = stay_bracket(wh, labels, centres, np.array(scales)[:, None])
    stay = trials.stay.mean(axis=1)
    stability = [
        Stability(
            scale,
            float(bracket.lower[at].mean()),
            float(stay[at]),
            float(bracket.upper[at].mean()),
            float(np.quantile(trials.by_repeat[at], 0.1)),
            float(np.quantile(trials.by_repeat[at], 0.9)),
            float(theorem.log10(scale)) if theorem and scale else None,
        )
        for at, scale in enumerate(scales)
    ]
    return ClusterStudy(
        profiles=profiles,
        clusters=clusters,
        granularities=_compare_granularities(profiles.fine_wh, seed),
        stability=stability,
        theorem=theorem,
        three_points=three_points(tried, stay, theorem.peak_wh) if theorem else [],
        home_scale_wh=home_scale,
        homes=rank_homes(profiles, clusters, trials.landing, tariffs),
        currency=prices.currency if isinstance(prices, Tariff) else "",
        tariffs=tariffs,
        bracket=bracket,
        trials=trials,
    )


def _compare_granularities(fine_wh: Floats, seed: int) -> list[Granularity]:
    count, finest = fine_wh.shape
    coarser = {DAY_S // width_s for width_s in GRANULARITIES_S if finest % (DAY_S // width_s) == 0}
    rows = []
    for slots in sorted({finest, *coarser}, reverse=True):
        wh = fine_wh.reshape(count, slots, -1).sum(axis=2)
        shapes = kmeans.unit_length(wh[wh.any(axis=1)])
        if len(shapes):
            errors = kmeans.error_curve(shapes, np.ones(len(shapes)), np.random.default_rng(seed))
            found = segment(shapes, k=kmeans.elbow(errors), seed=seed)
            rows.append(Granularity(DAY_S / slots / MINUTE_S, found.k, found.cdi, errors.tolist()))
    return rows
