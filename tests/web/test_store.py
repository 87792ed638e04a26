import itertools
import random
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from hushgrid_operator.clustering import segment
from hushgrid_operator.records import Label, Lost, Member, Profile, Refusal, Status, Tally
from hushgrid_operator.store import Store, StoreError, bills, exports, homes, schema, windows
from hushgrid_operator.store.database import connect
from hushgrid_operator.store.roster import Silence, meter_listing
from hushgrid_operator.store.series import FOREVER_S, Span, fleet_series, group_series
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.tariffs import DEFAULT_TARIFF, TariffVersion
from hushgrid_protocol.units import DAY_S, WEEK_S
from web.sample import SIGMA_S, SIZE, START_S, bill, home_wh, members, window


def contents(store):
    tables = (table for table in schema.metadata.sorted_tables if table is not schema.commits)
    return {t.name: store.rows(sa.select(t).order_by(*t.primary_key)) for t in tables}


def test_migrations_build_the_schema_and_reopening_keeps_everything(new_location):
    location, tariff = new_location(), TariffVersion(1, 0, DEFAULT_TARIFF)
    with Store(location, Settings()) as store:
        store.add_tariff(tariff)
        store.record([window(0, 0, -(2**40))])
        committed_us = store.record([window(np.int64(1), 0, None, status=Status.INVALID)])
    with Store(location, Settings()) as store:
        [(first, _), (second, stored_us)] = windows.stored_windows(store)
        assert (first, second.group, second.status) == (window(0, 0, -(2**40)), 1, Status.INVALID)
        assert stored_us == committed_us
        assert store.tariffs() == [tariff]
    engine = connect(location)
    with engine.begin() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '99'")
    engine.dispose()
    with pytest.raises(InputError, match="upgrade hushgrid"):
        Store(location, Settings())


def test_repeats_change_nothing_and_rollups_equal_the_rows(store):
    chance = random.Random(1)
    store.add_epoch(1, START_S, SIGMA_S, members(11))
    truth = [
        window(group, step, chance.randint(-9000, 9000), range(group), chance.choice(list(Status)))
        for group in range(11)
        for step in range(5)
    ]
    issued = [bill(meter, chance.randint(-500, 200_000), meter % 3 > 0) for meter in range(40)]
    others = [Lost(0, 5, 9), Label(1, 5, 1, 2), Refusal(1, 5, 1, "no"), Profile(1, 5, 7, [1] * 48)]
    deliveries = (truth + issued + others) * 3
    chance.shuffle(deliveries)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(store.record, (deliveries[i::9] for i in range(9))))
    before = contents(store)

    store.record([window(w.group, 0, 5) for w in truth] + [bill(3, 1), Label(1, 5, 1, 0)])
    store.add_epoch(1, 0, 60, [Member(0, "other", "", 0)])

    assert contents(store) == before
    assert sorted(w for w, _ in windows.stored_windows(store)) == truth
    fleet = fleet_series(store)
    for step in range(5):
        released = [w for w in truth[step::5] if w.status == Status.RELEASED]
        assert fleet.energy_wh[step] == sum(w.energy_wh for w in released)
        assert fleet.readings[step] == sum(w.readings for w in released)
        assert fleet.suppressed[step] == sum(w.status == "suppressed" for w in truth[step::5])
    [total] = bills.period_totals(store)
    assert Decimal(total.amount) == sum(Decimal(record.bill.amount) for record in issued)
    assert (total.bills, total.incomplete, bills.amounts(store, total)[1].sum()) == (40, 14, 40)


def test_first_write_and_highest_tally_win_within_a_batch(store):
    store.add_epoch(1, START_S, SIGMA_S, members(1))
    tallies = [Tally(0, serial, 0, {"late": serial}, {}) for serial in (2, 7, 4)]
    store.record([window(0, 0, 10), window(0, 0, 20), *tallies])
    store.record(tallies[:1])
    assert fleet_series(store).energy_wh.tolist() == [10]
    assert windows.tallies(store) == [tallies[1]]


