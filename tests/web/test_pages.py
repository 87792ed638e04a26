from html.parser import HTMLParser

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hushgrid_operator.pages import (
    Badge,
    Bullets,
    Code,
    Figure,
    Link,
    Note,
    Row,
    Section,
    Stat,
    Stats,
    Table,
    render_page,
    write_page,
)
from hushgrid_operator.pages.blocks import render
from hushgrid_operator.pages.charts import bill_chart, cluster_chart, completeness_chart, load_chart

NAN = float("nan")
MARKUP = '<a href="x">a</a> &amp; </script><b>b</b>'


def every_block(text):
    table = Table([text, text], [[text, Link(text, "#a")], [None, Badge(text)]], text)
    bars = [{"type": "bar", "name": text, "x": np.array([text]), "y": [1]}]
    layout = {"showlegend": True, "yaxis": {"title": {"text": text}}}
    inner = [text, Note(text), Code(text), Bullets([text]), Stats([Stat(text, text, text)]), table]
    return [Section(text, [Row(inner), Figure(bars, layout, text, text)])]


def elements(html):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes).keys()))
    parser.feed(html)
    return [(tag, names - {"class"}) for tag, names in found]


@given(st.lists(st.sampled_from([*"<>\"'&{}/= a", "<p>", "</td>", "<!--"]), min_size=1))
def test_no_text_changes_the_structure_of_a_page(pieces):
    assert elements(render(every_block("".join(pieces)))) == elements(render(every_block("a")))


def test_a_report_opens_offline_and_its_plot_labels_stay_text(page, tmp_path):
    charts = [
        bill_chart([], "GBP"),
        cluster_chart(np.zeros((0, 48)), []),
        load_chart([], 60, [], [], []),
    ]
    write_page(tmp_path / "report.html", MARKUP, every_block(MARKUP) + charts, MARKUP)
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto((tmp_path / "report.html").as_uri())

    for label in (".legendtext", ".ytitle", ".xtick text", "h1"):
        assert page.locator(label).first.text_content() == MARKUP
    assert page.locator("svg a, b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 375


def test_a_page_without_plots_is_small_and_formats_its_numbers():
    cells = [1234567, np.int64(-5), np.float32(0.12345), 1234.5678, NAN, None, True]
    html = render_page("Numbers", [Table(["x"], [[cell] for cell in cells])])
    assert len(html) < 20_000
    for shown in ("1,234,567", "-5", "0.123", "1,235", "–", "yes"):
        assert f"<td>{shown}</td>" in html


def test_load_is_drawn_as_power_and_never_across_a_gap():
    starts_s, wh = [0, 1800, 3600, 5400, 10_800], np.array([500, 1000, NAN, 2000, 3000])
    band, line = load_chart(starts_s, 1800, wh, wh - 100, wh + 100).data
    np.testing.assert_array_equal(line["y"], [1, 1, 2, 2, NAN, 4, 4, 4, NAN, 6, 6, 6, NAN])
    assert line["x"].astype(int).tolist()[:8] == [0, 900, 2700, 3600, 3600, 5400, 6300, 7200]
    assert (np.isnan(band["y"]).sum(), np.nanmin(band["y"]), np.nanmax(band["y"])) == (3, 0.8, 6.2)


def test_completeness_draws_nothing_for_a_window_without_readings():
    released, withheld = completeness_chart([0, 60], 60, 100, [98, 0], [0, 30]).data
    np.testing.assert_array_equal([released["y"], withheld["y"]], [[0.98, NAN], [NAN, 0.3]])


@given(st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=300))
def test_every_bill_is_in_one_of_a_few_bars(amounts_minor):
    [bars] = bill_chart(np.array(amounts_minor) / 100, "GBP").data
    assert bars["y"].sum() == pytest.approx(len(amounts_minor))
    assert len(bars["y"]) <= 52
