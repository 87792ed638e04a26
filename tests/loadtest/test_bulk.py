"""The bulk MQTT codec, against amqtt's encoder and a real Mosquitto with a plain client."""

import asyncio
import random
import signal
import tracemalloc
from functools import partial

import aiomqtt
import pytest
from amqtt.mqtt.publish import PublishPacket
from hypothesis import given
from hypothesis import strategies as st

from hushgrid_protocol import link as links
from hushgrid_protocol.bulk import Sieve, encode_publishes
from hushgrid_protocol.errors import Reason
from hushgrid_protocol.frames import MAX_MESSAGE_BYTES
from hushgrid_protocol.link import Broker, Link
from hushgrid_protocol.topics import Message

PINGRESP, SUBACK = b"\xd0\x00", b"\x90\x03\x00\x01\x00"
SIZES = [0, 1, 123, 124, 125, 814, 16_379, 16_380, 16_381, MAX_MESSAGE_BYTES]

messages = st.builds(
    lambda topic, size, byte: Message(topic, bytes([byte]) * size),
    st.sampled_from(["a", "hushgrid/σ/1"]), st.sampled_from(SIZES), st.integers(0, 255),
)  # fmt: skip


def packet(message, qos=0, retain=False):
    return bytes(PublishPacket.build(*message, 7 if qos else None, False, qos, retain).to_bytes())


def sift(stream, cuts):
    sieve, payloads, oversized, others = Sieve(), [], 0, []
    for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True):
        found = sieve.sift(stream[start:end])
        payloads, oversized, others = payloads + found[0], oversized + found[1], others + found[2]
    return payloads, oversized, others


@given(st.lists(messages, max_size=6))
def test_packets_equal_those_of_another_encoder(sent):
    assert encode_publishes(sent) == b"".join(map(packet, sent))


@given(st.lists(messages, max_size=5), st.randoms(use_true_random=False))
def test_a_stream_gives_the_same_messages_wherever_it_is_cut(sent, rng):
    stream, others, cuts = b"", [], []
    for message in sent:
        others.append(rng.choice([PINGRESP, SUBACK, packet(Message("q", b"one"), qos=1)]))
        too_large = Message("a", bytes(MAX_MESSAGE_BYTES + rng.choice([1, 1 << 21])))
        for part in (packet(message, retain=rng.random() < 0.5), others[-1], packet(too_large)):
            cuts += [len(stream) + rng.randrange(min(len(part), n)) for n in (6, 6, 1 << 30)]
            stream += part

    assert sift(stream, sorted(cuts)) == ([m.payload for m in sent], len(sent), others)


@given(st.lists(st.sampled_from(b"\x00\x01\x02\x30\x7f\x80\xff"), max_size=40).map(bytes))
def test_garbage_at_worst_ends_the_connection(stream):
    def outcome(cuts):
        try:
            return sift(stream, cuts)
        except ConnectionError:
            return None

    assert outcome([]) == outcome(list(range(len(stream))))


def test_a_length_of_five_bytes_is_refused():
    with pytest.raises(ConnectionError):
        Sieve().sift(b"\x30\xff\xff\xff\xff\x01")


def test_the_largest_packet_that_mqtt_allows_is_never_kept():
    sieve, chunk = Sieve(), bytes(1 << 20)
    tracemalloc.start()
    assert sieve.sift(b"\x30\xff\xff\xff\x7f") == ([], 1, [])
    for _ in range(255):
        sieve.sift(chunk)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    assert peak < 4 << 20
    assert sieve.sift(chunk[1:] + packet(Message("a", b"next")))[0] == [b"next"]


def with_link(broker, exchange):
    async def main():
        link = Link(Broker.parse(broker.url), ["in"])
        task = asyncio.create_task(link.run())
        async with asyncio.timeout(60), aiomqtt.Client("127.0.0.1", broker.port) as plain:
            while not link.connected:
                await asyncio.sleep(0.01)
            await exchange(link, plain)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())


def test_more_than_a_socket_holds_passes_both_ways_with_a_plain_client(mosquitto):
    payloads = [random.Random(size).randbytes(size) for size in SIZES] * 30

    async def exchange(link, plain):
        await plain.subscribe("out")
        await link.publish([Message("out", payload) for payload in payloads])
        assert [(await anext(plain.messages)).payload for _ in payloads] == payloads

        for payload in [bytes(MAX_MESSAGE_BYTES + 1), *payloads]:
            await plain.publish("in", payload)
        await asyncio.gather(*(link.subscribe([f"more/{i}"]) for i in range(5)))
        heard, oversized = [], 0
        while len(heard) < len(payloads):
            delivery = await link.take(1)
            heard += delivery.payloads
            oversized += delivery.dropped.get(Reason.OVERSIZED, 0)
        assert (heard, oversized, link.connections) == (payloads, 1, 1)

    with_link(mosquitto, exchange)


def test_a_link_to_a_frozen_broker_queues_no_more_and_can_be_stopped(mosquitto, monkeypatch):
    monkeypatch.setattr(links, "_CONGESTED_S", 0.05)
    monkeypatch.setattr(links, "BulkClient", partial(links.BulkClient, timeout=2))

    async def main():
        link = Link(Broker.parse(mosquitto.url))
        task = asyncio.create_task(link.run())
        while not link.connected:
            await asyncio.sleep(0.01)
        mosquitto.process.send_signal(signal.SIGSTOP)
        batch = [Message("out", bytes(MAX_MESSAGE_BYTES))] * 32
        tracemalloc.start()
        for _ in range(10):
            await link.publish(batch)
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        task.cancel()
        await asyncio.wait([task], timeout=20)
        assert (kept < 40 << 20, link.blocked_s > 0.3, task.cancelled()) == (True, True, True)

    asyncio.run(main())


def test_a_full_inbox_counts_what_it_turns_away(mosquitto, monkeypatch):
    monkeypatch.setattr(links, "MAX_INBOX_MESSAGES", 10)

    async def exchange(link, plain):
        await link.publish([Message("in", b"x")] * 25)
        await link.subscribe(["answered/after/them"])
        delivery = await link.take(1)
        assert (len(delivery.payloads), delivery.dropped) == (10, {Reason.OVERLOADED: 15})

    with_link(mosquitto, exchange)
