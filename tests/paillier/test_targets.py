"""The kernel tests again, compiled as for a CPU with fewer instructions."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

TARGETS = {"portable": ("generic", "", "2048")}
if platform.machine() == "x86_64":
    TARGETS["portable-avx2"] = ("haswell", "+avx2,+bmi2,+fma", "")

RUN = """
import sys, pytest
from hushgrid_protocol.paillier import kernel_name
assert kernel_name() == sys.argv[1]
sys.exit(pytest.main(sys.argv[2:]))
"""


@pytest.mark.parametrize("name", TARGETS)
def test_kernels_are_right_on_a_lesser_cpu(name):
    cpu, features, selection = TARGETS[name]
    tests = Path(__file__).with_name("test_kernels.py")
    done = subprocess.run(
        [sys.executable, "-c", RUN, name, "-q", "-p", "no:cacheprovider", "-k", selection, tests],
        env=os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features},
        capture_output=True, text=True, timeout=600,
    )  # fmt: skip
    assert done.returncode == 0, done.stdout + done.stderr
