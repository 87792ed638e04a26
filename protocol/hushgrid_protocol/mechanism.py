"""The noise that a group's meters add, as every party understands it."""

from fractions import Fraction
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from hushgrid_protocol.units import HOUR_S


class Noise(BaseModel):
    """ε hides a change of `sensitivity_w` over one reading."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    mechanism: Literal["laplace", "gaussian", "none"] = "laplace"
    trust: Literal["local", "distributed"] = "local"
    epsilon: Fraction = Field(Fraction(2), gt=0)
    sensitivity_w: int = Field(1000, gt=0)

    def scale_wh(self, interval_s: int) -> Fraction:
        """Return the Laplace scale of one reading's full local noise."""
        return Fraction(self.sensitivity_w * interval_s, HOUR_S) / self.epsilon
