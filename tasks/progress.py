"""Tells whoever started a command how it goes. A run has a bar on a terminal, and otherwise lines.

`--help` imports this module, so it imports Rich only where a bar is drawn.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fairness_lib.models.function import progress
from fairness_lib.text import printable, without_secrets

if TYPE_CHECKING:
    from rich.progress import Progress

# For each stage: about how far a run is when it begins, in percent, and what it does.
_STAGES = {
    "ingest": (0, "Reading the data"),
    "checks": (10, "Checking the data"),
    "baseline": (15, "Training a baseline"),
    "fitted model": (15, "Reading the fitted model"),
    "audit": (25, "Auditing the baseline"),
    "diagnose": (30, "Finding the source of bias"),
    "mitigate": (35, "Trying a method:"),
    "choose": (75, "Choosing a model"),
    "walk": (78, "Easing the correction"),
    "cross-fit": (80, "Cross-fitting"),
    "re-audit": (85, "Auditing on the test rows"),
    "compare with live": (90, "Comparing with the live model"),
    "report": (95, "Drawing the report"),
}
# Methods are not counted beforehand, so each takes this part of what is left for them.
_EACH_METHOD = 0.3
_bars: list["Progress"] = []


def tell(text: str) -> None:
    """Print progress or a complaint to standard error, so that standard output can be parsed."""
    print(printable(without_secrets(text)), file=sys.stderr, flush=True)


def tell_stage(stage: str, variant: str, news: str, *, ended: bool = False) -> None:
    """Say that a stage, or one variant of it such as a method, has begun or ended. `news` is for a log."""
    if not _bars:
        tell(f"{stage} {variant}".strip() + f": {news}")
        return
    (task,) = _bars[-1].tasks
    start, doing = _STAGES.get(stage, (0, stage))
    done = max(task.completed, start)
    if stage == "mitigate" and ended:
        done += _EACH_METHOD * (_STAGES["choose"][0] - done)
    _bars[-1].update(task.id, completed=done, description=printable(f"{doing} {variant}".strip()))


def _tell_answers(before: int, done: int, rows: int) -> None:
    """Say how far the team's function is: on the bar, or in a line for each tenth."""
    said = f"{done:,} of {rows:,} rows"
    if _bars:
        description = f"Asking the function: {said}"
        _bars[-1].update(_bars[-1].task_ids[0], completed=100 * done / rows % 100, description=description)
    elif 10 * done // rows > 10 * before // rows:
        tell(f"function: {said}")


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show a bar while a run lasts, if standard error is a terminal. Warnings print above it."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    progress.set(_tell_answers)
    console = Console(stderr=True)
    if not (sys.stderr.isatty() and console.is_interactive):
        yield
        return
    doing = TextColumn("{task.description}", markup=False)
    columns = (SpinnerColumn(), BarColumn(24), TimeElapsedColumn(), doing)
    with Progress(
        *columns, console=console, transient=True, redirect_stdout=False, refresh_per_second=4
    ) as bar:
        bar.add_task("Starting", total=100)
        _bars.append(bar)
        try:
            yield
        finally:
            _bars.pop()
