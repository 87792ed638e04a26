import pytest

from hushgrid_meter.sources.files.layouts import Layout
from hushgrid_meter.sources.files.reader import read_files


@pytest.fixture
def read(tmp_path):
    """Read some text, or bytes, as a file."""

    def run(content, timezone=None, *, name="home.csv", meters=None, days=None, **layout):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_files(path, timezone, Layout(**layout), meters=meters, days=days)

    return run


@pytest.fixture(scope="session")
def whole():
    """Read all of a source."""

    def run(homes, step_s=None):
        step_s = step_s or homes.step_s
        start_s, end_s = int(homes.spans_s.min()), int(homes.spans_s.max())
        return homes.read(start_s - start_s % step_s, end_s + -end_s % step_s, step_s)

    return run
