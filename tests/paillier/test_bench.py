import json
import subprocess
import sys

from hushgrid_protocol.paillier import kernel_name


def test_bench_times_every_operation_beside_phe(hushgrid):
    result = json.loads(hushgrid("bench", "--key-bits", 2048, "--batch", 9, "--json").stdout)
    assert (result["kernel"], result["key_bits"], result["batch"]) == (kernel_name(), 2048, 9)
    assert list(result["us"]["batch"]) == ["laplace", "gaussian", "encrypt", "sum", "decrypt"]
    assert list(result["us"]["phe"]) == ["encrypt", "sum", "decrypt"]
    assert min(min(times.values()) for times in [result["seconds"], *result["us"].values()]) > 0


def test_bench_runs_without_phe():
    script = "import sys; sys.modules['phe'] = None; from hushgrid.main import main; main()"
    command = [sys.executable, "-c", script, "bench", "--key-bits", "2048", "--batch", "2"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "Decrypt" in printed
    assert "`verify` extra" in printed


def test_bench_refuses_a_weak_key(hushgrid):
    assert "too weak" in hushgrid("bench", "--key-bits", 1024, status=2).stderr
