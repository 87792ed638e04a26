"""The real cores on a network and a clock that a test controls."""

import functools
import itertools
from contextlib import ExitStack
from unittest import mock

import numpy as np
from paho.mqtt.client import topic_matches_sub

from hushgrid.provisioning.enrolment import Candidate, enroll
from hushgrid.provisioning.site import Site
from hushgrid_aggregator.core import Aggregator
from hushgrid_meter.core import Meters
from hushgrid_meter.floor import PrivacyFloor
from hushgrid_meter.folder import MeterFolder
from hushgrid_meter.readings import Block
from hushgrid_operator.core import Operator
from hushgrid_operator.store import Store
from hushgrid_operator.store.windows import stored_windows
from hushgrid_protocol.frames import Channel, open_frame, read_header
from hushgrid_protocol.link import Delivery
from hushgrid_protocol.packing import unpack_load
from hushgrid_protocol.paillier import generate_keypair
from hushgrid_protocol.service import Reopen
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.tariffs import DEFAULT_TARIFF

HOUR = 3600
START = 1_767_538_800  # Sunday 2026-01-04 15:00 UTC, nine hours before a week ends
FOREVER = START + 400 * 24 * HOUR

matches = functools.cache(topic_matches_sub)


@functools.cache
def keypair(index):
    return generate_keypair(2048)


def energy_wh(meter, start_s):
    """A reading that is large and irregular, so that a sum identifies what is in it."""
    return (meter * 7_919 + start_s // 900) ** 5 % 199_999


class Homes:
    """`absent` holds the (meter number, interval start) pairs that have no reading."""

    step_s = 900

    def __init__(self, folder, end_s=FOREVER, absent=frozenset()):
        self.meters = [meter.name for meter in folder.ticket.meters]
        self.numbers = [meter.number for meter in folder.ticket.meters]
        self.spans_s = np.array([[START, end_s]] * len(self.meters))
        self.absent = absent

    def read(self, start_s, end_s, step_s):
        pairs = [[(n, t) for t in range(start_s, end_s, step_s)] for n in self.numbers]
        present = np.array([[pair not in self.absent for pair in row] for row in pairs])
        used = np.array([[energy_wh(*pair) for pair in row] for row in pairs]) * present
        return Block(start_s, step_s, used, np.zeros_like(used), present)


class Party:
    """A core that can be closed and opened again, with an inbox and a clock of its own."""

    def __init__(self, open_core):
        self.open_core = open_core
        self.core = open_core()
        self.inbox = []
        self.skew_s = 0

    def restart(self):
        self.core.close()
        self.core = self.open_core()

    def set_clock(self, skew_s):
        """As in the service shell, a clock that is set back reopens the core."""
        if self.skew_s > skew_s:
            self.restart()
        self.skew_s = skew_s

    def step(self, now_s):
        payloads, self.inbox = self.inbox, []
        delivery = Delivery(payloads, [now_s] * len(payloads))
        try:
            return self.core.step(delivery, now_s + self.skew_s)
        except Reopen:
            self.restart()
            return self.core.step(delivery, now_s + self.skew_s)


class World:
    """A deployment of `meters` simulated meters, by default with no noise, α = 3 and σ = 2τ."""

    def __init__(self, path, meters=4, *, end_s=FOREVER, absent=(), shards=1, speed=None, **chosen):
        defaults = {
            "interval_s": HOUR, "sigma_s": 2 * HOUR, "alpha": 3, "key_bits": 2048,
            "noise": {"mechanism": "none"}, "allow_weak_privacy": True, "billing_period": "week",
        }  # fmt: skip
        self.settings = Settings.checked(defaults | chosen)
        self.site, self.now_s, self.end_s, self.absent = Site(path), START, end_s, set(absent)
        self.centres = None
        self.wire, self.parties, self._keys = [], {}, itertools.count()
        with self.provisioning():
            self.site.create(
                self.settings, DEFAULT_TARIFF, start_s=START, shards=shards, speed=speed
            )
            enroll(self.site, [Candidate(f"m{n}") for n in range(1, meters + 1)])
        self.store = Store(self.site.operator.store_file, self.settings)
        self.operator = self.parties["operator"] = Party(
            lambda: Operator(self.site.operator, self.store, centres=lambda: self.centres)
        )
        self.add_shards(shards)
        self.aggregator = self.parties["shard-0"]
        self.fleet = self.add_meters(self.site.fleet.path)

    def provisioning(self, behind_s=0):
        """Make the commands see this world's time, and draw their keys from a small pool."""
        stack = ExitStack()
        stack.enter_context(mock.patch.object(Site, "now_s", lambda _: self.now_s - behind_s))
        keys = "hushgrid_operator.folder.generate_keypair"
        stack.enter_context(mock.patch(keys, lambda bits: keypair(next(self._keys))))
        return stack

    def add_shards(self, shards):
        for shard in range(shards):
            if f"shard-{shard}" not in self.parties:
                opener = functools.partial(Aggregator, self.site.aggregator, shard)
                self.parties[f"shard-{shard}"] = Party(opener)

    def add_meters(self, path):
        def open_core():
            folder = MeterFolder(path)
            return Meters(folder, Homes(folder, self.end_s, self.absent))

        self.parties[path.name] = Party(open_core)
        return self.parties[path.name]

    def add_lone_meter(self, name, share="none"):
        with self.provisioning():
            [member] = enroll(self.site, [Candidate(name)], standalone=True).added
        folder = self.site.meter(member.number)
        folder.floor_file.unlink()
        folder.offer_floor(PrivacyFloor.of_simulated_homes(self.settings, share))
        return self.add_meters(folder.path)

    def cores(self, kind):
        return [party.core for party in self.parties.values() if isinstance(party.core, kind)]

    def deliver(self, message):
        for party in self.parties.values():
            if any(matches(topic, message.topic) for topic in party.core.subscriptions()):
                party.inbox.append(message.payload)

    def round(self, lose=lambda message: False):
        for party in reversed(self.parties.values()):
            for message in party.step(self.now_s):
                self.wire.append(message)
                if not lose(message):
                    self.deliver(message)

    def run_until(self, time_s, lose=lambda message: False):
        """Jump to a time, and let the parties talk until they have little more to say."""
        self.now_s = time_s
        for _ in range(6):
            self.round(lose)
            self.now_s += 5

    def frames(self, channel=Channel.LOAD):
        return [message.payload for message in self.wire if message.payload[1] == channel]

    def windows(self):
        return [window for window, _ in stored_windows(self.store)]

    def noisy_readings(self):
        """Return every value that was ever sent for each (meter, interval start)."""
        epochs = {epoch.terms.epoch: epoch for epoch in self.site.epochs()}
        keys = {n: self.site.operator.private_key(e.terms.paillier) for n, e in epochs.items()}
        seen = {}
        for frame in set(self.frames()):
            header = read_header(frame)
            epoch, key = epochs[header.epoch], keys[header.epoch]
            digest = epoch.terms.digest(self.site.deployment, "")
            body = open_frame(frame, epoch.seal_key(epoch.position_of(header.meter)), digest)
            for i, plaintext in enumerate(key.decrypt(key.public.ciphertexts_from_bytes(body))):
                start_s = (header.interval + i) * self.settings.interval_s
                seen.setdefault((header.meter, start_s), set()).add(unpack_load(plaintext)[0])
        return seen

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for party in self.parties.values():
            party.core.close()
        self.store.close()
