import functools

import phe
import pytest

from hushgrid_protocol.paillier import generate_keypair


class Keys:
    """A key pair, with the same one as phe holds it."""

    def __init__(self, bits):
        self.public, self.private = generate_keypair(bits)
        self.n = self.public.n
        self.phe_public = phe.PaillierPublicKey(self.n)
        self.phe_private = phe.PaillierPrivateKey(self.phe_public, self.private.p, self.private.q)

    def wire(self, integers):
        return b"".join(int(c).to_bytes(self.public.ciphertext_bytes) for c in integers)

    def batch(self, integers):
        return self.public.ciphertexts_from_bytes(self.wire(integers))

    def integers(self, batch):
        data, width = batch.to_bytes(), self.public.bits // 4
        return [int.from_bytes(data[i : i + width]) for i in range(0, len(data), width)]

    def centred(self, value):
        return (value + self.n // 2) % self.n - self.n // 2


keys_of = functools.cache(Keys)


@pytest.fixture(params=[2048, 3072, 4096], scope="session")
def keys(request):
    return keys_of(request.param)


@pytest.fixture(scope="session")
def small():
    return keys_of(2048)
