"""Reading homes' shared profiles, and their clusters."""

import math

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from hushgrid_operator.store.core import Clustering, Listing, Store
from hushgrid_operator.store.schema import (
    clusterings,
    groups,
    labels,
    meter_clusters,
    meters,
    profiles,
)
from hushgrid_protocol.profile import slots_per_day
from hushgrid_protocol.units import WEEK_S


def latest_profiles(
    store: Store,
) -> tuple[NDArray[np.int64], NDArray[np.float64], NDArray[np.float64]]:
    """Return meter numbers, their sums by time of day, and the SD of the noise in one sum.

    Each meter's last two profiles are added, because either may cover only part of a week. Those
    more than five weeks older than the fleet's newest are left out.
    """
    p, settings = profiles.c, store.settings
    [(newest_s,)] = store.rows(sa.select(sa.func.max(p.stamp_s)))
    of_meter = meters.join(
        groups, (groups.c.epoch == meters.c.epoch) & (groups.c.group == meters.c.group)
    )
    privacy_class = sa.select(groups.c.privacy_class).select_from(of_meter)
    query = sa.select(
        p.stamp_s, p.meter, p.sums_wh,
        privacy_class.where(meters.c.meter == p.meter).scalar_subquery(),
    ).where(p.stamp_s >= (newest_s or 0) - 5 * WEEK_S)  # fmt: skip
    reports: dict[int, list[tuple[bytes, str]]] = {}
    for _, meter, sums, name in store.stream(Listing(query, [p.stamp_s, p.meter])):
        reports[meter] = [*reports.get(meter, [])[-1:], (sums, name)]
    sd_wh = {
        name: math.sqrt(2) * float(settings.noise_of(name).laplace_scale_wh(settings.interval_s))
        for name in ("", *settings.classes)
    }
    numbers = sorted(reports)
    sums_wh = np.zeros((len(numbers), slots_per_day(settings.interval_s)))
    variance = np.zeros(len(numbers))
    for row, meter in enumerate(numbers):
        for sums, name in reports[meter]:
            sums_wh[row] += np.frombuffer(sums, "<i8")
            variance[row] += sd_wh.get(name, sd_wh[""]) ** 2
    return np.array(numbers, np.int64), sums_wh, np.sqrt(variance)


def clustering(store: Store, version: int | None = None) -> Clustering | None:
    """Return one version of the centres, by default the latest."""
    query = sa.select(clusterings.c.document).order_by(clusterings.c.version.desc()).limit(1)
    rows = store.rows(query if version is None else query.where(clusterings.c.version == version))
    return Clustering.model_validate_json(rows[0].document) if rows else None


def cluster_listing(meter: int | None = None) -> Listing:
    """List the homes that have a cluster, from their profile or else from their latest label.

    A label has no `trust`, and its `version` may be of older centres than the latest.
    """

    def own(table: sa.Table, name: str) -> sa.ScalarSelect[int]:
        query = sa.select(table.c[name]).where(table.c.meter == meters.c.meter)
        if table is labels:
            query = query.order_by(labels.c.stamp_s.desc()).limit(1)
        return query.scalar_subquery()

    assigned = own(meter_clusters, "cluster")
    latest = sa.select(sa.func.max(clusterings.c.version)).scalar_subquery()
    query = sa.select(
        meters.c.meter,
        meters.c.name,
        sa.func.coalesce(assigned, own(labels, "cluster")).label("cluster"),
        own(meter_clusters, "trust").label("trust"),
        sa.case((assigned.is_(None), own(labels, "version")), else_=latest).label("version"),
    ).where(
        sa.exists().where(meter_clusters.c.meter == meters.c.meter)
        | sa.exists().where(labels.c.meter == meters.c.meter)
    )
    return Listing(
        query if meter is None else query.where(meters.c.meter == meter), [meters.c.meter]
    )
