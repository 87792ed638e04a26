"""Running an audit: every adversary at every point, kept on disk as it goes."""

import contextlib
import hashlib
import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import TypeVar

import numpy as np
from pydantic import ValidationError

from hushgrid_lab.audit import findings
from hushgrid_lab.audit.adversaries import Adversary, Examples, Seen, trees
from hushgrid_lab.audit.data import MAX_ALPHA, AuditData
from hushgrid_lab.audit.information import information_bits, membership
from hushgrid_lab.audit.results import Audit, Boundary, Membership, Point, Record, with_epsilon
from hushgrid_lab.audit.trial import Attack, Trial, attack, judge
from hushgrid_lab.audit.views import Channel, Street, by_window, truth
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.settings import Settings, privacy_level
from hushgrid_protocol.storage import write_file
from hushgrid_protocol.units import DAY_S, HOUR_S, MINUTE_S, format_duration

MAX_POINTS = 2000
_USUAL = Settings()
DEFAULT = Point(
    alpha=_USUAL.alpha,
    sigma_minutes=_USUAL.sigma_s // MINUTE_S,
    epsilon=float(_USUAL.noise.epsilon),
)
CONTROL = Point(alpha=1, sigma_minutes=1, epsilon=None)

Progress = Callable[[int, int, str], None]
"""Told how many steps are done, how many there are, and what starts now."""

_R = TypeVar("_R", bound=Record)


