"""What the parties have agreed: a deployment, and the terms of each of its epochs.

An epoch is a span of time with one roster, one σ, one shard count and one Paillier key. Every
interval belongs to exactly one epoch, so a change can neither lose a reading nor release it twice.
"""

import hashlib
from functools import cached_property
from typing import Annotated

from pydantic import Field

from hushgrid_protocol.keys import Key, PaillierPublic, PublicIdentity
from hushgrid_protocol.packing import COUNT_BITS, SLOT_BITS
from hushgrid_protocol.paillier import PublicKey
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.storage import Document
from hushgrid_protocol.topics import Topics

MAX_SHARDS = 256


class SimulatedClock(Document):
    """A clock that a fleet leads. `speed` is simulated seconds a second; 0 is without limit."""

    speed: int = Field(ge=0)
    key: Key = Field(repr=False)


class Deployment(Document):
    """What never changes. `settings.sigma_s` and `settings.key_bits` are the first epoch's."""

    id: Annotated[bytes, Field(min_length=8, max_length=8)]
    settings: Settings
    aggregator: PublicIdentity
    operator: PublicIdentity
    clock: SimulatedClock | None = None

    @cached_property
    def topics(self) -> Topics:
        return Topics(self.id)


class Terms(Document):
    epoch: int = Field(ge=1, lt=1 << 16)
    start_s: int = Field(ge=0)
    sigma_s: int = Field(ge=1)
    shards: int = Field(ge=1, le=MAX_SHARDS)
    paillier: PaillierPublic

    @cached_property
    def key(self) -> PublicKey:
        return self.paillier.key()

    def shard_of(self, group: int) -> int:
        return group % self.shards

    def digest(self, deployment: Deployment, privacy_class: str) -> bytes:
        """Hash all that a meter and the aggregator must agree on for a sum to be safe."""
        settings = deployment.settings
        noise = settings.noise_of(privacy_class)
        fields = (
            deployment.id.hex(), self.paillier.n.hex(), self.paillier.hs.hex(), COUNT_BITS,
            SLOT_BITS, settings.interval_s, settings.alpha, noise.mechanism, noise.trust,
            noise.scale_wh(settings.interval_s),
        )  # fmt: skip
        return hashlib.sha256("|".join(map(str, fields)).encode()).digest()
