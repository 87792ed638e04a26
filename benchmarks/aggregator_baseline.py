"""The aggregator that one would write first: aiomqtt at QoS 1, pydantic JSON and phe.

It has no sealing, no signatures and no checkpoint. benchmarks/aggregator.py runs it:
python benchmarks/aggregator_baseline.py PORT N_IN_HEX GROUP_SIZE FRAMES
"""

import asyncio
import sys
import time

import aiomqtt
import phe
from pydantic import BaseModel

TOPIC = "baseline/readings"


class Reading(BaseModel):
    meter: int
    group: int
    interval: int
    ciphertext: str  # In hex, which Python reads much faster than decimal.


class Total(BaseModel):
    group: int
    interval: int
    ciphertext: str


async def aggregate(port: int, key: phe.PaillierPublicKey, group_size: int, frames: int) -> None:
    """Say when it is subscribed. At the end, print the CPU seconds used and the last total."""
    sums: dict[tuple[int, int], phe.EncryptedNumber] = {}
    seen: dict[tuple[int, int], set[int]] = {}
    async with aiomqtt.Client("127.0.0.1", port) as client:
        await client.subscribe(TOPIC, qos=1)
        print("ready", flush=True)
        began_s = time.process_time()
        async for message in client.messages:
            reading = Reading.model_validate_json(message.payload)
            window = reading.group, reading.interval
            if reading.meter in (meters := seen.setdefault(window, set())):
                continue
            meters.add(reading.meter)
            value = phe.EncryptedNumber(key, int(reading.ciphertext, 16))
            sums[window] = sums[window] + value if window in sums else value
            if len(meters) == group_size:
                ciphertext = f"{sums.pop(window).ciphertext(be_secure=False):x}"
                total = Total(group=window[0], interval=window[1], ciphertext=ciphertext)
                await client.publish("baseline/totals", total.model_dump_json(), qos=1)
            if not (frames := frames - 1):
                print(time.process_time() - began_s, total.ciphertext, flush=True)
                return


if __name__ == "__main__":
    port, n, group_size, frames = sys.argv[1:]
    key = phe.PaillierPublicKey(int(n, 16))
    asyncio.run(aggregate(int(port), key, int(group_size), int(frames)))
