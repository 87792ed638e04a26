"""What becomes of readings: steps, gaps, duplicates, rounding and limits."""

import gzip
import multiprocessing
from datetime import UTC, datetime
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushgrid_meter.sources.files import containers, spool
from hushgrid_meter.sources.files.reader import read_files
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import format_time, parse_time_s

HEADER = "meter,interval_start,import_kwh\n"
START_S = parse_time_s("2024-01-01")


def plain(rows, step_s=1800):
    return HEADER + "".join(f"{m},{format_time(START_S + i * step_s)},{v}\n" for m, i, v in rows)


@given(st.lists(st.integers(-2_000_000, 2_000_000), min_size=8, max_size=8), st.integers(1, 7))
def test_fractions_carry_over_however_the_readings_are_asked_for(read, whole, mwh, cut):
    homes = read(plain(("a", i, f"{value / 1e6:.6f}") for i, value in enumerate(mwh)))
    block = whole(homes)
    for wh, sign in ((block.import_wh[0], 1), (block.export_wh[0], -1)):
        exact = np.cumsum([Fraction(max(sign * value, 0), 1000) for value in mwh])
        assert max(abs(np.cumsum(wh) - exact)) <= Fraction(1, 2)
    later = homes.read(START_S + cut * 1800, block.end_s, 1800)
    assert later.net_wh.tolist() == block.net_wh[:, cut:].tolist()
    assert whole(homes, 7200).net_wh.tolist() == block.net_wh.reshape(1, 2, 4).sum(2).tolist()


@pytest.mark.parametrize("shuffled", [False, True])
def test_many_chunks_and_batches_agree_with_a_plain_array(read, monkeypatch, shuffled):
    monkeypatch.setattr(containers, "CHUNK_BYTES", 30_000)
    monkeypatch.setattr(spool, "_BATCH", 1500)
    generator = np.random.default_rng(0)
    wh = generator.integers(-300, 2000, (9, 700))
    present = generator.random(wh.shape) < 0.9
    places = np.argwhere(present)
    rows = generator.permutation(places) if shuffled else places
    homes = read(gzip.compress(plain((m, i, wh[m, i] / 1000) for m, i in rows).encode()))
    order = list(map(int, homes.meters))
    assert order == list(dict.fromkeys(rows[:, 0]))
    for first, stop in ((0, 700), (255, 258), (300, 650)):
        block = homes.read(START_S + first * 1800, START_S + stop * 1800, 1800)
        assert (block.present == present[order, first:stop]).all()
        assert (block.net_wh == (wh * present)[order, first:stop]).all()


def test_gaps_stay_gaps_and_partial_intervals_are_set_apart(read, whole):
    homes = read(plain([("a", 0, 1), ("a", 1, 2), ("a", 2, "n/a"), ("a", 3, 4), ("a", 6, 0)]))
    assert whole(homes).present.tolist() == [[1, 1, 0, 1, 0, 0, 1]]
    assert homes.counts["missing_intervals"] == 3
    assert whole(homes).estimated is None
    assert whole(homes, 3600).import_wh.tolist() == [[3000, 0, 0, 0]]
    assert whole(homes, 3600).estimated.import_wh.tolist() == [[0, 4000, 0, 0]]
    assert not homes.read(0, 3600, 1800).present.any()


def test_first_homes_and_first_local_days(read):
    rows = [(meter, i, 1) for meter in "cab" for i in range(100)]
    homes = read(plain(rows), "Europe/Berlin", meters=2, days=1)
    assert homes.meters == ["c", "a"]
    assert homes.spans_s.tolist() == [[START_S, START_S + 23 * 3600]] * 2


def test_homes_may_be_years_apart_and_differ_in_step(read):
    rows = [("a", i, 1) for i in range(24)] + [("b", 100_000 + 2 * i, i) for i in range(24)]
    homes, start_s = read(plain(rows)), START_S + 100_002 * 1800
    assert homes.step_s == 3600
    assert homes.read(start_s, start_s + 7200, 3600).import_wh.tolist() == [[0, 0], [1000, 2000]]


def test_a_home_with_few_rows_takes_the_step_of_the_others(read, whole):
    homes = read(plain([("a", 0, 1), ("a", 1, 1), ("b", 0, 1), ("b", 2, 1), ("c", 1, 1)]))
    assert whole(homes).present.tolist() == [[1, 1, 0], [1, 0, 1], [0, 1, 0]]


