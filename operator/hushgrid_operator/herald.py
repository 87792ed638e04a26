"""Publishing tariffs and cluster centres to the meters."""

from hushgrid_operator.folder import OperatorFolder
from hushgrid_protocol.envelopes import Kind, sign
from hushgrid_protocol.messages import CATALOGUE, unpack
from hushgrid_protocol.notices import CENTRES, TARIFF, encode_notice
from hushgrid_protocol.profile import Centres
from hushgrid_protocol.tariffs import TariffVersion
from hushgrid_protocol.topics import Message

_CATALOGUE_EVERY_S = 300.0
_ANSWER_EVERY_S = 1.0  # Requests carry no proof of origin, so answers are rationed.
_TARIFFS_IN_AN_ANSWER = 4


class Herald:
    def __init__(self, folder: OperatorFolder) -> None:
        self.tariffs: dict[int, TariffVersion] = {}
        self._folder = folder
        self._centres: Centres | None = None
        self._wanted_tariffs: set[int] = set()
        self._centres_wanted = False
        self._catalogue_s = self._answer_s = 0.0

    def add_tariff(self, version: TariffVersion) -> None:
        self.tariffs[version.number] = version
        self.hurry()

    def set_centres(self, centres: Centres | None) -> None:
        if centres is not self._centres:
            self._centres = centres
            self.hurry()

    def hurry(self) -> None:
        self._catalogue_s = 0.0

    def hear_request(self, body: bytes) -> None:
        tariff, centres = unpack(CATALOGUE, body)
        wanted = range(tariff + 1, tariff + 1 + _TARIFFS_IN_AN_ANSWER)
        self._wanted_tariffs.update(number for number in wanted if number in self.tariffs)
        self._centres_wanted |= bool(self._centres and centres < self._centres.version)

    def due(self, now_s: float) -> list[Message]:
        bodies = []
        if now_s >= self._answer_s and (self._wanted_tariffs or self._centres_wanted):
            self._answer_s = now_s + _ANSWER_EVERY_S
            for number in sorted(self._wanted_tariffs):
                bodies.append((Kind.TARIFF, encode_notice(TARIFF, self.tariffs[number])))
            if self._centres and self._centres_wanted:
                bodies.append((Kind.CENTRES, encode_notice(CENTRES, self._centres)))
            self._wanted_tariffs, self._centres_wanted = set(), False
        deployment = self._folder.deployment
        if now_s >= self._catalogue_s:
            self._catalogue_s = now_s + (
                _ANSWER_EVERY_S if deployment.clock else _CATALOGUE_EVERY_S
            )
            newest = max(self.tariffs, default=0), self._centres.version if self._centres else 0
            bodies.append((Kind.CATALOGUE, CATALOGUE.pack(*newest)))
        return [
            Message(deployment.topics.notices, sign(kind, body, deployment, self._folder.identity))
            for kind, body in bodies
        ]
