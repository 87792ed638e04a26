import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)  # fmt: skip
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of public meter data, which is not part of the repository."""
    folder = os.environ.get("HUSHGRID_TEST_DATA")
    if not folder:
        pytest.skip("set HUSHGRID_TEST_DATA to the folder of real meter data")
    return Path(folder)


@pytest.fixture(scope="session")
def program():
    """Find a system program, or skip the test."""

    def find(name):
        path = shutil.which(name, path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
        return path or pytest.skip(f"{name} is not installed")

    return find


@pytest.fixture(scope="session")
def hushgrid():
    """Run the command as a user would, and check its exit status."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "hushgrid", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def mosquitto(program, tmp_path):
    from brokers import Mosquitto

    with Mosquitto(program("mosquitto"), tmp_path) as broker:
        yield broker


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _no_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _no_skips((yield))


def _no_skips(report):
    """CI installs everything that tests need, so a skip there is a failure."""
    if report.skipped and os.environ.get("HUSHGRID_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped: {report.longrepr}"
    return report
