"""Each stock's recent daily bars, kept between runs and extended from the whole market's closing quotes.

A quote has one session only, while a top-up also asks for the sessions before it.
"""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from paperdesk.fetching.gate import Blocked
from paperdesk.fetching.remote import Unavailable
from paperdesk.files.dataset import Dataset
from paperdesk.market.bars import seconds_of
from paperdesk.market.times import DAY

from ..ashares.caching import Demand, Saved
from ..ashares.conventions import explains
from ..ashares.days import final_session
from ..frames import action_table, bar_table
from .actions import Actions
from .market import Quote, WholeMarket, has_closing_quotes

# A top-up reaches back this far for a stock that was suspended lately.
_KEPT_SESSIONS = 70


class _Bar(NamedTuple):
    time: int
    open: float
    high: float
    low: float
    close: float
    volume: float
    amount: float
    pre_close: float
    adj_factor: float


class _Window(NamedTuple):
    """All of a stock's bars and actions from `start` to `until`."""

    start: int
    until: int
    bars: list[_Bar]
    actions: list[tuple[int, float, float]]  # the ex-date, the dividend and the split


class RecentBars:
    def __init__(self, market: WholeMarket, actions: Actions, cache: Path | None) -> None:
        self._market, self._actions = market, actions
        self._saved, self._demand = Saved(cache, "akshare/recent"), Demand()

    def remember(self, symbol: str, answer: Dataset, start: int, end: int) -> None:
        """Keep the final bars of an answer that reaches the newest session."""
        session = final_session()
        if end < session or answer.actions is None:
            return
        table = answer.bars.reindex(columns=_Bar._fields).assign(time=seconds_of(answer.bars["time"]))
        bars = [_Bar(*row) for row in table.loc[table["time"] <= session].itertuples(index=False)]
        actions = zip(*(answer.actions[name].tolist() for name in ("date", "dividend", "split")), strict=True)
        # A source that lacks the newest bar alone may only be late.
        until = bars[-1].time if bars and bars[-1].time == final_session(1) else session
        self._keep(symbol, _Window(start, until, bars, [(int(day.timestamp()), *rest) for day, *rest in actions]))

    def extended(self, symbol: str, start: int, end: int) -> Dataset | None:
        """Return the span without a request for this symbol, or None if it needs one.

        Raises Unavailable or Blocked if the whole market's quotes cannot be had.
        """
        session = final_session()
        if end < session or not has_closing_quotes():
            return None
        window = self._kept(symbol)
        if window is None or window.start > start or window.until < final_session(1):
            return None
        if not self._demand.is_broad(symbol):
            return None
        if not (window.bars and window.bars[-1].time == session):
            window = self._with_quote(symbol, window, session, self._market.quotes(session).get(symbol))
            if window is None:
                return None
            self._keep(symbol, window)
        bars = pd.DataFrame(window.bars, columns=list(_Bar._fields)).astype({"time": "datetime64[s]"})
        actions = pd.DataFrame(window.actions, columns=["date", "dividend", "split"]).astype({"date": "datetime64[s]"})
        return Dataset(
            bar_table(bars, "cn", symbol, DAY, start, end), actions=action_table(actions, symbol, start, end)
        )

    def _with_quote(self, symbol: str, window: _Window, session: int, quote: Quote | None) -> _Window | None:
        """Return the window with the session added, or None unless the quote follows from its last bar."""
        last = window.bars[-1] if window.bars else None
        if quote is None and last and last.time == final_session(1):
            return None  # it traded a session ago, so the list may only have missed it
        if quote is None or not (quote.volume > 0 and quote.open > 0):
            return window._replace(until=session)
        if last is None or last.time != final_session(1):
            return None  # an action may have come during the suspension
        listed = []
        with suppress(Unavailable, Blocked):  # the reference price still shows whether there was an action
            listed = self._actions.on(session).get(symbol, [])
        if not (explains(listed, last.close, quote.pre_close) if listed else np.isclose(last.close, quote.pre_close)):
            return None
        bar = _Bar(session, *quote, last.adj_factor * (last.close / quote.pre_close))
        earlier = [action for action in window.actions if action[0] < session]
        return _Window(window.start, session, [*window.bars, bar], [*earlier, *((session, *each) for each in listed)])

    def _kept(self, symbol: str) -> _Window | None:
        if (saved := self._saved.get(symbol)) is None:
            return None
        start, until, bars, actions = saved
        return _Window(start, until, [_Bar(*bar) for bar in bars], actions)

    def _keep(self, symbol: str, window: _Window) -> None:
        start = max(window.start, final_session(_KEPT_SESSIONS))
        bars = [bar for bar in window.bars if bar.time >= start]
        self._saved.put(
            symbol, _Window(start, window.until, bars, [each for each in window.actions if each[0] >= start])
        )
