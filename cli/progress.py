"""Long work that shows its progress, and that the same command takes up again after Ctrl-C."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from typer import Exit

from paperdesk.reporting.text import age

from .output import console, plain


@contextmanager
def watched(work: str, estimates: bool = False) -> Iterator[Callable[[int, int, str], None]]:

    try:
        with redirect_stdout(sys.stderr), progress_bar(work, estimates) as progress:
            yield progress
    except KeyboardInterrupt:
        say("Stopped. Finished work is kept, and the same command goes on from it.")
        raise Exit(130) from None


_SETTLING_SECONDS = 3.0


def say(text: str) -> None:
    console(stderr=True).print(plain(text))


class _Pace:
    """From the later reports, since the first are slowed by start-up and compiling."""

    def __init__(self) -> None:
        self._reports: list[tuple[float, int]] = []

    def seconds_left(self, done: int, most: int) -> float | None:
        now, reports = time.monotonic(), self._reports
        if not reports or done > reports[-1][1]:
            reports.append((now, done))
        began, done_then = reports[len(reports) // 4]
        settled = now - began > _SETTLING_SECONDS and (len(reports) >= 8 or done - done_then >= most / 10)
        return (now - began) * (most - done) / (done - done_then) if settled else None


@contextmanager
def progress_bar(work: str, estimates: bool = False) -> Iterator[Callable[[int, int, str], None]]:
    """Takes what is done, the most there will be, and a remark. Off a terminal, it prints a line at each fifth.

    With `estimates` it shows a share and the time left, instead of a count, and prints no line for quick work.
    """
    errors, pace = console(stderr=True), _Pace()
    remarks = TextColumn("{task.description}", markup=False)
    count = TaskProgressColumn() if estimates else MofNCompleteColumn()
    columns = TextColumn(work), BarColumn(), count, TimeElapsedColumn(), remarks
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task, fifths, estimated = bar.add_task("preparing", total=None), 0, False

        def report(done: int, most: int, remark: str) -> None:
            nonlocal fifths, estimated
            left = pace.seconds_left(done, most) if estimates and done < most else None
            remark = remark if left is None else f"about {age(left + 1)} left  {remark}"
            bar.update(task, completed=done, total=most, description=plain(remark).plain)
            due = done * 5 // most > fifths or (left is not None and not estimated)
            if due and not errors.is_terminal and not (estimates and left is None):
                fifths, estimated = done * 5 // most, estimated or left is not None
                share = f"{done / most:.0%}" if estimates else f"{done:,} of at most {most:,}"
                errors.print(plain(f"{work}: {share}  {remark}"))

        yield report
