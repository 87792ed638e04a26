"""The kernel cache, seen from fresh processes."""

import os
import subprocess
import sys

import pytest

KERNEL = """
from hushgrid_protocol.jit import kernel
from demo.helper import step

@kernel
def advance(x):
    return step(x)
"""
HELPER = """
from hushgrid_protocol.jit import kernel
from .constants import STEP

@kernel(inline="always")
def step(x):
    return x + STEP
"""
REPORT = "from demo.main import advance; print(advance({}), len(advance.stats.cache_hits))"


@pytest.fixture
def start(tmp_path):
    package = tmp_path / "demo"
    package.mkdir()
    for name, text in ("main", KERNEL), ("helper", HELPER), ("constants", "STEP = 1"):
        (package / f"{name}.py").write_text(text)
    own = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    own["XDG_CACHE_HOME"] = str(tmp_path / "user")

    def start(argument=1, **settings):
        command = [sys.executable, "-B", "-c", REPORT.format(argument)]
        return subprocess.Popen(command, cwd=tmp_path, env=own | settings, stdout=subprocess.PIPE)

    return start


def outcome(process):
    """The kernel's result, and whether it came from the cache."""
    result, hits = process.communicate(timeout=120)[0].split()
    return float(result), hits == b"1"


def test_an_entry_serves_only_its_own_signature_cpu_and_sources(start, tmp_path):
    chosen = {"NUMBA_CACHE_DIR": str(tmp_path / "chosen")}
    racing = [start(1, **chosen), start(0.5, **chosen)]
    assert [outcome(process) for process in racing] == [(2, False), (1.5, False)]
    assert len(list(tmp_path.rglob("*.nbc"))) == len(list(tmp_path.glob("chosen/*"))) == 2
    assert outcome(start(0.5, **chosen)) == (1.5, True)
    assert outcome(start(NUMBA_CPU_NAME="generic", NUMBA_CPU_FEATURES="", **chosen)) == (2, False)
    (tmp_path / "demo/constants.py").write_text("STEP = 10")
    assert outcome(start(**chosen)) == (11, False)


def test_an_unwritable_install_falls_back_and_a_torn_entry_is_compiled_again(start, tmp_path):
    (tmp_path / "demo/__pycache__").touch()  # Unlike a permission, this stops root too.
    assert outcome(start()) == (2, False)
    assert outcome(start()) == (2, True)
    [entry] = tmp_path.glob("user/hushgrid/*")
    entry.write_bytes(entry.read_bytes()[:-100])
    assert outcome(start()) == (2, False)
    assert outcome(start(NUMBA_CACHE_DIR=str(entry / "impossible"))) == (2, False)
