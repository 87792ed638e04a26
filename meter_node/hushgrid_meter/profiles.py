"""The profile channel at the meter: a noisy daily shape once a week, or only a cluster's label.

Each reading goes into one slot sum, and each sum is used once and then cleared. Which intervals
were read is not secret, as the aggregator sees it too, so decisions here may depend on it.
"""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from hushgrid_meter.noise import discrete_laplace, exponential_mechanism
from hushgrid_meter.readings import Block, Report
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.periods import period_around
from hushgrid_protocol.profile import (
    LABEL_LOG_ODDS,
    MAX_SLOT_VALUE,
    Centres,
    Share,
    slot_width_s,
    slots_per_day,
    wall_clock_s,
)
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.units import DAY_S

_FORMAT = 1
# Format, rows, slots, bytes of centres, the end of what was added, the end of the labelled week.
_HEADER = struct.Struct("<BIBIqq")
_NEVER_S = -(2**62)

# A score is a sum over 48 slots of energy × weight × centre, which stays below 2**59.
_MAX_SCORED_WH = 2**36
_FULL_WEIGHT = 2**5
_CENTRE_UNIT = 2**12


@dataclass(frozen=True, slots=True)
class Shared:
    profiles: list[Report] = field(default_factory=list)
    labels: list[Report] = field(default_factory=list)


class Profiles:
    """The slot sums of a fleet, one row per meter.

    A row is due at the end of a local week if it has readings in three quarters of its slots.
    Otherwise, and while a label has no centres to choose from, its sums carry on.
    """

    def __init__(self, settings: Settings, noises: Sequence[Noise], share: Share) -> None:
        self._interval_s = settings.interval_s
        self._zone = settings.zone
        self._share = share
        kinds: dict[Noise, int] = {}
        self._kind = np.array([kinds.setdefault(noise, len(kinds)) for noise in noises], np.int64)
        self._scales_wh = [noise.laplace_scale_wh(settings.interval_s) for noise in kinds]
        shape = (len(noises), 0 if share == "none" else slots_per_day(settings.interval_s))
        self._sums_wh = np.zeros(shape, np.int64, order="F")  # Readings arrive a slot at a time.
        self._covered_s = np.zeros(shape, np.int32, order="F")
        self._added_until_s = self._labelled_until_s = _NEVER_S
        self.centres: Centres | None = None

    def adopt(self, centres: Centres) -> None:
        """Label against these centres from now on, unless they are old or do not fit the day."""
        newer = self.centres is None or centres.version > self.centres.version
        if newer and len(centres.shapes[0]) == self._sums_wh.shape[1]:
            self.centres = centres

    def add(self, block: Block) -> Shared:
        """Take the next readings, and share what is due. Intervals already taken are ignored."""
        shared = Shared()
        if self._share == "none":
            return shared
        block = block.between(self._added_until_s, block.end_s)
        while block.present.shape[1]:
            if self._added_until_s != _NEVER_S:
                last_s = self._added_until_s - self._interval_s
                if self._added_until_s < self._week_end_s(last_s) <= block.start_s:
                    self._share_due(shared)  # That week ended in a gap between blocks.
            week_end_s = self._week_end_s(block.start_s)
            self._accumulate(block.between(block.start_s, week_end_s))
            if self._added_until_s >= week_end_s:
                self._share_due(shared)
            block = block.between(week_end_s, block.end_s)
        return shared

    def close(self) -> Shared:
        """Share the unfinished week."""
        shared = Shared()
        if self._added_until_s != _NEVER_S:
            self._share_due(shared)
        return shared

    def _week_end_s(self, time_s: int) -> int:
        return period_around(time_s, "week", self._zone)[1]

    def _accumulate(self, block: Block) -> None:
        slots = wall_clock_s(block.starts_s, self._zone) % DAY_S // slot_width_s(self._interval_s)
        net_wh = block.net_wh
        for slot in np.unique(slots):
            inside = slots == slot
            self._sums_wh[:, slot] += net_wh[:, inside].sum(axis=1)
            self._covered_s[:, slot] += block.present[:, inside].sum(axis=1) * block.step_s
        self._added_until_s = block.end_s

    def _due(self) -> Iterator[tuple[Fraction, NDArray[np.intp]]]:
        """Yield each scale of noise with its rows, and clear those rows once they are used."""
        due = 4 * np.count_nonzero(self._covered_s, axis=1) >= 3 * self._covered_s.shape[1]
        for kind, scale_wh in enumerate(self._scales_wh):
            rows = np.flatnonzero(due & (self._kind == kind))
            yield scale_wh, rows
            self._sums_wh[rows] = self._covered_s[rows] = 0

    def _share_due(self, shared: Shared) -> None:
        stamp_s = self._added_until_s - self._interval_s
        if self._share == "profile":
            for scale_wh, rows in self._due():
                slots = _profiles(self._sums_wh[rows], self._covered_s[rows], scale_wh)
                for row, values in zip(rows.tolist(), slots.tolist(), strict=True):
                    shared.profiles.append(Report(row, stamp_s, tuple(values)))
        elif self.centres and stamp_s >= self._labelled_until_s:
            for scale_wh, rows in self._due():
                labels = _labels(self._sums_wh[rows], self._covered_s[rows], scale_wh, self.centres)
                for row, label in zip(rows.tolist(), labels.tolist(), strict=True):
                    shared.labels.append(Report(row, stamp_s, (self.centres.version, label)))
            self._labelled_until_s = self._week_end_s(stamp_s)

    def to_bytes(self) -> bytes:
        """Return the state, which holds readings without noise and must stay at the meter."""
        centres = self.centres.model_dump_json().encode() if self.centres else b""
        times_s = (self._added_until_s, self._labelled_until_s)
        header = _HEADER.pack(_FORMAT, *self._sums_wh.shape, len(centres), *times_s)
        arrays = (np.asarray(self._sums_wh, "<i8"), np.asarray(self._covered_s, "<i4"))
        return b"".join((header, centres, *(array.tobytes() for array in arrays)))

    def restore(self, data: bytes) -> None:
        """Resume from `to_bytes`, even if rows have been appended since.

        If τ has changed the slots, the stored sums are dropped. They were never shared.
        """
        if data[:1] != bytes([_FORMAT]) or len(data) < _HEADER.size:
            raise InputError("the stored profile is damaged, or from a later release of hushgrid")
        _, rows, slots, centres_size, added_until_s, labelled_until_s = _HEADER.unpack_from(data)
        offset, cells = _HEADER.size + centres_size, rows * slots
        if len(data) != offset + 12 * cells:
            raise InputError("the stored profile is damaged: its length is wrong")
        if rows > len(self._kind):
            raise InputError(f"the stored profiles are for {rows} meters, not {len(self._kind)}")
        if centres_size:
            try:
                self.adopt(Centres.model_validate_json(data[_HEADER.size : offset]))
            except ValueError:
                raise InputError("the stored profile is damaged: its centres are invalid") from None
        self._added_until_s, self._labelled_until_s = added_until_s, labelled_until_s
        if slots == self._sums_wh.shape[1]:
            self._sums_wh.flat[:cells] = np.frombuffer(data, "<i8", cells, offset)
            self._covered_s.flat[:cells] = np.frombuffer(data, "<i4", cells, offset + 8 * cells)


