"""Numbers, times and users' text, written for people to read."""

import re
from collections.abc import Sequence

from ..market.times import DAY, HOUR, MINUTE, label_text, moment, parse_interval

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: object) -> str:
    """Return the text with its control characters spelled out, so that a terminal cannot act on them."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], str(text))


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


def describe_inconsistencies(findings: Sequence[str], most: int) -> list[str]:
    """Return a line for each of the first `most` findings of the data checks, and one that counts the rest."""
    lines = [f"Data: {finding}" for finding in findings[:most]]
    if (more := len(findings) - most) > 0:
        lines.append(f"Data: `paperdesk data show` lists {more:,} more.")
    return lines
