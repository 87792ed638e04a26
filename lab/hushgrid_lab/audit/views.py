"""What the operator sees of the homes under audit, alone or with the aggregator's help."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hushgrid_lab.audit.adversaries import Examples, Seen
from hushgrid_lab.audit.appliances import appliance
from hushgrid_lab.audit.data import AuditData, Ints, Stretches, Watts
from hushgrid_lab.audit.results import Point
from hushgrid_lab.release import GroupSums, release
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.units import HOUR_S, MINUTE_S

_LEAST_PRESENT = 0.8  # The share of a window's minutes that must be known for it to count.


def by_window(values: Watts, minutes: int) -> Watts:
    """Give the minutes their own axis, dropping those after the last whole window."""
    windows = values.shape[1] // minutes
    return values[:, : windows * minutes].reshape(len(values), windows, minutes, *values.shape[2:])


def bridged(power_w: Watts) -> Watts:
    """Draw straight lines across gaps, since zeros would look like switching off."""
    power_w = power_w.copy()
    for row in np.flatnonzero(np.isnan(power_w).any(axis=1)):
        known = np.flatnonzero(np.isfinite(power_w[row]))
        power_w[row] = np.interp(np.arange(power_w.shape[1]), known, power_w[row, known])
    return power_w


@dataclass(frozen=True)
class Channel:
    """A point with the noise behind it. Under distributed trust `sharers` meters share one draw."""

    point: Point
    noise: Noise
    interval_s: int
    sharers: int

    def seen(self, total_w: Watts, day: Ints, seed: int) -> Seen:
        """Sum a group's minutes over σ, and add the noise of all the readings in each sum."""
        point = self.point
        power_w = by_window(total_w, point.sigma_minutes).mean(axis=2)
        if point.epsilon is not None:
            sigma_s = point.sigma_minutes * MINUTE_S
            interval_s = math.gcd(sigma_s, self.interval_s)
            true_wh = np.rint(power_w * (sigma_s / HOUR_S)).astype(np.int64)
            sums = GroupSums(
                start_s=0, window_s=sigma_s, interval_s=interval_s, alpha=self.sharers,
                sizes=(point.alpha,) * len(true_wh), true_wh=true_wh,
                readings=np.full_like(true_wh, point.alpha * sigma_s // interval_s),
                meters=np.full_like(true_wh, self.sharers),
            )  # fmt: skip
            energy_wh = release(sums, self.noise, seed=seed).energy_wh
            power_w = (energy_wh * (HOUR_S / sigma_s)).astype(np.float32)
        return Seen(power_w, day, point.sigma_minutes)


class Street:
    """Target homes among α − 1 neighbours, and the same groups with a stranger in their place."""

    def __init__(self, data: AuditData, targets: Stretches, alpha: int) -> None:
        self._data, self.targets, self._alpha = data, targets, alpha

    @cached_property
    def _totals_w(self) -> tuple[Watts, Watts]:
        others_w, stranger_w = self._data.town.neighbours_w(self.targets, self._alpha)
        return others_w + bridged(self.targets.mains_w), others_w + stranger_w

    def releases(self, channel: Channel) -> tuple[Seen, Seen]:
        """Return the release with the home and without it. Both have the same noise."""
        day, seed = self.targets.day, self._data.town.seed
        with_home, without_home = (channel.seen(total_w, day, seed) for total_w in self._totals_w)
        return with_home, without_home


def truth(data: AuditData, sigma_minutes: int) -> tuple[Watts, NDArray[np.bool_]]:
    """Return the `power_w` and `on` of `Examples` for every stretch."""
    thresholds_w = np.array([appliance(name).threshold_w for name in data.appliances], np.float32)
    if sigma_minutes == 1:
        return data.stretches.appliances_w, data.stretches.appliances_w >= thresholds_w
    minutes_w = by_window(data.stretches.appliances_w, sigma_minutes)
    present = np.einsum("rwma->rwa", np.isfinite(minutes_w), dtype=np.float32)
    power_w = np.einsum("rwma->rwa", np.fmax(minutes_w, 0)) / np.maximum(present, 1)
    known = present >= _LEAST_PRESENT * sigma_minutes
    power_w[~known] = np.nan
    return power_w, known & np.einsum("rwma->rwa", minutes_w >= thresholds_w)


def rows_of(examples: Examples, rows: Ints) -> Examples:
    seen = examples.seen
    part = Seen(seen.power_w[rows], seen.day[rows], seen.sigma_minutes)
    return Examples(part, examples.power_w[rows], examples.on[rows])
