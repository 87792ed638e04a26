"""Time hushgrid beside the other Paillier libraries and OpenDP, in one run, on one core.

Run benchmarks/peers-install.sh first. The libraries take turns at each operation, in rounds.
The output is a Markdown table of median CPU time, in µs a value.
"""

import argparse
import contextlib
import functools
import json
import os
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from hushgrid.bench import PHE_BATCH, median_seconds, readings
from hushgrid_protocol.paillier import kernel_name

ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "RAYON_NUM_THREADS", "YACL_NUM_THREADS"], "1")
AVX2 = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+bmi2,+fma"}


@dataclass(frozen=True)
class Library:
    worker: str
    environment: str = ""  # A folder made by peers-install.sh, or else this environment.
    max_batch: int = 1000  # Larger batches are timed at this size, and marked.
    max_bits: int = 4096
    settings: dict[str, str] = field(default_factory=dict)


PAILLIER = {
    "hushgrid": Library("hushgrid", max_batch=10**6),
    "hushgrid-avx2": Library("hushgrid", max_batch=10**6, settings=AVX2),
    "heu": Library("heu", "heu"),
    "ipcl": Library("ipcl", "ipcl", max_bits=2048),
    "pypaillier": Library("pypaillier", "pypaillier"),
    "phe": Library("phe", max_batch=PHE_BATCH),
}
NOISE = {
    "hushgrid": Library("hushgrid_noise", max_batch=10**6),
    "hushgrid-avx2": Library("hushgrid_noise", max_batch=10**6, settings=AVX2),
    "opendp": Library("opendp", max_batch=10**6),
}


def start(library: Library, bits: int, folder: Path) -> subprocess.Popen[str]:
    python = folder / library.environment / "bin/python" if library.environment else sys.executable
    if not Path(python).exists():
        sys.exit(f"{python} is missing: run benchmarks/peers-install.sh {folder}")
    return subprocess.Popen(
        [python, Path(__file__).with_name("peers_worker.py"), library.worker, str(bits)],
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True,
        env=os.environ | ONE_THREAD | library.settings,
    )  # fmt: skip


def ask(worker, request):
    print(json.dumps(request), file=worker.stdin, flush=True)
    for line in worker.stdout:  # Some libraries print lines of their own.
        if line.startswith("answer "):
            return json.loads(line.removeprefix("answer "))
    sys.exit(f"the worker for {worker.args[2]} failed")


def compare(title: str, libraries: dict[str, Library], bits: int, options) -> None:
    names = [n for n in options.libraries if n in libraries and bits <= libraries[n].max_bits]
    print(f"\n| {title} | Batch | {' | '.join(names)} |\n|---|{'--:|' * (len(names) + 1)}")
    with contextlib.ExitStack() as stack:
        workers = {n: stack.enter_context(start(libraries[n], bits, options.peers)) for n in names}
        for batch in options.batches:
            counts = {name: min(batch, libraries[name].max_batch) for name in names}
            operations = [ask(workers[name], readings(counts[name])) for name in names]
            for operation in operations[0]:
                us = defaultdict(list)
                for name in names * options.rounds:
                    timed = functools.partial(ask, workers[name], operation)
                    us[name].append(median_seconds(timed, 0.1) / counts[name] * 1e6)
                cells = [
                    f"{float(f'{median(us[name]):.3g}'):,g}{'*' * (counts[name] < batch)}"
                    for name in names
                ]
                print(f"| {operation} | {batch:,} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    known = list(PAILLIER | NOISE)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=Path, default=Path("out/peers"), metavar="FOLDER")
    parser.add_argument("--bits", type=int, nargs="*", default=[2048, 3072])
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 8, 1000])
    parser.add_argument("--libraries", nargs="+", choices=known, default=known)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    print(f"hushgrid's kernel is {kernel_name()}. * marks a time taken on a smaller batch.")
    for bits in options.bits:
        compare(f"{bits} bits", PAILLIER, bits, options)
    if "opendp" in options.libraries:
        compare("Noise", NOISE, 0, options)


if __name__ == "__main__":
    main()
