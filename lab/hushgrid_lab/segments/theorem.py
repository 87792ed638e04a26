"""Theorem 2 of Wang, Luo and Wu, "Differential Privacy in Consumer Behavior Analysis".

It is here to be drawn and compared. It is no usable bound, so nothing else depends on it.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from hushgrid_operator.clustering.kmeans import Floats, Labels

_ALMOST_ALL = 0.99


@dataclass(frozen=True)
class Theorem:
    """The paper's C₀·λ^(1−T)·exp(−C/λ), with the constants of its equation 14."""

    slots: int
    tau_wh: float
    radius: float
    total_wh: float

    @classmethod
    def typical(cls, wh: Floats, labels: Labels, centres: Floats) -> Self | None:
        """Take the constants of the median profile. One cluster, or flat days, have no curve.

        The paper's τ must lift a profile's unit vector above the profile, so it is the length.
        """
        if len(centres) < 2:
            return None
        gaps = np.linalg.norm(centres[:, None] - centres, axis=2)
        radii = np.sort(gaps, axis=1)[:, 1] / 2
        each = (np.linalg.norm(wh, axis=1), radii[labels], np.abs(wh).sum(axis=1))
        theorem = cls(wh.shape[1], *(float(np.median(values)) for values in each))
        return theorem if theorem.peak_wh > 1e-6 * theorem.tau_wh else None

    @property
    def peak_wh(self) -> float:
        """The λ at which the curve is highest."""
        return (self.tau_wh * math.sqrt(self.slots) - self.total_wh) / (self.slots - 1)

    def log10(self, scale_wh: ArrayLike) -> Floats:
        scale, free = np.asarray(scale_wh, float), self.slots - 1
        log_c0 = (
            free * math.log(self.tau_wh * self.radius * math.sqrt(math.pi))
            - self.slots * math.log(2)
            - math.log(self.slots) / 2
            - math.lgamma((self.slots + 1) / 2)
        )
        return np.asarray((log_c0 - free * (np.log(scale) + self.peak_wh / scale)) / math.log(10))


def three_points(scales_wh: Floats, stay: Floats, peak_wh: float) -> list[tuple[float, float]]:
    """Return the paper's approximation: (0, 1), the breaking point, and the theorem's peak.

    The paper takes the theorem to equal the measured chance at its peak. It does not, so the
    height here is the measured one. The breaking point is where 99% still stay.
    """
    order = np.argsort(scales_wh)
    scales, stays = np.append(0, scales_wh[order]), np.append(1, stay[order])
    breaking_wh = min(float(np.interp(-_ALMOST_ALL, -stays, scales)), peak_wh)
    return [(0.0, 1.0), (breaking_wh, 1.0), (peak_wh, float(np.interp(peak_wh, scales, stays)))]