def test_windows_stored_during_a_read_are_left_for_the_next(store):
    store.add_epoch(1, START_S, SIGMA_S, members(1))
    store.record([window(0, 1, 10)])
    [epoch] = windows.epochs(store)

    store.record([window(0, 0, 20), window(0, 2, 30)])

    assert Span(store, epoch, 0, FOREVER_S, False).of_fleet().energy_wh.tolist() == [10]


def test_a_batch_that_fails_leaves_nothing(store):
    with pytest.raises(StoreError):
        store.record([window(0, 0, 10), bill(0, 100), Lost(0, None, 5)])
    assert not any(contents(store).values())


def test_commits_outlive_a_server_crash_and_the_store_reconnects(postgres):
    with Store(postgres.new_database(), Settings()) as store:
        store.record([window(0, 0, 10)])
        postgres.stop()
        try:
            with pytest.raises(StoreError) as failure:
                store.record([window(0, 1, 20)])
        finally:
            postgres.start()
        store.record([window(0, 1, 20)])
        assert [w.energy_wh for w, _ in windows.stored_windows(store)] == [10, 20]
        assert "127.0.0.1" in str(failure.value)


def test_sqlite_is_private_and_unusable_locations_are_named(tmp_path):
    with Store(tmp_path / "a.db", Settings()) as store:
        store.record([window(0, 0, 10)])
        assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
        assert store.rows(sa.text("PRAGMA synchronous")) == [(2,)]
    assert sqlite3.connect(tmp_path / "a.db").execute("PRAGMA integrity_check").fetchone() == (
        "ok",
    )
    (tmp_path / "b.db").write_text("not a database " * 100)
    with pytest.raises(StoreError, match="not a database"):
        Store(tmp_path / "b.db", Settings())
    with pytest.raises(InputError, match="SQLite file or postgresql") as refusal:
        Store("mysql://me:secret@127.0.0.1/x", Settings())
    assert "secret" not in str(refusal.value)


def test_fleet_load_does_not_dip_when_a_heavy_group_is_missing(store):
    store.add_epoch(1, START_S, SIGMA_S, members(3))
    true_wh = np.outer([1, 1, 6], SIZE * home_wh(np.arange(90) % 48 / 2)).astype(int)
    batch = [window(g, t, int(wh), noise_sd_wh=1.0) for (g, t), wh in np.ndenumerate(true_wh)]
    store.record([w for w in batch if w.group < 2 or w.start_s < START_S + 70 * SIGMA_S])
    store.record([window(2, 70, None, range(20), Status.SUPPRESSED)])

    fleet = fleet_series(store, past_only=True)

    assert fleet.estimate_wh == pytest.approx(true_wh.sum(0), rel=0.01)
    assert (fleet.high_wh - fleet.low_wh)[70:].min() > 100 * (fleet.high_wh - fleet.low_wh)[69]
    heavy = group_series(store, 2)
    assert np.isnan(heavy.estimate_wh).tolist() == [False] * 70 + [True] * 20
    assert (heavy.withheld[70], heavy.suppressed.sum()) == (60, 1)


def test_a_live_estimate_ignores_later_windows(store):
    store.add_epoch(1, START_S, SIGMA_S, members(2))
    noisy = np.random.default_rng(0).normal(9000, 1768, (120, 2)).astype(int).tolist()
    batch = [window(g, t, wh) for t, row in enumerate(noisy) for g, wh in enumerate(row)]
    store.record(batch[:200])
    before = [fleet_series(store, past_only=True), group_series(store, 1, past_only=True)]
    store.record(batch[200:])
    after = [fleet_series(store, past_only=True), group_series(store, 1, past_only=True)]
    for earlier, later in zip(before, after, strict=True):
        assert later.estimate_wh[:100] == pytest.approx(earlier.estimate_wh, rel=1e-4)


