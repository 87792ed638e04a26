"""What became of a schedule, judged from the operator's store."""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from hushgrid.loadtest.generator import Sending
from hushgrid.loadtest.processes import Usage
from hushgrid.loadtest.schedule import Schedule
from hushgrid_operator.store import Store
from hushgrid_operator.store.windows import WINDOWS, tallies
from hushgrid_protocol.bulletins import Tally
from hushgrid_protocol.roster import Epoch

Floats = NDArray[np.float64]

PERCENTILES = {"p50": 50, "p99": 99, "p999": 99.9, "max": 100}
STAGES = {
    "generator": "from due to sent",
    "delivery": "until the aggregator has read it, with any resends",
    "gathering": "until the aggregator's next step",
    "release": "summing, checkpoint and signature, until the operator has read it",
    "operator": "waiting, decrypting and storing",
}


class Counts(NamedTuple):
    """The shards' running totals: readings by fate, and dropped frames by reason."""

    readings: Counter[str]
    dropped: Counter[str]

    @classmethod
    def of(cls, store: Store) -> "Counts":
        counts = cls(Counter(), Counter())
        for tally in tallies(store):
            counts.readings.update(tally.readings)
            counts.dropped.update(tally.dropped)
        return counts

    def since(self, before: "Counts") -> "Counts":
        readings = {fate: self.readings[fate] - before.readings[fate] for fate in Tally().readings}
        return Counts(Counter(readings), self.dropped - before.dropped)


class Sample(NamedTuple):
    """What had been sent, acknowledged and used at one moment."""

    at_s: float
    sent: int
    acknowledged: int
    usage: dict[str, Usage]


class Totals(NamedTuple):
    """`times_s` has a row for each stored total: when it was due, and when each stage ended."""

    expected: int
    wrong: int
    times_s: Floats


def _windows_of(schedule: Schedule, store: Store, epoch: Epoch) -> Any:
    c, interval_s = WINDOWS.query.selected_columns, store.settings.interval_s
    span = c.start_s >= schedule.first * interval_s, c.start_s < schedule.stop * interval_s
    return WINDOWS.query.where(c.epoch == epoch.terms.epoch, *span)


def stored_readings(store: Store, epoch: Epoch, schedule: Schedule) -> int:
    """Count a schedule's readings in stored windows. The shards' counts can run ahead of this."""
    total = sa.func.sum(WINDOWS.query.selected_columns.readings)
    [(readings,)] = store.rows(_windows_of(schedule, store, epoch).with_only_columns(total))
    return int(readings or 0)