@dataclass(frozen=True)
class Sweep:
    """The grid to measure, where an ε of None is no noise, and the point to give a verdict on.

    Every ε takes its mechanism, trust and sensitivity from `noise`. Noise is added to each
    reading of `interval_s`, or of the longest time that divides both that and σ.
    """

    alphas: Sequence[int] = (1, 10, 40)
    sigmas_s: Sequence[int] = (MINUTE_S, 30 * MINUTE_S, 8 * HOUR_S)
    epsilons: Sequence[float | None] = (None,)
    verdict: Point = DEFAULT
    noise: Noise = _USUAL.noise
    interval_s: int = _USUAL.interval_s

    def __post_init__(self) -> None:
        if not 0 < len(self.alphas) * len(self.sigmas_s) * len(self.epsilons) <= MAX_POINTS:
            raise InputError(f"a sweep takes 1 to {MAX_POINTS:,} combinations of α, σ and ε")
        for alpha in (*self.alphas, self.verdict.alpha):
            if not 1 <= alpha <= MAX_ALPHA:
                raise InputError(f"--alpha is {alpha}; an audit takes 1 to {MAX_ALPHA}")
        for span_s in (*self.sigmas_s, self.verdict.sigma_minutes * MINUTE_S, self.interval_s):
            if span_s % MINUTE_S or not 0 < span_s <= DAY_S:
                given = format_duration(span_s)
                raise InputError(f"an audit's σ and τ are whole minutes up to 1d, not {given}")
        for epsilon in {*self.epsilons, self.verdict.epsilon} - {None}:
            if with_epsilon(self.noise, epsilon).mechanism == "none":
                raise InputError("--mechanism none adds no noise, so it takes no --epsilon")

    @property
    def grid(self) -> list[Point]:
        return [
            Point(alpha=alpha, sigma_minutes=sigma_s // MINUTE_S, epsilon=epsilon)
            for alpha, sigma_s, epsilon in product(self.alphas, self.sigmas_s, self.epsilons)
        ]

    @property
    def judged(self) -> tuple[Point, Point, Point]:
        """The operator's view of the settings, its view with the aggregator, and the control."""
        return self.verdict, self.colluding(self.verdict.epsilon), CONTROL

    def colluding(self, epsilon: float | None) -> Point:
        minutes = math.gcd(self.interval_s // MINUTE_S, self.verdict.sigma_minutes)
        return Point(view="collusion", alpha=1, sigma_minutes=minutes, epsilon=epsilon)

    def channel(self, point: Point) -> Channel:
        noise = with_epsilon(self.noise, point.epsilon)
        sharers = self.verdict.alpha if point.view == "collusion" else point.alpha
        return Channel(point, noise, self.interval_s, noise.shares(sharers))


class _Facts(Record):
    """What needs no adversary."""

    information_bits: float
    information_without_home_bits: float
    membership: list[Membership]


class Bench:
    """Measures, keeping the costly arrays that the next point is likely to need."""

    def __init__(self, data: AuditData) -> None:
        self._data = data
        self._streets = lru_cache(1)(self._make_streets)
        self._releases = lru_cache(1)(lambda c: self._streets(c.point.alpha)[0].releases(c))
        self._truth = cache(partial(truth, data))
        self._clock = cache(self._guess_by_clock)

    def _make_streets(self, alpha: int) -> tuple[Street, Street]:
        data = self._data
        return Street(data, data.stretches, alpha), Street(data, data.weeks, alpha)

    def _guess_by_clock(self, sigma_minutes: int) -> list[Attack]:
        power_w, on = self._truth(sigma_minutes)
        blank = Seen(np.zeros(on.shape[:2], np.float32), self._data.stretches.day, sigma_minutes)
        clocks = trees.train_on_clock, trees.train_on_hour
        return [attack(each, self._data, Examples(blank, power_w, on), None) for each in clocks]

    def trial(self, channel: Channel, model: str, adversary: Adversary) -> Trial:
        point, (seen, absent) = channel.point, self._releases(channel)
        real = Examples(seen, *self._truth(point.sigma_minutes))
        found = attack(adversary, self._data, real, absent)
        return judge(model, point, found, self._clock(point.sigma_minutes), self._data, real)

    def facts(self, channel: Channel) -> _Facts:
        data, point, seed = self._data, channel.point, self._data.town.seed
        rows = np.concatenate([fold.test for fold in data.folds])
        home_w = by_window(data.stretches.mains_w[rows], point.sigma_minutes).mean(axis=2)
        bits = [information_bits(home_w, s.power_w[rows], seed) for s in self._releases(channel)]
        weekly = self._streets(point.alpha)[1].releases(channel)
        return _Facts(
            information_bits=bits[0],
            information_without_home_bits=bits[1],
            membership=membership(data.weeks, *weekly, seed),
        )


@dataclass(frozen=True)
class _Notebook:
    """Finished steps, each in a file named after everything that went into it."""

    data: AuditData
    folder: Path | None

    @cached_property
    def _data_hash(self) -> str:
        data = self.data
        digest = hashlib.sha256(
            repr(
                (data.appliances, data.scored_windows, data.town.seed, data.town.zone.key)
            ).encode()
        )
        for rows in (data.stretches, data.weeks):
            for values in (*vars(rows).values(), *(side for fold in data.folds for side in fold)):
                digest.update(np.ascontiguousarray(values).ravel().data)
        return digest.hexdigest()

    def recall(self, kind: type[_R], work: Callable[[], _R], *inputs: object) -> _R:
        if self.folder is None:
            return work()
        key = repr((version("hushgrid"), self._data_hash, kind.__name__, inputs))
        path = self.folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.json"
        with contextlib.suppress(FileNotFoundError, ValidationError):
            return kind.model_validate_json(path.read_bytes())
        result = work()
        write_file(path, result.model_dump_json().encode(), replace=True)
        return result


def _identity(adversary: Adversary) -> tuple[str, str]:
    """Describe an adversary so that a change to its file, or to a dataclass's fields, shows."""
    source = ""
    with contextlib.suppress(OSError, TypeError):
        source = inspect.getsource(inspect.getmodule(adversary) or adversary)
    plain = source and inspect.isfunction(adversary) and not adversary.__closure__
    return source, adversary.__qualname__ if plain else repr(adversary)


def run_audit(
    data: AuditData,
    sweep: Sweep,
    adversaries: Mapping[str, Adversary],
    *,
    for_verdict: Mapping[str, Adversary] | None = None,
    resume: Path | None = None,
    progress: Progress | None = None,
) -> Audit:
    """Train `adversaries` afresh at every point, and `for_verdict` at the verdict and control.

    Steps that an earlier run left in the folder `resume` are not repeated.
    """
    if not adversaries:
        raise InputError("an audit needs at least one adversary")
    grid, colluding = sweep.grid, [sweep.colluding(epsilon) for epsilon in sweep.epsilons]
    points = sorted(
        dict.fromkeys([*grid, *colluding, *sweep.judged]),
        key=lambda point: (point != CONTROL, point.alpha, point.sigma_minutes),
    )
    everyone = {**adversaries, **(for_verdict or {})}
    models = {
        point: everyone if point in (sweep.verdict, CONTROL) else adversaries for point in points
    }
    bench, notebook, steps = Bench(data), _Notebook(data, resume), sum(map(len, models.values()))
    trials: list[Trial] = []
    boundary: dict[Point, Boundary] = {}
    for point, channel in zip(points, map(sweep.channel, points), strict=True):
        for model, adversary in models[point].items():
            if progress:
                progress(len(trials), steps, f"{model}: {point.label}")
            work = partial(bench.trial, channel, model, adversary)
            trials.append(notebook.recall(Trial, work, channel, model, _identity(adversary)))
        here = [cell for trial in trials[-len(models[point]) :] for cell in trial.cells]
        leaks = [n for n in data.appliances if any(c.leaks for c in here if c.appliance == n)]
        findable = boundary[CONTROL].leaks if boundary else leaks
        boundary[point] = Boundary(
            **dict(point),
            **dict(notebook.recall(_Facts, partial(bench.facts, channel), channel)),
            level=findings.level_of(leaks, {cell.appliance for cell in here} & {*findable}),
            paper_level=privacy_level(point.alpha, point.sigma_minutes * MINUTE_S),
            leaks=leaks,
            detectable=sorted({cell.appliance for cell in here if cell.detectable}),
        )
    cells = [cell for trial in trials for cell in trial.cells]
    swept = [cell for cell in cells if cell.model in adversaries]
    own, colluded, control = (boundary[point] for point in sweep.judged)
    return Audit(
        data=data.description,
        notes=list(data.notes),
        seed=data.town.seed,
        interval_s=sweep.interval_s,
        noise=sweep.noise,
        cells=[cell for cell in swept if cell.point in grid],
        collusion_cells=[cell for cell in swept if cell.point in colluding],
        boundary=list(boundary.values()),
        correlations=findings.correlations([cell for cell in swept if cell.view == "operator"]),
        verdict=findings.verdict(own, colluded, control, cells),
        examples=[example for trial in trials for example in trial.examples],
    )
