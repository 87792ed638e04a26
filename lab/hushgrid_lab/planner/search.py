"""The search: the finest sums that meet both targets, then the smallest ε that still does."""

import bisect
import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

from hushgrid_lab.planner.fleet import Accuracy, Fleet, accuracy
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.grouping import split_evenly
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.settings import MAX_ALPHA, Settings, default_sigma_s, privacy_level
from hushgrid_protocol.units import DAY_S, HOUR_S, MINUTE_S, WEEK_S, format_duration, round_up

Level = Callable[[int, int, Noise], str]

_STEPS = ("1", "1.2", "1.5", "2", "2.5", "3", "4", "5", "6", "8")
_LADDER = [Fraction(step) * Fraction(10) ** power for power in range(-2, 5) for step in _STEPS]
_EPSILONS = [value for value in _LADDER if value <= 1000]
_SIGMAS_S = (
    *(minutes * MINUTE_S for minutes in (1, 5, 15, 30)),
    *(hours * HOUR_S for hours in (1, 2, 4, 8, 12, 24)),
    WEEK_S,
)
_DEFAULT_NOISE = Noise.model_validate({})
_RELAX_SEVERAL = "no one change is enough: raise both --max-error and --max-epsilon"
_USUAL_ALPHA = 40
_LEAST_RELEASED = 0.5
_BEST_SMOOTHING = 0.1  # Sums whose raw error is too large even at this ratio are not tried.


@dataclass(frozen=True)
class Targets:
    """`noise` is the weakest that is acceptable: the plan may lower its ε, but nothing else.

    α and σ must also reach privacy level III, by Table 7 of Zhang et al. or else by `level`, which
    can be an audit's. α starts at 40, or lower for a fleet that is too small for that.
    """

    max_error: float = 0.10
    noise: Noise = _DEFAULT_NOISE
    min_alpha: int | None = None
    max_alpha: int = MAX_ALPHA
    min_sigma_s: int | None = None
    max_sigma_s: int = DAY_S
    level: Level | None = None

    def __post_init__(self) -> None:
        if not 0 < self.max_error < 1:
            raise InputError("--max-error is a share above 0 and below 1; write 0.10 for 10%")
        if (
            not 1
            <= (1 if self.min_alpha is None else self.min_alpha)
            <= self.max_alpha
            <= MAX_ALPHA
        ):
            raise InputError(
                f"α must run upwards from --min-alpha to --max-alpha, in 1 to {MAX_ALPHA}"
            )
        if not (self.min_sigma_s or 1) <= self.max_sigma_s <= WEEK_S:
            raise InputError("σ must run upwards from --min-sigma to --max-sigma, and stop by 7d")
        if self.noise.mechanism == "none":
            raise InputError("a plan needs noise; choose --mechanism laplace or gaussian")


class Sums(NamedTuple):
    alpha: int
    sigma_s: int


class TradeOff(NamedTuple):
    """The estimate's error at one ε, under each kind of trust."""

    epsilon: float
    local: float
    distributed: float
    central: float


@dataclass(frozen=True)
class Plan:
    """If it is not `feasible`, `settings` are the closest that keep the privacy target, if any do.

    Each entry of `relax` is then a change of target that helps.
    """

    fleet: Fleet
    targets: Targets
    feasible: bool
    settings: Settings | None
    accuracy: Accuracy | None
    curve: list[TradeOff]
    relax: list[str]

    def summary(self) -> dict[str, Any]:
        settings, found = self.settings, self.accuracy
        return {
            "feasible": self.feasible,
            "alpha": settings and settings.alpha,
            "sigma_minutes": settings and _plain(Fraction(settings.sigma_s, MINUTE_S)),
            "epsilon": settings and _plain(settings.noise.epsilon),
            "mechanism": self.targets.noise.mechanism,
            "trust": self.targets.noise.trust,
            "expected_error": found and found.error,
            "raw_error": found and found.raw_error,
            "weekly_errors": found and found.weekly_errors,
            "released_share": found and found.released_share,
            "sensitivity_w": self.targets.noise.sensitivity_w,
            "interval_minutes": _plain(Fraction(self.fleet.sample.step_s, MINUTE_S)),
            "meters": self.fleet.meters,
            "mean_w": self.fleet.mean_w,
            "synthetic": self.fleet.synthetic,
            "relax": self.relax,
            "curve": [point._asdict() for point in self.curve],
        }


def plan(fleet: Fleet, targets: Targets | None = None, *, seed: int = 0) -> Plan:
    """Find the settings with the fewest home-hours in a sum that meet both targets."""
    search = _Search(fleet, targets or Targets(), seed)
    targets, noise = search.targets, search.targets.noise
    allowed = search.candidates(targets.max_alpha, targets.max_sigma_s)
    if chosen := search.finest(allowed, noise):
        noise = search.least_noise(chosen, [e for e in _EPSILONS if e < noise.epsilon]) or noise
    best = chosen or search.closest(allowed)
    relax = [] if chosen else list(search.advice(allowed, best)) or [_RELAX_SEVERAL]
    if best is None:
        return Plan(fleet, targets, False, None, None, [], relax)
    settings = Settings.checked(
        {
            "interval_s": fleet.sample.step_s,
            "alpha": best.alpha,
            "sigma_s": best.sigma_s,
            "noise": noise,
            "allow_weak_privacy": privacy_level(*best) != "III",
        }
    )
    found, curve = search.accuracy(best, noise), search.curve(best, noise)
    return Plan(fleet, targets, chosen is not None, settings, found, curve, relax)


