"""Registers from a real Mosquitto, as Home Assistant and Tasmota publish them."""

import itertools
import json
from contextlib import ExitStack

import pytest
from hypothesis import given
from hypothesis import strategies as st
from paho.mqtt import publish

from hushgrid_meter.sources.live.mqtt import MqttFeed
from hushgrid_meter.sources.live.payloads import Register, Unreadable, decode, pick
from hushgrid_meter.sources.live.timekeeper import Clocks, Timekeeper
from hushgrid_protocol.link import Broker
from meter_rig import eventually
from world import START

KWH = 10**6
DAY, NIGHT, SOLAR = (f"homeassistant/sensor/{name}/state" for name in ("day", "night", "solar"))


class Home:
    def __init__(self, broker, stack):
        self.broker, self._stack = broker, stack

    def listen(self, imports, exports=(), retained=0):
        registers = [*map(Register.parse, imports), *(Register.parse(t, True) for t in exports)]
        clocks = (Clocks(START + second, second, True) for second in itertools.count())
        feed = MqttFeed(
            Broker.parse(self.broker.url), registers, "kWh", Timekeeper(False, clocks.__next__)
        )
        self.feed = self._stack.enter_context(feed)
        eventually(lambda: feed.counts.total() == retained)

    def say(self, topic, payload, retain=False):
        publish.single(topic, payload, 1, retain, "127.0.0.1", self.broker.port)

    def after(self, topic, payload):
        """Return the latest registers once a message has been heard."""
        heard = self.feed.counts.total()
        self.say(topic, payload)
        eventually(lambda: self.feed.counts.total() > heard)
        return self.now()

    def now(self):
        return next((sample[1:3] for sample in reversed(self.feed.take())), None)


@pytest.fixture
def home(mosquitto):
    with ExitStack() as stack:
        yield Home(mosquitto, stack)


def test_home_assistants_states_stand_until_they_change_or_are_withdrawn(home):
    home.say(SOLAR.replace("state", "unit_of_measurement"), '"Wh"', retain=True)
    for topic, state in ((DAY, "10.5"), (NIGHT, "20"), (SOLAR, "700")):
        home.say(topic, state, retain=True)
    home.listen([DAY, NIGHT], [SOLAR], retained=3)
    assert home.now() is None, "a retained state may be years old"

    registers = (10_750_000, 20 * KWH), (700_000,)
    assert home.after(DAY, "10.75") == registers
    assert home.now() == registers
    home.after(NIGHT, "unavailable")
    assert home.now() is None
    assert home.after(NIGHT, "20") == registers
    home.say("homeassistant/status", "offline")
    eventually(lambda: home.now() is None)


def test_a_power_sensor_is_not_taken_for_a_register(home):
    home.say(DAY.replace("state", "unit_of_measurement"), '"W"', retain=True)
    home.say(DAY, "350", retain=True)
    home.listen([DAY], retained=1)
    assert home.after(DAY, "400") is None
    assert "total energy" in home.feed.problem


def test_tasmotas_messages_count_once_and_after_a_broker_restart(home):
    def sensor(kwh):
        return json.dumps({"Time": "2026-01-04T16:00:00", "SML": {"Total_in": kwh, "Total_out": 2}})

    home.say("tele/meter/SENSOR", sensor(1), retain=True)
    home.listen(["tele/meter/SENSOR"], retained=1)
    assert home.now() is None
    assert home.after("tele/meter/SENSOR", sensor(1234.5678)) == ((1_234_567_800,), (2 * KWH,))
    assert home.now() is None
    assert home.after("tele/meter/SENSOR", '{"ESP": {"Heat": 4321}}') is None
    assert "esp.heat" in home.feed.problem and "4321" not in home.feed.problem

    home.broker.kill()
    home.broker.start()
    eventually(lambda: home.say("tele/meter/SENSOR", sensor(1235)) or home.now())
    assert not home.feed.problem


@pytest.mark.parametrize(
    ("message", "field", "expected"),
    [
        ({"ENERGY": {"Today": 1, "Total": 7, "Power": 90}}, "", [(False, 7)]),
        ({"ENERGY": {"Total": [1, 2, 3], "ExportActive": [0, 1]}}, "", [(False, 6), (True, 1)]),
        ({"ENERGY": {"Total": 9, "ImportActive": 5, "ExportActive": 4}}, "",
         [(False, 5), (True, 4)]),
        ({"a": {"Total_in": 1}, "b": {"Total_in": "2"}}, "B.Total_in", [(False, 2)]),
        ({"a": {"Total_in": 1}, "b": {"Total_in": 2}}, "", None),
        ({"Water": {"Total": 1}}, "", None),
        ({"SML": {"Total_in": -1}}, "", None),
        ({"SML": {"Total_in": True}}, "", None),
    ],
)  # fmt: skip
def test_the_register_is_found_or_the_choice_is_left_to_the_owner(message, field, expected):
    fields, register = decode(json.dumps(message).encode()), Register("t", field, False)
    if expected:
        assert pick(fields, register, alone=True) == expected
    else:
        with pytest.raises(Unreadable):
            pick(fields, register, alone=True)


_VALUES = st.recursive(
    st.none() | st.floats() | st.integers() | st.sampled_from(["1e999999999", "NaN", "sNaN", "x"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["Total_in", "E_in"]), inner),
    max_leaves=4,
)


@given(st.binary() | _VALUES.map(lambda v: json.dumps(v).encode()) | st.just(b'{"a":' * 3000))
def test_any_message_gives_a_sound_register_or_is_refused(payload):
    try:
        value = decode(payload)
        found = pick(value, Register("t", "", False), True) if isinstance(value, dict) else []
    except Unreadable:
        return
    numbers = [n for _, n in found] or ([] if value is None else [value])
    assert all(0 <= int(number) < 10**13 for number in numbers)
