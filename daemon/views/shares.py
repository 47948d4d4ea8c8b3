"""`why` for one symbol, and for a decision that gives each symbol a `score` with many shares in it."""

from typing import Any

from rich.console import Group, RenderableType

from paperdesk.errors import InputError, listing
from paperdesk.market.symbols import canonical_symbol
from paperdesk.market.venues import Market

from .style import plain, table

_SHOWN = 12


def narrowed(report: dict[str, Any], typed: str, market: Market) -> dict[str, Any]:
    """The report with only this symbol's request, reasons and trades."""
    requests = report["requests"]
    symbol = typed if typed in requests else canonical_symbol(typed, market)
    if symbol not in requests:
        # No likeness is suggested, since a code that differs by a digit is another stock.
        named = f"A decision keeps reasons only for those that it names: {listing(requests)}."
        fix = named if requests else "Choose a bar with a trade, with --at."
        raise InputError(f"{report['account']} asked for nothing of {typed!r} on {report['time']}. {fix}")
    because = {
        name: {symbol: value[symbol]} if isinstance(value, dict) and symbol in value else value
        for name, value in report["because"].items()
    }
    trades = {
        key: [each for each in report[key] if each["symbol"] == symbol] for key in ("at_this_open", "at_next_open")
    }
    return report | trades | {"requests": {symbol: requests[symbol]}, "because": because}


def render_shares(report: dict[str, Any]) -> RenderableType | None:
    """The first symbol's shares, largest first. None if the reasons are of another kind."""
    shares, symbol = dict(report["because"]), next(iter(report["requests"]), None)
    by_symbol = all(isinstance(value, dict) and isinstance(value.get(symbol), float) for value in shares.values())
    if not by_symbol or len(shares) < 2 or (scores := shares.pop("score", None)) is None:
        return None
    if scores[symbol] != scores[symbol]:
        return plain(f"{symbol} has no score: it could not be ranked on this bar.")
    rows = sorted(((values[symbol], name) for name, values in shares.items()), key=lambda row: -abs(row[0]))
    if rest := rows[_SHOWN:]:
        rows[_SHOWN:] = [(sum(share for share, _ in rest), f"the other {len(rest)}, which --json lists")]
    hint = " --symbol shows another." * (len(scores) > 1)
    return Group(
        plain(f"{symbol} scored {scores[symbol]:+.3f}.{hint}"),
        table([], ["Share"], ((f"{share:+.3f}", name) for share, name in rows), "Of"),
    )
