"""What a release says about a home apart from its appliances: information and membership."""

import numpy as np
from scipy.stats import rankdata
from sklearn.metrics import mutual_info_score

from hushgrid_lab.audit.adversaries import Seen
from hushgrid_lab.audit.adversaries.interface import sample
from hushgrid_lab.audit.data import DAY_MINUTES, Stretches, Watts
from hushgrid_lab.audit.results import Membership
from hushgrid_lab.audit.scores import Floats, interval, resampled, rounded
from hushgrid_lab.audit.views import bridged, by_window

_BINS = 16
_WINDOWS = 50_000
_FEWEST_WEEKS = 4


def information_bits(home_w: Watts, release_w: Watts, seed: int) -> float:
    """Estimate the mutual information in one window from 16 quantiles of each, so at most 4 bits.

    The same estimate for shuffled pairs is subtracted, which removes the bias of a small sample.
    """
    rng = np.random.default_rng(seed)
    windows = sample(np.isfinite(home_w), _WINDOWS, rng)
    if not (count := len(windows[0])):
        return 0.0
    x, y = ((rankdata(w[windows], "min") - 1) * _BINS // count for w in (home_w, release_w))
    nats = mutual_info_score(x, y) - mutual_info_score(x, rng.permutation(y))
    return rounded(max(nats, 0) / np.log(2))


def membership(
    weeks: Stretches, with_home: Seen, without_home: Seen, seed: int
) -> list[Membership]:
    """Match each home's true trace against its group's sums, and the sums without it."""
    if len(np.unique(weeks.block)) < _FEWEST_WEEKS:
        return []
    sigma = with_home.sigma_minutes
    traces_w = by_window(bridged(weeks.mains_w), sigma).mean(axis=2)
    weights = resampled(weeks.block, seed)
    found = []
    for days in (1, 7):
        span = np.s_[:, : days * DAY_MINUTES // sigma]
        if traces_w[span].shape[1] < 2:
            continue
        inside, outside = np.split(
            _matches(
                np.tile(traces_w[span], (2, 1)),
                np.vstack([with_home.power_w[span], without_home.power_w[span]]),
            ),
            2,
        )
        wins = (np.sign(inside[:, None] - outside) + 1) / 2
        auc = np.einsum("bi,bi->b", weights @ wins, weights) / weights.sum(axis=1) ** 2
        caught = np.mean(inside > np.quantile(outside, 0.95))
        found.append(
            Membership(
                days=days,
                auc=rounded(auc[0]),
                auc_interval=interval(auc),
                found_at_5_percent_false=rounded(caught),
            )
        )
    return found


def _matches(traces_w: Watts, releases_w: Watts) -> Floats:
    """Correlate the rows, without the shape that all share or what the last window predicts."""
    series = np.stack([traces_w, releases_w]).astype(np.float64)
    series -= series.mean(axis=1, keepdims=True)
    series -= series.mean(axis=2, keepdims=True)
    before = np.pad(series[..., :-1], ((0, 0), (0, 0), (1, 0)))
    series -= before * (series[1] * before[1]).sum() / ((before[1] ** 2).sum() + 1e-9)
    series /= series[1].std(axis=0) + 1e-9  # Quiet hours say more.
    series /= np.linalg.norm(series, axis=2, keepdims=True) + 1e-9
    matches: Floats = (series[0] * series[1]).sum(axis=1)
    return matches
