import csv
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushgrid_protocol.errors import InputError
from hushgrid_protocol.spellings import parse_number, parse_stamp
from hushgrid_protocol.tables import read_table, write_csv

COLUMNS = {"meter": ["meter id"], "price": ["*price*"], "from": []}


@pytest.fixture
def table(tmp_path):
    def run(text, **options):
        (tmp_path / "t.csv").write_bytes(text.encode())
        return read_table(tmp_path / "t.csv", COLUMNS, optional=["price", "from"], **options)

    return run


@pytest.mark.parametrize(
    "text",
    [
        "meter,price\na,1.5\nb,\n",
        "\ufeffMETER_ID;Unit price (p)\r\na;1,5\r\n;\r\nb;n/a",
        "sep=;\rMeter;2 in all\r\rprice;meter;other\r1.5;a;x\r;b\r",
        'meter\tprice\n="a"\t1.5\n  \nb\n',
        '"meter", "price",\n"a", "1,5",\n"b", "",\n',
    ],
)
def test_saved_forms_read_the_same(table, text):
    found = table(text)
    assert (found.texts("meter"), found.numbers("price")) == (["a", "b"], [Decimal("1.5"), None])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,price\na,1", "no header row that names meter"),
        ("meter,price\n\na,1,5", "line 3: more cells"),
        ("meter,price\na,cheap", "line 2: 'price' is not a number"),
        ('meter,price\na,"1,234"', "decimals or thousands"),
        ("meter,old price,new price\na,1,2", "several columns"),
        ("meter\n" + "a\n" * 600, "larger than the limit"),
    ],
)
def test_unusable_table_is_refused(table, text, cause):
    with pytest.raises(InputError, match=cause):
        table(text, max_bytes=1000).numbers("price")


def test_times_follow_the_rows_through_the_repeated_hour(table):
    rows = "".join(f"a,27/10/2024 {clock}\n" for clock in ["1:00", "1:30", "1:00", "1:30", "2:00"])
    times_s = table("meter,from\n" + rows).times_s("from", ZoneInfo("Europe/London"))
    assert times_s == list(range(1_729_987_200, 1_729_987_200 + 9000, 1800))


def test_day_or_month_first_is_not_guessed(table):
    with pytest.raises(InputError, match="day or its month first"):
        table("meter,from\na,01/02/2024 00:00\n").times_s("from", UTC)


@pytest.mark.parametrize(
    ("spelling", "order"),
    [
        ("%Y-%m-%dT%H:%M:00.000Z", None), ("%Y/%m/%d %H:%M", None), ("%Y%m%dT%H%M", None),
        ("%d.%m.%y %H:%M:00", "dmy"), ("%m/%d/%Y %I:%M %p", "mdy"), ("%d-%b-%Y %H:%M", None),
        ("%A, %B %d, %Y %H:%M UTC", None), ("%Y年%m月%d日 %H:%M", None),
    ],
)  # fmt: skip
@given(minute=st.integers(16_000_000, 35_000_000))
def test_date_spellings(spelling, order, minute):
    text = datetime.fromtimestamp(minute * 60, UTC).strftime(spelling)
    assert parse_stamp(text, order).wall_s == minute * 60


@given(st.text("0123456789.,:/-+ eTZapm²٣", max_size=24))
def test_any_text_is_parsed_or_raises_value_error(text):
    for parse in (parse_number, lambda text: parse_stamp(text, "dmy")):
        try:
            parse(text)
        except ValueError as error:
            assert str(error).startswith("is not a")


def test_written_text_stays_text_and_numbers_stay_numbers(tmp_path):
    names, path = ["=1+1", "@home", "-2+3", "'=x", "a,b"], tmp_path / "out.csv"
    write_csv(path, ["meter", "price", "n"], [(name, "-0.50", -3) for name in names])
    rows = list(csv.reader(path.read_text().splitlines()))[1:]
    assert [row[0] for row in rows] == ["'=1+1", "'@home", "'-2+3", "''=x", "a,b"]
    assert rows[0][1:] == ["-0.50", "-3"]
    assert read_table(path, {"meter": []}).texts("meter") == names
