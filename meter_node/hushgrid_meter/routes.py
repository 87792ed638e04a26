"""Which epoch and group each of a meter's intervals belongs to.

A meter starts with the route on its ticket. It leaves an epoch only when the shard that serves
it there says so, so no interval is ever offered under two epochs that would both take it.
"""

import logging
from typing import NamedTuple

from hushgrid_meter.folder import MeterFolder
from hushgrid_meter.outbox import Outbox
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.messages import NO_GROUP, Handover
from hushgrid_protocol.terms import Terms

log = logging.getLogger(__name__)

NEVER = 1 << 32


class Route(NamedTuple):
    """A route takes the intervals before `stop` that no earlier one takes."""

    epoch: int
    group: int
    stop: int = NEVER


class Routes:
    """`objection` says how the terms last offered fall below the meter's floor, if they do."""

    def __init__(self, folder: MeterFolder, outbox: Outbox) -> None:
        self._folder = folder
        self._outbox = outbox
        self.objection = ""
        meters = folder.ticket.meters
        self.terms = {terms.epoch: terms for terms in folder.ticket.terms}
        for epoch, stored in outbox.sql.execute("SELECT * FROM terms"):
            self.terms[epoch] = Terms.model_validate_json(stored)
        self._routes = [[Route(meter.epoch, meter.group)] for meter in meters]
        self.groups = {meter.group for meter in meters}
        self.revoked: dict[int, int] = {}  # each revoked row's last interval, plus one
        for row, _, stop, group in outbox.sql.execute("SELECT * FROM handovers ORDER BY 1, 2"):
            self._extend(row, stop, group)
        samples = {
            (m.privacy_class, self._routes[row][-1].epoch): row for row, m in enumerate(meters)
        }
        for (_, epoch), row in samples.items():
            self.objection = self.objection or folder.objection(row, self.terms[epoch])

    def require_floor(self) -> None:
        if self.objection:
            raise InputError(
                f"this deployment asks for {self.objection}, which is below this meter's privacy "
                f"floor; to accept that, change the named setting in {self._folder.floor_file}"
            )

    def _extend(self, row: int, stop: int, group: int) -> None:
        routes = self._routes[row]
        routes[-1] = routes[-1]._replace(stop=stop)
        if group == NO_GROUP:
            self.revoked[row] = stop
        else:
            routes.append(Route(routes[-1].epoch + 1, group))
            self.groups.add(group)

    def latest(self, row: int) -> Route:
        return self._routes[row][-1]

    def find(self, row: int, interval: int) -> Route:
        return next((r for r in self._routes[row] if interval < r.stop), self._routes[row][-1])

    def hand_over(self, row: int, epoch: int, handover: Handover, group: int) -> None:
        """Follow an acknowledgement into the next epoch, unless its terms are below the floor."""
        latest = self.latest(row)
        if latest.epoch != epoch or latest.stop != NEVER:
            return
        terms = self.terms.get(epoch + 1, handover.terms)
        if group != NO_GROUP and (objection := self._folder.objection(row, terms)):
            if objection != self.objection:
                log.error("the next epoch asks for %s; readings will wait in the outbox", objection)
            self.objection = objection
            return
        sql = self._outbox.sql
        if epoch + 1 not in self.terms:
            sql.execute("INSERT INTO terms VALUES (?, ?)", (epoch + 1, terms.model_dump_json()))
            self.terms[epoch + 1] = terms
        stop = handover.end_s // self._folder.deployment.settings.interval_s
        sql.execute("INSERT INTO handovers VALUES (?, ?, ?, ?)", (row, epoch, stop, group))
        self._extend(row, stop, group)
