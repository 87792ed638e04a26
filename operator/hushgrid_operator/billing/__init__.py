"""Itemised bills from meters' statements."""

from hushgrid_operator.billing.bill import Bill, Line, make_bill

__all__ = ["Bill", "Line", "make_bill"]
