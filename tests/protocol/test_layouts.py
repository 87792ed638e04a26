"""Packing, grouping, and the parsers of the wire formats."""

import contextlib
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hushgrid_protocol.bulletins import (
    Forwarded,
    Release,
    Status,
    bundle,
    decode_bulletin,
    encode_bulletin,
)
from hushgrid_protocol.errors import InvalidMessage
from hushgrid_protocol.frames import MAX_MESSAGE_BYTES, open_frame, read_header
from hushgrid_protocol.grouping import form_groups, split_evenly
from hushgrid_protocol.messages import Ack
from hushgrid_protocol.notices import CENTRES, TARIFF, decode_notice
from hushgrid_protocol.packing import pack_load, pack_report, unpack_load, unpack_report

slots = st.integers(-(2**39), 2**39 - 1)


@given(st.lists(slots, min_size=1))
def test_a_sum_of_packed_readings_gives_their_total_and_count(values):
    assert unpack_load(sum(pack_load(np.array(values)).tolist())) == (sum(values), len(values))


@given(st.lists(slots, max_size=199) | st.lists(slots, min_size=48, max_size=51))
def test_a_report_survives_packing_and_fits_the_smallest_key(values):
    packed = pack_report(values)

    assert unpack_report(packed) == tuple(values)
    assert all(abs(plaintext) < 2**2040 for plaintext in packed)


def test_a_value_too_large_for_its_slot_is_never_wrapped():
    with pytest.raises(OverflowError):
        pack_load(np.array([2**39]))
    with pytest.raises(OverflowError):
        pack_report([-(2**39) - 1])


@pytest.mark.parametrize(
    ("count", "sizes"),
    [(0, []), (7, [7]), (40, [40]), (99, [99]), (100, [50, 50]), (358, [52] + [51] * 6)],
)
def test_groups_have_alpha_plus_a_quarter_and_leftovers_join_them(count, sizes):
    assert split_evenly(count, 40) == sizes


@given(
    st.lists(st.tuples(st.sampled_from("abcdef"), st.sampled_from("xy")), max_size=80),
    st.integers(1, 12),
)
def test_groups_are_disjoint_keep_to_a_class_and_reach_alpha_where_they_can(meters, alpha):
    feeders, classes = [m[0] for m in meters], [m[1] for m in meters]

    groups, merged = form_groups(feeders, classes, alpha)

    assert sorted(i for group in groups for i in group.members) == list(range(len(meters)))
    for privacy_class, members in groups:
        assert {classes[i] for i in members} == {privacy_class}
        assert (
            min(alpha, Counter(classes)[privacy_class]) <= len(members) < 3 * (alpha + alpha // 4)
        )
        own = {feeders[i] for i in members}
        assert len(own) == 1 or any(own <= set(pool) for pool in merged)


def test_many_records_are_split_into_bulletins_that_each_fit_a_message():
    releases = [
        Release(1, g, 1800, 50, 100, 7, b"\xff" * 7, bytes([g % 256]) * 1024) for g in range(900)
    ]
    reports = [Forwarded(1, 1, 9, 77, b"r" * 784)]

    bodies = [encode_bulletin(Status(shard=0), run) for run in bundle([*releases, *reports])]

    assert max(map(len, bodies)) + 66 < MAX_MESSAGE_BYTES
    assert [r for body in bodies for r in decode_bulletin(body).releases] == releases
    assert decode_bulletin(bodies[-1]).reports == reports


STATUS = encode_bulletin(Status(shard=0), b"")


@settings(max_examples=1500)
@given(
    st.sampled_from([b"", b"\x01\x00\x00\x02\x00\x01", STATUS + b"W", STATUS + b"R", bytes(10)]),
    st.binary(max_size=120),
)
def test_parsers_refuse_garbage_with_a_reason_and_nothing_else(prefix, rest):
    data = prefix + rest
    parsers = (
        read_header, Ack.decode, decode_bulletin, lambda body: decode_notice(TARIFF, body),
        lambda body: decode_notice(CENTRES, body),
        lambda body: unpack_report([int.from_bytes(body)]),
    )  # fmt: skip
    for parse in parsers:
        with contextlib.suppress(InvalidMessage):
            parse(data)
    with pytest.raises(InvalidMessage):
        read_header(data)
        open_frame(data, bytes(32), bytes(32))
