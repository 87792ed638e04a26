"""Telling the user what a new epoch holds."""

from hushgrid.command import print_json
from hushgrid.provisioning.enrolment import Outcome
from hushgrid.provisioning.site import Site
from hushgrid_protocol.units import format_duration, format_time

_LISTED = 10


def announce(site: Site, outcome: Outcome, json: bool) -> None:
    terms, (groups, merged), alpha = outcome.terms, outcome.grouping, site.deployment.settings.alpha
    meters = sum(len(group.members) for group in groups)
    short = [number for number, group in enumerate(groups) if len(group.members) < alpha]
    if json:
        print_json(
            {
                "epoch": terms.epoch,
                "starts": format_time(terms.start_s),
                "meters": meters,
                "added": len(outcome.added),
                "groups": len(groups),
                "sigma_minutes": terms.sigma_s / 60,
                "shards": terms.shards,
                "key_bits": terms.key.bits,
                "merged_feeders": merged,
                "groups_below_alpha": short,
                "folders": {name: str(path) for name, path in outcome.folders.items()},
            }
        )
        return
    print(
        f"Epoch {terms.epoch} starts at {format_time(terms.start_s)}: {meters:,} meters "
        f"({len(outcome.added):,} new) in {len(groups):,} groups, σ = "
        f"{format_duration(terms.sigma_s)}, {terms.shards} shard(s), a {terms.key.bits}-bit key."
    )
    lines = [
        f"Feeders {', '.join(map(repr, pool[:_LISTED]))}{', ...' * (len(pool) > _LISTED)}"
        f" share groups, because not all have α = {alpha} meters."
        for pool in merged
    ]
    lines += [
        f"Group {number} has {len(groups[number].members)} meters, fewer than α = {alpha}: they "
        "are billed, but their load is not released."
        for number in short
    ]
    lines += [f"Give {path} to meter {name!r} alone." for name, path in outcome.folders.items()]
    print(*lines[:_LISTED], sep="\n", end="\n" * bool(lines))
    if len(lines) > _LISTED:
        print(f"... and {len(lines) - _LISTED:,} more; --json lists them all.")
