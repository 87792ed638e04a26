"""Decide, for one meter at the end of a period, which registers leave it.

Every interval is in one register, a register is sent whole or not at all, and nothing is said of
the energy that stays. So the sums ever sent are over disjoint sets of intervals, each at least
the floor's coverage long, and no difference between them isolates a shorter span.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from hushgrid_meter.registers.costs import Quote
from hushgrid_protocol.tariffs.model import MAX_BANDS, Band
from hushgrid_protocol.tariffs.money import PRICE_SCALE, round_half_up
from hushgrid_protocol.tariffs.statement import (
    COST,
    COST_AT_LOWEST,
    NO_VERSION,
    UNPRICED,
    Register,
)

# The fields of a register. Credit is net-metering surplus from registers already sent.
IMPORT_WH, EXPORT_WH, READ_S, ESTIMATED_S, CREDIT_WH = range(5)
FIELDS = 5
Held = dict[int, list[int]]


class Outcome(NamedTuple):
    """The fields of a `Statement` that follow from the registers."""

    carried_s: int
    merged_s: int
    unbilled_s: int
    credit_wh: int
    expired_wh: int
    registers: tuple[Register, ...]


def _covered_s(register: list[int]) -> int:
    return register[READ_S] + register[ESTIMATED_S]


def _move(source: list[int], target: list[int]) -> None:
    for field in range(CREDIT_WH):
        target[field] += source[field]
        source[field] = 0


@dataclass(frozen=True, slots=True)
class Settlement:
    """The rules in force at one moment, the same for every meter."""

    min_coverage_s: int
    bands: Mapping[int, Band]
    live: set[int]
    minor_digits: int
    net_metering: bool
    credit_expires: bool

    def settle(self, held: Held, quote: Quote | None, closing: bool) -> Outcome:
        """Take what may be sent out of `held`, leaving what is carried forward."""
        used = [key for key, register in held.items() if key != UNPRICED and _covered_s(register)]
        long = [key for key in used if held[key][READ_S] >= self.min_coverage_s]
        # A register that will never grow again cannot wait, so it follows the closing rules.
        due = [key for key in used if closing or key not in self.live]
        short = [key for key in due if key not in long]
        if quote and COST in long and COST not in due and not self._passes(held[COST], quote):
            long.remove(COST)
        target = self._target(held, short, long) if short else None
        own = held[COST][:READ_S] if COST in long else []
        merged_s = 0
        if target is not None:
            for key in set(short) - {target}:
                merged_s += _covered_s(held[key])
                _move(held[key], held[target])
            long = list({*long, target})
        sent = [self._band(key, held[key]) for key in sorted(long) if key != COST]
        if quote and COST in long:
            sent.append(self._cost(held, own, quote))
        if UNPRICED in held and held[UNPRICED][READ_S] >= self.min_coverage_s:
            sent.append(self._take(held[UNPRICED], NO_VERSION, UNPRICED))

        left_s = sum(_covered_s(held[key]) for key in used)
        credit_wh = sum(register[CREDIT_WH] for register in held.values())
        if closing or self.credit_expires:
            for register in held.values():
                register[:] = [0] * FIELDS if closing else [*register[:CREDIT_WH], 0]
        carried_s, unbilled_s = (0, left_s) if closing else (left_s, 0)
        credits = (0, credit_wh) if closing or self.credit_expires else (credit_wh, 0)
        return Outcome(carried_s, merged_s, unbilled_s, *credits, tuple(sent))

    def _target(self, held: Held, short: list[int], long: list[int]) -> int | None:
        """Choose the cheapest band that is long enough once the short registers have joined it."""
        enough = sum(held[key][READ_S] for key in short) >= self.min_coverage_s
        candidates = [key for key in (long + short if enough else long) if key != COST]
        if not candidates:
            return COST if COST in long else None
        return min(candidates, key=lambda key: (self.bands[key].import_per_kwh, key))

    @staticmethod
    def _passes(energy_wh: list[int], quote: Quote) -> bool:
        """Export prices matter only where there is export, whose total is sent anyway."""
        return quote.sides[0].spread and (quote.sides[1].spread or not energy_wh[EXPORT_WH])

    @staticmethod
    def _take(register: list[int], version: int, band: int, *money: int) -> Register:
        energy_wh = register[IMPORT_WH], register[EXPORT_WH]
        sent = Register(version, band, *energy_wh, _covered_s(register), *money)
        register[:CREDIT_WH] = [0] * CREDIT_WH
        return sent

    def _band(self, key: int, register: list[int]) -> Register:
        credit_wh = 0
        if self.net_metering:
            credit_wh = register[CREDIT_WH]
            register[CREDIT_WH] = max(credit_wh + register[EXPORT_WH] - register[IMPORT_WH], 0)
        return self._take(register, *divmod(key, MAX_BANDS), credit_wh)

    def _cost(self, held: Held, own_wh: list[int], quote: Quote) -> Register:
        """Price the cost register, whose energy was `own_wh` before short bands joined it."""
        register = held[COST]
        # Energy that joined is priced at the median, where it has no weight in the test.
        paid, earned = (
            cost + (total - own) * side.median if side.spread else Fraction(total * side.lowest)
            for cost, side, own, total in zip(
                quote.costs, quote.sides, own_wh, register, strict=False
            )
        )
        credit_minor, cost_minor = (
            round_half_up(amount / (1000 * PRICE_SCALE), self.minor_digits)
            for amount in (earned, paid - earned)
        )
        # Unpriced energy counts towards the total only if a price of zero would not single it out.
        unpriced = held.get(UNPRICED)
        hidden = all(side.spread and side.spread_with_unpriced for side in quote.sides)
        if unpriced and hidden and quote.unpriced_s == _covered_s(unpriced) < self.min_coverage_s:
            _move(unpriced, register)
        kind = COST if self._passes(own_wh, quote) else COST_AT_LOWEST
        return self._take(register, NO_VERSION, kind, credit_minor, cost_minor)
