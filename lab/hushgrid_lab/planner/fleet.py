"""A fleet to plan for, and the error that given settings would have on it."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from hushgrid_lab.release import GroupSums, release, sum_groups
from hushgrid_meter.readings import Block, Source
from hushgrid_meter.sources.synthetic import SyntheticHomes
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.grouping import split_evenly
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.periods import local_date, midnight_s
from hushgrid_protocol.settings import default_interval_s
from hushgrid_protocol.units import (
    DAY_S,
    HOUR_S,
    WEEK_S,
    find_zone,
    format_duration,
    round_up,
)

MAX_METERS = 10**7
MAX_MEAN_W = 10**6
_SAMPLE_HOMES = 2000
_SAMPLE_CELLS = 4_000_000
_TRIAL_WINDOWS = 4000  # Small fleets are tried again with fresh noise, up to about this many.
_MAX_TRIALS = 12


class Accuracy(NamedTuple):
    """Errors are root mean squares over the mean window total."""

    error: float
    """Of the estimate."""
    raw_error: float
    """Of the sums as decrypted."""
    weekly_errors: list[float]
    released_share: float


@dataclass(frozen=True)
class Fleet:
    """`meters` homes like those in `sample`, but using `factor` times as much."""

    meters: int
    sample: Block = field(repr=False)
    factor: float = 1.0
    synthetic: bool = False

    @classmethod
    def of(
        cls,
        source: Source,
        timezone: str = "UTC",
        *,
        meters: int | None = None,
        mean_w: float | None = None,
        interval_s: int | None = None,
    ) -> Self:
        """Model a fleet on readings, with another size or mean net use if those are given.

        Of a large source, the first homes and the latest days are read.
        """
        meters = len(source.meters) if meters is None else meters
        if not 1 <= meters <= MAX_METERS:
            raise InputError(f"--meters must be from 1 to {MAX_METERS:,}")
        if mean_w is not None and not 0 < mean_w <= MAX_MEAN_W:
            raise InputError(f"--mean-w must be above 0 and at most {MAX_MEAN_W:,}")
        step_s = interval_s or default_interval_s(source.step_s)
        if step_s % source.step_s or DAY_S % step_s:
            raise InputError(
                f"τ = {format_duration(step_s)} must divide a day and be a multiple of the data's "
                f"step of {format_duration(source.step_s)}; set --interval"
            )
        sample = _read_sample(source, timezone, min(meters, len(source.meters)), step_s)
        fleet = cls(meters, sample, synthetic=isinstance(source, SyntheticHomes))
        if not sample.present.any() or fleet.mean_w == 0:
            raise InputError("the homes use nothing on average, so no error can be stated")
        return dataclasses.replace(fleet, factor=mean_w / fleet.mean_w) if mean_w else fleet

    @classmethod
    def like(
        cls,
        meters: int,
        mean_w: float | None = None,
        *,
        days: int = 7,
        interval_s: int | None = None,
        seed: int = 0,
    ) -> Self:
        """Model a fleet on the synthetic homes that `simulate` uses.

        Given a mean use, those with solar panels are passed over: scaled up, their exports would
        make the fleet vary far more than a real one.
        """
        count = min(max(meters, 1), _SAMPLE_HOMES)
        homes = SyntheticHomes(count if mean_w is None else 2 * count + 20, days, seed)
        if mean_w is not None:
            homes = homes.subset(np.flatnonzero(~homes.owns("solar"))[:count])
        return cls.of(homes, meters=meters, mean_w=mean_w, interval_s=interval_s)

    @property
    def mean_w(self) -> float:
        hours = int(self.sample.present.sum()) * self.sample.step_s / HOUR_S
        return self.factor * abs(int(self.sample.net_wh.sum())) / hours

    def sums(self, alpha: int, sigma_s: int) -> GroupSums:
        """Return the sums of as many of the fleet's groups as the sample can stand for."""
        sampled = len(self.sample.present)
        groups = len(split_evenly(self.meters, alpha))
        kept = max(1, groups * sampled // self.meters)
        homes = self.meters * kept // groups
        sums = sum_groups(self.sample, split_evenly(min(homes, sampled), alpha), sigma_s, alpha)
        times = max(1, homes / sampled)  # One group, larger than the whole sample.
        return dataclasses.replace(
            sums,
            sizes=tuple(round(size * times) for size in sums.sizes),
            true_wh=np.rint(sums.true_wh * times * self.factor).astype(np.int64),
            readings=np.rint(sums.readings * times).astype(np.int64),
            meters=np.rint(sums.meters * times).astype(np.int64),
        )


def accuracy(sums: GroupSums, noise: Noise, seed: int, *, central: bool = False) -> Accuracy:
    """Release the sums and estimate the load, as the operator would, and compare with the truth.

    The trials measure only the share of the noise that the estimate keeps. The noise's own size is
    known, which takes most of the luck out of the result.
    """
    released = sums.released
    scale = (sums.expected / np.maximum(sums.readings, 1))[released]
    true_wh = sums.true_wh[released] * scale
    if not true_wh.sum():
        return Accuracy(math.inf, math.inf, [], 0.0)
    missed, added = np.zeros(len(true_wh)), 0.0
    for trial in range(min(_MAX_TRIALS, -(-_TRIAL_WINDOWS // len(true_wh)))):
        noisy = release(sums, noise, seed=seed * _MAX_TRIALS + trial, central=central)
        missed += (noisy.estimate().wh[released] - true_wh) ** 2
        added += float(np.mean((noisy.energy_wh[released] * scale - true_wh) ** 2))
    variance = float(np.mean((noisy.noise_sd_wh[released] * scale) ** 2))
    missed = missed * variance / added if added else np.full_like(missed, variance)

    week = np.nonzero(released)[1] * sums.window_s // WEEK_S
    windows, squares, totals = (np.bincount(week, values) for values in (None, missed, true_wh))
    full = (windows >= windows.max() / 2) & (totals != 0)
    mean_wh = abs(float(true_wh.mean()))
    return Accuracy(
        error=math.sqrt(missed.mean()) / mean_wh,
        raw_error=math.sqrt(variance) / mean_wh,
        weekly_errors=(np.sqrt(squares * windows)[full] / np.abs(totals[full])).tolist(),
        released_share=float(sums.readings[released].sum() / sums.readings.sum()),
    )


def _read_sample(source: Source, timezone: str, homes: int, step_s: int) -> Block:
    zone = find_zone(timezone)
    homes = min(homes, _SAMPLE_HOMES, max(1, _SAMPLE_CELLS * step_s // DAY_S))
    starts_s, ends_s = source.spans_s[:homes].T
    first_s, end_s = int(starts_s.min()), int(ends_s.max())
    if end_s - first_s > (longest_s := _SAMPLE_CELLS // homes * step_s):
        first_s = max(first_s, int(np.median(ends_s)) - longest_s)
        end_s = first_s + longest_s
    start_s = midnight_s(local_date(first_s, zone), zone) // step_s * step_s
    end_s = round_up(end_s, step_s)
    chunk_s = max(1, _SAMPLE_CELLS // len(source.meters)) * step_s
    blocks = (
        source.read(at_s, min(at_s + chunk_s, end_s), step_s)
        for at_s in range(start_s, end_s, chunk_s)
    )
    parts = [[a[:homes].copy() for a in (b.import_wh, b.export_wh, b.present)] for b in blocks]
    imported, exported, present = (np.hstack(column) for column in zip(*parts, strict=True))
    return Block(start_s, step_s, imported, exported, present)
