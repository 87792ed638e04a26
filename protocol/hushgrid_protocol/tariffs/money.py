"""Exact money: decimals in tariffs, fractions in sums, and one way to round."""

from decimal import Decimal
from fractions import Fraction
from typing import Annotated

from pydantic import AfterValidator, Field, PlainSerializer

PLACES = Decimal("1e-12")
PRICE_SCALE = 10**8  # A half-hourly price is a whole number of these parts of a major unit.
MAX_PRICE_PER_KWH = 10_000

# ISO 4217 currencies whose minor unit is not a hundredth.
_OTHER_DIGITS = {
    0: "BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX VND VUV XAF XOF XPF",
    3: "BHD IQD JOD KWD LYD OMR TND",
}
_DIGITS = {code: digits for digits, codes in _OTHER_DIGITS.items() for code in codes.split()}


def plain(amount: Decimal) -> str:
    """Write a decimal with no exponent and no trailing zeros."""
    return f"{amount.normalize():f}"


def _bounded(amount: Decimal) -> Decimal:
    if not -(10**9) <= amount <= 10**9:
        raise ValueError("is too large")
    if amount != (short := amount.quantize(PLACES)):
        raise ValueError("has more than 12 decimal places")
    return Decimal(plain(short))


Exact = Annotated[Decimal, AfterValidator(_bounded), PlainSerializer(plain, when_used="json")]
Unsigned = Annotated[Exact, Field(ge=0)]


def minor_digits(currency: str) -> int:
    return _DIGITS.get(currency, 2)


def round_half_up(amount: Fraction | int, digits: int) -> int:
    """Return the amount in units of 10^-digits. A tie goes away from zero."""
    top, bottom = amount.as_integer_ratio()
    units: int = (2 * abs(top) * 10**digits + bottom) // (2 * bottom)
    return -units if top < 0 else units


def format_units(units: int, digits: int) -> str:
    """Write a count of 10^-digits units as a decimal, such as `12.34`."""
    whole, part = divmod(abs(units), 10**digits)
    return f"{'-' if units < 0 else ''}{whole}" + (f".{part:0{digits}}" if digits else "")