def check_totals(
    store: Store, epoch: Epoch, schedule: Schedule, values_wh: NDArray[np.int64], sending: Sending
) -> Totals:
    """Compare each stored window with the sum of its plaintexts, and time it."""
    terms, groups, interval_s = epoch.terms, len(epoch.sizes), store.settings.interval_s
    per_window, first_s = terms.sigma_s // interval_s, schedule.first * interval_s
    offsets = schedule.intervals[:, None] - schedule.first + np.arange(schedule.load.per_frame)
    cells = (offsets // per_window * groups + epoch.groups[schedule.positions, None]).ravel()
    size = (schedule.stop - schedule.first) // per_window * groups
    counts, sums_wh = np.bincount(cells, None, size), np.bincount(cells, values_wh.ravel(), size)
    last_frame = np.zeros(size, np.int64)
    np.maximum.at(last_frame, cells, np.arange(len(cells)) // schedule.load.per_frame)

    c = WINDOWS.query.selected_columns
    query = _windows_of(schedule, store, epoch).with_only_columns(
        c.start_s, c.group, c.readings, c.energy_wh,
        c.received_us, c.released_us, c.arrived_us, c.stored_us,
    )  # fmt: skip
    start_s, group, readings, energy_wh, *times_us = store.columns(query)
    stored = ((start_s - first_s) // terms.sigma_s * groups + group).astype(np.int64)
    right = (readings == counts[stored]) & (energy_wh == sums_wh[stored])
    last = last_frame[stored]
    later_s = (column / 1e6 - sending.began_s for column in times_us)
    times_s = np.column_stack([schedule.due_s[last], sending.left_s[last], *later_s])
    return Totals(int(np.count_nonzero(counts)), int(np.count_nonzero(~right)), times_s)


def percentiles_ms(durations_s: Floats) -> dict[str, float | None]:
    """Each is a value that occurred, rounded towards the slow end."""
    if not len(durations_s):
        return dict.fromkeys(PERCENTILES)
    found_s = np.percentile(durations_s, list(PERCENTILES.values()), method="higher")
    return dict(zip(PERCENTILES, (found_s * 1e3).round(1).tolist(), strict=True))


@dataclass(frozen=True)
class Outcome:
    schedule: Schedule
    sending: Sending
    totals: Totals
    counts: Counts
    samples: list[Sample]

    @property
    def latencies_s(self) -> Floats:
        return self.totals.times_s[:, -1] - self.totals.times_s[:, 0]

    @property
    def seconds(self) -> float:
        """From the first frame being due to the last total being stored."""
        if len(self.latencies_s) < self.totals.expected:
            return self.samples[-1].at_s
        return float(self.totals.times_s[:, -1].max())

    @property
    def faults(self) -> list[str]:
        sent, totals, found = self.schedule.readings, self.totals, []
        if (counted := self.counts.readings.total()) != sent:
            found.append(f"{sent:,} readings were to be sent, but {counted:,} are accounted for")
        if missing := max(0, totals.expected - len(totals.times_s)):
            found.append(f"{missing:,} of {totals.expected:,} totals were never stored")
        if totals.wrong:
            found.append(f"{totals.wrong:,} stored totals differ from the sums of the plaintexts")
        return found

    def usage(self) -> dict[str, Usage]:
        """Return each process's CPU time over the run, and its peak size."""
        before = self.samples[0].usage
        return {
            name: Usage(
                usage.cpu_s - before[name].cpu_s,
                max(s.usage[name].peak_rss_mb for s in self.samples if name in s.usage),
            )
            for name, usage in self.samples[-1].usage.items()
            if name in before
        }

    def figures(self) -> dict[str, Any]:
        frames, load, usage = len(self.schedule), self.schedule.load, self.usage()
        shards = [own for name, own in usage.items() if name.startswith("aggregator")]
        cpu_us = 1e6 * sum(own.cpu_s for own in shards)
        aggregator = {
            "cpu_us_per_frame": round(cpu_us / frames, 2),
            "cpu_us_per_reading": round(cpu_us / self.schedule.readings, 2),
            "peak_rss_mb": round(max((own.peak_rss_mb for own in shards), default=0), 1),
        }
        stages_s = np.diff(self.totals.times_s).clip(min=0).T
        return {
            "offered_rate": load.rate,
            "achieved_rate": round(self.sending.acknowledged / self.seconds, 1),
            "seconds": round(self.seconds, 3),
            "readings_per_frame": load.per_frame,
            "readings": {"sent": self.sending.sent * load.per_frame, **self.counts.readings},
            "frames": {
                "sent": self.sending.sent,
                "resent": self.sending.resent,
                "dropped": dict(self.counts.dropped),
            },
            "totals": {
                "expected": self.totals.expected,
                "checked": len(self.totals.times_s),
                "wrong": self.totals.wrong,
            },
            "latency_ms": percentiles_ms(self.latencies_s),
            "stages_ms": dict(zip(STAGES, map(percentiles_ms, stages_s), strict=True)),
            "aggregator": aggregator if shards else dict.fromkeys(aggregator),
            "processes": {
                name: {
                    "cpu_s": round(own.cpu_s, 2),
                    "cpu_us_per_frame": round(1e6 * own.cpu_s / frames, 2),
                    "peak_rss_mb": round(own.peak_rss_mb, 1),
                }
                for name, own in usage.items()
            },
        }
