"""The noise that a group's meters add, as every party understands it."""

import math
import re
from decimal import ROUND_CEILING, Context
from fractions import Fraction
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, overload

from pydantic import BaseModel, ConfigDict, Field, field_validator

from hushgrid_protocol.units import HOUR_S

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

MIN_EPSILON = Fraction(1, 10_000)
MAX_EPSILON = Fraction(10**6)
MAX_SENSITIVITY_W = 10**7

# A discrete Gaussian of variance v + 4 is a continuous one of variance v, rounded at random, and
# sums of discrete Gaussians of variance 4 or more are discrete Gaussians. Both hold to within a
# factor of about 1 ± 10⁻¹⁶, so the continuous accountant covers the integer noise.
ROUNDING_VARIANCE = 4

_NUMBER = re.compile(
    r"[+-]?((\d{1,20}\.?\d{0,20}|\.\d{1,20})(e[+-]?\d{1,2})?|\d{1,40}/[1-9]\d{0,39})"
)


def _round_up(value: float) -> Fraction:
    """Round up to four digits, which hides the differences between machines' floating point."""
    return Fraction(Context(prec=4, rounding=ROUND_CEILING).create_decimal(value))


@lru_cache(maxsize=256)
def _gaussian_sigma_wh(epsilon: Fraction, delta: float, sensitivity_wh: int) -> Fraction:
    from dp_accounting import get_sigma_gaussian
    from numpy import errstate

    with errstate(divide="ignore"):  # The search passes through δ = 0.
        continuous_wh = sensitivity_wh * get_sigma_gaussian(float(epsilon), delta)
    return _round_up(math.sqrt(continuous_wh**2 + ROUNDING_VARIANCE))


class Noise(BaseModel):
    """ε hides a change of `sensitivity_w` over one reading.

    The Gaussian's guarantee may fail with probability `delta`. Laplace noise needs no δ, but the
    ledger states what the operator alone learns at this one.
    """

    model_config = ConfigDict(frozen=True, extra="forbid")

    mechanism: Literal["laplace", "gaussian", "none"] = "laplace"
    trust: Literal["local", "distributed"] = "local"
    epsilon: Fraction = Fraction(2)
    sensitivity_w: int = Field(1000, gt=0, le=MAX_SENSITIVITY_W)
    delta: float = Field(1e-6, ge=1e-10, le=1e-5, allow_inf_nan=False)

    @field_validator("epsilon", mode="before")
    @classmethod
    def _usable_epsilon(cls, given: Any) -> Fraction:
        # Matching first keeps `Fraction` from expanding an exponent such as 1e999999999.
        text = str(given).strip().lower()
        if _NUMBER.fullmatch(text) and MIN_EPSILON <= Fraction(text) <= MAX_EPSILON:
            return Fraction(text)
        raise ValueError(
            "ε must be a positive number from 0.0001 to 1000000, such as 2, 0.5 or 1/3"
        )

    def __str__(self) -> str:
        if self.mechanism == "none":
            return "no noise"
        return (
            f"{self.mechanism.title()} noise, {self.trust} trust, "
            f"ε = {float(self.epsilon):g} per {self.sensitivity_w / 1000:g} kW"
        )

    def sensitivity_wh(self, interval_s: int) -> int:
        """Return the change in one reading that ε hides. Readings are whole, so it rounds up."""
        return -(-self.sensitivity_w * interval_s // HOUR_S)

    def laplace_scale_wh(self, interval_s: int) -> Fraction:
        """Return the scale that gives pure ε. Profiles and labels use it under every mechanism."""
        if self.mechanism == "none":
            return Fraction(0)
        return self.sensitivity_wh(interval_s) / self.epsilon

    def scale_wh(self, interval_s: int) -> Fraction:
        """Return the Laplace scale or Gaussian σ of one reading's full noise, or 0 for none."""
        if self.mechanism == "gaussian":
            return _gaussian_sigma_wh(self.epsilon, self.delta, self.sensitivity_wh(interval_s))
        return self.laplace_scale_wh(interval_s)

    def shares(self, alpha: int) -> int:
        """Return how many meters' noise it takes to make one full draw."""
        return alpha if self.trust == "distributed" else 1

    def gaussian_share_wh(self, interval_s: int, alpha: int) -> Fraction:
        """Return the σ of the Gaussian noise that one meter adds to one reading."""
        full = self.scale_wh(interval_s)
        if self.shares(alpha) == 1:
            return full
        return _round_up(math.sqrt(max(float(full**2 / alpha), ROUNDING_VARIANCE)))

    @overload
    def sum_sd_wh(self, interval_s: int, alpha: int, readings: float) -> float: ...
    @overload
    def sum_sd_wh(
        self, interval_s: int, alpha: int, readings: "NDArray[Any]"
    ) -> "NDArray[np.float64]": ...
    def sum_sd_wh(self, interval_s: int, alpha: int, readings: Any) -> Any:
        """Return the standard deviation of the noise in a sum of this many readings."""
        if self.mechanism == "none":
            variance = 0.0
        elif self.mechanism == "gaussian":
            variance = float(self.gaussian_share_wh(interval_s, alpha)) ** 2
        else:
            rate = float(1 / self.scale_wh(interval_s))
            variance = 2 * math.exp(-rate) / math.expm1(-rate) ** 2 / self.shares(alpha)
        return (variance * readings) ** 0.5

    def meets(self, floor: "Noise", interval_s: int) -> bool:
        """Say whether this noise keeps the guarantee of `floor`, on every channel.

        Scales are compared, because ε per kW alone would let a Gaussian calibrated to a huge or
        tiny `sensitivity_w` through. A floor with distributed trust also accepts local trust.
        """
        if floor.mechanism == "none":
            return True
        alike = floor.model_copy(update={"mechanism": self.mechanism})
        return (
            self.trust in ("local", floor.trust)
            and self.laplace_scale_wh(interval_s) >= floor.laplace_scale_wh(interval_s)
            and self.scale_wh(interval_s) >= alike.scale_wh(interval_s)
        )
