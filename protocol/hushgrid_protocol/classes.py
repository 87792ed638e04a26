"""Privacy classes after Zhan et al.: published centres, and the noise recommended for each."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from hushgrid_protocol.errors import explain
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.settings_files import read_settings_file

CLASS_EPSILON = 2  # What one choice of class costs, whatever the home did.
MAX_CLASSES = 16

FACTORS = (
    "mean_w",
    "peak_to_mean",
    "night_share",
    "evening_share",
    "daily_variation",
    "step_w",
    "absence_visibility",
)

_Factor = Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False)]
_Factors = Annotated[tuple[_Factor, ...], Field(min_length=len(FACTORS), max_length=len(FACTORS))]


class PrivacyClass(BaseModel):
    """`centre` holds the factors of the class's typical home, in the order of `FACTORS`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_-]{0,39}$")
    why: str = Field("", max_length=500)
    centre: _Factors
    noise: Noise


class Classes(BaseModel):
    """A home is nearest the centre that is closest in log(1 + factor) × `weights`."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[1] = 1
    weights: _Factors
    classes: tuple[PrivacyClass, ...] = Field(min_length=1, max_length=MAX_CLASSES)

    @property
    def names(self) -> list[str]:
        return [entry.name for entry in self.classes]

    @property
    def noises(self) -> dict[str, Noise]:
        return {entry.name: entry.noise for entry in self.classes}

    @model_validator(mode="after")
    def _distinct_names(self) -> Self:
        if len({name.lower() for name in self.names}) < len(self.names):
            raise ValueError("two classes have the same name")
        return self


def load_classes(path: Path) -> Classes:
    """Read a file that `hushgrid classes` wrote, and that someone may have edited since."""
    try:
        return Classes.model_validate(read_settings_file(path))
    except ValidationError as error:
        raise explain(error, f"{path} is not a file from `hushgrid classes`") from None
