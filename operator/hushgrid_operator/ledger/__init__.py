"""The privacy ledger: what is hidden, from whom, and over how long.

Results are plain JSON values, in which None means that there is no guarantee.
"""

import math
from typing import Any

from hushgrid_operator.ledger import channels
from hushgrid_operator.ledger.channels import Observer
from hushgrid_operator.ledger.words import notes, parties, tables
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.profile import Share
from hushgrid_protocol.settings import Settings, privacy_level
from hushgrid_protocol.units import DAY_S, MINUTE_S, WEEK_S

__all__ = ["ledger", "load_epsilon", "spent", "tables"]

Costs = dict[str, dict[str, float | None]]

# Name, watts and minutes of one typical run.
APPLIANCES = (
    ("microwave", 1_200, 3),
    ("kettle", 2_500, 3),
    ("electric shower", 8_000, 8),
    ("tumble dryer", 2_100, 60),
    ("car charger", 7_000, 180),
)


def _observers(settings: Settings, noise: Noise) -> dict[str, Observer]:
    return {
        "operator_alone": Observer.of(settings, noise, colluding=False),
        "with_aggregator": Observer.of(settings, noise, colluding=True),
    }


def load_epsilon(
    settings: Settings, noise: Noise, readings: int, *, colluding: bool = False
) -> float:
    """Return the load channel's ε for a change over this many readings, or infinity."""
    return channels.load_epsilon(Observer.of(settings, noise, colluding=colluding), readings)


def spent(
    settings: Settings,
    noise: Noise,
    *,
    readings: int,
    profiles: int = 0,
    labels: int = 0,
    classed: bool = False,
) -> Costs:
    """Return ε by channel and party, had every reading sent been `sensitivity_w` higher.

    A reading goes into at most one profile, so profiles cost ε a reading however many there are.
    """
    costs: Costs = {}
    for party, observer in _observers(settings, noise).items():
        for channel, epsilon in observer.epsilons(readings, profiles > 0, labels, classed).items():
            costs.setdefault(channel, {})[party] = epsilon if epsilon < math.inf else None
    return costs


def ledger(
    settings: Settings, noise: Noise | None = None, share: Share = "none", classed: bool = False
) -> dict[str, Any]:
    """Describe the guarantees of a home. `classed` says that its meter chose a privacy class."""
    noise = noise or settings.noise
    shown = ["load", *[share] * (share != "none"), *["class"] * classed]
    spans_s = {
        "one reading": settings.interval_s,
        "one window": settings.sigma_s,
        "a day": DAY_S,
        "a week": WEEK_S,
    }
    costs = {
        span: spent(
            settings,
            noise,
            readings=span_s // settings.interval_s,
            profiles=share == "profile",
            labels=2 * (share == "label"),  # A span may cross the end of a week.
            classed=classed,
        )
        for span, span_s in spans_s.items()
    }
    return {
        "noise": str(noise),
        "sensitivity_w": noise.sensitivity_w,
        "delta": noise.delta,
        "level": privacy_level(settings.alpha, settings.sigma_s),
        "epsilon": [
            {"channel": channel, "span": span, **costs[span][channel]}
            for channel in shown + ["total"] * (len(shown) > 1)
            for span in spans_s
        ],
        "appliances": [
            {"appliance": name, "power_w": power_w, "minutes": minutes}
            | {
                party: observer.best_guess(power_w, minutes * MINUTE_S, share, classed)
                for party, observer in _observers(settings, noise).items()
            }
            for name, power_w, minutes in APPLIANCES
        ],
        "parties": parties(settings, noise, share, classed),
        "notes": notes(settings, noise, share),
    }
