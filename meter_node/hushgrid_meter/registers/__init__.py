"""Billing registers: exact sums that leave the meter only when they cover enough time."""

from hushgrid_meter.registers.accounts import Registers
from hushgrid_protocol.tariffs import BillingFloor, Refusal, RefusalReason, check

__all__ = ["BillingFloor", "Refusal", "RefusalReason", "Registers", "check"]
