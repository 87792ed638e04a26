"""The cost register for half-hourly prices, and the test that says when it may be sent."""

from collections.abc import Iterator
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushgrid_meter.registers.timeline import Timeline
from hushgrid_protocol.tariffs.lookup import Ints
from hushgrid_protocol.tariffs.statement import COST, UNPRICED

ABSENT, ESTIMATED, READ = 0, 1, 2
_LIMB_BITS = 20  # Prices are under 2^40, so each limb's sum fits int64 up to 2^43 Wh.


def is_spread(prices: Ints, step_s: int, min_coverage_s: int) -> bool:
    """Tell whether step·(Σd²)²/Σd⁴ reaches the coverage, with d each price less their median.

    The operator learns the energy too, and so Σ d·energy. The ratio counts the intervals that
    weigh in that sum: one for a lone spike, k for k equal steps. Flat prices reveal nothing more.
    """
    if len(prices) * step_s < min_coverage_s:
        return False
    squares = (prices - np.median(prices)) ** 2
    # The tolerance is for rounding alone: exactly 8 h of one higher price must pass.
    return bool(step_s * squares.sum() ** 2 >= min_coverage_s * (squares**2).sum() * (1 - 1e-12))


class Side(NamedTuple):
    """What the import or export prices of a span allow."""

    spread: bool
    spread_with_unpriced: bool  # Were unpriced intervals added at a price of zero.
    lowest: int
    median: Fraction


class Quote(NamedTuple):
    """A meter's exact import and export cost in Wh × scaled price, and its span's verdicts."""

    costs: tuple[int, int]
    sides: tuple[Side, Side]
    unpriced_s: int


class Costs:
    """The test needs the prices of the intervals read, so `log` has each change of presence.

    Its columns are (row, instant, ABSENT or ESTIMATED or READ): one per meter with no gaps.
    """

    def __init__(self, meters: int) -> None:
        self.limbs: Ints = np.zeros((4, meters), np.int64)
        self.state: Ints = np.zeros(meters, np.int64)
        self.log: Ints = np.zeros((3, 0), np.int64)

    def add(self, energy_wh: tuple[Ints, Ints], prices: Ints) -> None:
        for side, wh in enumerate(energy_wh):
            high, low = np.divmod(prices[:, side], 1 << _LIMB_BITS)
            self.limbs[2 * side] += wh @ high
            self.limbs[2 * side + 1] += wh @ low

    def note(self, starts_s: Ints, states: NDArray[np.int8]) -> None:
        """Record presence, given as a row per meter and a column per interval."""
        previous = np.hstack([self.state.astype(np.int8)[:, None], states[:, :-1]])
        rows, columns = np.nonzero(states != previous)
        if len(rows):
            self.log = np.hstack([self.log, [rows, starts_s[columns], states[rows, columns]]])
            self.state[:] = states[:, -1]

    def clear(self, rows: Ints) -> None:
        self.limbs[:, rows] = self.state[rows] = 0
        self.log = self.log[:, ~np.isin(self.log[0], rows)]

    def oldest_s(self, otherwise_s: int) -> int:
        return int(self.log[1].min(initial=otherwise_s))

    def quotes(
        self, rows: Ints, end_s: int, timeline: Timeline, step_s: int, min_coverage_s: int
    ) -> Iterator[Quote]:
        """Judge the span of each row, all of which hold a cost. Equal spans are judged once."""
        starts_s = timeline.starts_s(self.oldest_s(end_s), end_s)
        keys, *prices = timeline.at(starts_s).T
        priced, unpriced = keys == COST, keys == UNPRICED
        log = self.log[:, np.argsort(self.log[0], kind="stable")]
        bounds = np.searchsorted(log[0], [rows, rows + 1]).T.tolist()

        def side(price: Ints, states: Ints) -> Side:
            # An estimate is no coverage, yet a spike on one would expose its gap: test both ways.
            views = [states == READ, *([states > ABSENT] if (states == ESTIMATED).any() else [])]
            spread, with_unpriced = (
                all(is_spread(price[view & kept], step_s, min_coverage_s) for view in views)
                for kept in (priced, priced | unpriced)
            )
            paid = price[views[-1] & priced]
            return Side(spread, with_unpriced, int(paid.min()), Fraction(float(np.median(paid))))

        judged: dict[bytes, tuple[tuple[Side, Side], int]] = {}
        for (first, stop), limbs in zip(bounds, self.limbs[:, rows].T.tolist(), strict=True):
            changes = log[1:, first:stop]
            if (span := changes.tobytes()) not in judged:
                lengths = np.diff(np.searchsorted(starts_s, [0, *changes[0], end_s]))
                states = np.repeat([ABSENT, *changes[1]], lengths)
                unpriced_s = step_s * int((unpriced & (states > ABSENT)).sum())
                judged[span] = (side(prices[0], states), side(prices[1], states)), unpriced_s
            costs = (limbs[0] << _LIMB_BITS) + limbs[1], (limbs[2] << _LIMB_BITS) + limbs[3]
            yield Quote(costs, *judged[span])
