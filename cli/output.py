"""Printing results as JSON, or as text, tables and plots. Users' text is never treated as markup or escape codes."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from rich import box
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text
from typer import Exit

from paperdesk.reporting.text import describe_inconsistencies, escape_controls

if TYPE_CHECKING:
    from paperdesk.history import History
    from paperdesk.market.panel import Panel

Result = TypeVar("Result")

_MAX_INCONSISTENCIES = 3
_MAX_PLOT_WIDTH = 110


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def emit(result: Result, as_json: bool, render: Callable[[Result], RenderableType], soft_wrap: bool = False) -> None:
    """Print a command's result as JSON, or as `render` draws it. A result that is not plain data has a `summary()`."""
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
    print(json.dumps(_without_nan(data), indent=2, default=str))


def _without_nan(value: Any) -> Any:
    """Return nested data with None in place of every NaN and infinity, which JSON cannot hold."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_line(text: str) -> None:
    console().print(plain(text))


def print_note(text: str) -> None:
    """Print a line to stderr, where it does not mix with a command's result."""
    console(stderr=True).print(plain(text))


def print_data_notes(data: "History | Panel") -> None:
    """Print to stderr what was guessed in reading the price files, and the first inconsistencies found in them."""
    if data.guesses:
        print_note(f"Assumed: {'; '.join(data.guesses)}. `paperdesk data show` says why.")
    for line in describe_inconsistencies(data.inconsistencies, _MAX_INCONSISTENCIES):
        print_note(line)


def prints_to_stderr() -> AbstractContextManager[object]:
    """Send whatever an agent prints to stderr, so that stdout holds only the command's result."""
    return redirect_stdout(sys.stderr)


def plain(text: object, style: str = "") -> Text:
    return Text(escape_controls(text), style)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}s" if count > 1 else f"{count} {noun}"


def gain(fraction: float) -> Text:
    """Format a return as a green or red percentage, or as a multiple if it is 10,000% or more."""
    text = f"{fraction:+,.2%}" if abs(fraction) < 100 else f"×{fraction + 1:.3g}"
    if fraction > 0:
        return Text(text, "green")
    return Text(text, "red" if fraction < 0 else "")


def table(left: Sequence[str], right: Sequence[str], rows: Iterable[Sequence[object]], last: str = "") -> Table:
    """Return a table with left-aligned text columns, right-aligned number columns and an optional `last` for notes."""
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
    """Return a line chart over `length` rows, whose x axis shows the dates of four of them, and its legend."""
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
