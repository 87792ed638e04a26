"""A deployment's folders, and the start of each new epoch."""

import secrets
import time
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any

from hushgrid.provisioning.tariffs import require_billable
from hushgrid_aggregator.checkpoint import Checkpoint, Progress, checkpoint_file
from hushgrid_meter.folder import MeterFolder
from hushgrid_operator.folder import OperatorFolder
from hushgrid_protocol.bulletins import Status
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.folders import Folder
from hushgrid_protocol.grouping import Grouping, form_groups
from hushgrid_protocol.keys import KEY_BYTES, Identity, OperatorPublic
from hushgrid_protocol.roster import Epoch, Member, write_epoch
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.storage import exclusive
from hushgrid_protocol.tariffs import Tariff, TariffVersion
from hushgrid_protocol.terms import Deployment, SimulatedClock, Terms
from hushgrid_protocol.units import DAY_S, MINUTE_S, format_time, round_up

_SIMULATED_NOTICE_S = 10  # of real time


class Site:
    """One folder per party, side by side. Each is copied to, or mounted by, that party alone."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.aggregator = Folder(path / "aggregator")
        self.operator = OperatorFolder(path / "operator")
        self.fleet = MeterFolder(path / "fleet")

    def meter(self, number: int) -> MeterFolder:
        return MeterFolder(self.path / f"meter-{number}")

    def changing(self) -> AbstractContextManager[None]:
        """Keep two commands from each writing the next epoch."""
        self.aggregator.existing(self.aggregator.deployment_file)
        return exclusive(self.aggregator.path / "change.lock")

    @property
    def deployment(self) -> Deployment:
        return self.aggregator.deployment

    def create(
        self,
        settings: Settings,
        tariff: Tariff,
        *,
        start_s: int | None = None,
        speed: int | None = None,
        shards: int = 1,
        operator: OperatorPublic | None = None,
    ) -> None:
        """Write keys and a first epoch with no meters. `speed` asks for a simulated clock."""
        require_billable(tariff, settings)
        for file in (self.aggregator.deployment_file, self.aggregator.epoch_file(1)):
            if file.exists():
                raise InputError(f"{file} exists: {self.path} is set up, and is never overwritten")
        if start_s is None:
            start_s = int(time.time()) // settings.sigma_s * settings.sigma_s
        if not 0 < start_s // settings.interval_s < 1 << 31 or start_s % settings.interval_s:
            raise InputError("the start must be after 1970 and on a reading interval's boundary")
        if operator is None and self.operator.public_file.exists():
            operator = OperatorPublic.read(self.operator.public_file)
        operator = operator or self.operator.make_keys(settings.key_bits)
        if not self.aggregator.identity_file.exists():
            Identity.generate().write(self.aggregator.identity_file)
        key = secrets.token_bytes(KEY_BYTES)
        deployment = Deployment(
            id=secrets.token_bytes(8),
            settings=settings.model_copy(update={"key_bits": operator.paillier.key().bits}),
            aggregator=self.aggregator.identity.public,
            operator=operator.identity,
            clock=None if speed is None else SimulatedClock(speed=speed, key=key),
        )
        first = TariffVersion(1, 0, tariff)
        self.operator.add_tariff(first)
        self.aggregator.add_tariff(first)
        deployment.write(self.operator.deployment_file)
        deployment.write(self.aggregator.deployment_file)
        terms = Terms(
            epoch=1,
            start_s=start_s,
            sigma_s=settings.sigma_s,
            shards=shards,
            paillier=operator.paillier,
        )
        self.publish(terms, [])

    def epochs(self) -> list[Epoch]:
        self.aggregator.existing(self.aggregator.epoch_file(1))
        return self.aggregator.epochs_after()

    def _progress(self) -> list[Progress]:
        found = []
        for file in (self.aggregator.path / "state").glob("shard-*.sqlite"):
            with closing(Checkpoint(file)) as checkpoint:
                found.append(checkpoint.progress)
        return found

    def now_s(self) -> int:
        if self.deployment.clock is None:
            return int(time.time())
        return max((progress.status.now_s for progress in self._progress()), default=0)

    def next_terms(self, at_s: int | None = None, **changes: Any) -> Terms:
        """Return the terms of a new epoch, from the first window boundary that gives notice."""
        last, clock = self.epochs()[-1].terms, self.deployment.clock
        soonest_s = self.now_s()
        if not any(progress.reached_s or progress.resume_s != 0 for progress in self._progress()):
            soonest_s -= last.sigma_s - 1  # Nothing has been sent, so the change is at once.
        elif clock:
            soonest_s += (clock.speed or DAY_S) * _SIMULATED_NOTICE_S
        else:
            soonest_s += self.deployment.settings.interval_s + 5 * MINUTE_S
        soonest_s = max(soonest_s, last.start_s)
        if at_s is not None and at_s < soonest_s:
            raise InputError(f"--at is too soon; the earliest is {format_time(soonest_s)}")
        start_s = last.start_s + round_up((at_s or soonest_s) - last.start_s, last.sigma_s)
        return last.model_copy(update={"epoch": last.epoch + 1, "start_s": start_s, **changes})

    def publish(self, terms: Terms, members: list[Member]) -> Grouping:
        """Group the members and write the epoch. Running services pick it up by themselves."""
        members.sort(key=lambda member: member.number)
        grouping = form_groups(
            [member.feeder for member in members],
            [member.privacy_class for member in members],
            self.deployment.settings.alpha,
        )
        known = max((epoch.terms.shards for epoch in self.aggregator.epochs_after()), default=0)
        for shard in range(known, terms.shards):  # Only a shard's first start has no past.
            if not (file := checkpoint_file(self.aggregator, shard)).exists():
                now_s = terms.start_s if terms.epoch == 1 else self.now_s()
                Checkpoint.create(file, Progress(status=Status(shard=shard, now_s=now_s)))
        epoch = terms, members, grouping.groups
        # The aggregator's copy is the one that counts, so it is written last.
        write_epoch(self.operator.epoch_file(terms.epoch), *epoch, for_aggregator=False)
        write_epoch(self.aggregator.epoch_file(terms.epoch), *epoch, for_aggregator=True)
        return grouping
