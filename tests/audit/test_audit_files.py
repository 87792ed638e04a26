import gzip
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushgrid_lab.audit import recorded
from hushgrid_lab.audit.data import STREETS
from hushgrid_lab.audit.files import read_recording
from hushgrid_protocol.errors import InputError

CLEAN = """Time,Aggregate,Kettle
2024-03-13 23:59:00,100.5,0
2024-03-14 00:00:00,2100,2000
2024-03-14 00:00:30,1100,1000
2024-03-14 00:01:00,0,0
2024-03-14 00:02:00,300,
"""
MIDNIGHT = int(datetime(2024, 3, 14, tzinfo=UTC).timestamp()) // 60


def read(tmp_path, content, zone="UTC"):
    path = tmp_path / "home.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_recording(path, ZoneInfo(zone), 20)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        gzip.compress(CLEAN.encode()),
        "\ufeffHouse 2\n\n" + CLEAN.upper().replace("\n", "\r\n\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("2024-03-13", "13/03/2024").replace("2024-03-14", "14/03/2024"),
        CLEAN.replace(" ", ",").replace("Time", "Date,Time"),
        CLEAN.replace("Kettle", "kettle (kW)").replace(",2000", ",2").replace(",1000", ",1"),
    ],
    ids=["clean", "gzip", "titled", "semicolons", "day first", "date and time", "kW"],
)
def test_rows_become_minutes_and_outages_are_missing_not_zero(tmp_path, content):
    home = read(tmp_path, content)

    assert (home.minute - MIDNIGHT).tolist() == [-1, 0, 2]
    assert home.power_w["mains"].tolist() == [100.5, 1600, 300]
    np.testing.assert_equal(home.power_w["kettle"], [0, 1500, np.nan])


def test_stamps_with_an_offset_move_into_the_zone(tmp_path):
    home = read(tmp_path, CLEAN.replace(":00,", ":00Z,").replace(":30,", ":30Z,"), "Asia/Tokyo")
    assert (home.minute - MIDNIGHT).tolist() == [539, 540, 542]


def test_rows_without_stamps_are_a_fixed_time_apart(tmp_path):
    home = read(tmp_path, ",dish washer,main\n0,3,100\n1,6,200\n2,9,300\n3,1,400\n")

    assert not home.stamped
    assert home.power_w["dishwasher"].tolist() == [6, 1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no column named mains"),
        ("meter,interval_start,import_kwh\na,2024-01-01,1\n", "no column named mains"),
        ("Time,Aggregate,Kettle\n", "no readings"),
        (CLEAN.replace("2000", "lots"), "line 3: 'Kettle' is not a number"),
        (CLEAN.replace("2024-03-14 00:02", "soon 00:02"), "line 6"),
        (CLEAN.replace("Kettle", "Kettle kWh"), "is energy"),
        (CLEAN.replace("Kettle", "main"), "mean the same"),
        ("Time,mains,ev\n2024-01-01 00:00,1.2,0\n2024-01-01 00:01,3.2,3\n", "mains kW"),
        ("Time,mains,ev\n2024-01-01 00:00,120,0\n2024-01-01 00:30,320,3\n", "every minute"),
    ],
)
def test_unusable_files_are_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, content)


@given(st.integers(0, len(CLEAN)), st.integers(0, 30), st.text(',;"\n\0 .-:1e9aé', max_size=6))
def test_a_damaged_file_is_read_or_refused(tmp_path, at, cut, junk):
    with suppress(InputError):
        home = read(tmp_path, CLEAN[:at] + junk + CLEAN[at + cut :])
        assert np.isfinite(home.power_w["mains"]).all()


def test_homes_with_the_same_dates_share_no_day_home_or_neighbour_across_a_split(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(recorded, "_REMIXES", 8)
    start = datetime(2024, 3, 2, tzinfo=UTC)
    for home in range(2):
        rows = [
            f"{start + timedelta(minutes=minute):%F %R},{100 + home + kettle_w},{kettle_w},0"
            for minute, kettle_w in enumerate(([2000] * 3 + [0] * 87) * 64)
        ]
        (tmp_path / f"{home}.csv").write_text("\n".join(["time,mains,kettle,sauna", *rows]))

    data = recorded.recorded_data([tmp_path])

    assert data.appliances == ["kettle"] and "Left out: sauna" in data.notes[-1]
    assert len(data.folds) == 2
    for fold in data.folds:
        test, learned = data.stretches[fold.test], data.stretches[np.r_[fold.train, fold.check]]
        assert (learned.street >= STREETS).any()
        assert not set(test.day) & set(learned.day)
        assert not set(test.street) & set(learned.street)
        # Each home has its own standing load, which remixes of it keep.
        assert not set(np.nanmin(test.mains_w, 1)) & set(np.nanmin(learned.mains_w, 1).round(3))


def test_public_homes_are_read(real_data):
    files = sorted((real_data / "appliances").glob("redd/house2_*"))[:2]
    files.append(real_data / "appliances/ideal_house65_1min_w.csv.gz")

    ideal, redd = recorded._read_homes(files, "UTC", 3.5).values()

    assert set(ideal.power_w) == {"mains", "shower", "washing_machine", "dishwasher"}
    assert 0.98 * 28 * 1440 < len(ideal.minute) <= 28 * 1440
    assert len(redd.minute) == pytest.approx((34429 + 48110) * 3.5 / 60, abs=2)
    assert {"refrigerator", "dishwasher"} <= recorded._owned(redd)
