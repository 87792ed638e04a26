"""One epoch's α × σ windows, and the rules for releasing them.

A window is closed once. It is released when it is full, or `grace` after α meters have delivered
all of it. If they have not by `max_lateness` after its end, it is suppressed. Open windows live
in the checkpoint alone, so memory does not grow with them.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hushgrid_aggregator.checkpoint import Checkpoint, Window
from hushgrid_aggregator.intake import Taken
from hushgrid_protocol.bulletins import Release
from hushgrid_protocol.roster import Epoch
from hushgrid_protocol.settings import Settings

_COUNT = np.dtype("<u2")


class Closed(NamedTuple):
    """A group's closed windows: all before index `below`, and `below + i` for each set bit i."""

    below: int = 0
    bits: int = 0

    def holds(self, index: int) -> bool:
        return index < self.below or bool(self.bits >> (index - self.below) & 1)

    def including(self, index: int, expired: int) -> "Closed":
        """Add a window, and forget the detail of those before `expired`, which cannot reopen."""
        below = max(self.below, min(expired, index))
        bits = self.bits >> (below - self.below) | (1 << (index - below) if index >= below else 0)
        run = (~bits & (bits + 1)).bit_length() - 1
        return Closed(below + run, bits >> run)


class Readings(NamedTuple):
    """One entry per reading. `slots` index the windows that a step touches."""

    positions: NDArray[np.int64]
    slots: NDArray[np.int64]
    arrived_us: NDArray[np.int64]


