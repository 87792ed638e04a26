"""Progress on stderr: a bar on a terminal, and otherwise a line for each stage."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Yield a function that takes a stage's name and the share that is done."""
    console = Console(stderr=True)
    columns = "{task.description:18}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=1.001)  # A finished bar would stop its clock.

        def progress(stage: str, share: float) -> None:
            if not console.is_terminal and stage != bar.tasks[0].description:
                print(f"{stage}...", file=sys.stderr)
            bar.update(task, description=stage, completed=share)

        yield progress
