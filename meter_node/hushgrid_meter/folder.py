"""A meter's folder, or a fleet's: its key, its ticket, its floor and its outbox."""

from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import tomli_w

from hushgrid_meter.floor import PrivacyFloor
from hushgrid_meter.outbox import Outbox
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.folders import Folder
from hushgrid_protocol.keys import Identity, Key
from hushgrid_protocol.storage import Document, write_file
from hushgrid_protocol.tariffs import TariffVersion
from hushgrid_protocol.terms import Terms


class Enrolment(NamedTuple):
    number: int
    name: str
    privacy_class: str
    epoch: int
    group: int


class Ticket(Document):
    """What the aggregator's side gives a meter, or a fleet of simulated ones, at enrolment.

    A fleet's `meters` only ever grows, so a meter keeps its row. `followers` are the meters
    outside the fleet that a simulated clock waits for.
    """

    public_key: Key
    fleet: bool
    tariff: TariffVersion
    terms: list[Terms] = []  # noqa: RUF012
    meters: list[Enrolment] = []  # noqa: RUF012
    followers: list[int] = []  # noqa: RUF012


class MeterFolder(Folder):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.ticket_file = path / "ticket.json"
        self.floor_file = path / "floor.toml"
        self.outbox_file = path / "outbox.sqlite"
        self.started_file = path / "started"

    @cached_property
    def ticket(self) -> Ticket:
        ticket = Ticket.read(self.existing(self.ticket_file))
        if ticket.public_key != self.identity.exchange:
            raise InputError(f"{self.ticket_file} was issued for another meter's key")
        return ticket

    @cached_property
    def floor(self) -> PrivacyFloor:
        return PrivacyFloor.read(self.floor_file)

    def offer_floor(self, floor: PrivacyFloor) -> None:
        """Spell out a floor for the meter's owner to edit, unless there is one already."""
        if not self.floor_file.exists():
            write_file(self.floor_file, tomli_w.dumps(floor.model_dump(mode="json")).encode())

    def open_outbox(self) -> Outbox:
        """Refuse to start afresh, which would noise readings again and forget the registers."""
        if self.started_file.exists() and not self.outbox_file.exists():
            raise InputError(
                f"{self.outbox_file} is missing; to go on without its readings and registers, "
                f"run `hushgrid restore {self.path}`"
            )
        outbox = Outbox(self.outbox_file)
        self.started_file.touch(mode=0o600)
        return outbox

    def identity_of(self, row: int) -> Identity:
        if self.ticket.fleet:
            return self.identity.simulated_meter(self.ticket.meters[row].number)
        return self.identity

    def objection(self, row: int, terms: Terms) -> str:
        settings = self.deployment.settings
        noise = settings.noise_of(self.ticket.meters[row].privacy_class)
        return self.floor.objection(settings, noise, terms)
