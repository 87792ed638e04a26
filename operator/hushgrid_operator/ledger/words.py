"""The ledger in plain words, the same for the terminal, the report and the dashboard."""

import math
from collections.abc import Mapping
from decimal import ROUND_CEILING, Context
from typing import Any, NamedTuple

from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.profile import Share
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.units import format_duration

_PARTIES = {"operator_alone": "Operator alone", "with_aggregator": "With the aggregator"}


class TextTable(NamedTuple):
    title: str
    columns: list[str]
    rows: list[list[str]]
    caption: str


def parties(settings: Settings, noise: Noise, share: Share, classed: bool) -> list[dict[str, str]]:
    noisy = "exact" if noise.mechanism == "none" else "noisy"
    homes = "each single home" if settings.alpha == 1 else f"at least {settings.alpha} homes"
    operator = [
        f"{noisy} sums of {homes} over {format_duration(settings.sigma_s)}",
        f"each home's exact billing totals once a {settings.billing_period}",
        *[f"each sharing home's {noisy} daily shape once a week"] * (share == "profile"),
        *["each sharing home's cluster label once a week"] * (share == "label"),
        *["the privacy class that each meter chose"] * classed,
    ]
    if noise.mechanism == "none":
        reading = "exactly"
    elif noise.shares(settings.alpha) > 1:
        reading = "with too little noise for any guarantee"
    else:
        reading = "under its own full noise"
    rows = (
        ("Meter", "its readings, key and privacy floor", "its own data"),
        ("Broker", "no secret", "who sends when"),
        ("Aggregator", "its keys and the roster", "who sent which ciphertext, but no reading"),
        ("Operator", "the decryption key", "; ".join(operator)),
        ("Operator with aggregator", "the keys of both", f"also every reading, {reading}"),
    )
    return [{"party": party, "holds": holds, "learns": learns} for party, holds, learns in rows]


def notes(settings: Settings, noise: Noise, share: Share) -> list[str]:
    if noise.mechanism == "none":
        return ["No noise is added, so no differential-privacy guarantee holds against anyone."]
    return [
        "Noise hides short events. Habits add up over days, and only α and σ hide them.",
        "Bills are exact, so each ε compares traces with equal bills: "
        "moving an event in time counts as two changes.",
        *["The figures for the operator alone assume that a home's neighbours add their noise."]
        * (settings.alpha > 1),
        *[f"A {share} is about one home, so α does not protect it. Its cost is added in full."]
        * (share != "none"),
    ]


def format_epsilon(epsilon: float | None) -> str:
    """Round up, to three digits or a whole number."""
    if epsilon is None:
        return "no guarantee"
    if epsilon >= 100:
        return f"{math.ceil(epsilon):,}"
    return f"{Context(prec=3, rounding=ROUND_CEILING).create_decimal(f'{epsilon:.12g}'):f}"


def tables(ledger: Mapping[str, Any]) -> list[TextTable]:
    """Lay a ledger out as three tables of text."""
    return [
        TextTable(
            "Who learns what",
            ["Party", "Holds", "Learns"],
            [[row["party"], row["holds"], row["learns"]] for row in ledger["parties"]],
            "",
        ),
        TextTable(
            "Privacy loss (ε)",
            ["Channel", f"{ledger['sensitivity_w'] / 1000:g} kW more over", *_PARTIES.values()],
            [
                [row["channel"], row["span"], *(format_epsilon(row[party]) for party in _PARTIES)]
                for row in ledger["epsilon"]
            ],
            f"With {ledger['noise']}. Smaller is more private; δ is at most {ledger['delta']:g}.",
        ),
        TextTable(
            "Could anyone tell when it ran?",
            ["Appliance", "Run", *_PARTIES.values()],
            [
                [row["appliance"], f"{row['power_w'] / 1000:g} kW for {row['minutes']} min"]
                + [f"{math.ceil(100 * row[party])}%" for party in _PARTIES]
                for row in ledger["appliances"]
            ],
            "The best possible chance of picking the right one of two times, for someone who "
            "knows all else about every home and sees every channel. A coin scores 50%.",
        ),
    ]
