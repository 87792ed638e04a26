"""Bounds on the chance that noise leaves a profile in its cluster.

A profile x in the cluster of centre c is drawn past another centre c′ when w·noise > −w·x, where
w = c′ − c. If each such event has chance p, then 1 − Σp ≤ P(stay) ≤ 1 − max p. The distribution of
w·noise depends only on the pair of centres, so it is tabulated once for all their profiles.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hushgrid_operator.clustering.kmeans import Floats, Labels, unit_length

# The midpoint rule in t wraps around every 2π/0.16 = 39 scales, twice the table's reach. With the
# cut at t = 100 and linear interpolation, each p is within 0.00005 of the integral.
_T_STEP, _T_END = 0.16, 100.0
_Z_STEP, _Z_POINTS = 0.025, 720


class Bracket(NamedTuple):
    lower: Floats
    upper: Floats


def stay_bracket(
    profiles: Floats, labels: Labels, centres: Floats, scale: ArrayLike, *, gaussian: bool = False
) -> Bracket:
    """Bound each profile's chance of keeping its label under Laplace noise in every slot.

    `centres` have unit length and `labels` are the nearest. `scale` broadcasts against the
    profiles: a column of n scales gives bounds [n, profiles]. Gaussian noise is given by the
    scale of the Laplace noise with the same variance.
    """
    scale = np.asarray(scale, float)
    scales = np.broadcast_to(scale, np.broadcast_shapes(scale.shape, labels.shape))
    bracket = Bracket(np.ones(scales.shape), np.ones(scales.shape))
    if len(centres) < 2 or not scales.any():
        return bracket
    for cluster in np.unique(labels):
        members = np.flatnonzero(labels == cluster)
        towards = unit_length(np.delete(centres, cluster, axis=0) - centres[cluster])
        margins = np.maximum(-profiles[members] @ towards.T, 0)
        tails = _tails(towards, gaussian)
        rivals = np.arange(len(towards))
        for level in np.ndindex(scales.shape[:-1]):
            step = scales[level][members, None] * _Z_STEP
            place = np.divide(margins, step, out=np.full(margins.shape, np.inf), where=step > 0)
            place = np.minimum(place, _Z_POINTS - 2)
            below = place.astype(np.intp)
            chances = tails[rivals, below]
            chances += (place - below) * (tails[rivals, below + 1] - chances)
            bracket.lower[level][members] = np.maximum(1 - chances.sum(axis=1), 0)
            bracket.upper[level][members] = 1 - chances.max(axis=1)
    return bracket


def _tails(directions: Floats, gaussian: bool) -> Floats:
    """Tabulate P(direction·noise > z) at scale 1, by inverting the characteristic function."""
    t, sines = _quadrature()
    if gaussian:
        function = np.broadcast_to(np.exp(-(t**2)), (len(directions), len(t)))
    else:
        function = np.ones((len(directions), len(t)))
        for squares in directions.T**2:
            function /= 1 + squares[:, None] * t**2
    tails: Floats = np.clip(0.5 - function @ sines, 0, 0.5)
    tails[:, -2:] = 0
    return tails


@functools.cache
def _quadrature() -> tuple[Floats, Floats]:
    t = np.arange(_T_STEP / 2, _T_END, _T_STEP)
    z = np.arange(_Z_POINTS) * _Z_STEP
    return t, np.sin(np.outer(t, z)) * (_T_STEP / np.pi / t)[:, None]
