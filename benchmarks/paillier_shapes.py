"""Time sums by label from wire bytes to wire bytes, and a cold start, at 3072 bits."""

import functools
import resource
import time

import numpy as np

from hushgrid.bench import cpu_seconds, median_seconds
from hushgrid_protocol.paillier import generate_keypair, kernel_name

imported_s = time.process_time()
public, private = generate_keypair()
first_s = cpu_seconds(lambda: public.encrypt([0]))
peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(f"{kernel_name()}: imports {imported_s:.2f} s, first encryption {first_s:.2f} s")
print(f"peak memory so far {peak_mb:.0f} MB")


def sum_by(wire, labels, count):
    return public.ciphertexts_from_bytes(wire).sum_by(labels, count).to_bytes()


rng = np.random.default_rng(0)
pool = public.encrypt(np.ones(256, np.int64))
for sizes in [30] * 10, rng.integers(2, 101, 400), rng.integers(2, 19, 2000), [2] * 10_000:
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    wire = pool[rng.integers(len(pool), size=len(labels))].to_bytes()
    call = functools.partial(sum_by, wire, labels, len(sizes))
    assert private.decrypt(public.ciphertexts_from_bytes(call())[:8]) == list(sizes[:8])
    us = median_seconds(functools.partial(cpu_seconds, call), 0.5) / len(labels) * 1e6
    print(f"{len(labels):,} in {len(sizes):,} labels of {min(sizes)} to {max(sizes)}: {us:.2f} µs")
