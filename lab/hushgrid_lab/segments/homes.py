"""What noise means for each home: the cost of a wrong label, and its rank for demand response."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from hushgrid_lab.segments.profiles import Profiles
from hushgrid_operator.clustering import Segmentation
from hushgrid_operator.clustering.kmeans import Floats, Labels
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.periods import midnight_s
from hushgrid_protocol.tariffs import Tariff
from hushgrid_protocol.tariffs.lookup import Lookup
from hushgrid_protocol.tariffs.money import PRICE_SCALE
from hushgrid_protocol.tariffs.statement import COST, UNPRICED
from hushgrid_protocol.units import DAY_S, find_zone

_PEAK_HOURS = 3


class Home(NamedTuple):
    """One home at one noise scale. Costs are for a year, in the prices' currency."""

    meter: str
    cluster: int
    """The cluster that holds most of its profiles."""
    profiles: int
    regularity: float
    """The share of its profiles in that cluster, without noise."""
    stay: float
    """The chance that noise leaves one of its profiles where it was."""
    reliability: float
    """The chance that a noisy profile is in the home's usual cluster."""
    peak_wh: float
    """Its daily use in the fleet's three busiest hours."""
    cost: float
    extra_cost: float
    """What misclassification adds on average. It is negative for a home that gains."""
    overcharge: float
    """The same, counting only the mistakes against the home."""


def mean_prices(tariff: Tariff, profiles: Profiles) -> Floats:
    """Return a tariff's mean import price in each slot, over the profiles' days, before tiers."""
    zone, slots = find_zone(profiles.timezone), profiles.wh.shape[1]
    days = np.add.outer(np.unique(profiles.dates), np.arange(profiles.days)).ravel().tolist()
    parts = 6 * slots
    midnights_s = np.array([midnight_s(day, zone) for day in days])
    instants_s = midnights_s[:, None] + np.arange(parts) * DAY_S // parts
    band, scaled, _ = Lookup(tariff, zone).at(instants_s.ravel()).T
    prices = np.where(band == COST, scaled / PRICE_SCALE, 0)
    for number, each in enumerate(tariff.bands):
        prices[band == number] = float(each.import_per_kwh)
    totals, counts = (a.reshape(-1, slots, 6).sum(axis=(0, 2)) for a in (prices, band != UNPRICED))
    if not counts.all():
        raise InputError("the tariff has no prices for the data's days; give one that covers them")
    return np.asarray(totals / counts)


def cluster_tariffs(centres: Floats, prices: ArrayLike) -> Floats:
    """Return each cluster's price per kWh in each slot.

    From one day of prices, a cluster gets the flat rate that its centre pays on average. One row
    of prices for each cluster is taken as it is.
    """
    given = np.asarray(prices, float)
    if given.shape not in (centres.shape, centres.shape[1:]) or not np.isfinite(given).all():
        k, slots = centres.shape
        raise InputError(f"prices must be {slots} numbers, or {k} rows of {slots}")
    if given.ndim == 2:
        return given
    imports = np.maximum(centres, 1e-12)
    return np.broadcast_to((imports @ given / imports.sum(axis=1))[:, None], centres.shape)


def mean_by_home(homes: Labels, values: Floats) -> Floats:
    """Average values [profiles] for each home that has any, in the order of the meters."""
    counts = np.bincount(homes)
    return np.bincount(homes, values)[counts > 0] / counts[counts > 0]


def rank_homes(
    profiles: Profiles, clusters: Segmentation, landing: Floats, tariffs: Floats
) -> list[Home]:
    """Return the homes, most reliable first. A record of few profiles counts for less."""
    rows, home_of, counts = np.unique(profiles.homes, return_inverse=True, return_counts=True)
    k, labels, each = clusters.k, clusters.labels, np.arange(len(home_of))
    usual = np.bincount(home_of * k + labels, None, len(rows) * k).reshape(-1, k).argmax(axis=1)

    daily_wh = profiles.wh / profiles.days
    slots = daily_wh.shape[1]
    busiest = np.argsort(-daily_wh.sum(axis=0))[: max(1, slots * _PEAK_HOURS // 24)]
    costs = np.maximum(daily_wh, 0) @ tariffs.T * (365 / 1000)
    extra = costs - costs[each, labels, None]
    regularity, stay, reliability, peak_wh, *money = (
        mean_by_home(home_of, values)
        for values in (
            labels == usual[home_of],
            landing[each, labels],
            landing[each, usual[home_of]],
            daily_wh[:, busiest].sum(axis=1),
            costs[each, labels],
            (landing * extra).sum(axis=1),
            (landing * np.maximum(extra, 0)).sum(axis=1),
        )
    )
    order = np.lexsort((-peak_wh, -reliability * counts / (counts + 1)))
    shares = [values.round(4) for values in (regularity, stay, reliability)]
    columns = [usual, counts, *shares, peak_wh.round(), *(values.round(2) + 0 for values in money)]
    names = [profiles.meters[row] for row in rows[order].tolist()]
    return list(map(Home, names, *(column[order].tolist() for column in columns)))
