"""The daily top-up of many stocks from the whole market's closing quotes.

A quote holds one session only, while a top-up also asks for the sessions before it, so those come from a cache.
"""

from contextlib import suppress
from pathlib import Path

import numpy as np

from paperdesk.fetching.gate import Blocked
from paperdesk.fetching.remote import Unavailable
from paperdesk.files.dataset import Dataset
from paperdesk.market.bars import seconds_of

from ..ashares.caching import SymbolCounter
from ..ashares.conventions import explains_reference
from ..ashares.days import final_session
from ..ashares.dividends import DividendList
from ..ashares.windows import Bar, Quote, Window, WindowCache
from .market import WholeMarket, has_closing_quotes


class RecentBars:
    """Serves a stock's recent daily bars from its cached window plus the newest closing quote."""

    def __init__(self, market: WholeMarket, dividends: DividendList, cache: Path | None) -> None:
        self._market, self._dividends = market, dividends
        self._windows = WindowCache(cache)
        self._requested = SymbolCounter()

    def remember(self, symbol: str, dataset: Dataset, start: int, end: int) -> None:
        """Cache the final bars of a dataset, if its span reaches the newest session."""
        if end < (session := final_session()):
            return
        labels = seconds_of(dataset.bars["time"])
        # A source that lacks the newest bar alone may only be late.
        is_late = labels[labels <= session].max(initial=0) == final_session(1)
        self._windows.remember(symbol, dataset, start, final_session(1) if is_late else session)

    def from_closing_quotes(self, symbol: str, start: int, end: int) -> Dataset | None:
        """Return a span's bars without a request for this symbol, or None if it needs one.

        Raise Unavailable or Blocked if the whole market's quotes cannot be fetched.
        """
        session = final_session()
        if end < session or not has_closing_quotes():
            return None
        window = self._windows.get(symbol)
        if window is None or window.start > start or window.until < final_session(1):
            return None
        if not self._requested.is_many(symbol):
            return None
        if not (window.bars and window.bars[-1].time == session):
            window = self._with_quote(symbol, window, session, self._market.quotes(session).get(symbol))
            if window is None:
                return None
            self._windows.put(symbol, window)
        return window.dataset(symbol, start, end)

    def _with_quote(self, symbol: str, window: Window, session: int, quote: Quote | None) -> Window | None:
        """Return the window with the session added, or None unless the quote follows from its last bar."""
        last = window.bars[-1] if window.bars else None
        if quote is None and last and last.time == final_session(1):
            return None  # it traded a session ago, so the list may only have missed it
        if quote is None or not (quote.volume > 0 and quote.open > 0):
            return window._replace(until=session)
        if last is None or last.time != final_session(1):
            return None  # an action may have come during the suspension
        close = last.quote.close
        listed = []
        with suppress(Unavailable, Blocked):  # the reference price still shows whether there was an action
            listed = self._dividends.for_day(session).get(symbol, [])
        if not (explains_reference(listed, close, quote.pre_close) if listed else np.isclose(close, quote.pre_close)):
            return None
        bar = Bar(session, quote, last.adj_factor * (close / quote.pre_close))
        actions = [(day, dividend, split) for day, dividend, split in window.actions if day < session]
        actions += [(session, dividend, split) for dividend, split in listed]
        return Window(window.start, session, [*window.bars, bar], actions)
