"""Printing JSON, text, tables, plots and progress bars. Users' text is never treated as markup or escape codes."""

import json
import math
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, redirect_stdout
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from rich import box
from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text
from typer import Exit

from paperdesk.redaction import redact, redact_output
from paperdesk.reporting.spreadsheet import csv_bytes
from paperdesk.reporting.text import describe_inconsistencies, duration, escape_controls, signed_money

if TYPE_CHECKING:
    from paperdesk.history import History
    from paperdesk.market.panel import Panel

Result = TypeVar("Result")

_MAX_INCONSISTENCIES = 3
_MAX_PLOT_WIDTH = 110
ProgressCallback = Callable[[int, int, str], None]  # takes the steps done, the total and a remark
_MIN_MEASURED_SECONDS = 3.0


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def emit(result: Result, as_json: bool, render: Callable[[Result], RenderableType], soft_wrap: bool = False) -> None:
    """Print a result as `render` draws it, or with `as_json` as JSON: a dict or list itself, else its `summary()`."""
    if not as_json:
        console().print(render(result), soft_wrap=soft_wrap)
        return
    data: Any = result
    print_json(data if isinstance(data, dict | list) else data.summary())


def emit_checks(report: dict[str, Any], as_json: bool, render: Callable[[dict[str, Any]], RenderableType]) -> None:
    """Print the report of a command that checks something, and exit with 1 unless the report is `ok`."""
    emit(report, as_json, render)
    if not report["ok"]:
        raise Exit(1)


def print_json(data: Any) -> None:
    # Redacting the finished JSON could break it, so its texts are redacted one by one instead.
    stdout = getattr(sys.stdout, "unredacted", sys.stdout)
    print(json.dumps(_printable(data), indent=2, default=lambda value: redact(str(value))), file=stdout)


def print_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """Print these keys of each row as CSV. It is UTF-8 whatever the terminal's encoding, as it is meant for a file."""
    stdout = getattr(sys.stdout, "unredacted", sys.stdout)
    stdout.flush()
    stdout.buffer.write(csv_bytes(columns, rows))
    stdout.buffer.flush()


def _printable(value: Any) -> Any:
    """Return nested data without secrets, and with None in place of every NaN and infinity, which JSON cannot hold."""
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        return {key: _printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_printable(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_line(text: str) -> None:
    console().print(plain(text))


def print_note(text: str) -> None:
    console(stderr=True).print(plain(text))


def print_data_notes(data: "History | Panel") -> None:
    """Print to stderr what was guessed in reading the price files, and the first inconsistencies found in them."""
    if data.guesses:
        print_note(f"Assumed: {'; '.join(data.guesses)}. `paperdesk data show` says why.")
    for line in describe_inconsistencies(data.inconsistencies, _MAX_INCONSISTENCIES):
        print_note(line)


def prints_to_stderr() -> AbstractContextManager[object]:
    """Return a context in which all printing goes to stderr, so that an agent cannot mix text into the result."""
    return redirect_stdout(sys.stderr)


def plain(text: object, style: str = "") -> Text:
    # The stream would not recognise a secret once its line has been wrapped.
    shown = escape_controls(redact(str(text)))
    if not shown.isascii():  # what the terminal cannot show becomes "?", before any column's width is measured
        encoding = sys.stdout.encoding or "utf-8"
        shown = shown.encode(encoding, "replace").decode(encoding)
    return Text(shown, style)


def pluralised(count: int, noun: str) -> str:
    return f"{count:,} {noun}s" if count > 1 else f"{count} {noun}"


def coloured_return(fraction: float) -> Text:
    """Format a return as a percentage, or from 10,000% on as a multiple, in green for a gain and red for a loss."""
    text = f"{fraction:+,.2%}" if abs(fraction) < 100 else f"x{fraction + 1:.3g}"
    if fraction > 0:
        return Text(text, "green")
    return Text(text, "red" if fraction < 0 else "")


def coloured_money(amount: float) -> Text:
    return Text(signed_money(amount), "green" if amount > 0 else "red" if amount < 0 else "")


def shortened(text: str, width: int) -> Text:
    """Return a user's text cut to a width in the terminal's cells, of which a Chinese character takes two."""
    label = plain(text)
    if label.cell_len > width:
        label.truncate(width - 1, overflow="crop")
        label.append("~" if console().options.ascii_only else "…")
    return label


def table(left: Sequence[str], right: Sequence[str], rows: Iterable[Sequence[object]], last: str = "") -> Table:
    """Return a table of `rows`, headed by `left` (left-aligned), `right` (right-aligned) and, if given, `last`."""
    result = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), header_style="bold")
    for name in left:
        result.add_column(plain(name), overflow="fold")
    for name in right:
        result.add_column(plain(name), justify="right", no_wrap=True)
    if last:
        result.add_column(plain(last), overflow="fold")
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return result


class Curve(NamedTuple):
    """One line of a terminal plot. The main line is drawn solid, and any other dotted."""

    name: str
    rows: list[int]
    values: list[float]
    is_main: bool


def plot_width() -> int:
    return min(console().width, _MAX_PLOT_WIDTH)


def plot(curves: Iterable[Curve], length: int, date_of: Callable[[int], str], height: int) -> tuple[Text, Text]:
    """Return a text line chart and its legend. The x axis has `length` points, up to four labelled by `date_of`."""
    import plotext

    plotext.terminal.limit(False, False)
    figure = plotext.figure.clear().theme("colorless").plot_size(plot_width(), height)
    legend = Text()
    for curve in curves:
        colour = "cyan" if curve.is_main else "white"
        marker = plotext.marker("braille" if curve.is_main else "·", plotext.pixel(colour))
        figure.draw(figure.signal(curve.rows, curve.values, marker=marker).lines())
        legend += plain(f"  {'⠒⠒' if curve.is_main else '··'} {curve.name}", colour)
    ticks = sorted({(length - 1) * third // 3 for third in range(4)})
    figure.ruler("x").ticks(ticks, [date_of(row) for row in ticks])
    return Text.from_ansi(figure.build().string().rstrip(), no_wrap=True), legend


class _TimeEstimator:
    """Estimates the time left, ignoring the first quarter of the updates, which start-up and compiling slow down."""

    def __init__(self) -> None:
        self._times: list[float] = []
        self._counts: list[int] = []

    def seconds_left(self, done: int, total: int) -> float | None:
        """Record that `done` of `total` steps are done, and return the seconds left, or None if it is too soon."""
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
        redact_output()  # the bar has replaced the streams by its own, which wrap lines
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
    """Yield a progress bar's callback. On Ctrl-C, say that the command resumes if run again, and exit with 130."""
    try:
        with prints_to_stderr(), progress_bar(title, estimates) as progress:
            yield progress
    except KeyboardInterrupt:
        print_note("Stopped. Finished work is kept, and the same command goes on from it.")
        raise Exit(130) from None
