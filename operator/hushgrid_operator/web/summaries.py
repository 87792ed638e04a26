"""Figures that both the API and the views give."""

import functools
from collections import Counter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushgrid_operator.ledger import ledger
from hushgrid_operator.store import Store
from hushgrid_operator.store.bills import refusal_counts, tariff_rows
from hushgrid_operator.store.windows import current_epoch, epochs, tallies
from hushgrid_operator.web import models
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.profile import Share
from hushgrid_protocol.settings import Settings

FATES = ("released", "late", "suppressed", "rejected", "pending")


def deployment(store: Store) -> models.Deployment:
    shards = tallies(store)
    readings = Counter(dict.fromkeys(FATES, 0))
    for shard in shards:
        readings.update(shard.readings)
    return models.Deployment.model_validate(
        {
            "settings": store.settings,
            "epochs": epochs(store),
            "readings": readings,
            "shards": shards,
        }
    )


def latency(times_us: NDArray[np.float64]) -> models.Latency:
    """Summarise the times that `timings_us` gives."""
    spans_us = times_us[-1] - times_us[0], *np.diff(times_us, axis=0)
    stages = {}
    for name, span_us in zip(("total", "aggregator", "broker", "operator"), spans_us, strict=True):
        if len(span_us):
            found_us = np.percentile(span_us, [50, 99, 99.9, 100], method="inverted_cdf")
            p50, p99, p999, most = (found_us / 1000).tolist()
            stages[name] = models.Percentiles(p50=p50, p99=p99, p999=p999, max=most)
    return models.Latency(windows=times_us.shape[1], latency_ms=stages)


def tariffs(store: Store) -> list[models.TariffSummary]:
    refused = refusal_counts(store)
    return [
        models.TariffSummary(**row._asdict(), refused_by=refused.get(row.version, 0))
        for row in tariff_rows(store)
    ]


def privacy(store: Store, privacy_class: str, share: Share) -> dict[str, Any]:
    """Return the ledger under the current σ."""
    settings = store.settings
    if privacy_class and privacy_class not in settings.classes:
        raise InputError(f"there is no privacy class {privacy_class!r}")
    if epoch := current_epoch(store):
        settings = settings.model_copy(update={"sigma_s": epoch.sigma_s})
    return _ledger(settings.model_dump_json(), privacy_class, share)


@functools.lru_cache(maxsize=64)
def _ledger(settings_json: str, privacy_class: str, share: Share) -> dict[str, Any]:
    settings = Settings.model_validate_json(settings_json)
    return ledger(settings, settings.noise_of(privacy_class), share, classed=bool(privacy_class))