class Windows:
    def __init__(self, epoch: Epoch, settings: Settings, checkpoint: Checkpoint) -> None:
        self._epoch = epoch
        self._terms = epoch.terms
        self._settings = settings
        self._checkpoint = checkpoint
        self._tally = checkpoint.progress.status.tally
        self._per_meter = epoch.terms.sigma_s // settings.interval_s

    @cached_property
    def _closed(self) -> dict[int, Closed]:
        stored = self._checkpoint.closed(self._terms.epoch)
        return {group: Closed(below, int.from_bytes(bits)) for group, below, bits in stored}

    def _index(self, time_s: int) -> int:
        return (time_s - self._terms.start_s) // self._terms.sigma_s

    def add(self, taken: Taken, now_s: int) -> list[Release]:
        """Add a step's readings to their windows, and release those that are now full."""
        runs = np.array(taken.runs).reshape(-1, 4)  # Intervals and positions are exact as floats.
        lengths = runs[:, 2].astype(np.int64)
        run_of = np.repeat(np.arange(len(runs)), lengths)
        within = np.arange(len(run_of)) - (np.cumsum(lengths) - lengths)[run_of]
        positions, firsts = runs[:, :2].astype(np.int64)[run_of].T
        elapsed_s = (firsts + within) * self._settings.interval_s - self._terms.start_s
        keys = elapsed_s // self._terms.sigma_s << 32 | self._epoch.groups[positions]

        wire = b"".join(taken.ciphertexts)
        touched, slots = np.unique(keys, return_inverse=True)
        windows = [self._open(key & 0xFFFF_FFFF, key >> 32, now_s) for key in touched.tolist()]
        is_open = np.array([window is not None for window in windows])
        starts_s = self._terms.start_s + (touched >> 32) * self._terms.sigma_s
        lost = starts_s < (self._checkpoint.progress.resume_s or 0)
        usable = self._terms.key.in_range(wire) & ~lost[slots]
        kept = usable & is_open[slots]
        counted, added = int(usable.sum()), int(kept.sum())
        self._tally.rejected += len(usable) - counted
        self._tally.late += counted - added
        self._tally.pending += added
        if not added:
            return []
        if added < len(kept):
            wire = np.frombuffer(wire, np.uint8).reshape(len(kept), -1)[kept].tobytes()
            used, slots = np.unique(slots[kept], return_inverse=True)
            windows = [windows[slot] for slot in used]
        arrived_us = (runs[:, 3] * 1e6).astype(np.int64)[run_of]
        readings = Readings(positions[kept], slots, arrived_us[kept])
        return self._update([window for window in windows if window], readings, wire, now_s)

    def _open(self, group: int, index: int, now_s: int) -> Window | None:
        """Return the window, stored or new, or None if it is too late for it."""
        terms = self._terms
        start_s = terms.start_s + index * terms.sigma_s
        if stored := self._checkpoint.window(terms.epoch, group, start_s):
            return stored
        deadline_s = start_s + terms.sigma_s + self._settings.max_lateness_s
        if deadline_s <= now_s or self._closed.get(group, Closed()).holds(index):
            return None
        counts = bytes(self._epoch.sizes.item(group) * _COUNT.itemsize)
        return Window(terms.epoch, group, start_s, deadline_s, False, 0, counts, b"")

    def _update(
        self, windows: list[Window], readings: Readings, wire: bytes, now_s: int
    ) -> list[Release]:
        epoch, key, slots = self._epoch, self._terms.key, readings.slots
        groups = np.array([window.group for window in windows])
        sizes = epoch.sizes[groups]
        offsets = np.cumsum(sizes) - sizes
        counts = np.frombuffer(b"".join(window.counts for window in windows), _COUNT)
        cells = (offsets - epoch.firsts[groups])[slots] + readings.positions
        counts = (counts + np.bincount(cells, minlength=len(counts))).astype(_COUNT)
        complete = np.add.reduceat(counts == self._per_meter, offsets, dtype=np.int64)
        received_us = np.zeros(len(windows), np.int64)
        np.maximum.at(received_us, slots, readings.arrived_us)

        carried = [slot for slot, window in enumerate(windows) if window.total]
        addends = key.ciphertexts_from_bytes(wire + b"".join(w.total for w in windows))
        labels = np.concatenate([slots, np.array(carried, np.int64)])
        totals = addends.sum_by(labels, len(windows)).to_bytes()

        full: list[Window] = []
        waiting: list[Window] = []
        packed, width, alpha = counts.tobytes(), key.ciphertext_bytes, self._settings.alpha
        columns = (column.tolist() for column in (offsets, sizes, complete, received_us))
        for slot, (old, at, size, meters, at_us) in enumerate(zip(windows, *columns, strict=True)):
            quorate = meters >= alpha
            starts_grace = quorate and not old.quorate
            new = Window(
                old.epoch,
                old.group,
                old.start_s,
                now_s + self._settings.grace_s if starts_grace else old.deadline_s,
                quorate,
                at_us,
                packed[at * _COUNT.itemsize : (at + size) * _COUNT.itemsize],
                totals[slot * width : (slot + 1) * width],
            )
            (full if quorate and meters == size else waiting).append(new)
        self._checkpoint.save_windows(waiting)
        return self.close(full, now_s)

    def close(self, windows: list[Window], now_s: int) -> list[Release]:
        """Close windows for good. Only those that α meters delivered keep their ciphertext."""
        expired = self._index(now_s - self._settings.max_lateness_s)
        releases, changed = [], {}
        for window in windows:
            counts = np.frombuffer(window.counts, _COUNT)
            complete = counts == self._per_meter
            meters, readings = int(np.count_nonzero(complete)), int(counts.sum())
            self._tally.pending -= readings
            if released := meters >= self._settings.alpha:
                self._tally.released += readings
            else:
                self._tally.suppressed += readings
            delivered = np.packbits(complete, bitorder="little").tobytes()
            total = window.total if released else b""
            releases.append(
                Release(*window[:3], meters, readings, window.received_us, delivered, total)
            )
            closed = self._closed.get(window.group, Closed())
            closed = closed.including(self._index(window.start_s), expired)
            changed[window.group] = self._closed[window.group] = closed
        self._checkpoint.delete_windows(windows)
        self._checkpoint.save_closed(
            (self._terms.epoch, group, below, bits.to_bytes((bits.bit_length() + 7) // 8))
            for group, (below, bits) in changed.items()
        )
        return releases
