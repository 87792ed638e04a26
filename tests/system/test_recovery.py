"""Bills and readings through swaps, restores, lost files and long silences."""

import shutil
import time
from decimal import Decimal
from types import SimpleNamespace

import pytest

from hushgrid.provisioning.backups import back_up
from hushgrid.provisioning.changes import change
from hushgrid.provisioning.enrolment import Candidate, enroll, revoke
from hushgrid.provisioning.restoring import Request, restore
from hushgrid_meter.core import Meters
from hushgrid_meter.folder import MeterFolder
from hushgrid_meter.sources.cumulative import Sample
from hushgrid_meter.sources.live.feed import Feed
from hushgrid_meter.sources.live.home import LiveHome
from hushgrid_meter.sources.live.mqtt import MqttFeed
from hushgrid_meter.sources.live.payloads import Register
from hushgrid_operator.billing import Bill
from hushgrid_operator.store import exports
from hushgrid_operator.store.bills import bill_listing
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.link import Broker
from hushgrid_protocol.tariffs import Tariff, TariffVersion
from hushgrid_protocol.tariffs.model import Band
from world import HOUR, START, World, energy_wh

DAY, MONDAY = 24 * HOUR, START + 9 * HOUR


def bills(world, name):
    return [row for row in exports.bills_table(world.store)[1] if row[0] == name]


