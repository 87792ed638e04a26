"""The dashboard in Chromium, over records chosen to be awkward."""

import pytest

from hushgrid_operator.store import Store
from hushgrid_operator.web.app import create_app
from hushgrid_operator.web.server import serve
from hushgrid_protocol.settings import Settings
from web import sample
from web.browsing import click, downloaded, drawn

TOKEN = "t" * 32
SCRIPT, FORMULA, IMAGE, _ = sample.ODD_NAMES


@pytest.fixture
def site(tmp_path):
    with Store(tmp_path / "store.sqlite", Settings()) as store:
        sample.fill(store, groups=2, steps=60)
        with serve(create_app(store, TOKEN), port=0) as port:
            yield f"http://127.0.0.1:{port}/", store


def test_on_a_phone_every_view_fits_and_names_stay_text(page, site):
    page.set_viewport_size({"width": 375, "height": 700})
    page.goto(f"{site[0]}#token={TOKEN}")
    page.get_by_role("heading", name="Fleet").wait_for()
    assert TOKEN not in page.url

    def visit(text, *shown):
        click(page, text)
        assert set(shown) <= set(page.locator("main :is(td, h1)").all_text_contents()), text
        assert page.locator("main :is(script, img, b, i)").count() == 0
        assert page.evaluate("[window.hit, document.documentElement.scrollWidth]") == [None, 375]

    visit("Group 0", SCRIPT, FORMULA, IMAGE, "<b>feeder</b> 0")
    visit("Completeness", "late", "duplicate")
    visit("Silent", SCRIPT, "1 Mar 2026, 10:00 UTC")
    visit("Latency", "2.0 ms")
    visit("Tariffs", SCRIPT, "a price is above the cap")
    visit("Clusters", SCRIPT, FORMULA, "Cluster 2")
    visit("Privacy", "1,344")
    visit("API", "/api/bills.csv")
    visit("Bills", SCRIPT, FORMULA, IMAGE)
    assert "\n'=1+1,2026-03-01T00:00:00Z," in downloaded(page, "bills.csv")
    visit("Next page", "home-000025")
    visit("Meters", SCRIPT)
    page.get_by_label("Part of a name").fill('"><IMG')
    visit("Go", IMAGE)
    assert page.locator("tbody tr").count() == 1
    page.go_back()
    visit(SCRIPT, SCRIPT)
    visit("1 Mar 2026 to 28 Mar 2026", f"Bill for {SCRIPT}", "<i>peak</i>")


def test_logging_in_gaps_themes_and_live_updates(page, site):
    url, store = site
    page.clock.install()
    page.goto(f"{url}#load?group=1")
    page.get_by_label("Token").fill("wrong")
    page.get_by_role("button", name="Log in").click()
    page.get_by_text("That token is not this operator's.").wait_for()
    assert page.locator("main").inner_text() == ""
    page.get_by_label("Token").fill(TOKEN)
    page.get_by_role("button", name="Log in").click()
    page.locator("main[data-view='load?group=1']").wait_for()

    estimate = page.locator(".plot .scatterlayer .trace").last.locator(".js-line")
    assert estimate.count() == 2
    assert 0 not in drawn(page, "Estimate")
    light = estimate.first.get_attribute("style")
    page.get_by_label("Switch between light and dark").click()
    assert estimate.first.get_attribute("style") != light

    store.record([sample.window(1, 62, 9000)])
    page.clock.fast_forward(5000)
    estimate.nth(2).wait_for(state="attached")

    page.get_by_role("button", name="Log out").click()
    page.reload()
    page.get_by_label("Token").wait_for()
    assert page.locator("main").inner_text() == ""
