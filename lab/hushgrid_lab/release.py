"""The load channel without encryption: what the operator would decrypt, from a seed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from hushgrid_meter.readings import Block
from hushgrid_operator.estimate import Estimate, Floats, estimate_load
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.units import format_duration

Counts = NDArray[np.int64]


@dataclass(frozen=True)
class GroupSums:
    """The noiseless sums [groups, windows] of the readings that are present.

    `meters` counts the homes that have every reading of a window.
    """

    start_s: int
    window_s: int
    interval_s: int
    alpha: int
    sizes: tuple[int, ...]
    true_wh: Counts = field(repr=False)
    readings: Counts = field(repr=False)
    meters: Counts = field(repr=False)

    @property
    def released(self) -> NDArray[np.bool_]:
        return self.meters >= self.alpha

    @property
    def expected(self) -> Counts:
        """The readings in a complete window, as a column."""
        return np.array(self.sizes, np.int64)[:, None] * (self.window_s // self.interval_s)


@dataclass(frozen=True)
class Release:
    """Noisy sums [groups, windows], which are NaN where too few homes were complete."""

    sums: GroupSums
    energy_wh: Floats = field(repr=False)
    noise_sd_wh: Floats = field(repr=False)

    def estimate(self, *, past_only: bool = False) -> Estimate:
        sums = self.sums
        return estimate_load(
            self.energy_wh, self.noise_sd_wh, sums.readings, sums.expected,
            window_s=sums.window_s, interval_s=sums.interval_s, past_only=past_only,
        )  # fmt: skip


def sum_groups(block: Block, sizes: Sequence[int], sigma_s: int, alpha: int) -> GroupSums:
    """Sum runs of consecutive homes over windows of σ, which count from the block's start.

    Homes after the last run are left out.
    """
    if sigma_s <= 0 or sigma_s % block.step_s:
        raise InputError(f"σ must be a multiple of τ = {format_duration(block.step_s)}")
    if not len(sizes) or min(sizes) < 1 or sum(sizes) > len(block.present):
        raise InputError(f"the groups must be formed from the {len(block.present)} homes")
    per_window = sigma_s // block.step_s
    counts = _by_window(block.present[: sum(sizes)].astype(np.int32), per_window)
    net_wh = _by_group(block.import_wh, sizes) - _by_group(block.export_wh, sizes)
    return GroupSums(
        start_s=block.start_s,
        window_s=sigma_s,
        interval_s=block.step_s,
        alpha=alpha,
        sizes=tuple(sizes),
        true_wh=_by_window(net_wh, per_window),
        readings=_by_group(counts, sizes),
        meters=_by_group(counts == per_window, sizes),
    )


def release(
    sums: GroupSums,
    noise: Noise,
    *,
    seed: int = 0,
    noise_wh: Counts | None = None,
    central: bool = False,
) -> Release:
    """Add noise to the sums, and suppress those with fewer than α complete homes.

    Each sum's noise is drawn whole, from the distribution of its readings' total. Given
    `noise_wh`, which is shaped like the block and zero for a missing reading,
    that is added instead. `central` models a trusted curator who adds one draw to each
    sum, which hushgrid itself never does.
    """
    draws = np.full_like(sums.readings, noise.shares(sums.alpha)) if central else sums.readings
    sd_wh = noise.sum_sd_wh(sums.interval_s, sums.alpha, draws)
    rng = np.random.default_rng(seed)
    added: NDArray[Any]
    if noise_wh is not None:
        added = _by_window(_by_group(noise_wh, sums.sizes), sums.window_s // sums.interval_s)
    elif noise.mechanism == "laplace":
        # A sum of discrete Laplace draws, or of their Pólya shares, is a difference of two
        # negative binomials.
        shape = np.maximum(draws, 1) / noise.shares(sums.alpha)
        success = -np.expm1(-1 / float(noise.scale_wh(sums.interval_s)))
        added = rng.negative_binomial(shape, success) - rng.negative_binomial(shape, success)
    else:
        added = np.rint(rng.normal(0, sd_wh))
    return Release(sums, np.where(sums.released, sums.true_wh + added, np.nan), sd_wh)


def _by_group(values: NDArray[Any], sizes: Sequence[int]) -> Counts:
    groups = np.split(values[: sum(sizes)], np.cumsum(sizes[:-1], dtype=int))
    return np.array([group.sum(axis=0, dtype=np.int64) for group in groups])


def _by_window(values: NDArray[Any], per_window: int) -> NDArray[Any]:
    padded = np.pad(values, ((0, 0), (0, -values.shape[1] % per_window)))
    sums: NDArray[Any] = np.einsum("hwi->hw", padded.reshape(len(values), -1, per_window))
    return sums
