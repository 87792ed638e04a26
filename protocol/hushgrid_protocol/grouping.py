"""How meters are put into fixed, disjoint groups."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple


def split_evenly(count: int, alpha: int) -> list[int]:
    """Return the sizes of as many groups of α plus a quarter as fit, or else of one group."""
    groups = max(1, count // (alpha + alpha // 4))
    size, larger = divmod(count, groups)
    return [size + 1] * larger + [size] * (groups - larger) if count else []


class Group(NamedTuple):
    privacy_class: str
    members: list[int]


class Grouping(NamedTuple):
    """`merged` lists each set of feeders that share groups because some are smaller than α."""

    groups: list[Group]
    merged: list[list[str]]


def form_groups(feeders: Sequence[str], classes: Sequence[str], alpha: int) -> Grouping:
    """Group meters, given by position, within their privacy class and where possible feeder."""
    by_class: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, (feeder, privacy_class) in enumerate(zip(feeders, classes, strict=True)):
        by_class[privacy_class][feeder].append(position)
    grouping = Grouping([], [])
    for privacy_class, by_feeder in sorted(by_class.items()):
        for pool in _pool_feeders({name: len(m) for name, m in by_feeder.items()}, alpha):
            if len(pool) > 1:
                grouping.merged.append(pool)
            members = [position for feeder in pool for position in by_feeder[feeder]]
            at = 0
            for size in split_evenly(len(members), alpha):
                grouping.groups.append(Group(privacy_class, sorted(members[at : at + size])))
                at += size
    return grouping


def _pool_feeders(sizes: dict[str, int], alpha: int) -> list[list[str]]:
    """Join small feeders, in name order, until they can spare dropouts as other groups can."""
    pools = [[name] for name, size in sorted(sizes.items()) if size >= alpha]
    small: list[str] = []
    meters = 0
    for name in sorted(name for name, size in sizes.items() if size < alpha):
        small.append(name)
        meters += sizes[name]
        if meters >= alpha + alpha // 4:
            pools.append(small)
            small, meters = [], 0
    if small and (meters >= alpha or not pools):
        pools.append(small)
    elif small:
        min(pools, key=lambda pool: sum(sizes[name] for name in pool)).extend(small)
    return pools
