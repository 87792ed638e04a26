"""More homes to learn from, made out of a few, so that a model cannot lean on one make."""

from dataclasses import replace

import numpy as np

from hushgrid_lab.audit.data import Ints, Stretches, Watts

_GAINS = 0.6, 1.4
_SYNTHETIC_GAINS = 0.8, 2.0  # The paper's ratings are American, and low for 230 V appliances.
_CONTRASTS = 0.55, 1.15
_SYNTHETIC_SHARE = 0.3


def _other_make(power_w: Watts, gains: tuple[float, float], rng: np.random.Generator) -> Watts:
    """Change each row's rating, the tempo of its programmes, and the level of its quiet phases."""
    rows, minutes = power_w.shape
    turn = np.arange(minutes) / 70 + rng.uniform(0, 2 * np.pi, (rows, 1))
    warped = (np.arange(minutes) + 28 * np.sin(turn)).astype(np.int64) % minutes
    power_w = np.take_along_axis(np.fmax(power_w, 0), warped, axis=1)
    peak_w = power_w.max(axis=1, keepdims=True) + 1
    share = power_w / peak_w
    contrast = rng.uniform(*_CONTRASTS, (rows, 1)).astype(np.float32)
    # Standby draw is left alone, or it would cross the threshold for "on".
    share = np.where(power_w > 25, share**contrast, share * (power_w > 10))
    gain = gains[0] * (gains[1] / gains[0]) ** rng.random((rows, 1))
    other_w: Watts = (share * peak_w * gain).astype(np.float32)
    return other_w


def _refitted(rows: Stretches, new_w: Watts) -> Stretches:
    """Swap the rows' known appliances for others."""
    new_w = np.where(np.isnan(rows.appliances_w), np.nan, new_w)
    mains_w = rows.mains_w + np.nansum(new_w - rows.appliances_w, axis=2)
    return replace(rows, mains_w=mains_w, appliances_w=new_w)


def restyled(made: Stretches, rng: np.random.Generator) -> Stretches:
    """Give synthetic homes a wider range of makes."""
    columns = np.moveaxis(made.appliances_w, 2, 0)
    return _refitted(made, np.stack([_other_make(w, _SYNTHETIC_GAINS, rng) for w in columns], 2))


def remixed(real: Stretches, made: Stretches, count: int, rng: np.random.Generator) -> Stretches:
    """Fit real homes with each other's appliances and synthetic ones, on the synthetic dates."""

    def draw(rows: Ints) -> Ints:
        """Give each home the same chance, however long its recording."""
        chance = 1 / np.bincount(real.unit[rows])[real.unit[rows]]
        return rng.choice(rows, count, p=chance / chance.sum())

    new_w = np.zeros((count, *real.appliances_w.shape[1:]), np.float32)
    for column in range(new_w.shape[2]):
        from_real, from_made = (
            np.flatnonzero((rows.appliances_w[..., column] > 25).any(axis=1))
            for rows in (real, made)
        )
        if len(from_real):
            new_w[..., column] = _other_make(
                real.appliances_w[draw(from_real), :, column], _GAINS, rng
            )
        if len(from_made):
            share = int(count * _SYNTHETIC_SHARE)
            power_w = made.appliances_w[rng.choice(from_made, share), :, column]
            new_w[rng.permutation(count)[:share], :, column] = _other_make(
                power_w, _SYNTHETIC_GAINS, rng
            )
    dates = made[rng.integers(len(made), size=count)]
    homes = replace(real[draw(np.arange(len(real)))], day=dates.day, street=dates.street)
    return _refitted(homes, new_w)
