"""How long to wait before trying again."""

import random

MAX_WAIT_S = 60.0  # Well under the grace period, so that a slow retry makes no reading late.


def backoff_s(first_s: float, failures: int, most_s: float = MAX_WAIT_S) -> float:
    """Double the wait with each failure, with jitter so that senders do not return in step."""
    return min(first_s * 2.0 ** min(failures, 32), most_s) * random.uniform(0.75, 1.25)
