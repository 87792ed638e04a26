"""A tariff as the operator publishes it. Every field is bounded, because meters distrust it."""

from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator
from pydantic.dataclasses import dataclass

from hushgrid_protocol.tariffs.money import MAX_PRICE_PER_KWH, PRICE_SCALE, Exact, Unsigned
from hushgrid_protocol.units import DAY_S

MAX_TARIFF_BYTES = 4 << 20  # No valid tariff is longer as JSON.
MAX_BANDS = 32
MAX_STEPS = 110_000  # Three years of quarter hours.
MAX_INSTANT_S = 1 << 33
DAY_MINUTES = 1440
ALL_DAYS = tuple(range(7))
ALL_MONTHS = tuple(range(1, 13))

_MAX_PRICE = MAX_PRICE_PER_KWH * PRICE_SCALE
Name = Annotated[str, Field(max_length=200, pattern=r"^[^\x00-\x1f\x7f]*$")]
BandIndex = Annotated[int, Field(ge=0, lt=MAX_BANDS)]
ScaledPrice = Annotated[int, Field(ge=-_MAX_PRICE, le=_MAX_PRICE)]


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Tier(Frozen):
    """The price once the energy billed, in all bands together, is above a threshold."""

    above_kwh: Annotated[Exact, Field(gt=0)]
    per: Literal["period", "month", "day"] = "period"
    import_per_kwh: Exact


class Band(Frozen):
    """The prices of one register."""

    name: Name
    import_per_kwh: Exact
    export_per_kwh: Exact = Decimal(0)
    tiers: tuple[Tier, ...] = Field(default=(), max_length=16)

    @model_validator(mode="after")
    def _rising_tiers(self) -> Self:
        limits = [tier.above_kwh for tier in self.tiers]
        if limits != sorted(set(limits)) or len({tier.per for tier in self.tiers}) > 1:
            raise ValueError(f"the tiers of {self.name!r} must rise, and share one `per`")
        return self


class Rule(Frozen):
    """When a band applies, by the local clock. It wraps midnight unless `to` is after `from`.

    Days (0 is Monday) and months are those of the moment being priced.
    """

    band: BandIndex
    from_minute: int = Field(default=0, ge=0, lt=DAY_MINUTES)
    to_minute: int = Field(default=0, ge=0, lt=DAY_MINUTES)
    days: tuple[Annotated[int, Field(ge=0, le=6)], ...] = Field(default=ALL_DAYS, max_length=7)
    months: tuple[Annotated[int, Field(ge=1, le=12)], ...] = Field(
        default=ALL_MONTHS, max_length=12
    )


class Series(Frozen):
    start_s: int = Field(ge=0, le=MAX_INSTANT_S)
    step_s: int = Field(ge=60, le=DAY_S)


class Schedule(Series):
    """A band for each step, or None where there is no price."""

    bands: tuple[BandIndex | None, ...] = Field(min_length=1, max_length=MAX_STEPS)


class Prices(Series):
    """Import and export prices for each step, times `PRICE_SCALE`, or None where unpriced."""

    per_kwh: tuple[tuple[ScaledPrice, ScaledPrice] | None, ...] = Field(
        min_length=1, max_length=MAX_STEPS
    )


class Tariff(Frozen):
    """Energy is priced by `prices`, or by `bands` under a `schedule` or `rules`.

    Under rules, band 0 applies wherever no rule does.
    """

    name: Name = ""
    currency: str = Field(pattern=r"^[A-Z]{3}$")
    standing_per_day: Exact = Decimal(0)
    fixed_per_month: Exact = Decimal(0)
    minimum_per_day: Unsigned = Decimal(0)
    minimum_per_month: Unsigned = Decimal(0)
    tax_percent: Annotated[Exact, Field(ge=0, le=100)] = Decimal(0)
    net_metering: bool = False
    bands: tuple[Band, ...] = Field(default=(), max_length=MAX_BANDS)
    rules: tuple[Rule, ...] = Field(default=(), max_length=576)
    schedule: Schedule | None = None
    prices: Prices | None = None

    @model_validator(mode="after")
    def _one_way_to_price(self) -> Self:
        if self.prices and (self.bands or self.net_metering):
            raise ValueError("half-hourly prices go with neither bands, tiers nor net metering")
        if not (self.prices or self.bands):
            raise ValueError("a tariff needs bands or half-hourly prices")
        if self.schedule and self.rules:
            raise ValueError("bands follow either a schedule or times of day, not both")
        used = set(self.schedule.bands) if self.schedule else {rule.band for rule in self.rules}
        if not used <= {None, *range(len(self.bands))}:
            raise ValueError("a band is used but has no prices")
        return self


@dataclass(frozen=True)
class TariffVersion:
    """A tariff for the intervals that start at or after `effective_s`."""

    number: Annotated[int, Field(ge=0, lt=1 << 32)]
    effective_s: Annotated[int, Field(ge=0, le=MAX_INSTANT_S)]
    tariff: Tariff


DEFAULT_TARIFF = Tariff(
    name="Example time of use",
    currency="GBP",
    standing_per_day=Decimal("0.50"),
    bands=(
        Band(name="standard", import_per_kwh=Decimal("0.20"), export_per_kwh=Decimal("0.05")),
        Band(name="peak", import_per_kwh=Decimal("0.40"), export_per_kwh=Decimal("0.05")),
    ),
    rules=(Rule(band=1, from_minute=16 * 60, to_minute=19 * 60),),
)
