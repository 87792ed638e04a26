"""The options that choose a tariff."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from hushgrid_protocol.errors import InputError

if TYPE_CHECKING:
    from hushgrid_protocol.tariffs import Tariff


@dataclass(frozen=True)
class TariffOptions:
    """A tariff file, and what a table of prices or bands may leave unsaid."""

    tariff: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A TOML tariff, a URDB record (JSON), or a CSV of half-hourly prices or bands.",
        ),
    ] = None
    currency: Annotated[
        str | None, typer.Option(metavar="CODE", help="A CSV tariff's currency, such as EUR.")
    ] = None
    price_unit: Annotated[
        str | None,
        typer.Option(metavar="UNIT", help="A CSV tariff's unit, such as p/kWh or EUR/MWh."),
    ] = None
    band_prices: Annotated[
        str | None,
        typer.Option(
            metavar="NAME=PRICE,...",
            help="Prices per kWh for a CSV of band names, such as High=0.672,Low=0.0399.",
        ),
    ] = None

    def load(self, zone: ZoneInfo | None) -> "Tariff":
        """`zone` is None if the user named none; a table with local times is then refused."""
        from hushgrid_protocol.tariffs import DEFAULT_TARIFF, load_tariff

        if self.tariff is None:
            if self.currency or self.price_unit or self.band_prices:
                raise InputError("--currency, --price-unit and --band-prices need --tariff FILE")
            return DEFAULT_TARIFF
        pairs = [part.partition("=") for part in (self.band_prices or "").split(",") if part]
        prices = {name.strip(): price.strip() for name, _, price in pairs}
        if len(prices) < len(pairs) or not all(prices.values()):
            raise InputError("write --band-prices like High=0.672,Low=0.0399, each band once")
        return load_tariff(
            self.tariff,
            zone,
            currency=self.currency,
            price_unit=self.price_unit,
            band_prices=prices,
        )
