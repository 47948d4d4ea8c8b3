from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from .style import console, plain


@contextmanager
def progress_bar(work: str) -> Iterator[Callable[[int, int, str], None]]:
    """Takes what is done, the most there will be, and a remark. Off a terminal, it prints a line at each fifth."""
    errors = console(stderr=True)
    remarks = TextColumn("{task.description}", markup=False)
    columns = TextColumn(work), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), remarks
    with Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal) as bar:
        task, fifths = bar.add_task("preparing", total=None), 0

        def report(done: int, most: int, remark: str) -> None:
            nonlocal fifths
            bar.update(task, completed=done, total=most, description=plain(remark).plain)
            if not errors.is_terminal and done * 5 // most > fifths:
                fifths = done * 5 // most
                errors.print(plain(f"{work}: {done:,} of at most {most:,}  {remark}"))

        yield report