def _profiles(
    sums_wh: NDArray[np.int64], covered_s: NDArray[np.int32], scale_wh: Fraction
) -> NDArray[np.int64]:
    """Noise each sum, then scale it to the row's usual coverage, so that gaps make no dents."""
    if scale_wh:
        sums_wh = sums_wh + discrete_laplace(scale_wh, sums_wh.shape)
    usual_s = np.sort(covered_s)[:, [covered_s.shape[1] // 2]]
    read = covered_s > 0
    even_wh = sums_wh * read * (usual_s / np.maximum(covered_s, 1))
    mean_wh = even_wh.sum(axis=1, keepdims=True) / read.sum(axis=1, keepdims=True)
    slots = np.hstack([usual_s, np.where(read, even_wh, mean_wh).round()])
    return slots.clip(-MAX_SLOT_VALUE, MAX_SLOT_VALUE).astype(np.int64)


def _labels(
    sums_wh: NDArray[np.int64], covered_s: NDArray[np.int32], scale_wh: Fraction, centres: Centres
) -> NDArray[np.int64]:
    """Choose by the dot product with each centre, whose largest marks the nearest shape.

    One Wh more in a slot moves two scores apart by at most `reach`. That is measured on the
    centres as used here, so whatever the operator publishes, it costs what it would in a profile.
    """
    shapes = (np.array(centres.shapes) * _CENTRE_UNIT).round().astype(np.int64)
    reach = _FULL_WEIGHT * max(1, int(np.ptp(shapes, axis=0).max()))
    # Slots that were read for longer are weighted down. Weighting others up would cost privacy.
    seconds = np.where(covered_s > 0, covered_s, np.inf)
    weights = np.ceil(_FULL_WEIGHT * seconds.min(axis=1, keepdims=True) / seconds).astype(np.int64)
    scores = (sums_wh.clip(-_MAX_SCORED_WH, _MAX_SCORED_WH) * weights) @ shapes.T
    if not scale_wh:
        return np.asarray(scores.argmax(axis=1), np.int64)
    return exponential_mechanism(scores, scale_wh * reach, LABEL_LOG_ODDS)
