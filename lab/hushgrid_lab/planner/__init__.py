"""Which α, σ and ε: settings that meet an error target and a privacy target."""

from hushgrid_lab.planner.fleet import Fleet
from hushgrid_lab.planner.report import write_plan
from hushgrid_lab.planner.search import Plan, Targets, plan

__all__ = ["Fleet", "Plan", "Targets", "plan", "write_plan"]
