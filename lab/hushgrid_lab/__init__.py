"""Offline studies: cluster stability, the planner and the appliance adversary."""
