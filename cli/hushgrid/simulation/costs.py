"""What a day costs one meter, in bytes sent and in CPU time."""

import math
import statistics
import time
from typing import Any

from hushgrid.simulation.system import Run
from hushgrid_meter.conditions import Conditions, frame_bytes
from hushgrid_protocol.paillier import PublicKey
from hushgrid_protocol.units import DAY_S

_TRIALS = 5


def _encrypt_alone_s(key: PublicKey) -> float:
    def trial() -> float:
        began_s = time.thread_time()
        key.encrypt([0]).to_bytes()
        return time.thread_time() - began_s

    return statistics.median(trial() for _ in range(_TRIALS))


def per_meter_day(run: Run, key: PublicKey, step_s: int, conditions: Conditions) -> dict[str, Any]:
    """A simulation packs many readings into a frame, so a live meter's costs are given apart.

    Bytes are frames from the meter, without MQTT, TCP or TLS. `live` counts load frames alone.
    """
    readings = DAY_S // step_s
    days = max(run.sent + run.dropped, 1) / readings
    live_bytes, board_s = readings * frame_bytes(key.bits), conditions.encrypt_s(key.bits)
    on_air_s = 8 * live_bytes / conditions.uplink.bits_per_s
    return {
        "simulated": {
            "frames": round(run.traffic.frames / days, 1),
            "bytes": round(run.traffic.bytes / days),
            "busy_ms": round(1000 * run.busy_s["meters"] / days, 1),
        },
        "live": {
            "frames": readings,
            "bytes": live_bytes,
            "encrypt_cpu_ms": round(1000 * readings * _encrypt_alone_s(key), 1),
        },
        "modelled": {
            "encrypt_cpu_ms": round(1000 * readings * board_s, 1) if board_s else None,
            "on_air_s": round(on_air_s, 2) if math.isfinite(conditions.uplink.bits_per_s) else None,
        },
    }


def rows(costs: dict[str, Any]) -> list[list[str]]:
    """Lay the costs out as text: whose they are, frames, bytes and time."""
    simulated, live, modelled = costs["simulated"], costs["live"], costs["modelled"]
    sizes = f"{live['frames']:,}", f"{live['bytes']:,}"
    table = [
        [
            "As simulated, with reports and resends",
            f"{simulated['frames']:,g}",
            f"{simulated['bytes']:,}",
            f"{simulated['busy_ms']:,g} ms in the meters' core",
        ],
        ["Live, one reading a frame", *sizes, f"{live['encrypt_cpu_ms']:,g} ms of CPU encrypting"],
    ]
    if (cpu_ms := modelled["encrypt_cpu_ms"]) is not None:
        table.append(["Live, on the modelled board", *sizes, f"{cpu_ms:,g} ms of CPU encrypting"])
    if (on_air_s := modelled["on_air_s"]) is not None:
        table.append(["Live, on the modelled link", *sizes, f"{on_air_s:,g} s on the air"])
    return table
