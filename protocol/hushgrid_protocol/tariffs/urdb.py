"""Records of OpenEI's Utility Rate Database (API versions 7 and 8), read as NREL SAM reads them."""

import json
from collections import defaultdict
from decimal import Decimal
from itertools import groupby, pairwise
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field, field_validator

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.tariffs.model import DAY_MINUTES, Band, Frozen, Rule, Tariff, Tier
from hushgrid_protocol.tariffs.money import PLACES

_DEMAND = "a demand charge, which would reveal the home's highest reading"
_REFUSED = {
    "demandratestructure": _DEMAND,
    "flatdemandstructure": _DEMAND,
    "coincidentratestructure": _DEMAND,
    "demandreactivepowercharge": "a reactive power charge, which meters do not measure",
    "fueladjustmentsmonthly": "a monthly fuel adjustment, which is not priced; add it to `adj`",
    "annualmincharge": "an annual minimum, which is not priced",
}
_NET_METERING = {"net metering": True, "net billing instantaneous": False}

Number = Annotated[
    Decimal, Field(ge=-(10**9), le=10**9), AfterValidator(lambda value: value.quantize(PLACES))
]
Hours = Annotated[list[int], Field(min_length=24, max_length=24)]
Year = Annotated[list[Hours], Field(min_length=12, max_length=12)]
Unit = Literal["$/month", "$/day", "$/year"]


class _Step(Frozen):
    rate: Number = Decimal(0)
    adj: Number = Decimal(0)
    sell: Number = Decimal(0)
    max: Annotated[Decimal, Field(gt=0)] | None = None
    unit: str = "kwh"

    @field_validator("unit")
    @classmethod
    def _energy_unit(cls, unit: str) -> str:
        if unit.strip().lower() not in ("kwh", "kwh daily"):
            raise ValueError(f"tiers in {unit!r} depend on demand; only kWh and kWh daily work")
        return unit.strip().lower()


class _Record(BaseModel):
    name: str = ""
    country: Literal["USA"] = "USA"  # Other countries' records do not state their currency.
    dgrules: str = "Net Metering"
    energyratestructure: list[Annotated[list[_Step], Field(min_length=1)]]
    energyweekdayschedule: Year
    energyweekendschedule: Year
    fixedchargefirstmeter: Number | None = None
    fixedchargeunits: Unit = "$/month"
    mincharge: Number | None = None
    minchargeunits: Unit = "$/month"
    fixedmonthlycharge: Number = Decimal(0)
    minmonthlycharge: Number = Decimal(0)


def _charges(value: Any) -> bool:
    """Tell whether a field holds any price other than zero."""
    if isinstance(value, dict):
        return any(_charges(item) for key, item in value.items() if key not in ("max", "unit"))
    return any(map(_charges, value)) if isinstance(value, list) else bool(value)


def _band(index: int, steps: list[_Step]) -> Band:
    where = f"energyratestructure.{index}"
    if any("rate" not in step.model_fields_set and not step.adj for step in steps):
        raise InputError(f"{where} has a tier without a rate")
    if len({step.sell for step in steps}) > 1:
        raise InputError(f"{where} has tiered sell rates, which are not priced")
    if steps[-1].max is not None and steps[-1].max < 10**6:
        raise InputError(f"{where} has no price above its last tier's max; remove that max")
    tiers = []
    for below, step in pairwise(steps):
        if below.max is None:
            raise InputError(f"{where} has a tier without a max before its last")
        per: Literal["day", "month"] = "day" if below.unit == "kwh daily" else "month"
        tiers.append(Tier(above_kwh=below.max, per=per, import_per_kwh=step.rate + step.adj))
    return Band(
        name=f"period {index + 1}",
        import_per_kwh=steps[0].rate + steps[0].adj,
        export_per_kwh=steps[0].sell,
        tiers=tuple(tiers),
    )


def _rules(record: _Record) -> tuple[Rule, ...]:
    months = defaultdict(list)
    years = {(0, 1, 2, 3, 4): record.energyweekdayschedule, (5, 6): record.energyweekendschedule}
    for days, year in years.items():
        for month, hours in enumerate(year, 1):
            for band, run in groupby(range(24), hours.__getitem__):
                span = list(run)
                months[band, 60 * span[0], 60 * (span[-1] + 1) % DAY_MINUTES, days].append(month)
    return tuple(
        Rule(band=band, from_minute=start, to_minute=end, days=days, months=tuple(listed))
        for (band, start, end, days), listed in months.items()
    )


def read_urdb(text: str) -> Tariff:
    """Read one record, bare or as the API returns it."""
    try:
        found = json.loads(text, parse_float=Decimal)
    except json.JSONDecodeError as error:
        raise InputError(f"it is not JSON: {error}") from None
    found = found.get("items", found) if isinstance(found, dict) else found
    records = found if isinstance(found, list) else [found]
    if len(records) != 1 or not isinstance(records[0], dict):
        raise InputError(f"expected exactly one URDB record, not {len(records)} values")
    fields = {key.lower(): value for key, value in records[0].items() if value is not None}
    for key, what in _REFUSED.items():
        if _charges(fields.get(key)):
            raise InputError(f"{key} is {what}")
    record = _Record.model_validate(fields)
    if record.mincharge and record.minchargeunits == "$/year":
        raise InputError(f"mincharge is {_REFUSED['annualmincharge']}")
    if (rules := record.dgrules.strip().lower()) not in _NET_METERING:
        raise InputError(
            f"dgrules {record.dgrules!r} is not priced; "
            "only Net Metering and Net Billing Instantaneous are"
        )
    charges = {
        "fixed_per_month": record.fixedmonthlycharge,
        "minimum_per_month": record.minmonthlycharge,
    }
    if (fixed := record.fixedchargefirstmeter) is not None:
        if record.fixedchargeunits == "$/day":
            charges |= {"standing_per_day": fixed, "fixed_per_month": Decimal(0)}
        else:
            months = 12 if record.fixedchargeunits == "$/year" else 1
            charges["fixed_per_month"] = (fixed / months).quantize(PLACES)
    if record.mincharge is not None:
        charges[f"minimum_per_{record.minchargeunits.removeprefix('$/')}"] = record.mincharge
    return Tariff.model_validate(
        {
            "name": " ".join(record.name.split())[:200],
            "currency": "USD",
            "net_metering": _NET_METERING[rules],
            "bands": [_band(*period) for period in enumerate(record.energyratestructure)],
            "rules": _rules(record),
            **charges,
        }
    )
