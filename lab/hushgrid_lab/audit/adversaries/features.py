"""Descriptions of the release around a window, for the models that do not learn their own."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import maximum_filter1d, minimum_filter1d, uniform_filter1d

from hushgrid_lab.audit.adversaries.interface import Seen, Windows
from hushgrid_lab.audit.data import Watts
from hushgrid_protocol.jit import kernel

_BANDS_W = (25.0, 250.0, 1750.0, 2800.0)  # Where each band of pulse heights starts.
_SMALLEST_STEP_W = 8
_MOST_EDGES_IN_A_PULSE = 48


def usual_w(seen: Seen) -> Watts:
    """Return the mean release at each time of day, smoothed over about half an hour."""
    mean_w: Watts = uniform_filter1d(seen.power_w.mean(axis=0), 30 // seen.sigma_minutes | 1)
    return mean_w


def excess_w(seen: Seen) -> Watts:
    """Return the power above the lowest level nearby, which hides the standing load."""
    floor_w: Watts = minimum_filter1d(seen.power_w, max(180 // seen.sigma_minutes, 8) | 1)
    return seen.power_w - floor_w


def _at(values: Watts, windows: Windows, offset: int) -> Watts:
    return values[windows[0], np.clip(windows[1] + offset, 0, values.shape[1] - 1)]


def programme(seen: Seen, windows: Windows) -> Iterator[Watts]:
    """Yield the sustained load, the bursts and the jitter over the hour before and after."""
    excess = excess_w(seen)
    sustained_w = maximum_filter1d(minimum_filter1d(excess, 7), 7)
    level_w, highest_w = sustained_w[windows], maximum_filter1d(sustained_w, 21)
    lowest_w = minimum_filter1d(excess, 21)
    jitter = uniform_filter1d(np.minimum(np.abs(np.diff(excess, prepend=np.float32(0))), 60), 9)
    bursts_w = uniform_filter1d(excess - sustained_w, 41)
    yield from (excess[windows], level_w, jitter[windows])
    yield uniform_filter1d(sustained_w, 121)[windows]
    for side in (-1, 1):
        yield from (_at(highest_w, windows, side * offset) for offset in (11, 30, 50))
        yield from (_at(lowest_w, windows, side * offset) for offset in (15, 40))
        yield _at(jitter, windows, side * 25)
        yield _at(bursts_w, windows, side * 20)


def surroundings(seen: Seen, usual: Watts, windows: Windows) -> Iterator[Watts]:
    """Yield levels, steps and extremes at several distances before and after each window."""
    power_w, rows = seen.power_w, windows[0]
    here_w = power_w[windows]

    yield here_w
    for offset in (-3, -2, -1, 1, 2, 3):
        yield here_w - _at(power_w, windows, offset)
    unusual_w = power_w - usual
    yield unusual_w[windows]
    for reach in (2, 7, 22, 70):
        lowest_w = minimum_filter1d(power_w, 2 * reach + 1)
        yield here_w - _at(lowest_w, windows, -reach)
        yield here_w - _at(lowest_w, windows, reach)
        mean_w = uniform_filter1d(unusual_w, 2 * reach + 1)
        yield mean_w[windows]
        yield unusual_w[windows] - mean_w[windows]
        if reach < 20:
            yield maximum_filter1d(power_w, 2 * reach + 1)[windows] - lowest_w[windows]
            yield mean_w[windows] - unusual_w.mean(axis=1)[rows]
    yield unusual_w.mean(axis=1)[rows]


def pulses(seen: Seen, windows: Windows) -> Watts:
    """Describe the pulse of each band of heights that covers each window, or give zeros.

    A pulse is a rise and a later fall of about the same size, as in Hart's load monitor.
    """
    rows, columns = windows
    described = np.zeros((len(rows), len(_BANDS_W), 8), np.float32)
    order = np.argsort(rows, kind="stable")
    for row, picks in zip(
        np.unique(rows), np.split(order, np.flatnonzero(np.diff(rows[order])) + 1), strict=True
    ):
        described[picks] = _describe(_pair(seen.power_w[row]), columns[picks], seen.power_w[row])
    return described.reshape(len(rows), -1)


@kernel
def _pair(power_w: Watts) -> NDArray[np.float64]:
    """Return each pulse's first window, the window after its last, and its height, by start."""
    edges = np.zeros((len(power_w), 3))  # First window, last window and step.
    count = 0
    for t in range(1, len(power_w)):
        step = power_w[t] - power_w[t - 1]
        if abs(step) < _SMALLEST_STEP_W:
            continue
        # Switching within a window spreads one step over two.
        if count and edges[count - 1, 0] == t - 1 and edges[count - 1, 2] * step > 0:
            edges[count - 1, 1] = t
            edges[count - 1, 2] += step
        else:
            edges[count, 0], edges[count, 1], edges[count, 2] = t, t, step
            count += 1
    partner = np.zeros(count, np.int64)
    for tolerance in (0.08, 0.25):
        for apart in range(1, _MOST_EDGES_IN_A_PULSE):
            for i in range(count - apart):
                rise, fall = edges[i, 2], -edges[i + apart, 2]
                free = partner[i] == 0 and partner[i + apart] == 0
                if free and abs(rise - fall) < tolerance * rise:
                    partner[i], partner[i + apart] = i + apart, -1
    found = np.zeros((count, 3))
    pairs = 0
    for i in range(count):
        if partner[i] > 0:
            found[pairs, 0], found[pairs, 1] = edges[i, 0], edges[partner[i], 1]
            found[pairs, 2] = (edges[i, 2] - edges[partner[i], 2]) / 2
            pairs += 1
    return found[:pairs]


@kernel
def _describe(found: NDArray[np.float64], columns: NDArray[np.int64], power_w: Watts) -> Watts:
    """Give height, length, the gaps to and lengths of like pulses, and how many are near."""
    cover = np.full((len(power_w), len(_BANDS_W)), -1)
    for i in range(len(found)):
        band = -1
        for start_w in _BANDS_W:
            band += found[i, 2] >= start_w
        if band >= 0:
            for t in range(int(found[i, 0]), int(found[i, 1])):
                cover[t, band] = i
    traits = np.zeros((len(found), 8), np.float32)
    for i in range(len(found)):
        start, end, height = found[i, 0], found[i, 1], found[i, 2]
        traits[i, 0], traits[i, 1], traits[i, 2], traits[i, 4] = height, end - start, 999, 999
        for j in range(max(i - 40, 0), min(i + 41, len(found))):
            if j != i and abs(found[j, 2] - height) < 0.1 * height:
                gap, slot = (start - found[j, 1], 2) if j < i else (found[j, 0] - end, 4)
                if gap < traits[i, slot]:
                    traits[i, slot], traits[i, slot + 1] = gap, found[j, 1] - found[j, 0]
                traits[i, 6] += gap < 25
                traits[i, 7] += gap < 180
    described = np.zeros((len(columns), len(_BANDS_W), 8), np.float32)
    for k in range(len(columns)):
        for band in range(len(_BANDS_W)):
            if cover[columns[k], band] >= 0:
                for trait in range(8):
                    described[k, band, trait] = traits[cover[columns[k], band], trait]
    return described
