import pytest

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
