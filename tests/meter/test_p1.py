"""P1 telegrams through a pseudo-terminal, to what is billed and what is sent."""

import socket
import time
from unittest import mock
from zoneinfo import ZoneInfo

import pytest

from hushgrid.provisioning.enrolment import Candidate, enroll
from hushgrid_meter.sources.live.p1 import P1Feed, serial_stream, tcp_stream
from hushgrid_meter.sources.live.timekeeper import Clocks, Timekeeper
from hushgrid_meter.sources.telegrams import CENTRAL_EUROPE
from hushgrid_operator.store import exports
from hushgrid_protocol.storage import Database
from hushgrid_protocol.tariffs import TariffVersion, load_tariff
from hushgrid_protocol.units import DAY_S, WEEK_S, parse_time_s
from meter_rig import House, eventually, telegram, terminal
from world import HOUR, START

TAU = 900
MONDAY = START + 9 * HOUR
DAY_AND_NIGHT = """
currency = "EUR"
import_per_kwh = "0.20"
[[band]]
name = "day"
from = "07:00"
to = "23:00"
import_per_kwh = "0.30"
"""


@pytest.fixture
def house(tmp_path):
    with House(tmp_path) as house:
        yield house


@pytest.fixture
def day_and_night(tmp_path):
    (path := tmp_path / "tariff.toml").write_text(DAY_AND_NIGHT)
    return load_tariff(path, ZoneInfo("UTC"))


def bills(house):
    columns, rows = exports.bills_table(house.world.store)
    return [dict(zip(columns, row, strict=True)) for row in rows]


@pytest.mark.parametrize(
    ("values", "wh", "event"),
    [
        ([(17000, "A"), (17004, "A"), (20000, "B"), (20003, "B")], 7_000, "swap"),
        ([99999.9, 0.1], 200, "wrap"),
        ([2636, 0, 0, 0.05], 50, "reset"),
        ([500, 0, 512.25], 12_250, "glitch"),
    ],
)
def test_registers_that_jump(house, values, wh, event):
    house.play(START, values)
    assert house.billed() == wh
    assert house.status()["source"]["events"] == {event: 1}


def test_use_during_a_gap_is_billed_as_estimated_and_is_no_load_reading(house):
    house.play(START, [80.0, 80.1, None, 80.46, 80.5])
    assert (house.billed(), house.billed("estimated_s")) == (500, 2 * TAU)
    assert house.load() == {START: 100, START + 3 * TAU: 40}
    assert [w.energy_wh for w in house.world.windows()] == [100, 40]


def test_the_repeated_hour_is_two_hours(house):
    times_s = [parse_time_s("2024-10-27T00:30Z"), parse_time_s("2024-10-27T01:30Z")]
    for time_s, stamp in zip(times_s, (b"241027023000S", b"241027023000W"), strict=True):
        assert stamp in telegram(time_s, 1)
        house.write(time_s, 1)
        house.drain()
        assert [sample.time_s for sample in house.feed.take()] == [time_s]
        house.reboot()  # So that only the stamp can vouch for the time.


def test_a_bad_telegram_is_counted_and_the_next_is_read(house):
    house.write(START, 1.0)
    house.cable.write(telegram(START + 10, 1.234).replace(b"1.234", b"1.24"))
    house.play(START + TAU, [1.5])
    assert house.load() == {START: 500}
    assert house.status()["source"]["messages"]["bad_crc"] == 1


@pytest.mark.parametrize(("day_register", "amount"), [(0, "3.40"), (1, "2.60")])
def test_bills_follow_the_time_of_use_whichever_register_is_the_days(
    tmp_path, day_and_night, day_register, amount
):
    with (
        mock.patch("world.DEFAULT_TARIFF", day_and_night),
        House(tmp_path / "site", interval_s=HOUR, sigma_s=HOUR) as house,
    ):
        rises_at = {day_register: 12, 1 - day_register: 3}
        for hour in range(7 * 24 + 1):
            house.write(MONDAY + hour * HOUR, 10 * (hour > rises_at[0]), 2 * (hour > rises_at[1]))
        house.play(MONDAY + WEEK_S + HOUR, [None])
        assert [(bill["import_wh"], bill["amount"]) for bill in bills(house)] == [(12_000, amount)]


def test_a_telegram_each_second_makes_two_writes_an_interval(house):
    sql, commit, writes = house.party.core.outbox.sql, Database._commit, []
    changes = [sql.total_changes]

    def counting(database):
        if database.sql is sql and sql.total_changes != changes[-1]:
            changes.append(sql.total_changes)
            writes.append(sql.execute("PRAGMA synchronous").fetchone()[0] == 2)
        commit(database)

    with mock.patch.object(Database, "_commit", counting):
        for second in range(2 * TAU + 400):
            house.write(START + second, second / 1000)
            if second % 100 == 0:
                house.run_until(START + second)
    assert writes == [True, False] * 2
    assert house.load() == {START: TAU, START + TAU: TAU}


def test_a_reading_leaves_at_a_fixed_time_whenever_its_last_telegram_came(house):
    world, left_s = house.world, []
    house.write(START, 0)
    for interval, after_s in enumerate([0, 20, 7], 1):
        world.now_s = START + interval * TAU + after_s
        house.write(world.now_s, interval)
        house.drain()
        while len(world.frames()) < interval:
            world.now_s += 1
            world.round()
        left_s.append((world.now_s - START) % TAU)
        world.run_until(world.now_s)
    assert len(set(left_s)) == 1 and left_s[0] > 20


