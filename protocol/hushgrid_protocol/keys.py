"""Each party's keys. One stored seed yields its X25519 and Ed25519 keys."""

import hashlib
import secrets
from functools import cached_property, lru_cache
from typing import Annotated, Literal, Self

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from pydantic import Field

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.paillier import PrivateKey, PublicKey
from hushgrid_protocol.storage import Document

KEY_BYTES = 32
Key = Annotated[bytes, Field(min_length=KEY_BYTES, max_length=KEY_BYTES)]


def _derive(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), KEY_BYTES, salt=None, info=b"hushgrid/1/" + purpose).derive(secret)


def _to_bytes(number: int) -> bytes:
    return number.to_bytes((number.bit_length() + 7) // 8)


@lru_cache(maxsize=4)
def _public_key(n: bytes, hs: bytes) -> PublicKey:
    """Epochs that share a key share its object, and so its encryption table."""
    return PublicKey(int.from_bytes(n), int.from_bytes(hs))


class PublicIdentity(Document):
    exchange: Key
    verify: Key


class Identity(Document):
    seed: Key = Field(repr=False)

    @classmethod
    def generate(cls) -> Self:
        return cls(seed=secrets.token_bytes(KEY_BYTES))

    def simulated_meter(self, number: int) -> "Identity":
        """Return the identity of one of a fleet's meters."""
        return Identity(seed=_derive(self.seed, b"meter/%d" % number))

    @cached_property
    def _exchange_key(self) -> X25519PrivateKey:
        return X25519PrivateKey.from_private_bytes(_derive(self.seed, b"exchange"))

    @cached_property
    def signing_key(self) -> Ed25519PrivateKey:
        return Ed25519PrivateKey.from_private_bytes(_derive(self.seed, b"sign"))

    @property
    def exchange(self) -> bytes:
        return self._exchange_key.public_key().public_bytes_raw()

    @property
    def public(self) -> PublicIdentity:
        verify = self.signing_key.public_key().public_bytes_raw()
        return PublicIdentity(exchange=self.exchange, verify=verify)

    def shared_key(self, peer: bytes, purpose: Literal["seal", "report"]) -> bytes:
        """Return the key shared with a peer: `seal` for the aggregator, `report` the operator."""
        try:
            secret = self._exchange_key.exchange(X25519PublicKey.from_public_bytes(peer))
        except ValueError:
            raise InputError(f"{peer.hex()} is not a usable public key") from None
        return _derive(secret, purpose.encode())


class PaillierPublic(Document):
    n: Annotated[bytes, Field(max_length=512)]
    hs: Annotated[bytes, Field(max_length=1024)]

    @classmethod
    def of(cls, key: PublicKey) -> Self:
        return cls(n=_to_bytes(key.n), hs=_to_bytes(key.hs))

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.n).hexdigest()[:16]

    def key(self) -> PublicKey:
        return _public_key(self.n, self.hs)


class PaillierSecret(Document):
    public: PaillierPublic
    p: bytes = Field(repr=False)
    q: bytes = Field(repr=False)

    @classmethod
    def of(cls, key: PrivateKey) -> Self:
        return cls(public=PaillierPublic.of(key.public), p=_to_bytes(key.p), q=_to_bytes(key.q))

    def key(self) -> PrivateKey:
        return PrivateKey(self.public.key(), int.from_bytes(self.p), int.from_bytes(self.q))


class OperatorPublic(Document):
    """What the operator hands to the aggregator's side."""

    identity: PublicIdentity
    paillier: PaillierPublic
