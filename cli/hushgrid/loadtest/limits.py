"""Which part held a run back. A slow generator or broker must not pass for a slow aggregator."""

from typing import NamedTuple

import numpy as np

from hushgrid.loadtest.outcome import STAGES, Outcome

_QUEUED_S = 0.1  # Under this at the 99th percentile, nothing was waiting long.
_BUSY = 0.7  # of all cores
_IDLE = 0.4  # of one core


class Limit(NamedTuple):
    part: str
    explanation: str


def _busiest(outcome: Outcome, suspects: tuple[str, ...]) -> Limit:
    cpu_s: dict[str, float] = {}
    for name, own in outcome.usage().items():
        if (role := name.split()[0]) in suspects:
            cpu_s[role] = max(cpu_s.get(role, 0), own.cpu_s)
    if len(cpu_s) < len(suspects):
        parts = " or ".join(suspects)
        return Limit("unknown", f"The {parts} was the limit; not all can be watched from here.")
    part = max(cpu_s, key=cpu_s.__getitem__)
    if cpu_s[part] < _IDLE * outcome.seconds:
        causes = "a disk, the network or other programs"
        return Limit("unknown", f"Work queued while no process was busy; suspect {causes}.")
    return Limit(part, f"The {part} was the limit: work queued, and it was the busiest on the way.")


def _blame(outcome: Outcome, stage: str, wait_s: float, loss: float) -> Limit:
    sending, dropped = outcome.sending, outcome.counts.dropped
    if stage == "generator" and sending.blocked_s < wait_s / 2:
        return Limit("generator", "The generator was the limit: it sent frames late.")
    if stage == "delivery" and loss:
        return Limit("loss", "The slowest totals waited for lost frames to be resent.")
    if stage == "delivery" and sending.resent and not {"duplicate", "overloaded"} & dropped.keys():
        return Limit("broker", "The broker was the limit: it discarded frames, which were resent.")
    if stage == "operator":
        return Limit("operator", "The operator was the limit: totals queued to be decrypted.")
    if outcome.schedule.load.rate is None:  # What comes all at once queues at every stage.
        return _busiest(outcome, ("broker", "aggregator", "operator"))
    if stage == "generator":
        return Limit("broker", "The broker was the limit: it took frames slower than they came.")
    # A queue in the broker or in the aggregator may be waiting for the next party.
    return _busiest(outcome, ("broker" if stage == "delivery" else "operator", "aggregator"))


def find_limit(outcome: Outcome, loss: float, cores: int) -> Limit | None:
    """Start from the stage in which the slowest tenth of the totals spent most of their time."""
    latencies_s = outcome.latencies_s
    if not len(latencies_s) or np.percentile(latencies_s, 99) < _QUEUED_S:
        return None
    slowest = outcome.totals.times_s[latencies_s >= np.percentile(latencies_s, 90)]
    waits_s = np.diff(slowest).mean(axis=0)
    limit = _blame(outcome, list(STAGES)[waits_s.argmax()], waits_s.max(), loss)
    share = sum(own.cpu_s for own in outcome.usage().values()) / (cores * outcome.seconds)
    if share < _BUSY:
        return limit
    crowding = f" The test's processes kept this machine's {cores} cores {min(share, 1):.0%} busy."
    return Limit(limit.part, limit.explanation + crowding)
