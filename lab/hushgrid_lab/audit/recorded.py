"""Real homes as audit data: each is scored by an adversary that learned from the others."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from hushgrid_lab.audit.appliances import appliance, spoken
from hushgrid_lab.audit.data import (
    DAY_MINUTES,
    STREETS,
    STRETCH_DAYS,
    AuditData,
    Fold,
    Ints,
    Stretches,
    Town,
)
from hushgrid_lab.audit.files import MAINS, Recording, read_recording
from hushgrid_lab.audit.remix import remixed, restyled
from hushgrid_meter.sources.synthetic.households import EQUIPMENT
from hushgrid_protocol.errors import InputError
from hushgrid_protocol.units import find_zone

REDD_ROW_S = 3.5
MAX_FILES = 900
MAX_STRETCHES = 4000
_FOLDS = 3
_FEWEST_MINUTES_ON = 30
_SYNTHETIC_HOMES = 2 * STREETS
_REMIXES = 200
_SCORED_WINDOWS = 150_000


def recorded_data(
    paths: Sequence[Path], seed: int = 0, timezone: str = "UTC", row_s: float = REDD_ROW_S
) -> AuditData:
    """Read one home from each file, or from each set of files named NAME_part1, NAME_part2...

    Folders are searched for tables. `row_s` is the time between rows that have no stamps.
    """
    if not 0 < row_s <= 60:
        raise InputError("--row-seconds must be more than 0 and at most 60")
    homes = _read_homes(paths, timezone, row_s)
    notes = []
    if unstamped := [name for name, home in homes.items() if not home.stamped]:
        notes.append(
            f"No time stamps in {', '.join(unstamped)}: rows are taken to be {row_s:g} s apart "
            "(--row-seconds), and the clock baseline knows nothing there."
        )
    owned = [_owned(home) for home in homes.values()]
    names = sorted(
        name
        for name in set().union(*owned)
        if name in EQUIPMENT or len({i % _FOLDS for i, own in enumerate(owned) if name in own}) > 1
    )
    columns = {name for home in homes.values() for name in home.power_w} - {MAINS}
    if unused := sorted(columns - set(names)):
        notes.append(
            f"Left out: {', '.join(map(spoken, unused))}. An appliance must run for half an hour, "
            "stay below the mains, and be in a synthetic home or another real home to learn from."
        )
    if not names:
        raise InputError(" ".join(["the files have no appliance to look for.", *notes]))

    def cut(days: int, least: float) -> Stretches:
        homes_owning = enumerate(zip(homes.values(), owned, strict=True))
        return Stretches.join([_cut(h, i, own, names, days, least) for i, (h, own) in homes_owning])

    real, town = cut(STRETCH_DAYS, 0.1), Town(seed, timezone)
    if not 0 < len(real) <= MAX_STRETCHES:
        raise InputError(
            f"an audit takes from 5 hours to {MAX_STRETCHES * STRETCH_DAYS:,} days of readings"
        )
    stretches, folds = _with_lessons(real, names, town)
    tested = real[np.concatenate([fold.test for fold in folds])]
    known = np.isfinite(tested.appliances_w).sum(axis=1).T > 0
    counts = {name: len(np.unique(tested.unit[k])) for name, k in zip(names, known, strict=True)}
    method = (
        f"Real homes: {', '.join(homes)}. Each is scored by an adversary that learned from other "
        "real homes on other dates, from remixes of their appliances, and from "
        "synthetic homes. Scores are means over homes; intervals cover the choice of days, not of "
        "homes. Neighbours are synthetic, and a test home's neighbours appear nowhere in training."
    )
    weeks = cut(7, 0.8)
    weeks = weeks[np.resize(np.arange(len(weeks)), max(len(weeks), 96) if len(weeks) else 0)]
    description = f"{len(homes)} real home{'s' * (len(homes) > 1)}"
    return AuditData(
        description, [method, *notes], names, counts, stretches, folds, weeks, town, _SCORED_WINDOWS
    )


def _read_homes(paths: Sequence[Path], timezone: str, row_s: float) -> dict[str, Recording]:
    def within(path: Path) -> Iterator[Path]:
        if not path.is_dir():
            return iter([path])
        return (
            each
            for each in path.rglob("*")
            if re.search(r"\.(csv|csv\.gz|xlsx|parquet)$", each.name, re.I)
        )

    files = sorted({file.resolve() for path in paths for file in within(path)})
    if not 0 < len(files) <= MAX_FILES:
        raise InputError(f"found {len(files)} files; an audit takes 1 to {MAX_FILES}")
    parts = defaultdict(list)
    for file in files:
        stem = re.sub(r"([-_ ]?part[-_ ]?\d+)?(\.\w+)?(\.gz)?$", "", file.name, flags=re.I)
        parts[file.parent / stem].append(read_recording(file, find_zone(timezone), row_s))
    stems = [path.name for path in parts]
    homes = {
        path.name if stems.count(path.name) == 1 else str(path): _joined(recordings, number)
        for number, (path, recordings) in enumerate(parts.items())
    }
    # Dealt to the folds longest first, which gives each fold a like amount.
    return dict(sorted(homes.items(), key=lambda item: -len(item[1].minute)))


def _joined(parts: Sequence[Recording], number: int) -> Recording:
    """Parts without stamps each start a stretch, on made-up dates before smart meters."""
    minutes, day = [], 364 * (1 + number % 30)
    for part in parts:
        minutes.append(part.minute + (0 if part.stamped else day * DAY_MINUTES))
        day += STRETCH_DAYS * (int(np.ptp(part.minute)) // (STRETCH_DAYS * DAY_MINUTES) + 1)
    power_w = {
        name: np.concatenate([p.power_w.get(name, np.full(len(p.minute), np.nan)) for p in parts])
        for name in {name for part in parts for name in part.power_w}
    }
    return Recording(np.concatenate(minutes), power_w, all(part.stamped for part in parts))


def _owned(home: Recording) -> set[str]:
    """Name the columns that behave like an appliance that is in use."""
    return {
        name
        for name, power_w in home.power_w.items()
        if name not in (MAINS, "solar")
        and (power_w >= appliance(name).threshold_w).sum() >= _FEWEST_MINUTES_ON
        and (power_w > np.abs(home.power_w[MAINS]) + 50).mean() < 0.25
    }


def _cut(
    home: Recording, number: int, owned: set[str], names: Sequence[str], days: int, least: float
) -> Stretches:
    """Cut a home into stretches, and keep those of which at least the share `least` is known."""
    index, minute = np.divmod(home.minute, days * DAY_MINUTES)
    distinct, counts = np.unique(index, return_counts=True)
    distinct = distinct[counts >= least * days * DAY_MINUTES]
    kept = np.isin(index, distinct)
    cells = np.searchsorted(distinct, index[kept]), minute[kept]
    power_w = np.full((len(distinct), days * DAY_MINUTES, 1 + len(names)), np.nan, np.float32)
    for column, name in enumerate([MAINS, *names]):
        if name == MAINS or name in owned:
            power_w[(*cells, column)] = home.power_w[name][kept]
    unit = np.full_like(distinct, number)
    return Stretches(distinct * days, STREETS + unit, unit, power_w[..., 0], power_w[..., 1:])


def _with_lessons(
    real: Stretches, names: Sequence[str], town: Town
) -> tuple[Stretches, list[Fold]]:
    """Split the real rows, and give each side that is learned from its own made-up rows."""
    rng = np.random.default_rng(town.seed)
    made, split = town.targets(_SYNTHETIC_HOMES, names)
    parts, folds = [real, restyled(made, rng)], []

    def lessons(real_rows: Ints, made_rows: Ints, remixes: int) -> Ints:
        first = sum(map(len, parts))
        if len(real_rows):
            parts.append(remixed(real[real_rows], made[made_rows], remixes, rng))
        return np.concatenate(
            [real_rows, len(real) + made_rows, np.arange(first, sum(map(len, parts)))]
        )

    for number in range(_FOLDS):
        test = real.unit % _FOLDS == number
        # Each date that both sides have goes to one of them.
        shared = np.isin(real.day, np.intersect1d(real.day[test], real.day[~test]))
        odd = real.day // STRETCH_DAYS % 2 == 1
        test, learn = test & (odd | ~shared), ~test & ~(odd & shared)
        check = learn & (np.cumsum(learn) % 5 == 0)
        if test.any():
            train = lessons(
                np.flatnonzero(learn & ~check), np.r_[split.train, split.test], _REMIXES
            )
            checks = lessons(np.flatnonzero(check), split.check, _REMIXES // 4)
            folds.append(Fold(train, checks, np.flatnonzero(test)))
    if not folds:
        raise InputError(
            "the homes share their only dates; give each at least four days of readings"
        )
    return Stretches.join(parts), folds
