"""Time `hushgrid simulate` as a whole process, beside phe's encryption alone.

python benchmarks/simulate.py [OPTIONS OF SIMULATE...]
"""

import json
import resource
import subprocess
import sys
import tempfile
import time

import phe


def main():
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "hushgrid", "simulate", *sys.argv[1:], "--json"]
        began_s = time.perf_counter()
        summary = json.loads(subprocess.check_output([*command, "--out", out]))
        wall_s = time.perf_counter() - began_s
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    readings, cpu_s = summary["readings"]["sent"], used.ru_utime + used.ru_stime

    public, _ = phe.generate_paillier_keypair(n_length=summary["key_bits"])
    began_s = time.process_time()
    for value in range(40):
        public.raw_encrypt(value)
    phe_s = (time.process_time() - began_s) / 40
    print(
        f"{summary['kernel']}: {readings:,} readings in {wall_s:.1f} s, {cpu_s:.1f} s of CPU and "
        f"{used.ru_maxrss / 1024:.0f} MB; {readings / cpu_s * phe_s:.0f} times the readings a "
        f"CPU-second that phe's encryption allows ({phe_s * 1000:.1f} ms each)"
    )


if __name__ == "__main__":
    main()
