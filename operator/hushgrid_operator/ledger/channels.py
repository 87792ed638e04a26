"""What each channel shows of one home, to the operator alone or together with the aggregator."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

from hushgrid_operator.ledger.loss import GaussianNoise, LaplaceNoise, NoNoise
from hushgrid_protocol.classes import CLASS_EPSILON
from hushgrid_protocol.mechanism import ROUNDING_VARIANCE, Noise
from hushgrid_protocol.profile import LABEL_MAX_EPSILON, Share
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.units import HOUR_S

Hiding = NoNoise | GaussianNoise | LaplaceNoise


@dataclass(frozen=True)
class Observer:
    """One party's view of a home whose meter adds `noise`."""

    noise: Noise
    interval_s: int
    sigma_s: int
    alpha: int
    colluding: bool

    @classmethod
    def of(cls, settings: Settings, noise: Noise, *, colluding: bool) -> "Observer":
        return cls(noise, settings.interval_s, settings.sigma_s, settings.alpha, colluding)

    @property
    def window_s(self) -> int:
        """The span of the shortest sum that this party sees."""
        return self.interval_s if self.colluding else self.sigma_s

    @property
    def hiding(self) -> Hiding:
        """The least noise in such a sum. Whoever drops out, a release holds α complete meters."""
        noise = self.noise
        readings = 1 if self.colluding else self.alpha * self.sigma_s // self.interval_s
        if noise.mechanism == "none" or readings < noise.shares(self.alpha):
            return NoNoise()
        if noise.mechanism == "gaussian":
            variance = readings * noise.gaussian_share_wh(self.interval_s, self.alpha) ** 2
            return GaussianNoise(math.sqrt(variance - ROUNDING_VARIANCE))
        return LaplaceNoise(noise.scale_wh(self.interval_s), readings // noise.shares(self.alpha))

    def epsilons(
        self, readings: int, profile: bool, labels: int, classed: bool
    ) -> dict[str, float]:
        """Return each channel's ε for `sensitivity_w` more in each of this many readings."""
        exact = self.noise.mechanism == "none" and readings > 0
        in_full = math.inf if exact else float(readings * self.noise.epsilon)
        label = in_full if exact else min(in_full, labels * LABEL_MAX_EPSILON)
        costs = {
            "load": load_epsilon(self, readings),
            "profile": in_full if profile else 0.0,
            "label": label if labels else 0.0,
            "class": float(CLASS_EPSILON) if classed else 0.0,
        }
        return costs | {"total": math.fsum(costs.values())}

    def best_guess(self, power_w: int, duration_s: int, share: Share, classed: bool) -> float:
        """Bound the chance of telling at which of two equally likely times an appliance ran.

        Bills give the total away, so the question is when: the energy leaves one time and
        arrives at another, which is two changes.
        """
        window_wh = math.ceil(power_w * min(duration_s, self.window_s) / HOUR_S)
        advantages = [self.hiding.advantage(window_wh, 2 * math.ceil(duration_s / self.window_s))]
        energy_wh = math.ceil(power_w * duration_s / HOUR_S)
        if share != "none" and (scale_wh := self.noise.laplace_scale_wh(self.interval_s)):
            if share == "profile":
                advantages.append(LaplaceNoise(scale_wh).advantage(energy_wh, 2))
            else:  # Losses that span a range of r allow an advantage of tanh(r / 4).
                advantages.append(math.tanh(energy_wh / scale_wh / 2))
        if classed:
            advantages.append(math.tanh(CLASS_EPSILON / 2))
        return 1 - math.prod(1 - advantage for advantage in advantages) / 2


@lru_cache(maxsize=1024)
def load_epsilon(observer: Observer, readings: int) -> float:
    """The worst case packs the changed readings into as few windows as will hold them."""
    if readings == 0:
        return 0.0
    noise, per_window = observer.noise, observer.window_s // observer.interval_s
    shift_wh = noise.sensitivity_wh(observer.interval_s) * min(readings, per_window)
    delta = 0.0 if observer.colluding and noise.mechanism == "laplace" else noise.delta
    epsilon = observer.hiding.epsilon(shift_wh, -(-readings // per_window), delta)
    if observer.colluding:
        return epsilon
    # Rounding up to whole windows must not make the operator seem to see more than everything.
    return min(epsilon, load_epsilon(replace(observer, colluding=True), readings))