def hours(world, until_s, step=HOUR, **k):
    while world.now_s < until_s:
        world.run_until(min(world.now_s // HOUR * HOUR + step, until_s) + 600, **k)


def flat(price):
    return Tariff(currency="GBP", bands=[Band(name="s", import_per_kwh=Decimal(price))])


def test_swap_after_another_change_bills_each_hour_once(tmp_path):
    end_s = START + 40 * HOUR
    with World(tmp_path, end_s=end_s) as world:
        hours(world, START + 19 * HOUR)
        with world.provisioning():
            enroll(world.site, [Candidate("new")])
            swap_s = enroll(world.site, [Candidate("m2")], replace=True).terms.start_s
        hours(world, end_s + HOUR)
        want = sum(energy_wh(2 if t < swap_s else 6, t) for t in range(START, end_s, HOUR))
        assert sum(r[3] for r in bills(world, "m2")) == want


@pytest.mark.parametrize("revoked_first", [False, True])
def test_swap_charges_each_day_once(tmp_path, revoked_first):
    end_s = START + 33 * HOUR
    with World(tmp_path, end_s=end_s) as world:
        hours(world, START + 19 * HOUR)
        with world.provisioning():
            if revoked_first:
                revoke(world.site, ["m2"])
            enroll(world.site, [Candidate("m2")], replace=True)
        hours(world, end_s + HOUR)
        days = {}
        for row in world.store.stream(bill_listing()):
            for line in Bill.model_validate_json(row.document).lines:
                if line.kind == "standing":
                    days[row.meter] = days.get(row.meter, 0) + int(line.quantity)
        assert days[2] + days.get(5, 0) == days[1] == 2


def test_longer_source_after_a_finished_simulated_run_is_not_late(tmp_path):
    with World(tmp_path, end_s=START + DAY, speed=0) as world:
        for _ in range(3):
            world.run_until(world.now_s)
        world.end_s = START + 2 * DAY
        world.fleet.restart()
        for _ in range(3):
            world.run_until(world.now_s)
        assert world.aggregator.core.tally.late == 0


def test_longer_source_before_the_old_end_loses_no_energy(tmp_path):
    with World(tmp_path, end_s=MONDAY + DAY) as world:
        hours(world, MONDAY + 12 * HOUR, 3 * HOUR)
        world.end_s = end_s = MONDAY + 2 * DAY
        world.fleet.restart()
        world.run_until(MONDAY + 30 * HOUR + 600)
        hours(world, end_s + HOUR, 3 * HOUR)
        want = sum(energy_wh(1, t) for t in range(START, end_s, HOUR))
        assert sum(r[3] for r in bills(world, "m1")) == want


def test_bill_under_a_tariff_the_operator_lacks_is_not_lost(tmp_path):
    with World(tmp_path, end_s=MONDAY + DAY) as world:
        world.site.operator.add_tariff(TariffVersion(2, MONDAY, flat("1")))
        hours(world, MONDAY + 3 * HOUR, 3 * HOUR)
        file = world.site.operator.path / "tariffs" / "00002.json"
        file.rename(tmp_path / "kept")  # As after a restore of an operator on its own machine.
        world.operator.restart()
        hours(world, MONDAY + DAY + HOUR, 6 * HOUR)
        (tmp_path / "kept").rename(file)
        hours(world, MONDAY + DAY + 3 * HOUR)
        assert len(bills(world, "m1")) == 2
        assert not list((world.site.operator.path / "waiting").iterdir())


def test_reused_tariff_number_gives_no_wrong_complete_bill(tmp_path):
    with World(tmp_path, end_s=MONDAY + DAY) as world:
        world.site.operator.add_tariff(TariffVersion(2, MONDAY, flat("1")))
        hours(world, MONDAY + 3 * HOUR, 3 * HOUR)
        (world.site.operator.path / "tariffs" / "00002.json").unlink()
        world.site.operator.add_tariff(TariffVersion(2, MONDAY + 70 * DAY, flat("1.9")))
        world.operator.restart()
        hours(world, MONDAY + DAY + HOUR, 6 * HOUR)
        assert len(bills(world, "m1")) == 1
        assert list((world.site.operator.path / "waiting").iterdir())


def test_totals_wait_for_a_missing_paillier_key_and_hold_up_no_others(tmp_path):
    with World(tmp_path) as world:
        hours(world, START + 2 * HOUR)
        with world.provisioning():
            terms = change(world.site, rotate_key=True).terms
        key = world.site.operator.path / "paillier" / f"{terms.paillier.fingerprint}.key"
        key.rename(tmp_path / "kept")
        hours(world, START + 8 * HOUR)
        with world.provisioning():
            change(world.site, rotate_key=True)
        hours(world, START + 16 * HOUR)
        assert {window.epoch for window in world.windows()} == {2, 4}

        (tmp_path / "kept").rename(key)
        world.run_until(world.now_s)

        assert [window.status for window in world.windows()] == ["released"] * 8


def test_restored_meters_bill_is_marked_incomplete(tmp_path, monkeypatch):
    with World(tmp_path / "site", end_s=MONDAY + 7 * DAY) as world:
        back_up(world.site.fleet, tmp_path / "b.tar")
        hours(world, MONDAY + 5 * DAY, DAY)
        world.fleet.core.close()
        shutil.rmtree(world.site.fleet.path)
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda: world.now_s)
            restore(MeterFolder(world.site.fleet.path), Request(tmp_path / "b.tar"))
        world.fleet.core = world.fleet.open_core()
        hours(world, MONDAY + 7 * DAY + HOUR, DAY)
        assert bills(world, "m1")[-1][7] == "false"


class Wire(Feed):
    def __init__(self):
        super().__init__("test", None)
        self.waiting = []

    def take(self):
        taken, self.waiting = self.waiting, []
        return taken


def test_revoked_live_meter_whose_port_went_quiet_sends_its_closing_bill(tmp_path):
    with World(tmp_path) as world:
        party = world.add_lone_meter("pi")
        path, feed = party.core._folder.path, Wire()
        party.open_core = lambda: Meters(MeterFolder(path), LiveHome(feed, HOUR))
        party.restart()
        for t in range(START, MONDAY + 2 * DAY + 1, HOUR):
            feed.waiting.append(Sample(t, ((t - START) * 200,)))
            world.run_until(t + 10)
            world.run_until(t + 600)
        with world.provisioning():  # The old meter is off the wall; the Pi runs on.
            revoke(world.site, ["pi"])
        hours(world, MONDAY + 16 * DAY, 12 * HOUR)
        assert party.core._routes.revoked
        assert len(bills(world, "pi")) == 2


def test_half_copied_epoch_file_does_not_stop_the_operator(tmp_path):
    with World(tmp_path) as world:
        world.run_until(START + 600)
        with world.provisioning():
            file = world.site.operator.epoch_file(change(world.site, sigma_s=4 * HOUR).terms.epoch)
        whole = file.read_bytes()
        file.write_bytes(whole[:500])
        world.run_until(START + 700)
        file.write_bytes(whole)
        hours(world, START + 5 * HOUR)

        assert [window.epoch for window in world.windows()] == [3]


def test_home_assistant_presence_does_not_depend_on_use():
    def intervals(first_use_s):  # The feed is never entered, so it connects to nothing.
        clock = SimpleNamespace(now=START, problem="")
        clock.time_s = lambda stamp=0: clock.now
        feed = MqttFeed(Broker("127.0.0.1", 1), [Register("e/state", "", False)], "kWh", clock)
        home = LiveHome(feed, 900)

        def say(topic, payload, retain):
            feed._message(None, None, SimpleNamespace(topic=topic, payload=payload, retain=retain))

        say("e/state", b"100.0", True)
        say("homeassistant/status", b"online", False)
        for clock.now in range(START, START + 8 * HOUR, 5):
            if clock.now == START + first_use_s:
                say("e/state", b"100.1", False)
            home.listen(0)
        return [i.start_s for i in home._complete if not i.estimated]

    assert len(intervals(60)) == len(intervals(6 * HOUR + 60))


def test_revoked_meter_that_hears_late_has_its_bill_marked_incomplete(tmp_path):
    with World(tmp_path) as world:
        hours(world, MONDAY + DAY, 3 * HOUR)
        with world.provisioning():
            end_s = revoke(world.site, ["m2"]).terms.start_s
        hours(world, MONDAY + 3 * DAY, 12 * HOUR, lose=lambda m: "/acks/" in m.topic)
        hours(world, MONDAY + 3 * DAY + 5 * HOUR)
        last = bills(world, "m2")[-1]
        assert last[3] > sum(energy_wh(2, t) for t in range(MONDAY, end_s, HOUR))
        assert last[7] == "false"


def test_meter_without_its_outbox_does_not_noise_again(tmp_path):
    with World(tmp_path, noise={}) as world:
        hours(world, START + 4 * HOUR)
        world.fleet.core.close()
        world.site.fleet.outbox_file.unlink()

        with pytest.raises(InputError, match="hushgrid restore"):
            world.fleet.open_core()


def test_long_broker_outage_makes_no_follower_late(tmp_path):
    with World(tmp_path, speed=7200) as world:
        lone = world.add_lone_meter("lone")

        def run(seconds, lose=lambda m: False, deaf=False):
            for _ in range(seconds * 4):
                world.round(lose)
                if deaf:
                    lone.inbox.clear()
                world.now_s += 0.25

        run(10)
        before = world.aggregator.core.tally.late
        run(70, lambda m: True)
        world.fleet.core.reconnected(world.now_s)
        run(3, lambda m: m.topic.endswith("progress"), deaf=True)  # It reconnects 3 s later.
        lone.core.reconnected(world.now_s)
        run(10)
        assert world.aggregator.core.tally.late - before == 0


def test_fleet_that_was_off_hears_of_a_tariff_before_pricing_its_backlog(tmp_path):
    with World(tmp_path, end_s=MONDAY + DAY) as world:
        hours(world, START + 2 * HOUR)
        world.site.operator.add_tariff(TariffVersion(2, MONDAY, flat("1")))
        world.fleet.restart()
        world.fleet.core.reconnected(MONDAY + DAY + 600)
        world.run_until(MONDAY + DAY + 600)
        world.run_until(MONDAY + DAY + 900)
        last = bills(world, "m1")[-1]
        assert abs(float(last[5]) - last[3] / 1000) < 0.01
