"""Where noise sends profiles, found by trying it. The centres stay fixed."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushgrid_operator.clustering.kmeans import Floats, Labels

_DRAWS = 4096  # Noisy profiles in one batch, which then stays in cache.


class Trials(NamedTuple):
    stay: Floats
    """[scales, profiles]: the share of repeats in which a profile kept its cluster."""
    by_repeat: Floats
    """[scales, repeats]: the share of profiles that kept theirs."""
    moves: NDArray[np.int64]
    """[scales, from, to]: counts over all profiles and repeats."""
    landing: Floats
    """[profiles, k]: the share of repeats that ended in each cluster, at one scale."""


def try_noise(
    wh: Floats,
    labels: Labels,
    centres: Floats,
    scales_wh: Floats,
    *,
    landing_at: int,
    repeats: int,
    seed: int,
) -> Trials:
    """Add Laplace noise to every slot of every profile, `repeats` times at each scale.

    Profiles and repeats get independent draws. The scales share them, so curves are smooth.
    """
    rng = np.random.default_rng(seed)
    (count, slots), k, levels = wh.shape, len(centres), len(scales_wh)
    trials = Trials(
        np.zeros((levels, count)),
        np.zeros((levels, repeats)),
        np.zeros((levels, k, k), np.int64),
        np.zeros((count, k), np.float32),
    )
    axes = centres.T.astype(np.float32)
    batch = max(1, _DRAWS // repeats)
    for first in range(0, count, batch):
        rows = slice(first, first + batch)
        own = labels[rows, None]
        scores = wh[rows] @ centres.T
        lead = (scores - np.take_along_axis(scores, own, axis=1)).astype(np.float32)[:, None]
        up, down = rng.standard_exponential((2, len(own) * repeats, slots), np.float32)
        push = ((up - down) @ axes).reshape(len(own), repeats, k)
        for level, scale_wh in enumerate(scales_wh.tolist()):
            landed = (lead + scale_wh * push).argmax(axis=2)
            stayed = landed == own
            trials.stay[level, rows] = stayed.mean(axis=1)
            trials.by_repeat[level] += stayed.sum(axis=0) / count
            trials.moves[level] += np.bincount((own * k + landed).ravel(), None, k * k).reshape(
                k, k
            )
            if level == landing_at:
                cells = (np.arange(len(own))[:, None] * k + landed).ravel()
                trials.landing[rows] = (
                    np.bincount(cells, None, len(own) * k).reshape(-1, k) / repeats
                )
    return trials
