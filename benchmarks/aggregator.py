"""The aggregator's CPU per frame at saturation, beside a plain baseline's, through Mosquitto.

python benchmarks/aggregator.py            # the baseline, a burst in both orders, a catch-up
python benchmarks/aggregator.py million    # 100,000 enrolled meters against 1,000,000
python benchmarks/aggregator.py latency    # steady loads and a ramp
"""

import asyncio
import json
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import aiomqtt
from aggregator_baseline import TOPIC, Reading

from hushgrid.loadtest.processes import Processes
from hushgrid_protocol.paillier import generate_keypair

GROUP_SIZE = 50
BASELINE_FRAMES = 50_000

RUNS = {
    "saturation": [
        "--shape burst --meters 100000",
        "--shape burst --meters 100000 --order random",
        "--shape catch-up --meters 10000 --outage 24h",
    ],
    "million": [
        "--shape burst --meters 100000",
        "--shape burst --meters 1000000",
        "--meters 100000 --rate 40000 --duration 25s",
        "--meters 1000000 --rate 40000 --duration 25s",
        "--shape burst --meters 100000 --order random",
        "--shape burst --meters 1000000 --order random",
    ],
    "latency": [
        "--meters 100000 --rate 10000 --duration 30s",
        "--meters 100000 --rate 40000 --duration 25s",
        "--meters 100000 --shape ramp --rate 10000",
        "--meters 100000 --rate 2000 --duration 50s --order random",
        "--meters 100000 --rate 10000 --duration 30s --order random",
        "--meters 100000 --rate 10000 --duration 30s --loss 0.01",
    ],
}


def baseline_us_per_frame(folder: Path) -> float:
    """Fill the broker's queue while the baseline is paused, so that it never waits for a frame."""
    public, private = generate_keypair(3072)
    ciphertexts = [row.tobytes().hex() for row in public.encrypt(range(GROUP_SIZE)).rows]

    async def publish(port: int) -> None:
        async with aiomqtt.Client("127.0.0.1", port) as client:
            for meter in range(BASELINE_FRAMES):
                group, member = divmod(meter, GROUP_SIZE)
                frame = Reading(
                    meter=meter, group=group, interval=0, ciphertext=ciphertexts[member]
                )
                await client.publish(TOPIC, frame.model_dump_json(), qos=1)

    with Processes(folder) as processes:
        broker, name = processes.start_broker()
        if "amqtt" in name:
            sys.exit("this benchmark needs Mosquitto")
        script = Path(__file__).with_name("aggregator_baseline.py")
        arguments = [broker.port, f"{public.n:x}", GROUP_SIZE, BASELINE_FRAMES]
        command = [sys.executable, script, *map(str, arguments)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as baseline:
            try:
                baseline.stdout.readline()
                baseline.send_signal(signal.SIGSTOP)
                asyncio.run(publish(broker.port))
                baseline.send_signal(signal.SIGCONT)
                cpu_s, total = baseline.stdout.readline().split()
            finally:
                baseline.kill()
    wire = int(total, 16).to_bytes(public.ciphertext_bytes)
    assert private.decrypt(public.ciphertexts_from_bytes(wire)) == [sum(range(GROUP_SIZE))]
    return 1e6 * float(cpu_s) / BASELINE_FRAMES


def load_test(options: str, folder: Path) -> dict:
    command = [sys.executable, "-m", "hushgrid", "loadtest", "--json", "--out", str(folder)]
    done = subprocess.run(command + options.split(), capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return json.loads(done.stdout)


def main(suite: str = "saturation") -> None:
    with tempfile.TemporaryDirectory() as folder:
        baseline_us = baseline_us_per_frame(Path(folder)) if suite == "saturation" else None
        if baseline_us:
            print(f"baseline: {baseline_us:.1f} µs a frame")
        for options in RUNS[suite]:
            result = load_test(options, Path(folder))
            own, latency = result["aggregator"], result["latency_ms"]
            ratio = f" ({baseline_us / own['cpu_us_per_reading']:.1f}×)" if baseline_us else ""
            others = {name: used["cpu_us_per_frame"] for name, used in result["processes"].items()}
            print(
                f"{options}\n"
                f"  aggregator {own['cpu_us_per_reading']} µs a reading{ratio}, "
                f"{own['peak_rss_mb']:.0f} MB; µs a frame: {others}\n"
                f"  {result['achieved_rate']:,.0f} frames a second for {result['seconds']} s, "
                f"{result['frames']['resent']} resent; "
                f"latency in ms: {latency}; limit: {result['limit']}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
