"""What a broker, an operator or an aggregator cannot do to the others."""

import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushgrid_meter.folder import MeterFolder
from hushgrid_operator.store import exports
from hushgrid_protocol.bulletins import decode_bulletin, encode_bulletin
from hushgrid_protocol.envelopes import Kind, sign, verified
from hushgrid_protocol.errors import InputError, InvalidMessage, Reason
from hushgrid_protocol.frames import Channel, open_frame, read_header, seal_frame
from hushgrid_protocol.keys import Identity, PaillierPublic
from hushgrid_protocol.mechanism import Noise
from hushgrid_protocol.packing import unpack_load
from world import HOUR, START, World, energy_wh, keypair

END = START + 10 * HOUR


def is_frame(message):
    return "/frames/" in message.topic


@pytest.fixture
def world(tmp_path):
    """Four meters have each sent the first window's two readings, and none has arrived."""
    with World(tmp_path, end_s=END) as world:
        world.run_until(START + 2 * HOUR + 600, lose=is_frame)
        yield world


def offer(world, *frames):
    world.aggregator.inbox += frames
    world.round(lose=is_frame)
    world.round(lose=is_frame)
    return world.aggregator.core.tally


def secrets_of(world, frame):
    epoch = world.site.epochs()[-1]
    key = epoch.seal_key(epoch.position_of(read_header(frame).meter))
    return key, epoch.terms.digest(world.site.deployment, "")


def resealed(world, frame, values_wh):
    key, digest = secrets_of(world, frame)
    body = world.site.epochs()[-1].terms.key.encrypt(values_wh).to_bytes()
    return seal_frame(read_header(frame), body, key, digest)


def test_the_operators_keys_cannot_open_a_captured_frame(world):
    frame, operator = world.frames()[0], world.site.operator
    key, digest = secrets_of(world, frame)
    epoch = operator.epochs_after()[-1]
    paillier = operator.private_key(epoch.terms.paillier)
    inside = paillier.public.ciphertexts_from_bytes(open_frame(frame, key, digest))
    assert unpack_load(paillier.decrypt(inside)[0]) == (energy_wh(1, START), 1)

    assert inside.to_bytes()[:32] not in frame
    for peer in (epoch.public_key(0), operator.deployment.aggregator.exchange):
        for purpose in ("seal", "report"):
            with pytest.raises(InvalidMessage):
                open_frame(frame, operator.identity.shared_key(peer, purpose), digest)
    assert not any(key in file.read_bytes() for file in operator.path.rglob("*") if file.is_file())


def test_a_frame_with_any_byte_altered_changes_nothing_and_is_counted(world):
    frame = world.frames()[0]
    altered = [frame[:i] + bytes([frame[i] ^ 1]) + frame[i + 1 :] for i in range(len(frame))]

    tally = offer(world, *altered, frame[:-1], frame + b"\0")

    assert sum(tally.readings.values()) == 0
    assert sum(tally.dropped.values()) == len(frame) + 2


def test_a_forged_frame_changes_nothing_and_is_counted(world):
    frame = world.frames()[0]
    key, digest = secrets_of(world, frame)
    body, header = open_frame(frame, key, digest), read_header(frame)
    stranger = Identity.generate().shared_key(world.site.deployment.aggregator.exchange, "seal")

    tally = offer(
        world,
        seal_frame(header, body, stranger, digest),
        seal_frame(header._replace(meter=2), body, key, digest),
        seal_frame(header._replace(meter=99), body, key, digest),
    )

    assert sum(tally.readings.values()) == 0
    assert tally.dropped == {Reason.NOT_AUTHENTIC: 2, Reason.UNKNOWN_METER: 1}