class _Search:
    def __init__(self, fleet: Fleet, targets: Targets, seed: int) -> None:
        self.fleet, self.targets = fleet, targets
        self.sums = functools.lru_cache(maxsize=2)(lambda at: fleet.sums(*at))
        self.accuracy: Callable[..., Accuracy] = functools.cache(
            lambda at, noise, central=False: accuracy(self.sums(at), noise, seed, central=central)
        )
        self._groups = functools.cache(lambda alpha: len(split_evenly(fleet.meters, alpha)))
        self._mean_w = fleet.mean_w

    def candidates(self, max_alpha: int, max_sigma_s: int) -> list[Sums]:
        """List each α and σ that meets the privacy target, finest first."""
        targets, meters, step_s = self.targets, self.fleet.meters, self.fleet.sample.step_s
        usual = _USUAL_ALPHA if meters >= _USUAL_ALPHA else (4 * meters + 3) // 5
        least, most = targets.min_alpha or min(usual, max_alpha), min(max_alpha, meters)
        alphas = {least, most, *(int(alpha) for alpha in _LADDER if alpha.denominator == 1)}
        shortest_s = targets.min_sigma_s or min(default_sigma_s(step_s), max_sigma_s)
        sigmas_s = {round_up(s, step_s) for s in (shortest_s, max_sigma_s, *_SIGMAS_S)}
        level = targets.level or (lambda alpha, sigma_s, _: privacy_level(alpha, sigma_s))
        # Of the α that give the same groups, the smallest best survives dropouts.
        found = {
            (sigma_s / self._groups(alpha), sigma_s): Sums(alpha, sigma_s)
            for alpha in sorted(alphas, reverse=True)
            for sigma_s in sigmas_s
            if least <= alpha <= most
            and shortest_s <= sigma_s <= max_sigma_s
            and level(alpha, sigma_s, targets.noise) == "III"
        }
        return [found[coarseness] for coarseness in sorted(found)]

    def finest(self, allowed: list[Sums], noise: Noise) -> Sums | None:
        hopeless = self.targets.max_error / _BEST_SMOOTHING
        hopeful = [at for at in allowed if self._raw_error(at, noise) <= hopeless]
        return next((at for at in hopeful or allowed[-1:] if self._meets(at, noise)), None)

    def closest(self, allowed: list[Sums]) -> Sums | None:
        """Return the coarsest sums that the data is complete enough to release."""
        usable = (at for at in reversed(allowed) if self._usable(at, self.targets.noise))
        return next(usable, None)

    def least_noise(self, at: Sums, epsilons: list[Fraction]) -> Noise | None:
        """Return the noise of the smallest of these ε that meets the error target."""
        noises = [self.targets.noise.model_copy(update={"epsilon": e}) for e in epsilons]
        first = bisect.bisect_left(noises, True, key=lambda noise: self._meets(at, noise))
        return noises[first] if first < len(noises) else None

    def advice(self, allowed: list[Sums], best: Sums | None) -> Iterator[str]:
        targets, noise = self.targets, self.targets.noise
        if best is not None:
            error = self.accuracy(best, noise).error
            unit = 10 ** (math.floor(math.log10(error)) - 1)
            if (reachable := math.ceil(error / unit) * unit) < 1:
                yield f"accept more error: --max-error {reachable:.2g}"
            if weaker := self.least_noise(best, [e for e in _EPSILONS if e > noise.epsilon]):
                yield f"accept less noise: --max-epsilon {float(weaker.epsilon):g}"
            shared = noise.model_copy(update={"trust": "distributed"})
            if self._meets(best, shared):
                yield "trust the aggregator not to collude with the operator: --trust distributed"
        longer = [at for at in self.candidates(targets.max_alpha, WEEK_S) if at not in allowed]
        if at := self.finest(longer, noise):
            yield f"accept longer windows: --max-sigma {format_duration(at.sigma_s)}"
        larger = [at for at in self.candidates(MAX_ALPHA, targets.max_sigma_s) if at not in allowed]
        if at := self.finest(larger, noise):
            yield f"accept larger groups: --max-alpha {at.alpha}"
        if best is not None:
            return
        if (targets.min_alpha or 1) > self.fleet.meters:
            yield f"the fleet has only {self.fleet.meters:,} homes: lower --min-alpha"
        elif allowed:
            yield "too few homes have complete windows at the same time: lower --min-alpha"
        else:
            yield "no possible α and σ here reach level III: raise --max-alpha or --max-sigma"

    def curve(self, at: Sums, noise: Noise) -> list[TradeOff]:
        factors = [Fraction(2) ** power for power in range(-3, 4)]
        points = []
        for epsilon in (noise.epsilon * factor for factor in factors):
            local, shared = (
                noise.model_copy(update={"epsilon": epsilon, "trust": trust})
                for trust in ("local", "distributed")
            )
            found = (
                self.accuracy(at, local),
                self.accuracy(at, shared),
                self.accuracy(at, local, True),
            )
            points.append(TradeOff(float(epsilon), *(each.error for each in found)))
        return points

    def _raw_error(self, at: Sums, noise: Noise) -> float:
        step_s = self.fleet.sample.step_s
        readings = self.fleet.meters / self._groups(at.alpha) * at.sigma_s / step_s
        mean_wh = self._mean_w * readings * step_s / HOUR_S
        return noise.sum_sd_wh(step_s, at.alpha, readings) / mean_wh

    def _usable(self, at: Sums, noise: Noise) -> bool:
        return self.accuracy(at, noise).released_share >= _LEAST_RELEASED

    def _meets(self, at: Sums, noise: Noise) -> bool:
        return self._usable(at, noise) and self.accuracy(at, noise).error <= self.targets.max_error


def _plain(value: Fraction) -> int | float:
    return int(value) if value.denominator == 1 else float(value)
