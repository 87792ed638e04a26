import subprocess
import sys
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushgrid_meter.sources.telegrams import TelegramReader
from hushgrid_protocol.units import format_time


def crc16(data):
    crc = 0
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0xA001 if crc & 1 else 0)
    return crc


def telegram(stamp="240101120000W", first=100.0, second=200.0, gas="240101120000W"):
    body = (
        f"/XMX5 TEST\r\n\r\n1-3:0.2.8(50)\r\n0-0:1.0.0({stamp})\r\n0-0:96.1.1(4531)\r\n"
        f"1-0:1.8.1({first:010.3f}*kWh)\r\n1-0:1.8.2({second:010.3f}*kWh)\r\n"
        f"1-0:2.8.1(000001.500*kWh)\r\n0-1:24.2.1({gas})(00001.000*m3)\r\n!"
    ).encode()
    return body + b"%04X\r\n" % crc16(body)


def test_the_repeated_hour():
    samples = TelegramReader().feed(telegram("241027023000S") + telegram("241027023000W"))
    assert [format_time(s.time_s) for s in samples] == [
        "2024-10-27T00:30:00Z",
        "2024-10-27T01:30:00Z",
    ]


@pytest.mark.parametrize(
    ("zone", "utc"), [("Europe/Stockholm", "11:00"), ("Europe/Helsinki", "10:00")]
)
def test_a_meter_that_keeps_winter_time_all_year(zone, utc):
    [sample] = TelegramReader(ZoneInfo(zone)).feed(telegram("240701120000W"))
    assert format_time(sample.time_s) == f"2024-07-01T{utc}:00Z"


def test_a_bad_gas_stamp_costs_no_electricity():
    [sample] = TelegramReader().feed(telegram(gas="000000000000W"))
    assert sample[1:] == ((100_000_000, 200_000_000), (1_500_000,), "4531")


@pytest.mark.parametrize(
    ("old", "new", "count"), [(b"000100", b"00100", "bad_crc"), (b"!", b"!\r\n", "malformed")]
)
def test_a_damaged_telegram_is_counted_and_the_next_is_read(old, new, count):
    reader = TelegramReader()
    samples = reader.feed(telegram().replace(old, new) + telegram(first=101))
    assert [sample.import_mwh[0] for sample in samples] == [101_000_000]
    assert reader.counts == {"read": 1, count: 1}


def test_an_old_meter_without_clock_or_checksum_takes_the_time_given():
    reader, old = TelegramReader(), b"/ISk5\r\n\r\n1-0:1.8.1(00012.345*kWh)\r\n!\r\n"
    assert reader.feed(old) == []
    assert [sample[:2] for sample in reader.feed(old, now_s=99)] == [(99, (12_345_000,))]


@given(st.binary(max_size=60), st.integers(0, 200), st.integers(1, 300))
def test_telegrams_survive_noise_and_any_piece_size(noise, cut, size):
    stream, reader = noise + telegram()[:cut] + telegram(first=7) + noise, TelegramReader()
    samples = [s for i in range(0, len(stream), size) for s in reader.feed(stream[i : i + size])]
    assert samples[-1].import_mwh[0] == 7_000_000


def test_endless_noise_is_not_kept():
    reader = TelegramReader()
    for _ in range(50):
        reader.feed(b"/ABC" + b"x" * 10_000)
    assert len(reader._pending) <= 16 << 10
    assert len(reader.feed(telegram())) == 1


@pytest.mark.parametrize(("day_register", "amount"), [(0, 3.40), (1, 2.60)], ids=["BE", "NL"])
def test_energy_is_placed_by_time_whichever_register_is_the_day(read, whole, day_register, amount):
    rises, registers = (10, 2), [100, 200]
    capture = telegram("240101060000W", *registers)
    for stamp, register in (("240101070000W", 1 - day_register), ("240101080000W", day_register)):
        registers[register] += rises[register]
        capture += telegram(stamp, *registers)
    night_wh, day_wh = whole(read(capture.replace(b"\r", b""))).import_wh[0]
    assert (0.20 * night_wh + 0.30 * day_wh) / 1000 == pytest.approx(amount)


def test_a_meter_can_read_telegrams_and_tables_without_polars():
    modules = "hushgrid_meter.sources.telegrams, hushgrid_protocol.tables"
    code = f"import sys, {modules}; sys.exit('polars' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
