"""Figures and tables for the terminal. Users' text is shown as text, never as markup or escapes."""

import json
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from paperdesk.market.times import DAY, HOUR, MINUTE, label_text, moment, parse_interval

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def console(stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def plain(text: object, style: str = "") -> Text:
    return Text(_CONTROLS.sub(lambda control: ascii(control[0])[1:-1], str(text)), style)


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


def money(amount: float) -> str:
    """Two decimals, or more for a few coins."""
    if abs(amount) >= 100 or round(amount, 2) == amount:
        return f"{amount:,.2f}"
    return f"{amount:.4f}" if abs(amount) >= 0.01 else quantity(amount)


def brief(amount: float) -> str:
    """Money in at most nine characters."""
    if abs(amount) >= 1e7:
        return f"{amount / 1e6:,.2f}M" if abs(amount) < 1e9 else f"{amount / 1e9:,.3f}B"
    return f"{amount:,.0f}" if abs(amount) >= 10_000 else money(amount)


def quantity(amount: float, signed: bool = False) -> str:
    return f"{amount:{'+' if signed and amount else ''},.8f}".rstrip("0").rstrip(".")


def price(amount: float) -> str:
    return f"{amount:,.2f}" if amount >= 1_000 else f"{amount:.6g}" if amount else ""


def gain(fraction: float) -> Text:
    return Text(
        f"{fraction:+,.2%}" if abs(fraction) < 100 else f"×{fraction + 1:.3g}",
        "green" if fraction > 0 else "red" if fraction < 0 else "",
    )


def age(seconds: float) -> str:
    units = ((730 * DAY, 365 * DAY, "y"), (2 * DAY, DAY, "d"), (2 * HOUR, HOUR, "h"), (2 * MINUTE, MINUTE, "m"))
    size, unit = next(((size, unit) for least, size, unit in units if seconds >= least), (1, "s"))
    return f"{max(seconds, 0) // size:.0f}{unit}"


def when(time: float) -> str:
    return f"{moment(time):%Y-%m-%d %H:%M}"


def bar_label(label: int, interval: str) -> str:
    return label_text(label, parse_interval(interval))


def short_label(text: str) -> str:
    return text.replace("T", " ").removesuffix("Z").removesuffix(":00")


def print_json(report: Any) -> None:
    print(json.dumps(_finite(report), indent=2, default=str))


def _finite(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def describe_inconsistencies(findings: Sequence[str], most: int) -> list[str]:
    """Return a line for each of the first `most` findings of the data checks, and one that counts the rest."""
    lines = [f"Data: {finding}" for finding in findings[:most]]
    if (more := len(findings) - most) > 0:
        lines.append(f"Data: `paperdesk data show` lists {more:,} more.")
    return lines
