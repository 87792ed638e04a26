"""A deployment's folders, and the start of each new epoch."""

import secrets
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hushgrid.provisioning.rosters import share_missing_rosters, share_roster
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
from hushgrid_protocol.storage import exclusive, move_durably
from hushgrid_protocol.tariffs import Tariff, TariffVersion
from hushgrid_protocol.terms import Deployment, SimulatedClock, Terms
from hushgrid_protocol.units import DAY_S, MINUTE_S, format_duration, format_time, round_up

MAX_EPOCHS = 65_535
MAX_NOTICE_S = 35 * DAY_S  # No change can start before an earlier one, so a typo must not pass.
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

    def fleet_draft(self, epoch: int) -> Path:
        """Return where the fleet's next ticket waits until that epoch is published."""
        return self.fleet.path / f".ticket-{epoch}"

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Keep other commands out, and finish what an interrupted one had published."""
        if not self.aggregator.deployment_file.exists():
            raise InputError(
                f"{self.aggregator.deployment_file} is missing; name the folder that was given "
                "to `hushgrid init`, which has the aggregator's folder inside it"
            )
        with exclusive(self.aggregator.path / "change.lock"):
            last = self.epochs()[-1].terms.epoch
            if self.operator.epoch_file(last + 1).exists():
                raise InputError(
                    f"the operator has epoch {last + 1} and the aggregator does not; stop the "
                    f"aggregator and run `hushgrid restore {self.aggregator.path}`"
                )
            self.fleet_draft(last + 1).unlink(missing_ok=True)
            self._issue_fleet_draft(last)
            share_missing_rosters(self.aggregator, self.operator)
            yield

    def _issue_fleet_draft(self, epoch: int) -> None:
        if (draft := self.fleet_draft(epoch)).exists():
            move_durably(draft, self.fleet.ticket_file, replace=True)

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
        for party in (self.aggregator, self.operator, self.fleet):
            if (file := party.deployment_file).exists():
                raise InputError(f"{file} exists: {self.path} is set up, and is never overwritten")
        if start_s is None:
            start_s = int(time.time()) // settings.sigma_s * settings.sigma_s
        if not 0 < start_s // settings.interval_s < 1 << 31 or start_s % settings.interval_s:
            raise InputError(
                "--start must be after 1970, and a multiple of the reading interval of "
                + format_duration(settings.interval_s)
            )
        if operator is None and self.operator.public_file.exists():
            operator = OperatorPublic.read(self.operator.public_file)
        operator = operator or self.operator.make_keys(settings.key_bits)
        settings = Settings.checked(dict(settings) | {"key_bits": operator.paillier.key().bits})
        if not self.aggregator.identity_file.exists():
            Identity.generate().write(self.aggregator.identity_file)
        key = secrets.token_bytes(KEY_BYTES)
        deployment = Deployment(
            id=secrets.token_bytes(8),
            settings=settings,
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

    def _soonest_s(self, last: Terms) -> int:
        """Return the earliest time of which every meter will have heard."""
        progress = self._progress()
        # A shard whose state is on another machine may have been running.
        if len(progress) >= last.shards and all(
            not shard.reached_s and shard.resume_s == 0 for shard in progress
        ):
            notice_s = 1 - last.sigma_s  # Nothing has been sent, so the change is at once.
        elif clock := self.deployment.clock:
            notice_s = (clock.speed or DAY_S) * _SIMULATED_NOTICE_S
        else:
            notice_s = self.deployment.settings.interval_s + 5 * MINUTE_S
        return self.now_s() + notice_s

    def next_terms(self, at_s: int | None = None, **changes: Any) -> Terms:
        """Return the terms of a new epoch, from the first window boundary that gives notice."""
        last = self.epochs()[-1].terms
        if last.epoch >= MAX_EPOCHS:
            raise InputError(f"a deployment takes {MAX_EPOCHS:,} changes; set up a new one")
        noticed_s = self._soonest_s(last)
        soonest_s = max(noticed_s, last.start_s)
        latest_s = max(noticed_s + MAX_NOTICE_S, soonest_s)
        if at_s is not None and not soonest_s <= at_s <= latest_s:
            raise InputError(
                f"--at must be from {format_time(soonest_s)} to {format_time(latest_s)}: "
                "meters need notice, and every later change has to wait for this one"
            )
        start_s = last.start_s + round_up((at_s or soonest_s) - last.start_s, last.sigma_s)
        if at_s is None and (sigma_s := changes.get("sigma_s", last.sigma_s)) != last.sigma_s:
            # Hourly windows should start on the hour, if that is less than a day's wait.
            boundaries_s = range(start_s, start_s + DAY_S, last.sigma_s)
            start_s = next((time_s for time_s in boundaries_s if time_s % sigma_s == 0), start_s)
        return last.model_copy(update={"epoch": last.epoch + 1, "start_s": start_s, **changes})

    def group(self, members: list[Member]) -> Grouping:
        """Put the members in order of number, and group them by their places in that order."""
        members.sort(key=lambda member: member.number)
        return form_groups(
            [member.feeder for member in members],
            [member.privacy_class for member in members],
            self.deployment.settings.alpha,
        )

    def publish(
        self, terms: Terms, members: list[Member], grouping: Grouping | None = None
    ) -> Grouping:
        """Write the epoch. Running services pick it up by themselves."""
        grouping = grouping or self.group(members)
        known = max((epoch.terms.shards for epoch in self.aggregator.epochs_after()), default=0)
        for shard in range(known, terms.shards):  # Only a shard's first start has no past.
            if not (file := checkpoint_file(self.aggregator, shard)).exists():
                now_s = terms.start_s if terms.epoch == 1 else self.now_s()
                Checkpoint.create(file, Progress(status=Status(shard=shard, now_s=now_s)))
        roster = terms, members, grouping.groups
        # This write is the commit. If the rest is interrupted, `changing` finishes it.
        write_epoch(self.aggregator.epoch_file(terms.epoch), *roster, for_aggregator=True)
        share_roster(self.aggregator, self.operator, roster)
        self._issue_fleet_draft(terms.epoch)
        return grouping
