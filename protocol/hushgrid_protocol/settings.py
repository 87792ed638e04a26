"""A deployment's settings, checked once so that no role meets an impossible one."""

import math
from collections.abc import Mapping
from typing import Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from hushgrid_protocol.errors import explain
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.packing import COUNT_BITS
from hushgrid_protocol.periods import Period
from hushgrid_protocol.units import DAY_S, HOUR_S, MINUTE_S, find_zone, format_duration, round_up

KEY_BITS = (2048, 3072, 4096)
MAX_ALPHA = 10_000
PLAUSIBLE_W = 10**6  # The most that is believed of one meter. Real data has spikes near half.
MAX_SIGMA_S = 7 * DAY_S
MAX_READINGS_IN_WINDOW = 65_535
MAX_NOISE_SCALE_WH = 10**8  # Leaves a thousand scales of headroom in a 40-bit slot.


def privacy_level(alpha: int, sigma_s: int) -> Literal["I", "II", "III"]:
    """Return the level in Table 7 of Zhang et al., an empirical result, by first match."""
    if alpha >= 40 or sigma_s >= 8 * HOUR_S or (alpha >= 10 and sigma_s >= 30 * MINUTE_S):
        return "III"
    return "II" if alpha >= 20 or sigma_s >= 5 * HOUR_S else "I"


def default_interval_s(step_s: int) -> int:
    """Return τ for data of this step: 15 minutes, or the first step above that the data allows."""
    return step_s if step_s >= 15 * MINUTE_S else math.lcm(15 * MINUTE_S, step_s)


def default_sigma_s(interval_s: int) -> int:
    return round_up(30 * MINUTE_S, interval_s)


class Settings(BaseModel):
    """`interval_s` is τ. A meter's noise is that of its privacy class, or else `noise`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    interval_s: int = Field(15 * MINUTE_S, ge=1, le=DAY_S)
    alpha: int = Field(40, ge=1, le=MAX_ALPHA)
    sigma_s: int = Field(30 * MINUTE_S, ge=1, le=MAX_SIGMA_S)
    noise: Noise = Noise()
    classes: dict[str, Noise] = {}
    key_bits: int = 3072
    grace_s: int = Field(15 * MINUTE_S, ge=1)
    max_lateness_s: int = Field(72 * HOUR_S, ge=1)
    billing_period: Period = "month"
    timezone: str = "UTC"
    allow_weak_privacy: bool = False

    @classmethod
    def checked(cls, values: Mapping[str, Any]) -> Self:
        """Build settings from users' values, or raise `InputError`."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise explain(error) from None

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @property
    def group_size(self) -> int:
        """α plus a quarter, so that a group survives dropouts."""
        return self.alpha + self.alpha // 4

    def noise_of(self, privacy_class: str) -> Noise:
        return self.classes[privacy_class] if privacy_class else self.noise

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, name: str) -> str:
        return find_zone(name).key

    @field_validator("key_bits")
    @classmethod
    def _strong_key(cls, bits: int) -> int:
        if bits not in KEY_BITS:
            cause = "too weak" if bits < KEY_BITS[0] else "not supported"
            raise ValueError(f"a {bits}-bit key is {cause}; use --key-bits 2048, 3072 or 4096")
        return bits

    @model_validator(mode="after")
    def _possible(self) -> Self:
        tau, sigma = format_duration(self.interval_s), format_duration(self.sigma_s)
        if DAY_S % self.interval_s:
            raise ValueError(f"the reading interval τ = {tau} does not divide a day")
        if self.sigma_s % self.interval_s:
            nearest = format_duration(round_up(self.sigma_s, self.interval_s))
            raise ValueError(
                f"σ = {sigma} is not a multiple of the reading interval τ = {tau}; "
                f"try --sigma {nearest}"
            )
        per_meter = self.sigma_s // self.interval_s
        # A group can be nearly three times its nominal size once small feeders have joined it.
        if per_meter > MAX_READINGS_IN_WINDOW or 3 * self.group_size * per_meter >> COUNT_BITS:
            raise ValueError(f"σ = {sigma} holds too many readings of {tau}; shorten --sigma")
        noises = [self.noise, *self.classes.values()]
        if any(noise.scale_wh(self.interval_s) > MAX_NOISE_SCALE_WH for noise in noises):
            raise ValueError("the noise would overflow; raise --epsilon or lower --sensitivity-w")
        if self.allow_weak_privacy:
            return self
        if any(noise.mechanism == "none" for noise in noises):
            raise ValueError("--mechanism none adds no noise, so it needs --allow-weak-privacy")
        if (level := privacy_level(self.alpha, self.sigma_s)) != "III":
            raise ValueError(
                f"α = {self.alpha} with σ = {sigma} is privacy level {level}, where appliances can "
                "be detected; use α ≥ 40, σ ≥ 8h, or α ≥ 10 with σ ≥ 30min, "
                "or pass --allow-weak-privacy"
            )
        return self