def test_a_later_epoch_has_its_own_members_and_windows(store):
    later_s = START_S + 2 * SIGMA_S
    store.add_epoch(2, later_s, 2 * SIGMA_S, [Member(0, "moved", "", 0), Member(70, "new", "", 0)])
    store.add_epoch(1, START_S, SIGMA_S, members(1))
    longer = window(0, 2, 800, epoch=2)._replace(
        end_s=later_s + 2 * SIGMA_S, readings=8, expected_readings=8, delivered=b"\x01"
    )
    store.record([window(0, 0, 100), window(0, 1, None, (3,), Status.SUPPRESSED), longer])

    series = group_series(store, 0)
    assert (series.window_s.tolist(), series.expected.tolist()) == (
        [1800, 1800, 3600],
        [100, 100, 8],
    )
    assert [(row[1], row[4], row[7]) for row in exports.load_table(store)[1]] == [
        ("2026-03-01T00:00:00Z", 100, 1),
        ("2026-03-01T01:00:00Z", 800, 2),
    ]
    assert [m.name for m in store.stream(meter_listing("MOVED"))] == ["moved"]
    assert Silence(store, windows.current_epoch(store)).meters == [70]
    groups, starts_s, energy_wh = windows.group_energy(store, 1, 0, later_s)
    assert (groups.tolist(), starts_s.tolist(), energy_wh.tolist()) == ([0], [START_S], [[100]])


def test_silent_meters_come_from_the_bitmaps(store, monkeypatch):
    clock_us = itertools.count(0, 200_000)
    monkeypatch.setattr(time, "time_ns", lambda: next(clock_us) * 1000)
    store.add_epoch(1, START_S, SIGMA_S, reversed(list(members(3))))
    for step in range(100):
        absent = [9, *([49] * (step >= 10)), *([3] * (step >= 98))]
        store.record([window(0, step, 1), window(1, step, 1, absent)])
        store.record([window(2, 80, 1)] * (step == 80))

    silence = Silence(store, windows.current_epoch(store))

    assert (silence.meters, silence.held_groups) == ([59, 99, *range(100, 150)], {2})
    assert [m[3:] for m in silence.describe([59, 99, 100])] == [
        (1, False, None),
        (1, False, START_S + 10 * SIGMA_S),
        (2, True, START_S + 81 * SIGMA_S),
    ]
    store.record([window(2, 81, 1, [7])])  # It is behind, but moving.
    assert Silence(store, windows.current_epoch(store)).meters == [59, 99, 107]
    clock_us = itertools.count(10**9)
    store.record([Tally(0, 1, START_S + 110 * SIGMA_S, {}, {})])
    assert len(Silence(store, windows.current_epoch(store)).meters) == 150


def test_profiles_add_the_last_two_and_labels_fill_in_clusters(store):
    store.add_epoch(1, START_S, SIGMA_S, members(1))
    shapes = np.eye(48, dtype=int) * 1000
    store.record([Profile(5, START_S + w * WEEK_S, 7, shapes[w]) for w in (2, 0, 1)])
    store.record([Profile(6, START_S, 7, shapes[9]), Label(7, 1, 1, 0), Label(7, DAY_S, 1, 1)])

    meters, sums_wh, sd_wh = homes.latest_profiles(store)

    assert meters.tolist() == [5, 6]
    assert np.array_equal(sums_wh, [shapes[1] + shapes[2], shapes[9]])
    assert sd_wh == pytest.approx([250, 125 * 2**0.5])
    found, none = segment(sums_wh, k=2), segment(np.zeros((0, 48)))
    assert [store.save_clustering(0, meters, found, [], none) for _ in range(2)] == [1, 2]
    assert homes.clustering(store).homes.sizes == [1, 1]
    assert [(row[0], row[1], row[3]) for row in exports.clusters_table(store)[1]] == [
        ("home-000005", found.labels[0], 2),
        ("home-000006", found.labels[1], 2),
        ("home-000007", 1, 1),
    ]
