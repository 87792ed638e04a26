import gzip
import io
import zipfile
from datetime import UTC, date, datetime, time, timedelta

import polars as pl
import pytest
import xlsxwriter

from hushgrid_protocol.errors import InputError

START = datetime(2024, 1, 1, tzinfo=UTC)
START_S = int(START.timestamp())


def nem12(*records):
    return "\n".join(["100,NEM12,202401050000,MDP,RETAIL", *records, "900"])


def day(values, quality="A"):
    return f"300,20240101,{','.join(map(str, values))},{quality},,,20240102000000,"


def test_nem12_streams_add_up_by_direction(read, whole):
    homes = read(
        nem12(
            "200,N1,E1E2B1Q1,1,E1,,S,KWH,30,", day([1] * 48, "V"), "400,1,48,A,,",
            "200,N1,E1E2B1Q1,2,E2,,S,Wh,30,", day([5] * 48),
            "200,N1,E1E2B1Q1,3,B1,,S,kWh,30,", day([0.25] * 48),
            "200,N1,E1E2B1Q1,4,Q1,,S,kVArh,30,", day([9] * 48),
            "200,N2,E1,1,E1,,S,kWh,30,", day([0, 0] + [2] * 46, "V"), "400,1,2,N,,",
        )
    )  # fmt: skip
    block = whole(homes)
    assert block.start_s == START_S - 10 * 3600
    assert block.import_wh.tolist() == [[1005] * 48, [0, 0] + [2000] * 46]
    assert block.export_wh[:, 0].tolist() == [250, 0]
    assert block.present[:, 0].tolist() == [True, False]


@pytest.mark.parametrize("count", [288, 48])
def test_nem12_row_that_disagrees_with_its_header_is_refused(read, count):
    with pytest.raises(InputError, match=f"line 3: {count} values, but 15-minute"):
        read(nem12("200,N1,E1,1,E1,,S,kWh,15,", day([1] * count)))


def stream(number, flow, uom, values):
    base = f"/UsagePoint/7/MeterReading/{number}"
    readings = "".join(
        f"<IntervalReading><timePeriod><duration>900</duration><start>{START_S + 900 * i}</start>"
        f"</timePeriod><value>{value}</value></IntervalReading>"
        for i, value in enumerate(values)
    )
    return (
        f'<entry><link rel="up" href="{base}/IntervalBlock"/>'
        f"<content><IntervalBlock>{readings}</IntervalBlock></content></entry>"
        f'<entry><link rel="self" href="{base}"/><link rel="related" href="/Type/{number}"/>'
        "<content><MeterReading/></content></entry>"
        f'<entry><link rel="self" href="/Type/{number}"/><content><ReadingType><uom>{uom}</uom>'
        f"<flowDirection>{flow}</flowDirection><powerOfTenMultiplier>1</powerOfTenMultiplier>"
        "</ReadingType></content></entry>"
    )


def test_green_button_follows_links_to_direction_and_unit(read, whole):
    streams = [(1, 72, [5, 6]), (19, 72, [1, 0]), (4, 72, [4, 6]), (1, 169, [99, 99])]
    feed = "".join(stream(number, *rest) for number, rest in enumerate(streams))
    block = whole(read(f'<feed xmlns="http://www.w3.org/2005/Atom">{feed}</feed>'))
    assert (block.import_wh.tolist(), block.export_wh.tolist()) == ([[50, 60]], [[10, 0]])


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_parquet(read, whole, zone):
    times = pl.Series([START, START + timedelta(minutes=30)])
    times = times.dt.convert_time_zone(zone) if zone else times.dt.replace_time_zone(None)
    file = io.BytesIO()
    pl.DataFrame(
        {"meter": [7, 7], "interval_start": times, "import_kwh": [0.1, 2]}, strict=False
    ).write_parquet(file)
    block = whole(read(file.getvalue(), "UTC"))
    assert (block.start_s, block.import_wh.tolist()) == (START_S, [[100, 2000]])


def workbook(*sheets):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file, {"default_date_format": "dd/mm/yyyy hh:mm"}) as book:
        for rows in sheets:
            sheet = book.add_worksheet()
            for number, row in rows.items():
                sheet.write_row(number, 0, row)
    return file.getvalue()


def test_xlsx_with_notes_titles_and_typed_cells(read, whole):
    rows = {0: ["My usage"], 2: ["Meter", "Date", "Time", "Usage (kWh)"]}
    rows |= {3 + i: [1200023305967, date(2024, 1, 1), time(0, 10 * i), i / 8] for i in range(6)}
    homes = read(workbook({0: ["Notes"]}, rows), "UTC")
    assert homes.meters == ["1200023305967"]
    assert (whole(homes).start_s, homes.step_s) == (START_S, 600)
    assert whole(homes).import_wh.tolist() == [[0, 125, 250, 375, 500, 625]]


def zip_bomb():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/workbook.xml", b" " * (40 << 20))
    return file.getvalue()


ROW = b"a,2024-01-01T00:00Z,1\n"
OVERSIZED = {
    "expands": lambda: gzip.compress(b"meter,time,kwh\n") + gzip.compress(ROW * 200_000) * 2000,
    "more than 4 MiB": lambda: bytes(9 << 20),
    "DOCTYPE": lambda: '<!DOCTYPE a [<!ENTITY x "xx"><!ENTITY y "&x;&x;">]><a>&y;</a>',
    "nested": lambda: "<a>" * 100_000,
    "unpack it first": zip_bomb,
    "too large a workbook": lambda: workbook({0: [1] * 1000, 1_000_000: [1]}),
    "columns": lambda: "time" + ",h1" * 30_000 + "\n2024-01-01T00:00Z" + ",1" * 30_000,
}


@pytest.mark.parametrize("cause", OVERSIZED)
def test_input_past_the_limits_is_refused(read, cause):
    with pytest.raises(InputError, match=cause):
        read(OVERSIZED[cause]())
