"""Progress bars on stderr, with an estimate of the time left."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from typer import Exit

from paperdesk.reporting.text import duration

from .output import console, plain, print_note, prints_to_stderr

ProgressCallback = Callable[[int, int, str], None]  # takes the steps done, the total and a remark

_MIN_MEASURED_SECONDS = 3.0


class _TimeEstimator:
    """Estimates the time left, ignoring the first quarter of the updates, which start-up and compiling slow down."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self._counts: list[int] = []

    def seconds_left(self, done: int, total: int) -> float | None:
        """Record an update, and return the seconds left, or None while too little has been measured."""
        now = time.monotonic()
        if not self._counts or done > self._counts[-1]:
            self._times.append(now)
            self._counts.append(done)
        start = len(self._counts) // 4
        seconds = now - self._times[start]
        steps = done - self._counts[start]
        if seconds > _MIN_MEASURED_SECONDS and (len(self._counts) >= 8 or steps >= total / 10):
            return seconds * (total - done) / steps
        return None


@contextmanager
def progress_bar(title: str, estimates: bool = False) -> Iterator[ProgressCallback]:
    """Show a progress bar, and yield the callback that moves it. Off a terminal, print a line at each fifth instead.

    With `estimates`, show a percentage and the time left rather than a count, and print no lines for quick work.
    """
    stderr = console(stderr=True)
    estimator = _TimeEstimator()
    count = TaskProgressColumn() if estimates else MofNCompleteColumn()
    remarks = TextColumn("{task.description}", markup=False)
    columns = TextColumn(title), BarColumn(), count, TimeElapsedColumn(), remarks
    with Progress(*columns, console=stderr, transient=True, disable=not stderr.is_terminal) as bar:
        task = bar.add_task("preparing", total=None)
        printed_fifth: int | None = None if estimates else 0  # the first estimate is printed at once

        def update(done: int, total: int, remark: str) -> None:
            nonlocal printed_fifth
            left = estimator.seconds_left(done, total) if estimates and done < total else None
            if left is not None:
                remark = f"about {duration(left + 1)} left  {remark}"
            bar.update(task, completed=done, total=total, description=plain(remark).plain)
            if stderr.is_terminal or (estimates and left is None):
                return
            fifth = done * 5 // total
            if printed_fifth is None or fifth > printed_fifth:
                printed_fifth = fifth
                share = f"{done / total:.0%}" if estimates else f"{done:,} of at most {total:,}"
                stderr.print(plain(f"{title}: {share}  {remark}"))

        yield update


@contextmanager
def resumable_progress(title: str, estimates: bool = False) -> Iterator[ProgressCallback]:
    """Show a progress bar for work that saves as it goes. On Ctrl-C, say that it can be resumed, and exit with 130."""
    try:
        with prints_to_stderr(), progress_bar(title, estimates) as progress:
            yield progress
    except KeyboardInterrupt:
        print_note("Stopped. Finished work is kept, and the same command goes on from it.")
        raise Exit(130) from None
