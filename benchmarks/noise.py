"""Time the samplers beside OpenDP's, and the channels that use them: python benchmarks/noise.py"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import opendp.prelude as dp

from hushgrid_meter.noise import discrete_gaussian, discrete_laplace, laplace_share
from hushgrid_meter.profiles import Profiles
from hushgrid_meter.readings import Block
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.settings import Settings

SCALE = 125
MONDAY_S = 4 * 86_400


def cpu_s(call: Callable[[], object]) -> float:
    """Return the CPU time of one call: the best of three rounds of at least 0.1 s."""
    call()
    rounds = []
    for _ in range(3):
        calls, start = 0, time.process_time()
        while (elapsed := time.process_time() - start) < 0.1:
            for _ in range(calls or 1):  # Doubling keeps the clock's own cost out of short calls.
                call()
            calls += calls or 1
        rounds.append(elapsed / calls)
    return min(rounds)


def samplers() -> None:
    dp.enable_features("contrib")
    one, number = dp.atom_domain(T="i32"), dp.absolute_distance(T="i32")
    print("| Sampler | Batch | hushgrid, ns a draw | OpenDP, ns a draw | Ratio |")
    for ours, make, metric in (
        (discrete_laplace, dp.m.make_laplace, dp.l1_distance(T="i32")),
        (discrete_gaussian, dp.m.make_gaussian, dp.l2_distance(T="i32")),
    ):
        # OpenDP's measurements are built outside the timing, and given their quickest input.
        scalar, vector = make(one, number, SCALE), make(dp.vector_domain(one), metric, SCALE)
        for size in (1, 8, 1_000, 100_000):
            inputs = [0] * size, np.zeros(size, np.int32)
            calls = [partial(vector, zeros) for zeros in inputs]
            theirs = min(map(cpu_s, calls + [partial(scalar, 0)] * (size == 1))) / size * 1e9
            mine = cpu_s(partial(ours, SCALE, size)) / size * 1e9
            figures = f"{mine:,.0f} | {theirs:,.0f} | {theirs / mine:.0f}×"
            print(f"| {ours.__name__} | {size:,} | {figures} |")
    print(f"\nA Laplace share: {cpu_s(partial(laplace_share, SCALE, 40, 10_000)) * 1e5:.0f} ns")


def week_of_profiles(meters: int) -> None:
    profiles = Profiles(Settings(), [Noise()] * meters, "profile")
    energy_wh = np.full((meters, 24), 100)
    arrays = energy_wh, 0 * energy_wh, energy_wh > 0
    start = time.process_time()
    shared = sum(
        len(profiles.add(Block(start_s, 900, *arrays)).profiles)
        for start_s in range(MONDAY_S, MONDAY_S + 7 * 86_400, 24 * 900)
    )
    print(f"A week into {shared:,} profiles: {time.process_time() - start:.3f} s")


if __name__ == "__main__":
    samplers()
    for count in (1, 10_000, 100_000):
        week_of_profiles(count)
