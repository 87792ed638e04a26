"""Decrypting one epoch's releases and reports, and checking them before they are believed."""

import hmac
import itertools
import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property

from hushgrid_operator import records
from hushgrid_operator.billing import Account, UnknownTariff, make_bill
from hushgrid_operator.billing.bill import REFUSALS
from hushgrid_operator.folder import OperatorFolder
from hushgrid_protocol.bulletins import Forwarded, Release
from hushgrid_protocol.errors import InvalidMessage, Reason
from hushgrid_protocol.frames import MAC_BYTES, Channel, report_mac
from hushgrid_protocol.packing import unpack_load, unpack_report
from hushgrid_protocol.paillier import PrivateKey
from hushgrid_protocol.profile import decode_label, decode_profile
from hushgrid_protocol.roster import Epoch
from hushgrid_protocol.settings import PLAUSIBLE_W
from hushgrid_protocol.tariffs import TariffVersion
from hushgrid_protocol.units import HOUR_S

log = logging.getLogger(__name__)

_PLAUSIBLE_NOISE_SDS = 40  # One Laplace draw passes this with probability 10⁻²⁴.


class Decryptor:
    def __init__(
        self, folder: OperatorFolder, epoch: Epoch, accounts: Mapping[int, Account], threads: int
    ) -> None:
        self.epoch = epoch
        self._accounts = accounts
        self._folder = folder
        self._settings = folder.deployment.settings
        self._threads = threads
        self._width = epoch.terms.key.ciphertext_bytes

    @property
    def has_key(self) -> bool:
        return "key" in vars(self) or self._folder.has_private_key(self.epoch.terms.paillier)

    @cached_property
    def key(self) -> PrivateKey:
        return self._folder.private_key(self.epoch.terms.paillier)

    def _decrypt(self, wire: bytes) -> list[int]:
        """Decrypt a run of ciphertexts. Any that is out of range gives 0, which no check passes."""
        if not wire:
            return []
        public = self.key.public
        if not (usable := public.in_range(wire)).all():
            one, width = (1).to_bytes(self._width), self._width
            parts = (
                wire[i * width : (i + 1) * width] if ok else one for i, ok in enumerate(usable)
            )
            wire = b"".join(parts)
        return self.key.decrypt(public.ciphertexts_from_bytes(wire), threads=self._threads)

    def windows(self, releases: Sequence[tuple[Release, int, int]]) -> list[records.Window]:
        """Decrypt releases, each given with the wall times in µs at which it left and arrived."""
        settings, sigma_s = self._settings, self.epoch.terms.sigma_s
        sums = [release.ciphertext for release, *_ in releases]
        plaintexts = iter(self._decrypt(b"".join(s for s in sums if len(s) == self._width)))
        windows = []
        for release, *times_us in releases:
            noise = settings.noise_of(self.epoch.classes[release.group])
            sd_wh = noise.sum_sd_wh(settings.interval_s, settings.alpha, release.readings)
            status, energy_wh = records.Status.SUPPRESSED, None
            if release.ciphertext:
                whole = len(release.ciphertext) == self._width
                total_wh, count = unpack_load(next(plaintexts) if whole else 0)
                most_wh = count * PLAUSIBLE_W * settings.interval_s / HOUR_S
                status = records.Status.INVALID
                if (
                    0 < count == release.readings
                    and release.meters >= settings.alpha
                    and abs(total_wh) <= most_wh + _PLAUSIBLE_NOISE_SDS * sd_wh
                ):
                    status, energy_wh = records.Status.RELEASED, total_wh
            expected = self.epoch.sizes.item(release.group) * sigma_s // settings.interval_s
            windows.append(
                records.Window(
                    release.epoch, release.group, release.start_s, release.start_s + sigma_s,
                    status, release.meters, release.readings, expected, energy_wh, sd_wh,
                    release.delivered, release.received_us, *times_us,
                )
            )  # fmt: skip
        return windows

    def reports(
        self,
        forwarded: Sequence[Forwarded],
        tariffs: Mapping[int, TariffVersion],
        dropped: Counter[Reason],
        held: list[Release | Forwarded],
    ) -> list[records.Record]:
        """Decrypt and decode meters' reports. Some fail, and some are `held` for a tariff."""
        authentic = [report for report in forwarded if self._authentic(report)]
        dropped[Reason.NOT_AUTHENTIC] += len(forwarded) - len(authentic)
        plaintexts = iter(self._decrypt(b"".join(r.body[:-MAC_BYTES] for r in authentic)))
        decoded: list[records.Record] = []
        for report in authentic:
            own = list(itertools.islice(plaintexts, len(report.body) // self._width))
            try:
                decoded += self._decode(report, unpack_report(own), tariffs)
            except UnknownTariff:
                held.append(report)
            except InvalidMessage as invalid:
                log.error("meter %d sent a report that cannot be true", report.meter)
                dropped[invalid.reason] += 1
        return decoded

    def _class_of(self, meter: int) -> str:
        return self.epoch.classes[self.epoch.groups.item(self.epoch.position_of(meter))]

    def _authentic(self, report: Forwarded) -> bool:
        position = self.epoch.position_of(report.meter)
        if position < 0 or len(report.body) % self._width != MAC_BYTES:
            return False
        key = self._folder.identity.shared_key(self.epoch.public_key(position), "report")
        digest = self.epoch.terms.digest(self._folder.deployment, self._class_of(report.meter))
        ciphertexts, mac = report.body[:-MAC_BYTES], report.body[-MAC_BYTES:]
        expected = report_mac(
            key, digest, report.channel, report.meter, report.interval, ciphertexts
        )
        return hmac.compare_digest(mac, expected)

    def _decode(
        self, report: Forwarded, slots: tuple[int, ...], tariffs: Mapping[int, TariffVersion]
    ) -> list[records.Record]:
        settings = self._settings
        origin = report.meter, report.interval * settings.interval_s
        match report.channel:
            case Channel.BILLING:
                account = self._accounts.get(report.meter, Account())
                return [records.Billed(*origin, make_bill(slots, tariffs, settings, account))]
            case Channel.PROFILE:
                noise = settings.noise_of(self._class_of(report.meter))
                profile = decode_profile(slots, settings.interval_s, noise)
                return [records.Profile(*origin, profile.days, profile.sums_wh)]
            case Channel.LABEL:
                return [records.Label(*origin, *decode_label(slots))]
            case Channel.REFUSAL:
                return [
                    records.Refusal(*origin, version, REFUSALS.get(code, "an unknown reason"))
                    for version, code in zip(slots[::2], slots[1::2], strict=False)
                    if version in tariffs
                ]
        raise InvalidMessage(Reason.MALFORMED)
