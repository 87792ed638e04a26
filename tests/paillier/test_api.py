import math
import pickle
import subprocess
import sys

import gmpy2
import numpy as np
import pytest

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.paillier import PrivateKey, PublicKey, generate_keypair


def test_values_survive_the_wire_and_a_sum(small):
    wire = small.public.encrypt([120, -35, 4000]).to_bytes()
    assert len(wire) == 3 * 2048 // 4
    assert small.private.decrypt(small.public.ciphertexts_from_bytes(wire).sum()) == [4085]


def test_generated_keys_have_the_stated_form(keys):
    p, q, n, hs = keys.private.p, keys.private.q, keys.n, keys.public.hs
    assert (p % 4, q % 4, math.gcd(p - 1, q - 1)) == (3, 3, 2)
    assert keys.phe_private.raw_decrypt(hs) == 0
    assert gmpy2.legendre(hs, p) == gmpy2.legendre(hs, q) == -1
    assert n == p * q


def test_each_encryption_has_a_fresh_exponent_of_half_the_keys_length(keys):
    assert len(set(keys.integers(keys.public.encrypt([5] * 20)))) == 20
    digits = keys.public._encrypter.random_digits(64)  # Each bit misses 0 or 1 once in 2⁶³.
    for combine in np.bitwise_or.reduce, lambda d: np.bitwise_or.reduce(d ^ d[0]):
        seen = sum(int(digit) << 6 * i for i, digit in enumerate(combine(digits)))
        assert seen == (1 << keys.public.bits // 2) - 1


@pytest.mark.parametrize(
    "values",
    [
        [],
        [2**63, -1],
        (np.int64(-3), 4),
        range(3),
        np.array([2**64 - 1, 0], np.uint64),
        np.array([-128, 127], np.int8),
        np.array([-2, 300], ">i4"),
        np.arange(10)[::-3],
        np.array([2**100, -(2**100)]),
    ],
)
def test_every_kind_of_integer_round_trips(small, values):
    assert small.private.decrypt(small.public.encrypt(values)) == [int(v) for v in values]


@pytest.mark.parametrize(
    "values",
    [[1.5], np.array([1.0]), ["1"], 5, np.zeros((2, 2), int), [None], np.ma.masked_equal([1], 1)],
)
def test_anything_but_integers_is_refused(small, values):
    with pytest.raises(InputError, match="flat sequence of integers"):
        small.public.encrypt(values)


def test_the_limit_on_values_is_a_third_of_n(small):
    limit = small.n // 3
    assert small.private.decrypt(small.public.encrypt([limit, -limit])) == [limit, -limit]
    with pytest.raises(InputError, match="too large"):
        small.public.encrypt([0, -limit - 1])


def test_threads_keep_the_order(small):
    values = np.arange(1100) - 550
    batch = small.public.encrypt(values, threads=2)
    assert small.private.decrypt(batch[::11], threads=3) == values[::11].tolist()
    with pytest.raises(InputError, match="threads"):
        small.public.encrypt([1], threads=0)


def test_batches_index_and_add(small):
    batch, decrypt = small.public.encrypt([1, 20, 300, 4000]), small.private.decrypt
    assert decrypt(batch[-1]) == [4000]
    assert decrypt(batch[:2] + batch[2:]) == [301, 4020]
    assert decrypt(batch[np.array([True, False, False, True])]) == [1, 4000]
    assert [decrypt(one) for one in batch[[2, 0]]] == [[300], [1]]
    assert decrypt(batch[:0].sum()) == [0]
    with pytest.raises(InputError, match="batches of 4 and 1"):
        batch + batch[0]


def test_keys_are_compared_by_value_and_never_mixed(small):
    batch = small.public.encrypt([1])
    same = PublicKey(small.n, small.public.hs).ciphertexts_from_bytes(batch.to_bytes())
    assert small.private.decrypt(batch + same) == [2]
    other = generate_keypair(2048)[0].ciphertexts_from_bytes(small.wire([1]))
    with pytest.raises(InputError, match="different keys"):
        batch + other
    with pytest.raises(InputError, match="different key"):
        small.private.decrypt(other)


@pytest.mark.parametrize(
    ("labels", "count"), [([0, 2], 2), ([0, -1], 2), ([0], 1), ([0.0, 1.0], 2), ([0, 0], -1)]
)
def test_bad_labels_are_refused(small, labels, count):
    with pytest.raises(InputError, match="label"):
        small.batch([1, 1]).sum_by(labels, count)


def test_values_outside_the_range_are_found(small):
    top = small.n**2
    wire = small.wire([1, 0, top - 1, top, 256, top + 1, 2**4096 - 1])
    assert small.public.in_range(wire).tolist() == [True, False, True, False, True, False, False]
    with pytest.raises(InputError, match="ciphertext 1 is out of range"):
        small.public.ciphertexts_from_bytes(wire)


@pytest.mark.parametrize(
    "buffer", [b"\1" * 513, np.ones(512, np.int16), np.ones((2, 768), np.uint8)]
)
def test_a_buffer_of_the_wrong_shape_is_refused(small, buffer):
    with pytest.raises(InputError, match="ciphertexts"):
        small.public.ciphertexts_from_bytes(buffer)


@pytest.mark.parametrize("view", [lambda b: b, memoryview, lambda b: np.frombuffer(b, np.uint8)])
def test_a_batch_does_not_change_with_the_buffer_it_came_from(small, view):
    buffer = bytearray(small.public.encrypt([9]).to_bytes())
    batch = small.public.ciphertexts_from_bytes(view(buffer))
    buffer[5] ^= 1
    assert small.private.decrypt(batch) == [9]


def test_weak_and_damaged_keys_are_refused(small):
    n, hs, p, q = small.n, small.public.hs, small.private.p, small.private.q
    for bits, cause in (1024, "too weak"), (2560, "not supported"):
        with pytest.raises(InputError, match=cause):
            generate_keypair(bits)
    for bad in (p, 2), (n - 1, hs), (-n, hs), (n, 0), (n, n * n), (n, n + 1), (n, n - 1), (n, p):
        with pytest.raises(InputError, match="key is"):
            PublicKey(*bad)
    for bad in (p, q + 2), (1, n), (-p, -q):
        with pytest.raises(InputError, match="private key"):
            PrivateKey(small.public, *bad)


def test_a_private_key_prints_no_secret(small):
    text = repr(small.private)
    assert "2048 bits" in text
    assert len(text) < 100


def test_keys_and_batches_travel_to_workers_without_their_tables(small):
    sent = pickle.dumps((small.private, small.public.encrypt([3])))
    private, batch = pickle.loads(sent)
    assert len(sent) < 4096
    assert private.decrypt(batch) == [3]


def test_import_loads_no_kernel_and_warm_up_loads_them_all():
    script = """
import sys
from hushgrid_protocol import paillier
assert "numba" not in sys.modules
paillier.warm_up()
from hushgrid_protocol.paillier import addition, decryption, encryption, table, wire
kernels = [addition._sum_by, decryption._decrypt, encryption._encrypt, table._fill_windows,
           wire.in_range_vartime]
assert [len(kernel.signatures) for kernel in kernels] == [1] * 5
public, private = paillier.generate_keypair(2048)
batch = public.encrypt([2**70] * 9) + public.encrypt(range(18))[::2]
private.decrypt(public.ciphertexts_from_bytes(bytearray(batch.to_bytes())).sum())
assert [len(kernel.signatures) for kernel in kernels] == [1] * 5
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=600)
