"""`hushgrid bench`."""

import sys
from typing import Annotated, Any

import typer

from hushgrid.command import print_json
from hushgrid.options import Json

_BUDGET_S = 0.2  # For repeating each operation.
_NAMES = {
    "laplace": "Laplace noise",
    "gaussian": "Gaussian noise",
    "encrypt": "Encrypt",
    "sum": "Sum",
    "decrypt": "Decrypt",
}


def run(
    *,
    key_bits: Annotated[int, typer.Option(metavar="B", help="2048, 3072 or 4096.")] = 3072,
    batch: Annotated[
        int, typer.Option(metavar="N", min=1, max=1_000_000, help="Values in one call.")
    ] = 256,
    json: Json = False,
) -> None:
    """Time noise, encryption, sums and decryption on this machine, beside phe if installed."""
    from hushgrid_protocol.paillier.keys import check_key_bits

    check_key_bits(key_bits)
    print("Timing one core. The first run also compiles the kernels.", file=sys.stderr)
    from hushgrid.bench import measure

    result = measure(key_bits, batch, _BUDGET_S)
    if json:
        print_json(result)
    else:
        _show(result)


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _show(result: dict[str, Any]) -> None:
    from rich.console import Console
    from rich.table import Column, Table

    us, seconds, phe = result["us"], result["seconds"], result["us"]["phe"]
    headings = ["alone", f"in a batch of {result['batch']:,}", *(["phe", "gain"] if phe else [])]
    table = Table("µs a value", *(Column(text, justify="right") for text in headings), box=None)
    for name, title in _NAMES.items():
        cells = [_figure(us["alone"][name]), _figure(us["batch"][name])]
        if phe and name in phe:
            cells += [_figure(phe[name]), f"{_figure(phe[name] / us['batch'][name])}×"]
        table.add_row(title, *cells)
    Console(markup=False, highlight=False, emoji=False).print(
        f"{result['key_bits']}-bit keys, {result['kernel']} kernel, CPU time on one core\n",
        table,
        f"\nLoading or compiling kernels {seconds['load_kernels']:.2f} s, "
        f"this key {seconds['keygen']:.2f} s, its table {seconds['table']:.2f} s",
        *([] if phe else ["To compare with phe, install hushgrid's `verify` extra."]),
        sep="\n",
    )
