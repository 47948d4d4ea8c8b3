"""Figures and tables for the terminal. Users' text is shown as text, never as markup or escapes."""

import json
import math
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from paperdesk.reporting.text import (
    escape_controls,
)


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def plain(text: object, style: str = "") -> Text:
    return Text(escape_controls(text), style)


def table(left: Sequence[str], right: Sequence[str], rows: Iterable[Sequence[object]], last: str = "") -> Table:
    """Words to the left, figures to the right, and then perhaps one column of remarks."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0), header_style="bold")
    for name in left:
        made.add_column(plain(name), overflow="fold")
    for name in right:
        made.add_column(plain(name), justify="right", no_wrap=True)
    if last:
        made.add_column(plain(last), overflow="fold")
    for row in rows:
        made.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    return made


def gain(fraction: float) -> Text:
    return Text(
        f"{fraction:+,.2%}" if abs(fraction) < 100 else f"×{fraction + 1:.3g}",
        "green" if fraction > 0 else "red" if fraction < 0 else "",
    )


def print_json(report: Any) -> None:
    print(json.dumps(_finite(report), indent=2, default=str))


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
