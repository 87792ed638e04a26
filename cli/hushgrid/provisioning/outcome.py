"""Telling the user what a new epoch holds."""

from collections.abc import Iterator, Sequence

from hushgrid.command import print_json
from hushgrid.provisioning.enrolment import Outcome
from hushgrid.provisioning.site import Site
from hushgrid_meter.floor import PrivacyFloor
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
                "changed": outcome.changed,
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
        f"{'' if outcome.changed else 'Nothing to change. '}"
        f"Epoch {terms.epoch} starts at {format_time(terms.start_s)}: {meters:,} meters "
        f"({len(outcome.added):,} new) in {len(groups):,} group(s), σ = "
        f"{format_duration(terms.sigma_s)}, {terms.shards} shard(s), a {terms.key.bits}-bit key."
    )
    _print_some(
        [
            f"Feeders {_feeders(pool)} share groups, because not all have α = {alpha} meters."
            for pool in merged
        ]
    )
    _print_some(
        [
            f"Group {number} has {len(groups[number].members)} meter(s), fewer than α = {alpha}: "
            "they are billed, but their load is not released."
            for number in short
        ]
    )
    _print_some([f"Give {path} to meter {name!r} alone." for name, path in outcome.folders.items()])
    for line in _next_steps(site, outcome) if outcome.changed else ():
        print(line)


def _feeders(pool: Sequence[str]) -> str:
    names = (repr(name) if name else "(no feeder)" for name in pool[:_LISTED])
    return ", ".join(names) + ", ..." * (len(pool) > _LISTED)


def _print_some(lines: list[str]) -> None:
    for line in lines[:_LISTED]:
        print(line)
    if len(lines) > _LISTED:
        print(f"... and {len(lines) - _LISTED:,} more; --json lists them all.")


def _next_steps(site: Site, outcome: Outcome) -> Iterator[str]:
    terms, settings, operator = outcome.terms, site.deployment.settings, site.operator
    if simulated := len(outcome.added) - len(outcome.folders):
        yield f"{simulated:,} new meter(s) are simulated: `hushgrid fleet {site.fleet.path}`."
    if outcome.folders and (objection := PrivacyFloor().objection(settings, settings.noise, terms)):
        yield f"A meter refuses {objection} until its owner allows that in floor.toml."
    if not operator.identity_file.exists():
        yield f"Copy what is new in {operator.path} into the operator's own folder."
    earlier = [epoch.terms for epoch in site.epochs()[:-1]]
    if earlier and earlier[-1].paillier != terms.paillier:
        yield "Back up the operator's folder before then: no older backup has this key."
    if earlier and earlier[-1].shards != terms.shards:
        yield (
            f"From then on, `hushgrid aggregator --shard I/{terms.shards}` must run for each I "
            f"from 0 to {terms.shards - 1}. Leave the running shards as they are."
        )
