"""How long this machine takes over keys, noise, encryption, sums and decryption."""

import functools
import importlib.util
import operator
import platform
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from hushgrid_meter.noise import discrete_gaussian, discrete_laplace
from hushgrid_protocol.paillier import PrivateKey, generate_keypair, kernel_name, warm_up

Work = dict[str, Callable[[], Any]]

NOISE_SCALE_WH = 125
PHE_BATCH = 8  # phe takes values one at a time, so more of them would only take longer.


def cpu_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def median_seconds(timed: Callable[[], float], budget_s: float) -> float:
    """Repeat until the budget is spent, and at least once.

    The shortest time would mislead: a virtual machine's CPU clock now and then reads far too low.
    """
    deadline, times = time.monotonic() + budget_s, [timed()]
    while time.monotonic() < deadline:
        times.append(timed())
    return statistics.median(times)


def readings(count: int) -> list[int]:
    return [i * 7919 % 3000 - 500 for i in range(count)]


def noise_work(count: int) -> Work:
    return {
        "laplace": lambda: discrete_laplace(NOISE_SCALE_WH, count),
        "gaussian": lambda: discrete_gaussian(NOISE_SCALE_WH, count),
    }


def paillier_work(private: PrivateKey, values: list[int]) -> Work:
    """Each operation as a party does it, from or to the bytes on the wire."""
    public, array = private.public, np.array(values)
    wire = public.encrypt(array).to_bytes()
    if private.decrypt(public.ciphertexts_from_bytes(wire).sum()) != [sum(values)]:
        raise ArithmeticError(f"the {kernel_name()} kernels gave a wrong sum on this machine")
    return {
        "encrypt": lambda: public.encrypt(array).to_bytes(),
        "sum": lambda: public.ciphertexts_from_bytes(wire).sum().to_bytes(),
        "decrypt": lambda: private.decrypt(public.ciphertexts_from_bytes(wire)),
    }


def phe_work(private: PrivateKey, values: list[int]) -> Work:
    import phe

    public = phe.PaillierPublicKey(private.public.n)
    secret = phe.PaillierPrivateKey(public, private.p, private.q)
    numbers = [public.encrypt(value) for value in values]
    return {
        "encrypt": lambda: [public.encrypt(value) for value in values],
        "sum": lambda: functools.reduce(operator.add, numbers, numbers[0]),
        "decrypt": lambda: [secret.decrypt(number) for number in numbers],
    }


def measure(key_bits: int, batch: int, budget_s: float) -> dict[str, Any]:
    """Times are CPU time on one core. Those under `us` are for one value."""

    def each_us(work: Work, count: int) -> dict[str, float]:
        timers = {name: functools.partial(cpu_seconds, call) for name, call in work.items()}
        return {name: median_seconds(t, budget_s) / count * 1e6 for name, t in timers.items()}

    start = time.process_time()
    public, private = generate_keypair(key_bits)
    keygen_s = time.process_time() - start
    load_s = cpu_seconds(warm_up) + sum(map(cpu_seconds, noise_work(1).values()))
    table_s = cpu_seconds(lambda: public.encrypt([]))

    def hushgrid_us(count: int) -> dict[str, float]:
        return each_us(noise_work(count) | paillier_work(private, readings(count)), count)

    has_phe = importlib.util.find_spec("phe") is not None
    return {
        "kernel": kernel_name(),
        "machine": platform.machine(),
        "key_bits": key_bits,
        "batch": batch,
        "seconds": {"load_kernels": load_s, "keygen": keygen_s, "table": table_s},
        "us": {
            "alone": hushgrid_us(1),
            "batch": hushgrid_us(batch),
            "phe": each_us(phe_work(private, readings(PHE_BATCH)), PHE_BATCH) if has_phe else None,
        },
    }