def test_a_frame_under_other_terms_changes_nothing_and_is_counted(world):
    frame, deployment = world.frames()[0], world.site.deployment
    key, digest = secrets_of(world, frame)
    terms = world.site.epochs()[-1].terms

    def under(**changes):
        settings = deployment.settings.model_copy(update=changes)
        return terms.digest(deployment.model_copy(update={"settings": settings}), "")

    other_key = terms.model_copy(update={"paillier": PaillierPublic.of(keypair(1)[0])})
    digests = [
        other_key.digest(deployment, ""),
        terms.digest(deployment.model_copy(update={"id": bytes(8)}), ""),
        under(noise=Noise()),
        under(interval_s=1800),
        under(alpha=2),
    ]
    body = open_frame(frame, key, digest)

    tally = offer(world, *(seal_frame(read_header(frame), body, key, d) for d in digests))

    assert sum(tally.readings.values()) == 0
    assert tally.dropped == {Reason.NOT_AUTHENTIC: len(digests)}


def test_replaying_the_whole_wire_changes_nothing(world):
    world.run_until(END + HOUR)
    world.run_until(END + 2 * HOUR)
    before = world.windows(), list(exports.bills_table(world.store)[1])
    duplicates = world.aggregator.core.tally.dropped.get(Reason.DUPLICATE, 0)
    frames = sum(map(is_frame, world.wire))
    assert (len(before[0]), len(before[1])) == (5, 8)

    for party in world.parties.values():
        party.restart()
    for message in list(world.wire):
        world.deliver(message)
    world.run_until(END + 3 * HOUR)

    assert (world.windows(), list(exports.bills_table(world.store)[1])) == before
    assert world.aggregator.core.tally.dropped[Reason.DUPLICATE] == duplicates + frames
    assert world.aggregator.core.tally.released == 40


def test_a_forged_acknowledgement_does_not_empty_the_outbox(world):
    world.aggregator.inbox += world.frames()
    [ack] = [m.payload for m in world.aggregator.step(world.now_s) if m.payload[1] == Kind.ACK]
    deployment = world.site.deployment
    body = verified(Kind.ACK, ack, deployment)

    world.fleet.inbox.append(sign(Kind.ACK, body, deployment, world.site.operator.identity))
    world.fleet.step(world.now_s)
    assert world.fleet.core.outbox.backlog() == 8
    assert world.fleet.core.dropped == {Reason.NOT_AUTHENTIC: 1}

    world.fleet.inbox.append(ack)
    world.fleet.step(world.now_s)
    assert world.fleet.core.outbox.backlog() == 0


def test_a_forged_receipt_does_not_make_the_aggregator_forget_a_release(world):
    world.aggregator.inbox += world.frames()
    sent = [m.payload for m in world.aggregator.step(world.now_s) if m.payload[1] == Kind.BULLETIN]
    hashes = b"".join(hashlib.sha256(bulletin).digest() for bulletin in sent)
    backlog = world.aggregator.core.courier.backlog

    world.aggregator.inbox = [
        sign(Kind.RECEIPT, hashes, world.site.deployment, Identity.generate())
    ]
    world.aggregator.step(world.now_s)

    assert world.aggregator.core.courier.backlog == backlog > 0


def test_the_aggregator_cannot_alter_a_bill(world):
    world.run_until(END + HOUR, lose=lambda message: message.payload[1] == Kind.BULLETIN)
    deployment, key = world.site.deployment, world.site.epochs()[-1].terms.key
    posted = (m.payload for m in world.wire if m.payload[1] == Kind.BULLETIN)
    bulletins = [decode_bulletin(verified(Kind.BULLETIN, p, deployment)) for p in posted]
    report = next(r for b in bulletins for r in b.reports if r.channel == Channel.BILLING)
    raised = key.ciphertexts_from_bytes(report.body[:-16]) + key.encrypt([1 << 800])

    def bills_after(report):
        body = encode_bulletin(bulletins[0].status, report.encode())
        world.operator.inbox = [
            sign(Kind.BULLETIN, body, deployment, world.site.aggregator.identity)
        ]
        world.operator.step(world.now_s)
        return len(list(exports.bills_table(world.store)[1]))

    assert bills_after(report._replace(body=raised.to_bytes() + report.body[-16:])) == 0
    assert bills_after(report._replace(meter=report.meter % 4 + 1)) == 0
    assert world.operator.core.dropped[Reason.NOT_AUTHENTIC] == 2
    assert bills_after(report) == 1


