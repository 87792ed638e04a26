"""What the first rows of a table show: registers or use, start or end, and their order."""

import numpy as np

from hushgrid_meter.sources.files import vocabulary
from hushgrid_meter.sources.files.header import Head
from hushgrid_meter.sources.files.spool import Array
from hushgrid_protocol.units import DAY_S, HOUR_S

_BUSY_HOME_W = 30_000


def looks_cumulative(
    series: list[tuple[Array, Array]], names: list[str], head: Head, says_interval: bool
) -> bool:
    """Judge some series of wall-clock times and Wh. Refuse when they could be either."""
    hinted = any(map(vocabulary.MAYBE_CUMULATIVE, names))
    verdicts = set()
    for wall_s, wh in series:
        order = np.argsort(wall_s, kind="stable")
        kept = order[~np.isnan(wh[order]) & (wh[order] != 0)]
        changes = np.diff(wh[kept])
        rises, falls = changes[changes > 0], int((changes < 0).sum())
        if falls > max(1, changes.size // 15) or (falls and falls >= rises.size and not hinted):
            verdicts.add("use")
        elif rises.size:
            level, rise = np.median(wh[kept]), np.median(rises)
            hours = np.median(np.diff(wall_s[kept])) / HOUR_S
            too_much = level > _BUSY_HOME_W * hours
            if level > 10 * rise and (too_much or (hinted and not falls)):
                verdicts.add("unclear" if says_interval and not hinted else "register")
            elif (rises.size >= max(12, 8 * falls) and not says_interval) or (hinted and not falls):
                verdicts.add("unclear")
    if ("use" in verdicts and "register" in verdicts) or verdicts == {"unclear"}:
        raise head.error(
            "the values keep rising, as a register's do; pass --values cumulative or interval"
        )
    return "register" in verdicts


def looks_like_ends(wall_s: Array, *, more_follows: bool) -> bool:
    """Whole days of stamps run from one step after midnight to midnight if they mark ends."""
    walls_s = np.unique(wall_s)
    if walls_s.size < 2:
        return False
    step_s = np.diff(walls_s).min()
    return bool(walls_s[0] % DAY_S == step_s and (walls_s[-1] % DAY_S == 0 or more_follows))


def midnight_ends_day(wall_s: Array) -> bool:
    """Say whether 00:00 follows 23:30 under the same date, and so stands for 24:00."""
    late, midnight = wall_s % DAY_S >= DAY_S - HOUR_S, wall_s % DAY_S == 0
    pairs = late[:-1] & midnight[1:]
    same_day = np.diff(wall_s // DAY_S)[pairs] == 0
    return bool(pairs.any() and same_day.all() and wall_s[0] % DAY_S != 0)


def newest_first(series: list[tuple[Array, Array]]) -> bool:
    return sum(int(np.sign(np.diff(wall_s)).sum()) for wall_s, _ in series) < 0
