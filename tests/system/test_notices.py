"""Tariffs and cluster centres reach the meters, and their answers reach the operator."""

import numpy as np
import pytest

from hushgrid_operator.segments import recluster, stored_centres
from hushgrid_operator.store import exports
from hushgrid_operator.store.bills import refusal_counts
from hushgrid_protocol.envelopes import Kind, sign
from hushgrid_protocol.errors import Reason
from hushgrid_protocol.frames import Channel
from hushgrid_protocol.notices import TARIFF, encode_notice
from hushgrid_protocol.tariffs import TariffVersion, load_tariff
from world import HOUR, START, World, energy_wh

MONDAY = START + 9 * HOUR
DAY = 24 * HOUR


@pytest.fixture
def flat(tmp_path):
    def version(price, currency="GBP"):
        path = tmp_path / "tariff.toml"
        path.write_text(f'currency = "{currency}"\nimport_per_kwh = "{price}"')
        return TariffVersion(2, MONDAY, load_tariff(path, None))

    return version


def live(world, until_s, stride_s=DAY, **options):
    while world.now_s < until_s:
        world.run_until(min(world.now_s + stride_s, until_s), **options)
    world.run_until(until_s + 900, **options)


def last_bill(world):
    return [row for row in exports.bills_table(world.store)[1] if row[0] == "m1"][-1]


def test_a_meter_that_missed_a_tariff_asks_for_it_and_is_billed_by_it(tmp_path, flat):
    with World(tmp_path / "site", end_s=MONDAY + DAY) as world:
        world.site.operator.add_tariff(flat("1"))
        live(world, START + HOUR, lose=lambda message: message.payload[1] == Kind.TARIFF)
        world.fleet.restart()
        live(world, MONDAY + DAY, 3 * HOUR)

        used_wh = sum(energy_wh(1, t) for t in range(MONDAY, MONDAY + DAY, HOUR))
        assert last_bill(world)[5] == f"{(used_wh + 5) // 10 / 100:.2f}"


def test_a_tariff_that_meters_refuse_is_reported_and_marks_the_bill(tmp_path, flat):
    with World(tmp_path / "site", end_s=MONDAY + DAY) as world:
        world.site.operator.add_tariff(flat("1", "EUR"))
        live(world, MONDAY + DAY, 3 * HOUR)

        assert refusal_counts(world.store) == {2: 4}
        assert last_bill(world)[7] == "false"


def test_only_the_operator_can_publish_a_tariff(tmp_path, flat):
    with World(tmp_path / "site") as world:
        body, site = encode_notice(TARIFF, flat("1")), world.site
        world.fleet.inbox.append(sign(Kind.TARIFF, body, site.deployment, site.aggregator.identity))
        world.round()

        assert world.fleet.core.recorder.versions[0] == 1
        assert world.fleet.core.dropped == {Reason.NOT_AUTHENTIC: 1}


def test_a_meter_that_shares_only_a_label_joins_a_cluster_without_sending_a_profile(tmp_path):
    with World(tmp_path, noise={}) as world:
        lone = world.add_lone_meter("lone", share="label")
        live(world, MONDAY + 7 * DAY)
        recluster(world.store)
        world.centres = stored_centres(world.store)
        live(world, MONDAY + 14 * DAY)

        clusters = {name: cluster for name, cluster, *_ in exports.clusters_table(world.store)[1]}
        assert clusters["lone"] in range(len(world.centres.shapes))
        sent = lone.core.recorder.sent[0]
        assert np.array_equal(sent[[Channel.PROFILE, Channel.LABEL]], [0, 1])
