"""Formatting of money, quantities, times and user-supplied text for people to read."""

import re
from collections.abc import Sequence

from ..market.times import DAY, HOUR, MINUTE, label_text, parse_interval, utc_datetime

_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def escape_controls(text: object) -> str:
    """Return the text with its control characters spelled out, so that a terminal cannot act on them."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], str(text))


def money(amount: float) -> str:
    """Format an amount with two decimals. One under 100 that has more gets four, or up to eight if it is under 0.01."""
    if abs(amount) >= 100 or round(amount, 2) == amount:
        return f"{amount:,.2f}"
    return f"{amount:.4f}" if abs(amount) >= 0.01 else quantity(amount)


def signed_money(amount: float) -> str:
    """Format a gain or a loss with its sign. From 10 on it has two decimals, whatever the currency."""
    text = money(round(amount, 2) if abs(amount) >= 10 else amount)
    return f"+{text}" if amount > 0 else text


def rough_money(amount: float) -> str:
    """Format an estimate, which from 100 on has no decimals."""
    return f"{amount:,.0f}" if abs(amount) >= 100 else money(amount)


def short_money(amount: float) -> str:
    """Format money briefly: without decimals from 10,000, in M from ten million, and in B from a billion."""
    if abs(amount) >= 1e7:
        return f"{amount / 1e6:,.2f}M" if abs(amount) < 1e9 else f"{amount / 1e9:,.3f}B"
    return f"{amount:,.0f}" if abs(amount) >= 10_000 else money(amount)


def percent(fraction: float | None, unknown: str = "") -> str:
    """Format a return with its sign, or give the text for one that is `unknown`."""
    return unknown if fraction is None else f"{fraction:+,.2%}"


def quantity(amount: float, signed: bool = False) -> str:
    sign = "+" if signed and amount else ""
    return f"{amount:{sign},.8f}".rstrip("0").rstrip(".")


def price(amount: float) -> str:
    if not amount:  # a refused order has no price
        return ""
    return f"{amount:,.2f}" if amount >= 1_000 else f"{amount:.6g}"


def duration(seconds: float) -> str:
    """Format a length of time in the largest unit that fits into it twice, such as 90m or 3d."""
    for unit, size in {"y": 365 * DAY, "d": DAY, "h": HOUR, "m": MINUTE}.items():
        if seconds >= 2 * size:
            return f"{seconds // size:.0f}{unit}"
    return f"{max(seconds, 0) // 1:.0f}s"


def utc_time(time: float) -> str:
    return f"{utc_datetime(time):%Y-%m-%d %H:%M}"


def bar_label(label: int, interval: str) -> str:
    return label_text(label, parse_interval(interval))


def short_label(text: str) -> str:
    """Shorten an ISO time for a table: 2024-01-02T14:30:00Z becomes 2024-01-02 14:30."""
    return text.replace("T", " ").removesuffix("Z").removesuffix(":00")


def describe_inconsistencies(findings: Sequence[str], limit: int) -> list[str]:
    """Return a line for each of the first `limit` findings of the data checks, and one that counts any that remain."""
    lines = [f"Data: {finding}" for finding in findings[:limit]]
    if (more := len(findings) - limit) > 0:
        lines.append(f"Data: `paperdesk data show` lists {more:,} more.")
    return lines


def to_the_minute(iso_time: str) -> str:
    return iso_time[:16].replace("T", " ")
