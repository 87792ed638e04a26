"""A plan as a settings file, a page and a few lines of text."""

from pathlib import Path

import tomli_w

from hushgrid_lab.planner.search import Plan, TradeOff
from hushgrid_operator.ledger import ledger, tables
from hushgrid_operator.pages import Block, Bullets, Code, Figure, Note, Section, Table, write_page
from hushgrid_protocol.grouping import split_evenly
from hushgrid_protocol.settings import Settings
from hushgrid_protocol.tables import write_csv
from hushgrid_protocol.units import counted, format_duration

SETTINGS_FILE = "settings.toml"
PAGE_FILE = "plan.html"
_HEADING = "# From hushgrid plan."
_TRUSTS = {
    "local": "Local",
    "distributed": "Distributed",
    "central": "Central (a trusted curator; not offered)",
}


def settings_toml(settings: Settings) -> str:
    """Write settings under the names that `--config` reads."""
    noise = settings.noise
    return f"{_HEADING}\n" + tomli_w.dumps(
        {
            "interval": format_duration(settings.interval_s),
            "alpha": settings.alpha,
            "sigma": format_duration(settings.sigma_s),
            "epsilon": float(noise.epsilon),
            "sensitivity_w": noise.sensitivity_w,
            "mechanism": noise.mechanism,
            "trust": noise.trust,
            **({"allow_weak_privacy": True} if settings.allow_weak_privacy else {}),
        }
    )


def describe(plan: Plan) -> list[str]:
    """Return the verdict, then the facts behind it."""
    fleet, settings, found = plan.fleet, plan.settings, plan.accuracy
    kind = "synthetic home" if fleet.synthetic else "home"
    homes = f"{counted(fleet.meters, kind)} of {fleet.mean_w:,.0f} W mean"
    target = f"an error of {100 * plan.targets.max_error:g}% and the privacy target for {homes}"
    lines = [f"These settings meet {target}." if plan.feasible else f"Nothing meets both {target}."]
    if settings is None or found is None:
        return lines
    sizes = split_evenly(fleet.meters, settings.alpha)
    each = " or ".join(f"{size:,}" for size in sorted(set(sizes)))
    lines += [
        f"{'' if plan.feasible else 'Closest: '}α = {settings.alpha}, "
        f"σ = {format_duration(settings.sigma_s)}, τ = {format_duration(settings.interval_s)}; "
        f"{settings.noise}.",
        f"{counted(len(sizes), 'group')} of {each}. A sum needs α of its group's homes.",
        f"Expected error: {_percent(found.error)}, from {_percent(found.raw_error)} as decrypted.",
    ]
    if len(weeks := found.weekly_errors) > 1:
        lines.append(
            f"Week by week it runs from {_percent(min(weeks))} to {_percent(max(weeks))}: "
            "the same noise weighs more when homes use less."
        )
    else:
        lines.append("It will be larger in a season when homes use less.")
    if found.released_share < 0.95:
        lines.append(f"Gaps in the data would suppress {1 - found.released_share:.0%} of readings.")
    if settings.allow_weak_privacy:
        lines.append("Level III here rests on your audit, so the settings allow weak privacy.")
    return lines


def write_plan(plan: Plan, folder: Path) -> None:
    """Write plan.html, tradeoff.csv and, only if the plan is feasible, settings.toml."""
    folder.mkdir(parents=True, exist_ok=True)
    write_csv(folder / "tradeoff.csv", TradeOff._fields, plan.curve)
    verdict, *facts = describe(plan)
    blocks: list[Block] = [Note(verdict, "good" if plan.feasible else "bad"), Bullets(facts)]
    path = folder / SETTINGS_FILE
    if plan.feasible and plan.settings:
        text = settings_toml(plan.settings)
        path.write_text(text, encoding="utf-8")
        usage = f"Pass --config {SETTINGS_FILE} to hushgrid simulate or hushgrid init."
        blocks.append(Section("Settings", [Code(text), usage]))
    else:
        if path.is_file() and path.read_bytes().startswith(_HEADING.encode()):
            path.unlink()  # An earlier plan's settings would pass for this one's.
        blocks.append(Section("What to relax", [Bullets(plan.relax)]))
    if plan.curve:
        rows = [(f"{point.epsilon:g}", *map(_percent, point[1:])) for point in plan.curve]
        table = Table(["ε", *(trust.title() for trust in _TRUSTS)], rows)
        blocks.append(Section("Error against privacy", [_trade_off(plan), table]))
    if plan.settings:
        entries = ledger(plan.settings)
        blocks += [Section(t.title, [Table(t.columns, t.rows, t.caption)]) for t in tables(entries)]
        blocks += map(Note, entries["notes"])
    write_page(folder / PAGE_FILE, "Choosing α, σ and ε", blocks)


def _percent(share: float) -> str:
    return f"{100 * share:.{1 if share >= 0.01 else 3}f}%"


def _trade_off(plan: Plan) -> Figure:
    epsilons = [point.epsilon for point in plan.curve]
    traces = [
        {"name": name, "x": epsilons, "y": [getattr(point, trust) for point in plan.curve]}
        for trust, name in _TRUSTS.items()
    ]
    target = {
        "name": "Error target", "x": [epsilons[0], epsilons[-1]], "y": [plan.targets.max_error] * 2,
        "mode": "lines", "line": {"color": "var(--muted)", "dash": "dash"},
    }  # fmt: skip
    chosen = {
        "name": "This plan", "mode": "markers", "x": [plan.summary()["epsilon"]],
        "y": [plan.summary()["expected_error"]], "marker": {"color": "var(--ink)", "size": 11},
    }  # fmt: skip
    per = f"ε per {plan.targets.noise.sensitivity_w / 1000:g} kW (less is more private)"
    layout = {
        "xaxis": {"title": {"text": per}, "type": "log", "tickvals": epsilons},
        "yaxis": {"title": {"text": "Error"}, "type": "log", "tickformat": "~%", "dtick": "D2"},
    }
    caption = (
        "At this plan's α and σ. Error is the estimate's RMS error over the mean window total. "
        "Only local noise still protects a home if the aggregator and operator collude."
    )
    return Figure([*traces, target, chosen], layout, caption=caption, height_px=400)
