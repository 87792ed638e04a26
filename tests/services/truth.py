"""Comparing all that the operator stored with the homes' plain readings."""

from itertools import pairwise

import billing_oracle
from billing_oracle import iso
from hushgrid_meter.sources.synthetic import SyntheticHomes
from hushgrid_protocol.units import WEEK_S, round_up
from services.stack import MONDAY_S


def next_monday_s(time_s):
    return MONDAY_S + round_up(time_s - MONDAY_S, WEEK_S)


class Truth:
    """The totals and bills before `until_s`: a Monday or, if `closing`, the end of the readings.

    `tariffs` maps each Monday on which a tariff begins to its TOML.
    """

    def __init__(self, site, until_s, *, closing=False, tariffs=None):
        epochs, self.until = site.epochs(), iso(until_s)
        step_s, start_s = site.deployment.settings.interval_s, epochs[0].terms.start_s
        homes = SyntheticHomes(max(e.numbers.max(initial=1) for e in epochs), None, start_s=start_s)
        block = homes.read(start_s, until_s, step_s)
        self.load, spans = {}, {}
        edges_s = [min(epoch.terms.start_s, until_s) for epoch in epochs]
        for epoch, (first_s, end_s) in zip(epochs, pairwise([*edges_s, until_s]), strict=True):
            for at_s in range(first_s, end_s, epoch.terms.sigma_s):
                net_wh = block.between(at_s, at_s + epoch.terms.sigma_s).net_wh
                for group in range(len(epoch.sizes)):
                    own = net_wh[epoch.numbers[epoch.span(group)] - 1]
                    key = str(epoch.terms.epoch), str(group), iso(at_s)
                    self.load[key] = str(own.size), str(own.sum())
            for meter in zip(epoch.numbers.tolist(), epoch.names(), strict=True):
                spans[meter] = spans.get(meter, (first_s,))[0], end_s

        self.bills = []
        tariffs = {0: billing_oracle.DEFAULT_TOML} | (tariffs or {})
        for (number, name), (first_s, end_s) in spans.items():
            own = block.between(first_s, end_s)
            energy = zip(
                own.import_wh[number - 1].tolist(), own.export_wh[number - 1].tolist(), strict=True
            )
            readings = dict(zip(own.starts_s.tolist(), energy, strict=True))
            span_s = first_s, end_s + step_s * (end_s == until_s and not closing)
            for from_s, to_s in pairwise([*tariffs, until_s]):
                rows = billing_oracle.bills(
                    readings, tariffs[from_s], "UTC", "week", step_s, span_s
                )
                self.bills += [
                    (name, *row.values())
                    for row in rows
                    if iso(from_s) <= row["period_start"] < iso(to_s)
                ]
        self.bills.sort()
        self.readings = sum(int(readings) for readings, _ in self.load.values())

    def stored_load(self, stack):
        return {
            (row["epoch"], row["group"], row["window_start"]): (row["readings"], row["energy_wh"])
            for row in stack.table("load")
            if row["window_start"] < self.until
        }

    def stored_bills(self, stack):
        rows = stack.table("bills")
        return sorted(tuple(row.values()) for row in rows if row["period_start"] < self.until)

    def check(self, stack):
        """Wait for it all to arrive. Each reading is in one release, and each bill is exact."""
        stack.wait(lambda: len(self.stored_bills(stack)) >= len(self.bills), 0.5)
        stack.wait(lambda: len(self.stored_load(stack)) >= len(self.load), 0.5)
        assert self.load and self.bills
        assert self.stored_load(stack) == self.load
        assert self.stored_bills(stack) == self.bills
        fates = stack.api("status")["readings"]
        assert fates["late"] == fates["suppressed"] == fates["rejected"] == 0, fates
        assert {len(serials) for serials in stack.tap.releases.values()} == {1}
        return self


def check_until_monday(stack):
    return Truth(stack.site, next_monday_s(stack.now_s() + 1)).check(stack)
