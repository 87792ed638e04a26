"""The paper's k-nearest-neighbours adversary."""

import numpy as np
from scipy.ndimage import uniform_filter1d
from sklearn.neighbors import NearestNeighbors

from hushgrid_lab.audit.adversaries.features import excess_w, usual_w
from hushgrid_lab.audit.adversaries.interface import Examples, Guess, Guesser, Seen, Windows
from hushgrid_lab.audit.data import Watts

_REMEMBERED = 30_000
_NEIGHBOURS = 40
_BATCH = 8192


def train(examples: Examples, check: Examples, rng: np.random.Generator) -> Guesser:
    """Remember windows, favouring those with a rare appliance on, and weight them back."""
    usual = usual_w(examples.seen)
    spread_w = float((examples.seen.power_w - usual).std()) + 1

    def describe(seen: Seen, windows: Windows) -> Watts:
        level = np.arcsinh(excess_w(seen) / np.float32(spread_w / 20))
        excess = excess_w(seen) / np.float32(spread_w)
        steps = np.abs(np.diff(excess, prepend=0))
        columns = [
            level,
            2 * excess,
            uniform_filter1d(excess, 9),
            uniform_filter1d(excess, 31),
            4 * uniform_filter1d(steps, 21),
        ]
        clock = seen.clock(windows)[:, :4] * (0.5 if seen.sigma_minutes < 10 else 2)
        return np.column_stack([clock, *(column[windows] for column in columns)])

    known = np.isfinite(examples.power_w)
    favour = examples.on @ (1 / (np.einsum("rwa->a", examples.on, dtype=np.float32) + 1))
    favour += 4 * np.einsum("rwa->rw", known) / np.float32(favour.size)
    chance = np.minimum(favour * (_REMEMBERED / favour.sum()), 1)
    rows, columns = np.nonzero(rng.random(chance.shape, np.float32) < chance)
    kept = rows, columns
    index = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(rows)), algorithm="kd_tree")
    index.fit(describe(examples.seen, kept))
    votes = np.stack([known[kept], examples.on[kept], np.nan_to_num(examples.power_w[kept])], 1)
    votes /= chance[kept][:, None, None]

    def guess(seen: Seen, windows: Windows) -> Guess:
        described = describe(seen, windows)
        batches = np.split(described, range(_BATCH, len(described), _BATCH))
        near = (index.kneighbors(batch, return_distance=False) for batch in batches)
        weight, on, power_w = np.concatenate([votes[n].sum(axis=1) for n in near]).swapaxes(0, 1)
        return Guess(on / (weight + 1), power_w / (weight + 1))

    return guess
