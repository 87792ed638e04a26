"""Cumulative registers from topics on the home's own broker.

Tasmota repeats its JSON on a timer, so each message is a sample. Home Assistant publishes a bare
number only when it changes, so the last one stands until it is withdrawn. Were it not held, an
empty house would fall silent, and show the broker that it is empty.
"""

import re
import threading
from collections.abc import Sequence
from decimal import Decimal
from typing import Any, Self

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from hushgrid_meter.sources.cumulative import Sample
from hushgrid_meter.sources.live.feed import Feed
from hushgrid_meter.sources.live.payloads import MWH_PER_UNIT, Register, Unreadable, decode, pick
from hushgrid_meter.sources.live.timekeeper import Timekeeper
from hushgrid_protocol.link import Broker

_HOME_ASSISTANT_STATUS = "homeassistant/status"


class MqttFeed(Feed):
    """`unit` serves wherever Home Assistant has not published one beside the state."""

    lag_s = 300  # Tasmota's default TelePeriod.

    def __init__(
        self, broker: Broker, registers: Sequence[Register], unit: str, timekeeper: Timekeeper
    ) -> None:
        super().__init__(str(broker), timekeeper)
        self._broker = broker
        self._registers = registers
        self._units = {register.topic: unit.lower() for register in registers}
        self._unit_topics = {
            topic.removesuffix("state") + "unit_of_measurement": topic
            for topic in self._units
            if topic.endswith("/state")
        }
        self._lock = threading.Lock()
        self._values: dict[Register, list[tuple[bool, Decimal]]] = {}
        self._timed: set[str] = set()  # The topics that carry JSON.
        self._alive = False  # A retained value may be years old, so it proves nothing alone.
        self._client = Client(CallbackAPIVersion.VERSION2)

    def __enter__(self) -> Self:
        client, broker = self._client, self._broker
        if broker.username:
            client.username_pw_set(broker.username, broker.password)
        if broker.tls:
            client.tls_set_context(broker.tls)
        client.on_connect, client.on_message = self._connected, self._message
        client.on_connect_fail = client.on_disconnect = self._disconnected
        client.reconnect_delay_set(1, 8)
        client.connect_async(broker.host, broker.port)
        client.loop_start()
        return self

    def __exit__(self, *_: object) -> None:
        self._client.on_disconnect = None
        self._client.disconnect()
        self._client.loop_stop()

    def take(self) -> list[Sample]:
        with self._lock:
            if not self._timed:
                self._sample()
        return super().take()

    def _connected(self, client: Client, _: Any, flags: Any, code: ReasonCode, __: Any) -> None:
        if code.is_failure:
            self._fail(f"{code}; retrying")
            return
        self._failure = ""
        # Any entity's news shows that Home Assistant runs, whether or not the home uses energy.
        states = {re.sub("[^/]+/[^/]+/state$", "+/+/state", topic) for topic in self._units}
        topics = [*self._unit_topics, *states, _HOME_ASSISTANT_STATUS]
        client.subscribe([(topic, 0) for topic in topics])

    def _disconnected(self, *_: Any) -> None:
        with self._lock:
            self._alive = False
            self._values.clear()
        self._fail(self._failure if self._failure.endswith("retrying") else "no answer; retrying")

    def _message(self, client: Client, _: Any, message: MQTTMessage) -> None:
        with self._lock:
            topic = message.topic
            if state_topic := self._unit_topics.get(topic):
                unit = message.payload[:20].decode(errors="replace").strip('" ').lower()
                self._units[state_topic] = unit or self._units[state_topic]
            elif topic == _HOME_ASSISTANT_STATUS:
                self._alive = message.payload != b"offline"
            elif topic in self._units:
                self._update(topic, bytes(message.payload), message.retain)
            else:
                self._alive |= not message.retain

    def _update(self, topic: str, payload: bytes, retained: bool) -> None:
        own = [register for register in self._registers if register.topic == topic]
        for register in own:
            self._values.pop(register, None)
        try:
            value = decode(payload)
            if isinstance(value, dict):
                self._timed.add(topic)
                if not retained:
                    alone = len(self._registers) == 1
                    self._values |= {register: pick(value, register, alone) for register in own}
            elif value is not None:
                self._values |= {register: [(register.export, value)] for register in own}
        except Unreadable as unreadable:
            self.counts["malformed"] += 1
            self._fail(f"on {topic}, {unreadable}")
            return
        self.counts["unavailable" if value is None else "read"] += 1
        self._alive |= not retained
        if not retained:
            self._sample()

    def _sample(self) -> None:
        if not self._alive or len(self._values) < len(self._registers):
            return
        sides: tuple[list[int], list[int]] = [], []
        for register in self._registers:
            if (scale := MWH_PER_UNIT.get(unit := self._units[register.topic])) is None:
                self._fail(f"{register.topic} is in {unit!r}; name a sensor of total energy")
                return
            for export, value in self._values[register]:
                sides[export].append(int(value * scale))
        self._hear(Sample(0, tuple(sides[0]), tuple(sides[1])))
