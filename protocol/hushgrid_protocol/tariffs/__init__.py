"""Tariffs, the checks that a meter makes of them, and the statement that it reports."""

from hushgrid_protocol.tariffs.floor import BillingFloor, Refusal, RefusalReason, check
from hushgrid_protocol.tariffs.load import load_tariff
from hushgrid_protocol.tariffs.model import DEFAULT_TARIFF, MAX_TARIFF_BYTES, Tariff, TariffVersion

__all__ = [
    "DEFAULT_TARIFF",
    "MAX_TARIFF_BYTES",
    "BillingFloor",
    "Refusal",
    "RefusalReason",
    "Tariff",
    "TariffVersion",
    "check",
    "load_tariff",
]
