"""Itemised bills from meters' statements."""

from hushgrid_operator.billing.bill import Account, Bill, Line, UnknownTariff, make_bill

__all__ = ["Account", "Bill", "Line", "UnknownTariff", "make_bill"]
