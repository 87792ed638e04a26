"""Samples of what went over the wire, to show one reading's path and to check against phe."""

import random
from collections.abc import Sequence
from typing import NamedTuple

from hushgrid.provisioning.site import Site
from hushgrid_meter.readings import Source
from hushgrid_operator.store import Store
from hushgrid_operator.store.windows import stored_windows
from hushgrid_protocol.bulletins import Release, decode_bulletin
from hushgrid_protocol.envelopes import Kind, verified
from hushgrid_protocol.frames import SEALED_AT, Channel, open_frame, read_header
from hushgrid_protocol.packing import unpack_load
from hushgrid_protocol.topics import Message

_SAMPLED_BULLETINS = 8
_VERIFIED_RELEASES = 32


class Hops(NamedTuple):
    """One reading as each party has it. Only a simulation holds every key needed to show this."""

    meter: str
    group: int
    start_s: int
    true_wh: int
    noisy_wh: int
    ciphertext: bytes
    sealed: bytes


class VerificationFailed(Exception):
    """phe and the kernels disagree. This is a bug, never the user's input."""


class Wiretap:
    def __init__(self, site: Site) -> None:
        self._site = site
        self._frame = b""
        self._bulletins: list[bytes] = []
        self._heard = 0

    def hear(self, messages: Sequence[Message]) -> None:
        for _, payload in messages:
            if payload[1] == Channel.LOAD and not self._frame:
                self._frame = payload
            elif payload[1] == Kind.BULLETIN and any(self._releases(payload)):
                self._heard += 1
                if len(self._bulletins) < _SAMPLED_BULLETINS:
                    self._bulletins.append(payload)
                elif (slot := random.randrange(self._heard)) < _SAMPLED_BULLETINS:
                    self._bulletins[slot] = payload

    def _releases(self, payload: bytes) -> list[Release]:
        bulletin = decode_bulletin(verified(Kind.BULLETIN, payload, self._site.deployment))
        return [release for release in bulletin.releases if release.ciphertext]

    def hops(self, homes: Source) -> Hops | None:
        if not self._frame:
            return None
        site, header = self._site, read_header(self._frame)
        epoch, step_s = site.epochs()[-1], site.deployment.settings.interval_s
        row = header.meter - 1
        meter = site.fleet.ticket.meters[row]
        key = site.operator.private_key(epoch.terms.paillier)
        digest = epoch.terms.digest(site.deployment, meter.privacy_class)
        body = open_frame(self._frame, epoch.seal_key(epoch.position_of(meter.number)), digest)
        index = header.ciphertexts * 4 // 5  # In a frame of one day, the evening.
        ciphertext = key.public.ciphertexts_from_bytes(body)[index]
        start_s = (header.interval + index) * step_s
        return Hops(
            meter.name,
            meter.group,
            start_s,
            int(homes.read(start_s, start_s + step_s, step_s).net_wh[row, 0]),
            unpack_load(key.decrypt(ciphertext)[0])[0],
            ciphertext.to_bytes(),
            self._frame[SEALED_AT + index * key.public.ciphertext_bytes :][:64],
        )

    def verify(self, store: Store) -> int:
        """Have phe decrypt a sample of the releases, and compare it with what was stored."""
        import phe

        key = self._site.operator.private_key(self._site.epochs()[-1].terms.paillier)
        n = key.public.n
        independent = phe.PaillierPrivateKey(phe.PaillierPublicKey(n), key.p, key.q)
        releases = {r[:3]: r for payload in self._bulletins for r in self._releases(payload)}
        sample = dict(random.sample(list(releases.items()), min(len(releases), _VERIFIED_RELEASES)))
        agreed = 0
        for window, _ in stored_windows(store):
            if release := sample.get(window[:3]):
                plaintext = independent.raw_decrypt(int.from_bytes(release.ciphertext))
                energy_wh, count = unpack_load(plaintext - n if plaintext > n // 2 else plaintext)
                agreed += count == window.readings and window.energy_wh in (energy_wh, None)
        if agreed < len(sample):
            raise VerificationFailed(
                f"phe disagrees on {len(sample) - agreed} of {len(sample)} sums"
            )
        return agreed
