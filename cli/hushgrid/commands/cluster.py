"""`hushgrid cluster`: segments, and their stability under noise."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from hushgrid.command import print_json
from hushgrid.homes import Files, HomeOptions, open_homes
from hushgrid.options import Json, Out
from hushgrid.tariff_options import TariffOptions
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import find_zone


def run(
    homes: HomeOptions,
    pricing: TariffOptions,
    files: Files = None,
    out: Out = Path("out/cluster"),
    k: Annotated[
        int | None, typer.Option("--k", "-k", help="Clusters. [default: by the elbow]")
    ] = None,
    per: Annotated[
        Literal["day", "week"],
        typer.Option(
            case_sensitive=False, help="A profile for each day, or each week as meters send."
        ),
    ] = "day",
    scales_wh: Annotated[
        str | None,
        typer.Option(
            metavar="λ,...", help="Laplace scales. [default: 15 to 50; for weeks, 50 to 400]"
        ),
    ] = None,
    home_scale_wh: Annotated[
        float | None,
        typer.Option(metavar="λ", help="Rank and price homes at this scale. [default: the middle]"),
    ] = None,
    repeats: Annotated[int, typer.Option(help="Monte Carlo draws for each profile.")] = 100,
    json: Json = False,
) -> None:
    """Cluster homes by the shape of their day, and measure what noise does to the clusters."""
    from hushgrid_lab.segments import read_profiles, study_clusters, write_study

    try:
        scales = None if scales_wh is None else [float(part) for part in scales_wh.split(",")]
    except ValueError:
        raise InputError(f"--scales-wh is {scales_wh!r}; write numbers like 15,25,35") from None
    zone = find_zone(homes.timezone or "UTC")
    tariff = pricing.load(zone if homes.timezone else None)
    profiles = read_profiles(open_homes(files, homes), zone.key, per=per, seed=homes.seed)
    study = study_clusters(
        profiles, k=k, scales_wh=scales, home_scale_wh=home_scale_wh, repeats=repeats,
        prices=tariff, seed=homes.seed,
    )  # fmt: skip
    data = ", ".join(path.name for path in files[:5]) if files else "Synthetic homes"
    data += f" and {len(files) - 5:,} more" if files and len(files) > 5 else ""
    data += f", with days in {zone.key}"
    data += " (--timezone places the homes)" if files and not homes.timezone else ""
    page = write_study(study, out, data)
    if json:
        print_json({**study.summary(), "synthetic": not files, "page": str(page)})
        return
    cdi = "" if study.clusters.cdi is None else f", CDI = {study.clusters.cdi:.3f}"
    print(
        f"{data}\nHomes: {len(study.homes):,}; "
        f"{per}s: {len(profiles.wh):,}; incomplete or empty, so left out: {profiles.left_out:,}\n"
        f"k = {study.clusters.k}{cdi}\n\nChance of staying in the same cluster\n"
        f"{'λ (Wh)':>8}{'lower':>9}{'Monte Carlo':>13}{'upper':>9}"
    )
    for row in study.stability:
        print(f"{row.scale_wh:>8g}{row.lower:>9.1%}{row.monte_carlo:>13.1%}{row.upper:>9.1%}")
    print(f"\nFigures: {page}\nStable homes and misclassification costs: {out / 'homes.csv'}")
