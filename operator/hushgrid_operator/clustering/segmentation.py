"""From profiles, noisy or not, to clusters."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from hushgrid_operator.clustering import kmeans
from hushgrid_operator.clustering.bracket import stay_bracket
from hushgrid_operator.clustering.kmeans import Floats, Labels
from hushgrid_protocol.errors import InputError

MAX_K = 200
_LEAST_WEIGHT = 0.01


@dataclass(frozen=True)
class Segmentation:
    """Centres of unit length, largest cluster first, and each profile's place among them.

    `trust` estimates, on the low side, the chance that noise did not change a label. It is 0 for
    a profile of zeros, which has no shape and is put with the flattest centre.
    """

    centres: Floats
    labels: Labels = field(repr=False)
    trust: Floats = field(repr=False)
    cdi: float | None

    @property
    def k(self) -> int:
        return len(self.centres)


def segment(
    profiles: ArrayLike,
    noise_sd_wh: ArrayLike = 0.0,
    *,
    k: int | None = None,
    seed: int = 0,
    gaussian: bool = False,
) -> Segmentation:
    """Cluster profiles [homes, slots] by shape, given the SD of the noise in each of their slots.

    Without `k`, the elbow chooses it. There are never more clusters than different shapes.
    """
    wh = np.asarray(profiles, float)
    if wh.ndim != 2 or not np.isfinite(wh).all():
        raise InputError("profiles must be finite numbers, with one row for each home")
    if k is not None and not 1 <= k <= MAX_K:
        raise InputError(f"k is {k}; choose from 1 to {MAX_K} clusters")
    count, slots = wh.shape
    if count == 0:
        return Segmentation(np.zeros((0, slots)), np.zeros(0, np.intp), np.zeros(0), None)
    noise_sd = np.broadcast_to(np.asarray(noise_sd_wh, float), count)
    shaped = np.asarray(wh.any(axis=1))
    shapes = kmeans.unit_length(np.where(shaped[:, None], wh, 1))
    fitted = shaped if shaped.any() else ~shaped

    # A profile that is mostly noise has little say in the centres.
    power = (wh[fitted] ** 2).sum(axis=1)
    noise_share = np.minimum(slots * noise_sd[fitted] ** 2 / np.where(power > 0, power, 1), 1)
    weights = np.maximum(1 - noise_share, _LEAST_WEIGHT)
    choosing, fitting = np.random.default_rng(seed).spawn(2)
    if k is None:
        k = _choose_k(kmeans.error_curve(shapes[fitted], weights, choosing), noise_share, weights)
    centres = kmeans.fit_centres(shapes[fitted], weights, k, fitting)

    sizes = np.bincount(kmeans.nearest(shapes[fitted], centres))
    centres = centres[np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]]
    labels = kmeans.nearest(shapes, centres)
    trust = stay_bracket(wh, labels, centres, noise_sd / np.sqrt(2), gaussian=gaussian).lower
    cdi = kmeans.dispersion(shapes[fitted], labels[fitted], centres)
    return Segmentation(centres, labels, trust * shaped, cdi)


def _choose_k(errors: Floats, noise_share: Floats, weights: Floats) -> int:
    """Take the elbow, or fewer clusters if noise alone explains the error that they leave."""
    from_noise = np.average(2 - 2 * np.sqrt(1 - noise_share), weights=weights)
    return min(kmeans.elbow(errors), 1 + int(np.count_nonzero(errors > 1.1 * from_noise)))
