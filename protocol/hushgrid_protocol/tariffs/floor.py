"""What a meter demands of a tariff. The operator can run the same check before publishing."""

from dataclasses import dataclass
from decimal import Decimal
from enum import IntEnum
from typing import Annotated

import numpy as np
from pydantic import Field

from hushgrid_protocol.settings import Settings
from hushgrid_protocol.tariffs.lookup import Lookup, calendar, utc_offsets_s
from hushgrid_protocol.tariffs.model import Frozen, Tariff
from hushgrid_protocol.tariffs.money import PRICE_SCALE, Exact, plain
from hushgrid_protocol.units import DAY_S, HOUR_S, MINUTE_S, format_duration, format_time

_MONTHS_OF_2026_S = 1_767_225_600 + 30 * DAY_S * np.arange(12)


class BillingFloor(Frozen):
    """The part of a meter's privacy floor that concerns bills."""

    min_coverage_s: int = Field(default=8 * HOUR_S, ge=1, le=366 * DAY_S)
    max_bands: int = Field(default=4, ge=1, le=8)
    price_cap_per_kwh: Annotated[Exact, Field(gt=0)] = Decimal(2)


class RefusalReason(IntEnum):
    """The numbers travel in statements, so they never change."""

    TOO_MANY_BANDS = 1
    PRICE_ABOVE_CAP = 2
    FINER_THAN_READINGS = 3
    TOO_MANY_CHANGES = 4
    OTHER_CURRENCY = 5

    @property
    def text(self) -> str:
        return self.name.lower().replace("_", " ")


@dataclass(frozen=True, slots=True)
class Refusal:
    reason: RefusalReason
    text: str

    @property
    def code(self) -> int:
        return self.reason.value


def check(tariff: Tariff, settings: Settings, floor: BillingFloor) -> Refusal | None:
    """Return why a meter with this floor would refuse the tariff, if it would."""
    if series := tariff.prices or tariff.schedule:
        steps = Lookup(tariff, settings.zone).steps
        over = np.abs(steps[1:, 1:]).max(axis=1) > int(floor.price_cap_per_kwh * PRICE_SCALE)
        if over.any():
            return Refusal(
                RefusalReason.PRICE_ABOVE_CAP,
                f"the price at {format_time(series.start_s + series.step_s * int(over.argmax()))} "
                f"is beyond the cap of {plain(floor.price_cap_per_kwh)} {tariff.currency} a kWh, "
                "and could expose that reading; check the prices' unit",
            )
        bands = len(np.unique(steps[steps[:, 0] >= 0, 0]))
        changes = np.flatnonzero(np.diff(steps, axis=0).any(axis=1))
        edges_s = series.start_s + series.step_s * changes
        split = [format_time(at_s) for at_s in edges_s[edges_s % settings.interval_s > 0][:1]]
    else:
        table = calendar(tariff)
        bands = max(len(np.unique(month)) for month in table)
        changed = (table != np.roll(table, 1, axis=2)).any(axis=(0, 1))
        changed[0] = (table[:, :, [0, -1]] != table[0, 0, 0]).any()
        offsets_s = utc_offsets_s(_MONTHS_OF_2026_S, settings.zone)
        split = [
            f"{minute // 60:02}:{minute % 60:02} in {settings.timezone}"
            for minute in np.flatnonzero(changed).tolist()
            if ((minute * MINUTE_S - offsets_s) % settings.interval_s).any()
        ]
    if bands > floor.max_bands:
        return Refusal(
            RefusalReason.TOO_MANY_BANDS,
            f"the tariff uses {bands} bands at once, counting its standard price, and meters "
            f"accept at most {floor.max_bands}; join some bands",
        )
    if split:
        return Refusal(
            RefusalReason.FINER_THAN_READINGS,
            f"the price changes at {split[0]}, inside a reading of "
            f"τ = {format_duration(settings.interval_s)}; use finer readings or another tariff",
        )
    return None
