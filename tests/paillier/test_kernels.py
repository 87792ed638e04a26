"""The kernels against Python's integers and phe. `test_targets` reruns this for other CPUs."""

import random
import re

import gmpy2
import numba
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hushgrid_protocol.paillier import kernel_name, pairs
from hushgrid_protocol.paillier.lanes import absent, address
from hushgrid_protocol.paillier.montgomery import modulus_limbs, montgomery, to_limbs, to_rows
from hushgrid_protocol.paillier.target import bits_below, size_for

INT64 = st.integers(-(2**63), 2**63 - 1)
SEEDS = st.integers(0, 2**32)
FEW = settings(max_examples=6)


def below(bound, seed, count):
    """Values from 1 to bound − 1, many of them at an edge or with long runs of one bit."""
    rng, bits = random.Random(seed), bound.bit_length() - 1

    def one():
        run = (1 << rng.randint(1, bits)) - 1
        return rng.choice([1, bound - 1, run, bound - run, *[rng.randrange(1, bound)] * 3])

    return [one() for _ in range(count)]


@numba.njit
def run_pairs(product, square, y, plain, quotient, modulus):
    mod, no = address(modulus, 0), absent()
    a, b = address(product, 0), address(y, 0)
    montgomery(address(plain, 0), address(quotient, 0), a, b, no, no, no, no, mod)
    pairs.multiply(a, b, mod)
    pairs.square(address(square, 0), mod)


def lane_value(rows, lane=0):
    return sum(int(limb) << bits_below(row) for row, limb in enumerate(rows[:, lane]))


@pytest.mark.parametrize("bits", [1024, 1536, 2048, 3072, 4096])
@given(seed=SEEDS)
@example(seed=None)
def test_pair_arithmetic_is_exact_and_keeps_its_bounds(bits, seed):
    size = size_for(bits)
    r = 1 << bits_below(size)
    if seed is None:  # Limbs of all ones give the largest column sums.
        m = (1 << bits) - 1
        x0, y0, x1, y1 = 2 * m - 1, 2 * m - 1, r - 1, r - 1
    else:
        m = below(1 << bits, seed, 1)[0] | 1 << bits - 1 | 1
        x0, y0, x1, y1 = below(2 * m, seed + 1, 2) + below(r, seed + 2, 2)
    x, y = to_limbs(x0, size) + to_limbs(x1, size), to_limbs(y0, size) + to_limbs(y1, size)
    product, square, plain, quotient = (to_rows([v]) for v in (x, x, [0] * size, [0] * size))

    run_pairs(product, square, to_rows([y]), plain, quotient, to_rows([modulus_limbs(m, size)]))

    assert lane_value(plain) * r == x0 * y0 + lane_value(quotient) * m
    first, second = x0 * r - x1 * m, y0 * r - y1 * m  # R times what each pair stands for.
    for result, expected in (product, first * second), (square, first * first):
        z0, z1 = lane_value(result[:size], -1), lane_value(result[size:], -1)
        assert z0 < 2 * m
        assert ((z0 * r - z1 * m) * r * r - expected) % (m * m) == 0


def test_products_use_the_vector_unit():
    size = size_for(2048)
    run_pairs(*(to_rows([[0] * 2 * size]) for _ in range(5)), to_rows([modulus_limbs(3, size)]))
    multiply = {
        "avx512-ifma": r"vpmadd52luq\s.*zmm",
        "portable-avx2": r"vpmuludq\s.*ymm",
        "portable-neon": r"umlal2?\s+v\d+\.2d",
        "portable": r"pmuludq|umlal",
    }[kernel_name()]
    [assembly] = run_pairs.inspect_asm().values()
    loops = re.findall(r"^(\.?LBB\w+):\n((?:\t.*\n)+?)\t\S+\t\1\n", assembly, re.MULTILINE)
    assert max(len(re.findall(multiply, body)) for _, body in loops) >= 16


@pytest.mark.parametrize("count", [1, 2, 3, 5, 11])
@settings(max_examples=2)
@given(seed=SEEDS)
def test_encryption_equals_the_formula(keys, count, seed):
    n, hs = keys.n, keys.public.hs
    values = [m - n // 3 for m in below(2 * (n // 3), seed, count)]
    exponents = below(1 << keys.public.bits // 2, seed, count)

    batch = keys.public._encrypt_with(values, exponents)

    assert keys.integers(batch) == [
        (1 + m * n) * gmpy2.powmod(hs, r, n * n) % (n * n)
        for m, r in zip(values, exponents, strict=True)
    ]


@FEW
@given(values=st.lists(INT64, min_size=1, max_size=10))
@example(values=[0, -1500, 5000, 2**53 + 1, -(2**63), 2**63 - 1])
def test_phe_decrypts_our_ciphertexts(keys, values):
    batch = keys.public.encrypt(np.array(values, np.int64))
    assert [keys.centred(keys.phe_private.raw_decrypt(c)) for c in keys.integers(batch)] == values


@settings(max_examples=3)
@given(seed=SEEDS, count=st.integers(1, 5))
def test_we_decrypt_and_sum_phes_ciphertexts(keys, seed, count):
    values = below(keys.n, seed, count)
    batch = keys.batch(keys.phe_public.raw_encrypt(m) for m in values)
    assert keys.private.decrypt(batch) == [keys.centred(m) for m in values]
    assert keys.private.decrypt(batch.sum()) == [keys.centred(sum(values))]


@FEW
@given(seed=SEEDS, count=st.integers(1, 9))
def test_any_unit_decrypts_as_in_phe(keys, seed, count):
    integers = below(keys.n**2, seed, count)
    expected = [keys.centred(keys.phe_private.raw_decrypt(c)) for c in integers]
    assert keys.private.decrypt(keys.batch(integers)) == expected


@settings(max_examples=15)
@given(seed=SEEDS, sizes=st.lists(st.integers(0, 20), min_size=1, max_size=20))
@example(seed=0, sizes=[1100, 0, 1, 128, 129, 257])
@example(seed=0, sizes=[0, 1])
@example(seed=0, sizes=[0])
def test_sums_by_label_equal_products_of_integers(keys, seed, sizes):
    n_square = gmpy2.mpz(keys.n) ** 2
    labels = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    integers = below(int(n_square), seed, len(labels))
    expected = [1] * len(sizes)
    for label, c in zip(labels, integers, strict=True):
        expected[label] = expected[label] * c % n_square

    assert keys.integers(keys.batch(integers).sum_by(labels, len(sizes))) == expected


def test_multiples_of_a_prime_decrypt_to_zero_and_spare_their_neighbours(keys):
    p, q, n = keys.private.p, keys.private.q, keys.n
    [good] = keys.integers(keys.public.encrypt([-7]))
    batch = keys.batch([p, good, good * q % n**2, p * p, n, good, n * p])
    assert keys.private.decrypt(batch) == [0, -7, 0, 0, 0, -7, 0]
    assert keys.integers(keys.batch([p * p, q * q]).sum()) == [0]


def test_a_batch_longer_than_one_pass_over_the_table_round_trips(small):
    values = list(range(-40, 43))
    assert small.private.decrypt(small.public.encrypt(values)) == values