def test_a_long_day_has_fifty_half_hours(read, whole):
    clocks = [f"{i // 2:02}:{i % 2 * 30:02}" for i in [0, 1, 2, 3, *range(2, 48)]]
    text = HEADER + "".join(f"a,2024-10-27 {clock},1\n" for clock in clocks)
    assert whole(read(text, "Europe/London")).import_wh.tolist() == [[1000] * 50]


def test_hours_in_a_half_hour_zone_keep_their_energy(read, whole):
    homes = read(HEADER + "a,2024-01-01 00:00,1\na,2024-01-01 01:00,3\n", "Asia/Kolkata")
    assert format_time(whole(homes).start_s) == "2023-12-31T18:30:00Z"
    assert whole(homes).import_wh.tolist() == [[500, 500, 1500, 1500]]


def test_daily_readings_follow_local_days(read, whole):
    text = "date,kwh\n2024-03-30,24\n2024-03-31,46\n2024-04-01,72\n2024-04-02,24\n"
    hours = [1000] * 24 + [2000] * 23 + [3000] * 24 + [1000] * 24
    assert whole(read(text, "Europe/London")).import_wh.tolist() == [hours]


def test_power_samples_with_jitter_are_held_until_the_next(read, whole):
    times_s = START_S + np.arange(0, 1800, 10) + np.tile([0, 1, -1], 60)
    homes = read("time,power_w\n" + "".join(f"{t},3600\n" for t in times_s))
    assert homes.read(START_S, START_S + 900, 900).import_wh.tolist() == [[900]]


def test_duplicates_count_once_and_conflicts_are_reported(read, whole):
    rows = [("a", 0, 1), ("a", 1, 2), ("a", 0, "1.0"), ("a", 1, "")]
    assert whole(read(plain(rows))).import_wh.tolist() == [[1000, 2000]]
    with pytest.raises(InputError, match=r"line 6: a conflicting duplicate of .*line 3"):
        read(plain([*rows, ("a", 1, 5)]))
    homes = read(plain([*rows, ("a", 1, 5)]), duplicates="last")
    assert whole(homes).import_wh.tolist() == [[1000, 5000]]
    assert homes.counts["conflicting_values"] == 1


def test_a_home_is_joined_across_overlapping_files(tmp_path, whole):
    (tmp_path / "1.csv").write_text(plain([("a", 0, 1), ("a", 1, 2)]))
    (tmp_path / "2.csv").write_text(
        f"Meter ID;Time;Usage Wh\na;{START_S + 1800};2000\na;{START_S + 3600};7\n"
    )
    assert whole(read_files(sorted(tmp_path.iterdir()))).import_wh.tolist() == [[1000, 2000, 7]]


def test_a_late_date_settles_the_order_of_the_early_ones(read, monkeypatch):
    monkeypatch.setattr(containers, "CHUNK_BYTES", 1000)
    stamps = (datetime.fromtimestamp(START_S + i * 3600, UTC) for i in range(24 * 14))
    homes = read("time,kwh\n" + "".join(f"{t:%m/%d/%Y %H:%M},1\n" for t in stamps), "UTC")
    assert homes.spans_s.tolist() == [[START_S, START_S + 14 * 86400]]


