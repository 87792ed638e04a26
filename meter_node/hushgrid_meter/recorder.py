"""A block of readings goes into the three channels, and into the outbox, in one transaction."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from hushgrid_meter.folder import MeterFolder
from hushgrid_meter.noise import draw_noise
from hushgrid_meter.outbox import RESUME, Item, Lane, Outbox
from hushgrid_meter.profiles import Profiles, Shared
from hushgrid_meter.readings import Block, Report
from hushgrid_meter.registers import Registers
from hushgrid_meter.routes import Routes
from hushgrid_protocol.frames import CHANNELS, Channel
from hushgrid_protocol.periods import period_around
from hushgrid_protocol.profile import Centres
from hushgrid_protocol.storage import Document
from hushgrid_protocol.tariffs import TariffVersion

log = logging.getLogger(__name__)


class Position(Document):
    """All before `cursor_s` is recorded, for the first `rows` meters, under these versions."""

    cursor_s: int
    rows: int = 0
    tariff: int = 0
    centres: int = 0


class Recorder:
    """`spans_s` gives the start and end of each meter's account, within its enrolment.

    `sent[row, channel]` counts the readings or reports ever put in the outbox.
    """

    def __init__(
        self, folder: MeterFolder, outbox: Outbox, routes: Routes, spans_s: NDArray[np.int64]
    ) -> None:
        self._settings = settings = folder.deployment.settings
        self._outbox = outbox
        self._routes = routes
        meters, step_s = folder.ticket.meters, settings.interval_s
        self._class_rows = defaultdict(list)
        for row, meter in enumerate(meters):
            self._class_rows[meter.privacy_class].append(row)
        enrolled_s = np.array([routes.terms[meter.epoch].start_s for meter in meters], np.int64)
        self._opens_s = np.maximum(enrolled_s, spans_s[:, 0] // step_s * step_s)
        self._closes_s = -(-spans_s[:, 1] // step_s) * step_s

        noises = [settings.noise_of(meter.privacy_class) for meter in meters]
        self.registers = Registers(settings, folder.floor.billing, len(meters))
        self._profiles = Profiles(settings, noises, folder.floor.share)
        self.sent = np.zeros((len(meters), CHANNELS), np.int64)
        self.position = Position(cursor_s=int(enrolled_s.min()))
        self._new_tariffs = [folder.ticket.tariff]
        if stored := outbox.get("position"):
            self._restore(Position.model_validate_json(stored))
        elif stored := outbox.get(RESUME):
            # What the lost outbox held of this period must show on the bill as missing.
            self.position = Position(cursor_s=max(int(stored), self.position.cursor_s))
            first_s = period_around(self.position.cursor_s, settings.billing_period, settings.zone)[
                0
            ]
            self.registers.open(np.arange(len(meters)), np.maximum(self._opens_s, first_s))

    def _restore(self, position: Position) -> None:
        self.position, self._new_tariffs = position, []
        self.registers.restore(self._outbox.get("registers") or b"")
        self._profiles.restore(self._outbox.get("profiles") or b"")
        self.sent.flat[: position.rows * CHANNELS] = np.frombuffer(
            self._outbox.get("sent") or b"", "<i8"
        )

    @property
    def versions(self) -> tuple[int, int]:
        """The newest tariff and centres that have been heard of, in order."""
        tariff = self._new_tariffs[-1].number if self._new_tariffs else self.position.tariff
        return tariff, self.position.centres

    def adopt_tariff(self, version: TariffVersion) -> None:
        """Apply a tariff from the next block on. One that skips a version has to come again."""
        if version.number == self.versions[0] + 1:
            self._new_tariffs.append(version)

    def adopt_centres(self, centres: Centres) -> None:
        if centres.version > self.position.centres:
            self._profiles.adopt(centres)
            self.position = self.position.model_copy(update={"centres": centres.version})

    def record(self, block: Block, *, last: bool) -> list[Lane]:
        """Store a block from the cursor on, and return the lanes that gained items."""
        if block.start_s < self.position.cursor_s:
            raise RuntimeError("a reading would be noised twice")
        tariff = self.versions[0]
        refusals = self._adopt_new_tariffs(block.start_s)
        bills = self._open_and_close_accounts(block.start_s)
        starts_s = block.starts_s
        block = block.only(
            (self._opens_s[:, None] <= starts_s) & (starts_s < self._closes_s[:, None])
        )
        estimated = block.estimated.present if block.estimated else None
        bills += self.registers.add(block.billable(), estimated=estimated)
        shared = [self._profiles.add(block), *([self._profiles.close()] if last else [])]
        items = [*self._load_items(block), *self._report_items(bills, shared, refusals)]
        for item in items:
            self.sent[item.row, item.channel] += item.stop - item.first

        self.position = self.position.model_copy(
            update={"cursor_s": block.end_s, "rows": len(self.sent), "tariff": tariff}
        )
        self._outbox.add(items)
        self._outbox.put("position", self.position.model_dump_json().encode())
        self._outbox.put("registers", self.registers.to_bytes())
        self._outbox.put("profiles", self._profiles.to_bytes())
        self._outbox.put("sent", self.sent.astype("<i8").tobytes())
        return [(item.row, item.channel) for item in items]

    def _adopt_new_tariffs(self, now_s: int) -> list[Report]:
        slots: tuple[int, ...] = ()
        for version in self._new_tariffs:
            if refusal := self.registers.adopt(version):
                log.warning("refused tariff version %d: %s", version.number, refusal.text)
                slots = (*slots[-46:], version.number, refusal.code)
        self._new_tariffs = []
        active = (self._opens_s <= now_s) & (now_s < self._closes_s)
        return [Report(row, now_s, slots) for row in np.flatnonzero(active).tolist() if slots]

    def _open_and_close_accounts(self, now_s: int) -> list[Report]:
        """Open the accounts that have readings to come, and schedule the end of those that do not.

        An account that closed when its source ended is opened again by a source that goes on.
        """
        step_s = self._settings.interval_s
        new = np.arange(len(self.sent)) >= self.position.rows
        self._opens_s[new] = np.maximum(self._opens_s[new], now_s)
        for row, stop in self._routes.revoked.items():
            self._closes_s[row] = min(self._closes_s[row], stop * step_s)
        opens_s = np.maximum(self._opens_s, now_s)
        opening = opens_s < self._closes_s
        self.registers.open(opening, opens_s[opening])
        return self.registers.close(np.arange(len(new)), np.maximum(self._closes_s, now_s))

    def _load_items(self, block: Block) -> Iterator[Item]:
        """Noise each reading, once, and yield each meter's unbroken runs."""
        settings, noisy_wh = self._settings, block.net_wh
        for name, rows in self._class_rows.items():
            shape = len(rows), noisy_wh.shape[1]
            noisy_wh[rows] += draw_noise(
                settings.noise_of(name), block.step_s, settings.alpha, shape
            )
        first = block.start_s // block.step_s
        rows_of, edges = np.nonzero(np.diff(block.present, prepend=False, append=False))
        for row, (start, stop) in zip(
            rows_of[::2].tolist(), edges.reshape(-1, 2).tolist(), strict=True
        ):
            yield Item(row, Channel.LOAD, first + start, first + stop, noisy_wh[row, start:stop])

    def _report_items(
        self, bills: list[Report], shared: list[Shared], refusals: list[Report]
    ) -> Iterator[Item]:
        channels: dict[Channel, Iterable[Report]] = {
            Channel.BILLING: bills,
            Channel.PROFILE: (report for part in shared for report in part.profiles),
            Channel.LABEL: (report for part in shared for report in part.labels),
            Channel.REFUSAL: refusals,
        }
        for channel, reports in channels.items():
            for row, stamp_s, slots in reports:
                stamp = stamp_s // self._settings.interval_s
                yield Item(row, channel, stamp, stamp + 1, np.array(slots, np.int64))
