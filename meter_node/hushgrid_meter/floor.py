"""The privacy floor: a meter's own limits, which nothing sent to it can lower."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hushgrid_meter.registers import BillingFloor
from hushgrid_protocol.errors import explain
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.profile import Share
from hushgrid_protocol.settings import Settings, privacy_level
from hushgrid_protocol.settings_files import read_settings_file
from hushgrid_protocol.terms import Terms
from hushgrid_protocol.units import MINUTE_S, format_duration


class PrivacyFloor(BaseModel):
    """`noise` is the least noise accepted. With distributed trust it accepts local trust too."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: int = Field(1, ge=1, le=1)
    share: Share = "none"
    min_key_bits: int = Field(3072, ge=2048)
    min_interval_s: int = Field(15 * MINUTE_S, ge=1)
    allow_weak_privacy: bool = False
    noise: Noise = Noise()
    billing: BillingFloor = BillingFloor()

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a floor file. A meter without one has the default floor."""
        try:
            return cls.model_validate(read_settings_file(path) if path.exists() else {})
        except ValidationError as error:
            raise explain(error, str(path)) from None

    @classmethod
    def of_simulated_homes(cls, settings: Settings, share: Share) -> Self:
        """Return the floor of homes that nobody lives in, which accept what is being studied."""
        return cls(
            share=share,
            min_key_bits=2048,
            min_interval_s=1,
            allow_weak_privacy=settings.allow_weak_privacy,
            noise=Noise(mechanism="none"),
        )

    def objection(self, settings: Settings, noise: Noise, terms: Terms) -> str:
        """Say how the terms fall below this floor, or nothing if they do not."""
        if settings.interval_s < self.min_interval_s:
            return f"readings every {format_duration(settings.interval_s)} (min_interval_s)"
        if not noise.meets(self.noise, settings.interval_s):
            return f"{noise}, where the floor is {self.noise} (noise)"
        if terms.key.bits < self.min_key_bits:
            return f"a {terms.key.bits}-bit key (min_key_bits)"
        level = privacy_level(settings.alpha, terms.sigma_s)
        if level != "III" and not self.allow_weak_privacy:
            return f"α and σ of privacy level {level} (allow_weak_privacy)"
        return ""
