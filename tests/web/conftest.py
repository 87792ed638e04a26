import pytest
from playwright.sync_api import sync_playwright

from hushgrid_operator.store import Store
from hushgrid_protocol.settings import Settings
from postgres_server import Postgres, find_programs


@pytest.fixture(scope="session")
def postgres():
    if not find_programs():
        pytest.skip("PostgreSQL is not installed")
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def new_location(request, tmp_path_factory):
    """Make an empty database, of each kind in turn."""
    if request.param == "sqlite":
        return lambda: tmp_path_factory.mktemp("store") / "what? 100%.db"
    return request.getfixturevalue("postgres").new_database


@pytest.fixture
def store(new_location):
    with Store(new_location(), Settings()) as opened:
        yield opened


@pytest.fixture(scope="module")
def browser(program):
    """Playwright keeps an event loop running, so it must end before other modules' tests."""
    path = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """A tab in which no script may fail, and nothing may be refused or asked of another host."""
    problems = []

    def logged(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            problems.append(message.text)

    def requested(request):
        if not request.url.startswith(("http://127.0.0.1:", "file:", "data:", "blob:")):
            problems.append(request.url)

    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        context.set_default_timeout(60_000)
        opened = context.new_page()
        opened.on("pageerror", problems.append)
        opened.on("console", logged)
        opened.on("request", requested)
        yield opened
    assert problems == []
