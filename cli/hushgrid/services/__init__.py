"""Running a role as a process: logs, signals, health and metrics."""
