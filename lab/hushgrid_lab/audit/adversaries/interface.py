"""What an adversary is given, and what it must answer."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushgrid_lab.audit.data import DAY_MINUTES, Ints, Watts

Windows = tuple[Ints, Ints]
"""Rows and columns, as for indexing `Seen.power_w`."""


@dataclass(frozen=True)
class Seen:
    """Released mean power, a row for each stretch and a column for each window, with no gaps.

    Each row starts at local midnight on its `day`, counted from 1970.
    """

    power_w: Watts
    day: Ints
    sigma_minutes: int

    def clock(self, windows: Windows) -> Watts:
        """Return the hour's sine and cosine, the season's, and whether it is a weekend."""
        days = self.day[windows[0]] + (windows[1] + 0.5) * self.sigma_minutes / DAY_MINUTES
        hour, season = 2 * np.pi * (days % 1), 2 * np.pi * (days / 365.2425 % 1)
        turns = [
            wave(angle.astype(np.float32)) for angle in (hour, season) for wave in (np.sin, np.cos)
        ]
        return np.stack([*turns, (days + 3) % 7 >= 5], axis=-1, dtype=np.float32)


@dataclass(frozen=True)
class Examples:
    """Releases with the target home's truth, in arrays of rows × windows × appliances.

    `power_w` is the window's mean, or NaN where it is not known. `on` says whether the appliance
    was on in any minute of the window.
    """

    seen: Seen
    power_w: Watts
    on: NDArray[np.bool_]


class Guess(NamedTuple):
    """Arrays of windows × appliances. The audit chooses the score above which a guess is "on"."""

    score: Watts
    power_w: Watts


Guesser = Callable[[Seen, Windows], Guess]

Adversary = Callable[[Examples, Examples, np.random.Generator], Guesser]
"""Learns from the first examples. It may use the second to decide when to stop."""


def sample(wanted: NDArray[np.bool_], most: int, rng: np.random.Generator) -> Windows:
    """Pick each wanted window with the same chance, about `most` of them at the most."""
    flat = np.flatnonzero(wanted)
    if len(flat) > most:
        flat = np.sort(flat[rng.choice(len(flat), most, replace=False, shuffle=False)])
    rows, columns = np.divmod(flat, wanted.shape[1])
    return rows, columns