@pytest.mark.parametrize("lie", [[1 << 24 | 2, 1], [10**8 << 24 | 1, 1]])
def test_a_wrong_count_or_an_absurd_reading_makes_the_window_invalid(world, lie):
    first, *others = dict.fromkeys(world.frames())

    offer(world, resealed(world, first, lie), *others)

    [window] = world.windows()
    assert (window.status, window.energy_wh) == ("invalid", None)


def test_a_ciphertext_out_of_range_is_rejected_and_spoils_no_sum(world):
    first, *others = dict.fromkeys(world.frames())
    key, digest = secrets_of(world, first)
    body = open_frame(first, key, digest)

    tally = offer(
        world, seal_frame(read_header(first), bytes(512) + body[512:], key, digest), *others
    )
    world.run_until(world.now_s + HOUR // 2)

    [window] = world.windows()
    assert (tally.rejected, window.meters, window.readings) == (1, 3, 7)
    every = sum(energy_wh(m, t) for m in (1, 2, 3, 4) for t in (START, START + HOUR))
    assert window.energy_wh == every - energy_wh(1, START)


@pytest.mark.parametrize(
    ("floor", "cause"),
    [
        ("allow_weak_privacy = true\nmin_key_bits = 2048", "no noise"),
        ("allow_weak_privacy = true\n[noise]\nmechanism = 'none'", "2048-bit key"),
        ("min_key_bits = 2048\n[noise]\nmechanism = 'none'", "level I"),
        ("min_interval_s = 7200", "every 1h"),
    ],
)
def test_a_meter_refuses_terms_below_its_floor(world, floor, cause):
    MeterFolder(world.site.fleet.path).floor_file.write_text(floor)

    with pytest.raises(InputError, match=cause):
        world.fleet.open_core()


def test_a_later_epoch_cannot_lower_the_floor(tmp_path):
    with World(tmp_path, sigma_s=8 * HOUR) as world:
        floor = world.site.fleet.floor_file
        floor.write_text(floor.read_text().replace("weak_privacy = true", "weak_privacy = false"))
        world.fleet.restart()
        world.run_until(START + 2 * HOUR + 600)
        with world.provisioning():
            terms = world.site.next_terms(sigma_s=HOUR)
            world.site.publish(terms, world.site.epochs()[-1].members())

        world.run_until(START + 9 * HOUR)
        world.run_until(START + 12 * HOUR + 1000)
        world.run_until(START + 12 * HOUR + 1100)

        assert {window.epoch for window in world.windows()} == {2}
        assert world.fleet.core.outbox.backlog() == 4 * 4


@pytest.fixture(scope="module")
def busy_world(tmp_path_factory):
    with World(tmp_path_factory.mktemp("fuzz"), end_s=END) as world:
        world.run_until(END + HOUR)
        world.run_until(END + 2 * HOUR)
        yield world


@given(st.data())
def test_no_mangled_message_harms_any_role(busy_world, data):
    """Mangled bodies are signed and sealed properly too, so that they reach the inner parsers."""
    world, deployment = busy_world, busy_world.site.deployment
    released = world.aggregator.core.tally.released
    for kind in sorted({message.payload[1] for message in world.wire}):
        genuine = next(m.payload for m in reversed(world.wire) if m.payload[1] == kind)
        at = data.draw(st.integers(0, min(len(genuine), 300)))
        mangled = (
            genuine[:at]
            + data.draw(st.binary(max_size=9))
            + genuine[at + data.draw(st.integers(0, 9)) :]
        )
        payloads = [mangled, genuine[:at], data.draw(st.binary(max_size=80))]
        if kind in list(Kind):
            party = world.site.aggregator if kind < Kind.RECEIPT else world.site.operator
            payloads.append(sign(Kind(kind), mangled[2:-64], deployment, party.identity))
        for party in world.parties.values():
            party.inbox = list(payloads)
            party.step(world.now_s)

    assert world.aggregator.core.tally.released == released
