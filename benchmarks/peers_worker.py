"""One library's side of peers.py. Runs in that library's environment, which may be Python 3.8.

Each line of input is a JSON list of values to prepare, or the name of an operation to time.
Other libraries keep their ciphertexts as objects; only hushgrid pays for bytes in and out.
"""

import functools
import json
import sys
import time


def hushgrid(bits):
    from hushgrid import bench

    private = bench.generate_keypair(bits)[1]
    return lambda values: bench.paillier_work(private, values)


def hushgrid_noise(bits):
    from hushgrid import bench

    return lambda values: bench.noise_work(len(values))


def phe(bits):
    from hushgrid import bench

    return functools.partial(bench.phe_work, bench.generate_keypair(bits)[1])


def opendp(bits):
    import opendp.prelude as dp

    from hushgrid.bench import NOISE_SCALE_WH

    dp.enable_features("contrib")
    integers = dp.vector_domain(dp.atom_domain(T="i64"))
    laplace = dp.m.make_laplace(integers, dp.l1_distance(T="i64"), float(NOISE_SCALE_WH))
    gaussian = dp.m.make_gaussian(integers, dp.l2_distance(T="i64"), float(NOISE_SCALE_WH))

    def prepare(values):
        import numpy as np

        array = np.array(values, np.int64)
        return {"laplace": lambda: laplace(array), "gaussian": lambda: gaussian(array)}

    return prepare


def heu(bits):
    import heu

    kit = heu.numpy.setup(heu.phe.SchemaType.ZPaillier, bits)
    encryptor, evaluator, decryptor = kit.encryptor(), kit.evaluator(), kit.decryptor()

    def prepare(values):
        plain = kit.array(values)
        batch = encryptor.encrypt(plain)
        assert int(decryptor.decrypt(evaluator.sum(batch))) == sum(values)
        return {
            "encrypt": lambda: encryptor.encrypt(plain),
            "sum": lambda: evaluator.sum(batch),
            "decrypt": lambda: decryptor.decrypt(batch),
        }

    return prepare


def pypaillier(bits):
    import paillier

    public, private = paillier.generate_keypair(bits)

    def prepare(values):
        batch = [bytes(blob) for blob in paillier.encrypt_integers(public, values)]
        assert paillier.decrypt(private, paillier.add_many(public, batch)) == sum(values)
        return {
            "encrypt": lambda: paillier.encrypt_integers(public, values),
            "sum": lambda: paillier.add_many(public, batch),
            "decrypt": lambda: paillier.decrypt_many(private, batch),
        }

    return prepare


def ipcl(bits):
    from ipcl_python import PaillierKeypair

    public, private = PaillierKeypair.generate_keypair(bits, True)

    def prepare(values):
        batch = public.encrypt(values)
        assert private.decrypt(batch + batch) == (
            [2 * value for value in values] if values[1:] else 2 * values[0]
        )
        return {
            "encrypt": lambda: public.encrypt(values),
            "sum": lambda: batch + batch,  # As many additions as a sum; its own sum() does more.
            "decrypt": lambda: private.decrypt(batch),
        }

    return prepare


def main():
    prepare, work = globals()[sys.argv[1]](int(sys.argv[2])), {}
    for request in map(json.loads, sys.stdin):
        if isinstance(request, list):
            work = prepare(request)
            answer = list(work)
        else:
            start = time.process_time()
            work[request]()
            answer = time.process_time() - start
        print("answer", json.dumps(answer), flush=True)


if __name__ == "__main__":
    main()
