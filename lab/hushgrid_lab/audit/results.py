"""What an audit found, as it is stored in audit.json."""

from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hushgrid_protocol.errors import InputError, explain
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.units import MINUTE_S, format_duration

FILE_NAME = "audit.json"
MAX_FILE_BYTES = 1 << 28
DETECTABLE = 0.2  # The paper's threshold, which F1 and ρ must both exceed.
LEAK_MARGIN = 0.1

Level = Literal["I", "II", "III"]
View = Literal["operator", "collusion"]
Interval = tuple[float, float]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Point(Record):
    """A release: sums of `alpha` homes over `sigma_minutes`. No noise has an `epsilon` of None.

    With the aggregator's help the operator sees single readings, so `alpha` is 1 and σ is τ.
    """

    view: View = "operator"
    alpha: int = Field(ge=1)
    sigma_minutes: int = Field(ge=1)
    epsilon: float | None = Field(gt=0)

    @property
    def point(self) -> "Point":
        return Point(**{name: getattr(self, name) for name in Point.model_fields})

    @property
    def label(self) -> str:
        noise = "no noise" if self.epsilon is None else f"ε = {self.epsilon:g}"
        sigma = format_duration(self.sigma_minutes * MINUTE_S)
        if self.view == "collusion":
            return f"each {sigma} reading, {noise}"
        return f"α = {self.alpha}, σ = {sigma}, {noise}"


class Cell(Point):
    """One model's score on one appliance. Intervals are 95%, by a bootstrap over test days.

    The baseline is the better of guessing "always on" and guessing from the clock, and advantage
    is the score minus the baseline. `without_home` is the model's score when a stranger takes the
    home's place in the sums. Exposure is the score minus the best of all three.
    """

    model: str
    appliance: str
    f1: float
    pearson: float
    baseline_f1: float
    baseline_pearson: float
    always_on_f1: float
    clock_f1: float
    without_home_f1: float
    without_home_pearson: float
    advantage_f1: float
    advantage_pearson: float
    exposure_f1: float
    exposure_pearson: float
    f1_interval: Interval
    pearson_interval: Interval
    advantage_f1_interval: Interval
    advantage_pearson_interval: Interval
    exposure_f1_interval: Interval
    exposure_pearson_interval: Interval
    homes: int
    detectable: bool
    leaks: bool


class Example(Point):
    """One test day of an appliance, and a model's estimate of it, in W for each window."""

    model: str
    appliance: str
    true_w: list[float | None]
    guessed_w: list[float]


class Membership(Record):
    """How well a home's own trace over some days tells whether it is in the sums."""

    days: int
    auc: float
    auc_interval: Interval
    found_at_5_percent_false: float


class Boundary(Point):
    """What all the models together showed at one point, beside the level in the paper's Table 7.

    `level` is None if the audit could not have found level I: it scored no active load there that
    the adversary finds in its best case.
    """

    level: Level | None
    paper_level: Level
    leaks: list[str]
    detectable: list[str]
    information_bits: float
    information_without_home_bits: float
    membership: list[Membership]


class Correlation(Record):
    """A cell of the paper's Table 6. `measured` is None where the sweep cannot give one."""

    axis: Literal["alpha", "sigma"]
    quality: str
    measured: float | None
    paper: float


class Verdict(Record):
    """`control` is the adversary's best case. `untested` appliances stay hidden even there.

    A `borderline` appliance does not leak, but its exposure is above zero and may reach the margin.
    """

    text: list[str]
    operator: Boundary
    collusion: Boundary
    control: Boundary
    untested: list[str]
    borderline: list[str]
    cells: list[Cell]


class Audit(Record):
    """`cells` is the operator's view of the sweep; `collusion_cells` has its noise levels.

    `noise` gives the mechanism, trust and sensitivity behind every ε, and `interval_s` is τ.
    """

    format: Literal[1] = 1
    data: str
    notes: list[str]
    seed: int
    interval_s: int = Field(ge=1)
    noise: Noise
    cells: list[Cell]
    collusion_cells: list[Cell]
    boundary: list[Boundary]
    correlations: list[Correlation]
    verdict: Verdict
    examples: list[Example] = Field([], exclude=True)

    @property
    def all_cells(self) -> list[Cell]:
        return list(dict.fromkeys([*self.cells, *self.collusion_cells, *self.verdict.cells]))

    def level(self, alpha: int, sigma_s: int, noise: Noise | None = None) -> Level:
        """Return the best level measured at any point that is no more private than this one.

        A point does not count if a more private one did worse. Where the audit shows nothing, the
        level is I.
        """
        asked = self._privacy(alpha, sigma_s, noise)
        return max((level for at, level in self._levels if _within(at, asked)), default="I")

    def _privacy(self, alpha: int, sigma_s: int, noise: Noise | None) -> tuple[float, ...]:
        return alpha, sigma_s, noise.sum_sd_wh(self.interval_s, alpha, alpha) if noise else 0.0

    @cached_property
    def _levels(self) -> list[tuple[tuple[float, ...], Level]]:
        seen = [
            (
                self._privacy(
                    b.alpha, b.sigma_minutes * MINUTE_S, with_epsilon(self.noise, b.epsilon)
                ),
                b.level,
            )
            for b in self.boundary
            if b.view == "operator" and b.level
        ]
        return [(at, min(level for other, level in seen if _within(at, other))) for at, _ in seen]


def _within(weaker: tuple[float, ...], stronger: tuple[float, ...]) -> bool:
    return all(a <= b for a, b in zip(weaker, stronger, strict=True))


def with_epsilon(noise: Noise, epsilon: float | str | None) -> Noise:
    change = {"mechanism": "none"} if epsilon is None else {"epsilon": epsilon}
    try:
        return Noise.model_validate({**dict(noise), **change})
    except ValidationError as error:
        raise explain(error) from None


def load_audit(path: Path) -> Audit:
    """Read audit.json, given the file or the folder that holds it."""
    path = path / FILE_NAME if path.is_dir() else path
    if not path.is_file() or path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is not an audit's results; `hushgrid audit --out DIR` makes them")
    try:
        return Audit.model_validate_json(path.read_text("utf-8-sig", errors="replace"))
    except ValidationError as error:
        cause = str(explain(error)).split("; ")[0]
        raise InputError(f"{path} is not an audit's results in format 1: {cause}") from None
