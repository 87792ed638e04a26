"""Spherical k-means: profiles and centres both have unit length.

A profile's nearest centre is then the one with the largest dot product, whatever the profile's
size, which is what the stability bracket rests on. scikit-learn's centres are not of unit length.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Labels = NDArray[np.intp]

MAX_ELBOW_K = 30
_SAMPLE = 4096  # The elbow and the choice of a start look at no more profiles than this.
_STARTS = 8
_MAX_STEPS = 200
_TOLERANCE = 1e-5  # Stop when a step takes less than this share off the squared error.
_SAME = 1e-5  # Shapes at a smaller squared distance are equal, up to rounding.


def unit_length(profiles: Floats) -> Floats:
    """Scale each row to length 1. A row of zeros stays zero."""
    lengths = np.linalg.norm(profiles, axis=1, keepdims=True)
    shapes: Floats = profiles / np.where(lengths > 0, lengths, 1)
    return shapes


def nearest(profiles: Floats, centres: Floats) -> Labels:
    labels: Labels = (profiles @ centres.T).argmax(axis=1)
    return labels


def fit_centres(shapes: Floats, weights: Floats, k: int, rng: np.random.Generator) -> Floats:
    """Return k centres, or fewer if there are not that many different shapes."""
    shapes, weights = shapes.astype(np.float32), weights.astype(np.float32)
    sample = _sample(shapes, weights, rng)
    starts = [_settle(*sample, _seed_centres(*sample, k, rng)) for _ in range(_STARTS)]
    best, _ = min(starts, key=lambda start: start[1])
    return unit_length(_settle(shapes, weights, best)[0].astype(float))


def error_curve(shapes: Floats, weights: Floats, rng: np.random.Generator) -> Floats:
    """Return the mean squared distance to the nearest centre for k = 1, 2 and so on."""
    shapes, weights = _sample(shapes.astype(np.float32), weights.astype(np.float32), rng)
    centres, error = _settle(shapes, weights, shapes[:1])
    errors = [error]
    while len(errors) < MAX_ELBOW_K:
        distances = _distances(shapes, centres).min(axis=0)
        if (added := _next_centre(shapes, weights, distances, rng)) is None:
            break
        centres, error = _settle(shapes, weights, np.vstack([centres, added[0]]))
        errors.append(error)
    return np.asarray(np.array(errors) / weights.sum())


def elbow(errors: Floats) -> int:
    """Return the k at which the error curve lies furthest below the line between its ends."""
    line = np.linspace(errors[0], errors[-1], len(errors))
    return int((line - errors).argmax()) + 1


def dispersion(shapes: Floats, labels: Labels, centres: Floats) -> float | None:
    """Return the clustering dispersion indicator (CDI), for which less is better.

    It is the distance between two members of a cluster over that between two centres, each as a
    root mean square. One cluster has none.
    """
    clusters = np.unique(labels)
    if len(clusters) < 2:
        return None
    within = np.mean([shapes[labels == cluster].var(axis=0).sum() for cluster in clusters])
    return float(np.sqrt(within / centres[clusters].var(axis=0).sum()))


def _sample(shapes: Floats, weights: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    rows = rng.choice(len(shapes), min(len(shapes), _SAMPLE), replace=False)
    return shapes[rows], weights[rows]


def _distances(shapes: Floats, centres: Floats) -> Floats:
    """Return squared distances [centres, shapes]."""
    squares = 2 - 2 * (centres @ shapes.T)
    return np.where(squares > _SAME, squares, 0)


def _next_centre(
    shapes: Floats, weights: Floats, distances: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats] | None:
    """Pick a centre as greedy k-means++ does, and return it with the new squared distances."""
    running = np.cumsum(weights * distances, dtype=float)
    if running[-1] == 0:
        return None
    candidates = shapes[np.searchsorted(running, rng.random(8) * running[-1], side="right")]
    after = np.minimum(_distances(shapes, candidates), distances)
    best = (after @ weights).argmin()
    return candidates[best], after[best]


def _seed_centres(shapes: Floats, weights: Floats, k: int, rng: np.random.Generator) -> Floats:
    centres = [shapes[rng.integers(len(shapes))]]
    distances = _distances(shapes, np.array(centres))[0]
    while len(centres) < k and (added := _next_centre(shapes, weights, distances, rng)):
        centres.append(added[0])
        distances = added[1]
    return np.array(centres)


def _settle(shapes: Floats, weights: Floats, centres: Floats) -> tuple[Floats, float]:
    """Run Lloyd's steps, moving only the profiles that change cluster. Returns the error too."""
    clusters = np.arange(len(centres))[:, None]
    labels = np.full(len(shapes), -1)
    sums = np.zeros(centres.shape)
    total, error = float(weights.sum(dtype=float)), np.inf
    for _ in range(_MAX_STEPS):
        before, labels = labels, nearest(shapes, centres)
        moved = np.flatnonzero(labels != before)
        change = (labels[moved] == clusters) * weights[moved]
        change -= (before[moved] == clusters) * weights[moved]
        sums += change @ shapes[moved]
        lengths = np.linalg.norm(sums, axis=1, keepdims=True)
        filled = lengths > _SAME * total / len(shapes)
        centres = np.divide(sums, lengths, out=centres.copy(), where=filled)
        previous, error = error, max(2 * (total - float(lengths.sum())), 0)
        if previous - error <= _TOLERANCE * error:
            break
    return centres, error
