"""The cluster study's bracket on every real profile, and the speed of the lab."""

import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from lab_data import SETS, home_weeks, open_set, weeks
from scipy.stats import binom
from sklearn.cluster import KMeans

from hushgrid_lab.planner.fleet import Fleet, accuracy
from hushgrid_lab.segments import Profiles, read_profiles, study_clusters, write_study
from hushgrid_meter.sources.synthetic import SyntheticHomes
from hushgrid_operator.clustering import segment
from hushgrid_operator.clustering.kmeans import unit_length
from hushgrid_protocol.mechanism import Noise


def timed(name: str, work: Callable[[], object]) -> object:
    start = time.perf_counter()
    result = work()
    print(f"{name}: {time.perf_counter() - start:.2f} s")
    return result


def check_bracket(name: str, profiles: Profiles) -> None:
    study = study_clusters(profiles, k=15)
    stays = (study.trials.stay[:8] * 100).round()
    lower, upper = (study.bracket.lower - 1e-4).clip(0), (study.bracket.upper + 1e-4).clip(max=1)
    chance = np.minimum(binom.cdf(stays, 100, lower), binom.sf(stays - 1, 100, upper))
    outside = (chance < 0.005 / chance.size).sum()
    print(f"{name}: {outside} of {chance.size:,} counts are outside the bracket (1% overall)")
    for row in study.stability[::7]:
        print(f"  λ = {row.scale_wh:g}: {row.lower:.3f} / {row.monte_carlo:.3f} / {row.upper:.3f}")
    print(
        "  minutes, k, CDI:", *(f"{g.minutes:g}, {g.k}, {g.cdi:.2f};" for g in study.granularities)
    )
    peak_wh = study.theorem.peak_wh
    print(f"  Theorem 2: 10^{study.theorem.log10(peak_wh):.1f} at λ = {peak_wh:.0f}")
    print("  three points:", np.round(study.three_points, 3).tolist())


def compare_with_synthetic() -> None:
    """How much more error a fleet's size and mean use predict than its readings do."""
    swiss, ratios = open_set("Swiss"), []
    london = home_weeks(weeks("London", open_set("London"), 0, 25), 0)
    for block in (weeks("Swiss", swiss, 0, 1), weeks("Swiss", swiss, 6, 1), london):
        real = Fleet(len(block.present), block)
        like = Fleet.like(real.meters, real.mean_w, interval_s=block.step_s)
        for sigma_s, epsilon in itertools.product((1800, 14_400), (0.3, 0.6, 2)):
            noise = Noise(epsilon=epsilon)
            errors = [accuracy(fleet.sums(40, sigma_s), noise, 0).error for fleet in (like, real)]
            ratios.append(errors[0] / errors[1] - 1)
    print(f"From size and mean use alone: {min(ratios):+.0%} to {max(ratios):+.0%}")


def main(out: Path) -> None:
    days = {name: read_profiles(open_set(name), zone) for name, (_, zone, _) in SETS.items()}
    for name, profiles in days.items():
        check_bracket(name, profiles)
    compare_with_synthetic()

    wang = Profiles.of(np.random.default_rng(0).permutation(days["Swiss"].wh)[:2048])
    timed("Wang's experiment, written out", lambda: write_study(study_clusters(wang, k=15), out))

    many = read_profiles(SyntheticHomes(25_000, 4)).wh
    shapes = unit_length(many)
    ours = timed("100,000 synthetic profiles, k = 15", lambda: segment(many, k=15)).centres
    fits = {"hushgrid": ours}
    for starts in (1, 8):
        peer = KMeans(15, n_init=starts, random_state=0)
        timed(f"  scikit-learn, {starts} starts", lambda peer=peer: peer.fit(shapes.astype("f4")))
        fits[f"{starts} starts"] = unit_length(peer.cluster_centers_)
    print(
        "  error:", {n: f"{2 - 2 * (shapes @ c.T).max(axis=1).mean():.4f}" for n, c in fits.items()}
    )

    swiss = [str(SETS["Swiss"][0]), "--timezone", SETS["Swiss"][1]]
    commands = {
        "cluster, Swiss": ["cluster", *swiss],
        "cluster, 100,000 synthetic days": [
            "cluster",
            "--meters",
            "25000",
            "--days",
            "4",
            "-k",
            "15",
        ],
        "plan, Swiss": ["plan", *swiss],
        "plan, Swiss, infeasible": ["plan", *swiss, "--max-error", "0.0001"],
        "plan, a million homes": ["plan", "--meters", "1000000", "--mean-w", "400"],
    }
    for name, arguments in commands.items():
        command = [sys.executable, "-m", "hushgrid", *arguments, "--out", out]
        timed(name, lambda c=command: subprocess.run(c, check=True, capture_output=True))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