@pytest.mark.parametrize(
    ("rows", "total_wh"),
    [
        ("A,17000\nA,17004\nB,20000\nB,20003", 7000),
        ("A,99999.800\nA,99999.900\nA,0.100", 300),
        ("A,2635\nA,2636\nA,0\nA,0", 1000),
        ("A,500.00\nA,0\nA,512.25", 12250),
        ("A,80.10\nA,\nA,80.46", 360),
    ],
)
def test_register_faults_in_a_file(read, whole, rows, total_wh):
    lines = (f"a,{format_time(START_S + i * 1800)},{row}" for i, row in enumerate(rows.split()))
    homes = read("meter,time,serial,register_kwh\n" + "\n".join(lines))
    assert whole(homes).import_wh.sum() == total_wh


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        (plain([("7", 0, ""), ("7", 0, "")]), "no interval has a reading"),
        (HEADER + "a,2024-01-01 00:00,1\na,2024-01-01 00:30,1", "--timezone"),
        (HEADER + "a,01/02/2024 00:00Z,1\na,01/02/2024 00:30Z,1", "--date-order"),
        ("date,kwh\n2024-01-01T00:00Z,300\n2024-02-01T00:00Z,280", "more than a day apart"),
        (plain([("a", 0, 1)]), "--row-step"),
        (plain([("a", 0, '"1,234"'), ("a", 1, 987)]), "--decimal"),
        (plain([("a", 0, 1), ("a", 1, "0,5")]), "line 3: more cells"),
        (plain([("a", 0, 1), ("a", 1, "about 2")]), "line 3: 'import_kwh' is not a number"),
        (plain([("a", 0, 1), ("a", 1, "inf")]), "line 3: the value is impossibly large"),
        (plain([("a", 0, 1), ("", 1, 1)]), "line 3: 'meter' is empty"),
        (plain([("a", 0, 80.1), ("a", 1, 80.4)]), "--values cumulative or interval"),
        (plain([("a", 0, 900), ("a", 1, 800)]), "more than 1 MW"),
        (plain([("a", 0, 1), ("a", 1, 1)]) + "\na,2024-02-30T00:00Z,1", "line 5: '2024-02-30"),
        (plain([("a", 1, 1), ("a", 2, 1)]).replace("\n", "\na,soon,1\n", 1), "line 2: 'soon'"),
        ("start,end,kwh\n1704067200,1704070800,1\n1704069000,1704072600,1", "line 3: .*overlaps"),
        (plain([("é", 0, 1)]).encode("latin-1"), "not UTF-8"),
        (plain([("a", 0, 1)]).encode("utf-16"), "not UTF-8"),
        (gzip.compress(plain([("a", 0, 1)]).encode())[:-9], "damaged gzip"),
        ("home" + ",2024-01-01 00:00" * 20 + "\na" + ",1" * 20, "transpose"),
    ],
)  # fmt: skip
def test_unusable_file_is_refused_with_the_cause(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


SEEDS = [
    plain([("a", i, 0.5 + i % 3) for i in range(4)]),
    "Datum;Von;Bis;Register;Wert;Einheit\n" + "20.01.2024;00:00;00:15;Bezug;0,5;kWh\n" * 2,
    "time,Zählerstand kWh\n2024-01-01 00:00,500\n2024-01-01 01:00,501\n",
    "100,NEM12\n200,N1,E1,E1,E1,N1,S1,kWh,60\n300,20240101" + ",1" * 24 + ",A\n400,1,2,N\n900\n",
    "<feed><entry><ReadingType><uom>72</uom></ReadingType><IntervalReading><timePeriod><start>"
    "1704067200</start><duration>900</duration></timePeriod><value>5</value></IntervalReading>"
    "</entry></feed>",
]


@pytest.mark.parametrize("seed", SEEDS, ids=range(len(SEEDS)))
@given(data=st.data())
def test_damaged_files_are_read_or_refused(read, whole, seed, data):
    text = seed
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(text)))
        text = (
            text[:at]
            + data.draw(st.text('019,;.:-"\n\r\0 e²<', max_size=3))
            + text[at + data.draw(st.integers(0, 9)) :]
        )
    try:
        homes = read(text, "Europe/Berlin")
    except InputError:
        return
    start_s = int(homes.spans_s.min()) // 3600 * 3600
    assert homes.read(start_s, start_s + 7200, 3600).import_wh.min() >= 0


def test_a_spawned_process_can_read_the_homes(read):
    homes = read(plain([("a", 0, 1), ("a", 1, 2)]))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        block = pool.apply(homes.read, (START_S, START_S + 3600, 3600))
    assert block.import_wh.tolist() == [[3000]]


@pytest.mark.parametrize("stamp", ["interval_start", "interval_end"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_a_large_home_taken_in_parts_reads_the_same(read, whole, monkeypatch, stamp, shuffled):
    rng = np.random.default_rng(2)
    slots = [*range(2000), *range(2000, 4000, 2), *range(9000, 10_000)]
    rows = [
        ("big", i, "" if i % 41 == 5 else rng.integers(-300 * (1000 < i < 1500), 900) / 1000)
        for i in slots
        if i % 97 != 50
    ]
    rows = [("a", 0, 1), ("a", 1, 2), *rows, *rows[::7], ("z", 0, 3), ("z", 1, 4)]
    if shuffled:
        rng.shuffle(rows)
    text = plain(rows).replace("interval_start", stamp)
    expected = read(text)
    monkeypatch.setattr(spool, "_BATCH", 300)
    monkeypatch.setattr(spool, "_MARK_ROWS", 20)
    monkeypatch.setattr(containers, "CHUNK_BYTES", 20_000)
    found = read(text)
    for name in ("meters", "counts", "lengths_s", "import_mj", "export_mj", "last_start_s"):
        assert getattr(found, name) == getattr(expected, name)
    for name in ("import_wh", "export_wh", "present"):
        assert (getattr(whole(found), name) == getattr(whole(expected), name)).all()
