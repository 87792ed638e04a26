"""Which part held a run back. A slow generator or broker must not pass for a slow aggregator."""

from typing import NamedTuple

import numpy as np

from hushgrid.loadtest.outcome import STAGES, Outcome

_QUEUED_S = 0.1  # Under this at the 99th percentile, nothing was waiting long.
_BUSY = 0.8


class Limit(NamedTuple):
    part: str
    explanation: str


def find_limit(outcome: Outcome, loss: float, cores: int) -> Limit | None:
    """Blame the stage in which the slowest tenth of the totals spent most of their time."""
    latencies_s = outcome.latencies_s
    if not len(latencies_s) or np.percentile(latencies_s, 99) < _QUEUED_S:
        return None
    slowest = outcome.totals.times_s[latencies_s >= np.percentile(latencies_s, 90)]
    waits_s = dict(zip(STAGES, np.diff(slowest).mean(axis=0), strict=True))
    stage = max(waits_s, key=waits_s.__getitem__)
    usage = outcome.usage()
    broker_s = usage["broker"].cpu_s if "broker" in usage else 0.0
    shard_s = max(
        (u.cpu_s for name, u in usage.items() if name.startswith("aggregator")), default=0
    )
    lost = outcome.sending.resent and not outcome.counts.dropped.keys() & {
        "duplicate",
        "overloaded",
    }

    if stage == "operator":
        limit = Limit("operator", "The operator was the limit: totals queued to be decrypted.")
    elif stage in ("gathering", "release"):
        limit = Limit("aggregator", "The aggregator's steps and checkpoints were the limit.")
    elif stage == "generator" and outcome.sending.blocked_s < waits_s[stage] / 2:
        limit = Limit("generator", "The generator was the limit: it sent frames late.")
    elif stage == "delivery" and loss:
        limit = Limit("loss", "The slowest totals waited for lost frames to be resent.")
    elif stage == "generator":
        limit = Limit("broker", "The broker was the limit: it took frames slower than they came.")
    elif lost:
        limit = Limit("broker", "The broker was the limit: it discarded frames, which were resent.")
    elif not (broker_s and shard_s):
        limit = Limit("unknown", "Frames queued in the broker, for its sake or the aggregator's.")
    elif broker_s > shard_s:
        limit = Limit("broker", "The broker was the limit: it used more CPU than the aggregator.")
    else:
        limit = Limit("aggregator", "The aggregator was the limit: frames queued for it.")

    share = sum(own.cpu_s for own in usage.values()) / (cores * outcome.seconds)
    if share < _BUSY:
        return limit
    crowding = f" The test's processes kept this machine's {cores} cores {min(share, 1):.0%} busy."
    return Limit(limit.part, limit.explanation + crowding)
