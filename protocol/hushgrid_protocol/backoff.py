"""How long to wait before trying again."""

import random

_MOST_DOUBLINGS = 4  # Waits stay far under the grace period, so that none makes a reading late.


def backoff_s(first_s: float, failures: int) -> float:
    """Double the wait with each failure, with jitter so that senders do not return in step."""
    return first_s * (1 << min(failures, _MOST_DOUBLINGS)) * random.uniform(0.75, 1.25)
