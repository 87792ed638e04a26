"""What the API answers. Stored rows convert to these, with `x_s` becoming the time `x`."""

from datetime import datetime
from typing import Any, Generic, TypeVar

from pydantic import AliasChoices, AliasGenerator, BaseModel, ConfigDict, Field

from hushgrid_operator.billing import Bill
from hushgrid_operator.records import Status
from hushgrid_operator.store.core import Clusters
from hushgrid_protocol.settings import Settings

Item = TypeVar("Item")


class Model(BaseModel):
    model_config = ConfigDict(
        from_attributes=True,
        alias_generator=AliasGenerator(validation_alias=lambda x: AliasChoices(x, f"{x}_s")),
    )


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="Pass this as `after`. Null on the last page.")


class Epoch(Model):
    """A span of time with one roster and one σ."""

    number: int
    start: datetime
    sigma_s: int
    meters: int
    groups: int
    newest: datetime | None = Field(description="The start of its newest window.")


class Shard(Model):
    shard: int
    now: datetime = Field(description="The shard's clock when it last reported.")
    readings: dict[str, int]
    dropped: dict[str, int] = Field(description="Frames, by the reason for dropping them.")


class Deployment(Model):
    settings: Settings
    epochs: list[Epoch]
    readings: dict[str, int] = Field(description="Readings by their fate, over all shards.")
    shards: list[Shard]


class Load(Model):
    """Energies are null where nothing was released."""

    start: datetime
    window_s: int
    expected_readings: int
    readings: int = Field(description="Those in released sums.")
    withheld_readings: int = Field(description="Those in suppressed or invalid windows.")
    suppressed_groups: int
    invalid_groups: int
    energy_wh: int | None = Field(description="As decrypted, for `readings` only.")
    noise_sd_wh: float | None
    estimate_wh: float | None = Field(description="For all expected readings, from the past only.")
    low_wh: float | None = Field(description="The lower edge of the 95% band.")
    high_wh: float | None


class Window(Model):
    epoch: int
    group: int
    start: datetime
    end: datetime
    status: Status
    meters: int = Field(description="Those that delivered all of the window.")
    readings: int
    expected_readings: int
    energy_wh: int | None
    noise_sd_wh: float
    received_us: int
    released_us: int
    arrived_us: int
    stored_us: int


class Lost(Model):
    shard: int
    start: datetime
    end: datetime


class Group(Model):
    epoch: int
    group: int
    size: int
    privacy_class: str
    feeder: str
    cluster: int | None


class Meter(Model):
    meter: int
    name: str
    feeder: str
    epoch: int = Field(description="The last epoch that has this meter.")
    group: int


class SilentMeter(Model):
    meter: int
    name: str
    feeder: str
    group: int
    group_held: bool = Field(description="Its group has no record, so the meter may be sending.")
    last_heard: datetime | None = Field(description="Null if not within about a week.")


class Percentiles(Model):
    p50: float
    p99: float
    p999: float
    max: float


class Latency(Model):
    windows: int
    latency_ms: dict[str, Percentiles] = Field(description="In total, and by stage.")


class MeterBill(Bill):
    meter: int
    name: str
    period_start: datetime
    period_end: datetime

    @classmethod
    def of(cls, row: Any) -> "MeterBill":
        bill = Bill.model_validate_json(row.document)
        times = {"period_start": row.period_start_s, "period_end": row.period_end_s}
        return cls(meter=row.meter, name=row.name or "", **times, **vars(bill))


class Period(Model):
    period: datetime = Field(description="The start of the local month or week.")
    currency: str
    bills: int
    incomplete: int
    amount: str
    import_wh: int
    export_wh: int


class TariffSummary(Model):
    version: int
    effective: datetime
    name: str
    currency: str
    refused_by: int


class Refusal(Model):
    version: int
    meter: int
    name: str | None
    stamp: datetime
    reason: str


class Clustering(Model):
    version: int
    stamp: datetime
    homes: Clusters
    groups: Clusters


class Assignment(Model):
    meter: int
    name: str
    cluster: int
    trust: float | None = Field(description="Null if the meter chose the label itself.")
    version: int = Field(description="Of the centres that `cluster` refers to.")
