"""Reads a dataset's `securities` table, and marks the days on which each symbol is in the universe."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import fields, replace

import numpy as np
import pandas as pd

from ..errors import SymbolError
from .checks.listings import membership_days
from .panel import Security
from .times import day_number

# For each numeric column: its lowest value, its highest, and the advice for a value outside them.
_SECURITY_RANGES = {
    "tick": (0, np.inf, "Give the smallest change of its price, such as 0.01."),
    "taker_fee": (0, 0.05, "Give a share of the value traded, such as 0.0026 or 0.26%."),
    "borrow_fee": (0, 10, "Give a share of the position's value a year, such as 0.5 or 50%."),
    "half_spread_bps": (0, 5_000, "Give half of its spread in basis points, such as 2.5."),
    "delisting_return": (-1, 10, "Give the change from its last close to what holders got, such as -0.3 or -30%."),
}


def read_securities(table: pd.DataFrame | None, symbols: pd.Index) -> tuple[Security, ...]:
    """Return a Security for each symbol, with its facts from the table. Raise SymbolError if one is out of range."""
    rows = [] if table is None else table.filter([field.name for field in fields(Security)]).to_dict("records")
    by_symbol = {}
    for row in rows:
        facts = by_symbol[row["symbol"]] = {
            name: day_number(value.date()) if isinstance(value, pd.Timestamp) else value
            for name, value in row.items()
            if pd.notna(value) and value not in ("", "-", "--", "N/A")
        }
        for name, (low, high, fix) in _SECURITY_RANGES.items():
            if name in facts and not low <= facts[name] <= high:
                raise SymbolError(f"securities, {facts['symbol']}: {name} is {facts[name]:g}. {fix}", [facts["symbol"]])
    return tuple(Security(**by_symbol.get(symbol, {"symbol": symbol})) for symbol in symbols)


def with_ticker_changes(securities: tuple[Security, ...], bars: np.ndarray, days: np.ndarray) -> tuple[Security, ...]:
    """Give a `delisted` date to each symbol that lacks one, if its successor's bars begin after its own have ended."""
    columns = {security.symbol: column for column, security in enumerate(securities)}

    def dated(security: Security) -> Security:
        if security.delisted is not None or security.merged_into not in columns:
            return security
        old, new = (
            np.flatnonzero(bars["close"][:, columns[name]] > 0) for name in (security.symbol, security.merged_into)
        )
        return replace(security, delisted=days.item(new[0])) if len(old) and len(new) and old[-1] < new[0] else security

    return tuple(map(dated, securities))


def mark_members(
    bars: np.ndarray, days: np.ndarray, securities: Sequence[Security], members: pd.DataFrame | None
) -> None:
    """Clear the `member` flag of bars from before a symbol's first price, after its delisting or outside its index."""
    is_member, marks = bars["member"], bars["mark"]
    for column, security in enumerate(securities):
        if not marks[0, column] > 0:  # once a symbol has a mark it keeps one, so a search finds the first
            is_member[: bisect_left(marks[:, column], True, key=lambda mark: mark > 0), column] = False
        if security.delisted is not None:
            is_member[days.searchsorted(security.delisted) :, column] = False
    if members is not None:
        columns = pd.Index([security.symbol for security in securities]).get_indexer(members["symbol"].to_numpy())
        joined, left = map(days.searchsorted, membership_days(members))
        in_index = np.zeros(is_member.shape, bool)
        for column, start, stop in zip(columns, joined, left, strict=True):
            in_index[start:stop, column] |= column >= 0
        is_member &= in_index
