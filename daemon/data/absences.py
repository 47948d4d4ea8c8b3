"""Finding which of an account's symbols are waiting for their data, and why."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from paperdesk.fetching.updater import describe_silence
from paperdesk.market.symbols import ticker_of
from paperdesk.market.times import DAY

from .panel_cache import PanelCache

_UNKNOWN = "The feed has no bars for it. Check its spelling."
_VANISHED = "Its bars have gone from the feed. Put them back, with a `delisted` date in `securities` if it has ended."


class Absences(NamedTuple):
    """Which of one account's symbols lack bars in its newest data, and which have them."""

    feed: str  # the name of the feed, or of the store
    causes: dict[str, str]  # for each symbol that is waiting
    present: frozenset[str]  # the symbols that are neither waiting nor delisted


def absences_of(cache: PanelCache, held: Sequence[str], now: float, is_live: bool) -> Absences:
    """Return the symbols that the feed fails to give or the checks refuse, and the named or held ones without bars."""
    panel = cache.panel
    row = max(cache.closing_after(now) - 1, 0)
    ended = {
        security.symbol
        for security in panel.securities
        if security.delisted is not None and security.delisted <= now // DAY
    }
    reused = {ticker_of(symbol) for symbol in panel.symbols if ticker_of(symbol) != symbol}
    causes = {}
    for symbol in dict.fromkeys([*cache.want.symbols, *held]):
        column = panel.columns.get(symbol)
        may_be_silent = is_live and symbol in cache.want.symbols and symbol not in reused
        if column is None or not panel.bars["mark"][-1, column] > 0:
            causes[symbol] = _VANISHED if symbol in held else _UNKNOWN
        elif may_be_silent and (cause := _silence(cache, column, row)):
            causes[symbol] = cause
    causes |= {**(cache.reader.absences() or {}), **cache.refused}
    causes = {symbol: cause for symbol, cause in causes.items() if symbol not in ended}
    return Absences(cache.reader.name, causes, frozenset(panel.symbols) - ended - set(causes))


def _silence(cache: PanelCache, column: int, row: int) -> str | None:
    """Return a message if a symbol has had no bar for a whole session up to this row, or else None."""
    panel = cache.panel
    closes = panel.bars["close"][: row + 1, column]
    if closes[-1] > 0 or not len(traded := np.flatnonzero(closes > 0)):
        return None
    return describe_silence(
        cache.calendar, panel.interval, panel.clock["time"].item(traded[-1]), cache.closes.item(row)
    )
