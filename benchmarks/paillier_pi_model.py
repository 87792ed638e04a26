"""Model a Raspberry Pi's Paillier times from the kernels' inner loops. This measures no board.

Run it with an arm64 Python, real or emulated, with NUMBA_CPU_NAME=cortex-a53 or cortex-a72 and
NUMBA_CPU_FEATURES=+neon. llvm-mca gives the cycles for one block product and one table look-up,
and these are multiplied by how many an operation needs. Carries, cache misses and Python are
left out, so a board will be slower.
"""

import re
import subprocess

import numba
import numpy as np

from hushgrid_protocol.paillier import kernel_name, pairs
from hushgrid_protocol.paillier.lanes import address, load, store
from hushgrid_protocol.paillier.table import ENTRIES, WINDOW_BITS, look_up
from hushgrid_protocol.paillier.target import BLOCK, LANES, LIMB, size_for

CPU = numba.config.CPU_NAME
BOARDS = {"cortex-a53": ("Pi Zero 2 W", 1.0e9), "cortex-a72": ("Pi 4", 1.5e9)}


@numba.njit
def products(x, y, modulus):
    pairs.multiply(address(x, 0), address(y, 0), address(modulus, 0))


@numba.njit
def look_ups(out, table, digits):
    digit = load(address(digits, 0), 0)
    for row in range(len(out)):
        store(address(out, 0), row, look_up(address(table, row * ENTRIES), digit))


def loop_cycles(function, instruction, each):
    """Cycles for `each` of these instructions, in the longest loop that holds them."""
    function.compile((numba.typeof(np.empty(1, LIMB)),) * 3)
    [assembly] = function.inspect_asm().values()
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)+?)\t\S+\t\1\n", assembly, re.MULTILINE)
    body = max((body for _, body in loops if instruction in body), key=len)
    command = ["llvm-mca", "-mtriple=aarch64", f"-mcpu={CPU}", "-iterations=100"]
    report = subprocess.run(command, input=body, capture_output=True, text=True, check=True).stdout
    cycles = int(re.search(r"Total Cycles:\s+(\d+)", report)[1]) / 100
    lines, wanted = body.count("\n"), body.count(instruction)
    print(f"{lines} instructions, {wanted} of them {instruction}: {cycles:.0f} cycles")
    return cycles * each / wanted


def block_products(bits):
    """How many there are in one product, and in one reduction, for a modulus of this length."""
    blocks = size_for(bits) // BLOCK
    return blocks * (blocks + 1) / 2, blocks * (blocks + 3) / 2


assert kernel_name() == "portable-neon" and CPU in BOARDS, __doc__
board, hertz = BOARDS[CPU]
product_s = loop_cycles(products, "umlal", 2 * BLOCK**2) / hertz
look_up_s = loop_cycles(look_ups, "tbl", ENTRIES // 8) / hertz
for bits in 2048, 3072:
    product, reduction = block_products(bits)
    windows = bits / 2 / WINDOW_BITS
    multiplying = windows / 2 * (4 * product + 3 * reduction) * product_s
    scanning = windows * 2 * size_for(bits) * look_up_s
    summing = 3 * (product + reduction) * product_s / LANES
    product, reduction = block_products(bits // 2)
    squares, multiplies = 2 * product + 2 * reduction, 3 * product + 2 * reduction
    decrypting = bits / 2 * (squares + multiplies / 4) * product_s / (LANES / 2)
    print(
        f"{board}, {bits} bits, modelled: encrypt {(multiplying / LANES + scanning) * 1e3:.1f} ms "
        f"alone and {(multiplying + scanning) / LANES * 1e3:.1f} ms in a batch, "
        f"sum {summing * 1e6:.0f} µs, decrypt {decrypting * 1e3:.0f} ms"
    )