def test_the_budget_is_remembered_through_a_restart(tmp_path, hushgrid):
    with House(tmp_path, noise={"epsilon": "0.1"}) as house:
        house.play(START, range(21))
        house.reboot()
        house.play(START + 21 * TAU, range(21, 49))
        found = house.status()
        assert found["sent"]["load"] == 48
        assert found["privacy_spent"]["load"]["with_aggregator"] == pytest.approx(4.8)
        assert house.billed() + sum(bill["import_wh"] for bill in bills(house)) == 48_000
        readings = [entry for entry in found["left_the_house"] if entry["channel"] == "load"]
        listed = {parse_time_s(entry["time"]): entry["noisy_wh"] for entry in readings}
        assert listed == house.load() and set(listed.values()) != {1000}
        assert all(entry["acknowledged"] for entry in found["left_the_house"])

        text = hushgrid("meter", "status", house.folder).stdout
        assert "48.000 + 0.000 kWh import" in text and "4.8" in text
        assert f"{listed[START + 47 * TAU]:,} Wh, noise included" in text


@pytest.mark.parametrize("wrong_s", [-30 * DAY_S, -HOUR, HOUR, 3650 * DAY_S])
def test_a_clock_that_is_wrong_at_boot_moves_nothing(house, wrong_s):
    boot_s = START + 60 * DAY_S
    for index in range(4):
        house.write(boot_s + index * TAU, index, wrong_s=wrong_s)
    house.run_until(boot_s + 4 * TAU)
    house.run_until(boot_s + 5 * TAU)
    assert house.party.core.cursor_s == START
    assert "--trust-clock" in house.feed.problem

    house.play(boot_s + 6 * TAU, [6, 7])
    assert house.load() == {boot_s + 6 * TAU: 1000}
    assert not house.feed.problem


def test_a_clock_that_jumps_ahead_loses_and_moves_nothing(house):
    for index, wrong_s in enumerate([0, 0, 3650 * DAY_S, 3650 * DAY_S, 0, -DAY_S]):
        house.write(START + index * TAU, index, wrong_s=wrong_s, synchronised=True)
    house.play(START + 6 * TAU, [None])
    assert house.party.core.cursor_s == START + 5 * TAU
    assert house.load() == {START + index * TAU: 1000 for index in range(5)}


@pytest.mark.parametrize(
    ("stamp_s", "synchronised", "trusted", "believed"),
    [
        (0, False, False, False),
        (0, True, False, True),
        (0, False, True, True),
        (START + HOUR, True, False, True),
        (START - 400 * DAY_S, True, False, False),
    ],
)
def test_who_can_vouch_for_the_clock(stamp_s, synchronised, trusted, believed):
    keeper = Timekeeper(trusted, lambda: Clocks(START, 5, synchronised))
    assert keeper.time_s(stamp_s) == (START if believed else None)


def test_a_meter_first_started_weeks_late_finds_its_epoch_and_bills_from_then(house):
    world = house.world
    world.run_until(START + DAY_S)
    for name in ("next door", "across the road"):
        with world.provisioning():
            enroll(world.site, [Candidate(name)])
        world.run_until(world.now_s + DAY_S)
    first_s = MONDAY + 5 * WEEK_S - 2 * TAU
    house.play(first_s, [1, 2, 3, 4])
    assert world.aggregator.core.tally.readings["released"] >= 1
    assert house.load() == {first_s + index * TAU: 1000 for index in range(3)}
    assert house.status()["backlog"] == {"readings": 0, "reports": 0}
    assert [parse_time_s(bill["period_start"]) for bill in bills(house)] == [first_s]


def test_a_meter_back_after_weeks_bills_the_gap_under_the_tariff_of_its_time(house, day_and_night):
    world = house.world
    house.play(START, [100, 101])
    del world.parties["home"]
    euros = day_and_night.model_copy(
        update={"currency": world.site.fleet.ticket.tariff.tariff.currency}
    )
    world.site.operator.add_tariff(TariffVersion(2, MONDAY + WEEK_S, euros))
    back_s = MONDAY + 3 * WEEK_S + HOUR
    world.run_until(back_s - 60)
    world.parties["home"] = house.party
    house.reboot()
    house.party.core.reconnected(back_s)
    house.play(back_s, [601, 602])

    assert sum(bill["import_wh"] for bill in bills(house)) + house.billed() == 502_000
    assert sorted(house.load()) == [START, back_s]
    statements = [e["statement"] for e in house.status()["left_the_house"] if "statement" in e]
    assert [(s["version"], s["late_s"]) for s in statements] == [(1, 0), (1, 0), (2, 0), (2, 0)]


def test_a_port_is_read_once_it_appears_and_again_after_it_is_unplugged(tmp_path):
    device, keeper = tmp_path / "ttyUSB0", Timekeeper(trusted=True)
    with P1Feed("P1", serial_stream(str(device), 115_200), CENTRAL_EUROPE, keeper) as feed:
        for _ in range(2):
            eventually(lambda: "No such file" in feed.problem)
            with terminal() as (cable, port):
                device.symlink_to(port)
                while feed.problem:
                    cable.write(telegram(START, 1))
                    time.sleep(0.2)
                device.unlink()
        assert feed.take()[0].import_mwh == (10**6, 0)


def test_a_tcp_bridge_is_read_again_after_it_hangs_up():
    keeper = Timekeeper(clocks=iter([Clocks(START + i, i, False) for i in range(2)]).__next__)
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        with P1Feed("bridge", tcp_stream(*server.getsockname()), CENTRAL_EUROPE, keeper) as feed:
            for second in range(2):
                with server.accept()[0] as connection:
                    connection.sendall(telegram(START + second, second) + telegram(START, 9)[:99])
            eventually(lambda: feed.counts["read"] == 2 and "closed" in feed.problem)
            assert [sample.import_mwh for sample in feed.take()] == [(0, 0), (10**6, 0)]
