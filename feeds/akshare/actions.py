"""Dividends and bonus shares from Eastmoney, and Sina's adjustment factors, which also show rights issues."""

from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from paperdesk.fetching.gate import Blocked
from paperdesk.fetching.remote import Unavailable
from paperdesk.market.bars import seconds_of
from paperdesk.market.times import DAY

from ..ashares.caching import DailyCache
from ..ashares.dividends import DividendList, as_actions
from ..frames import action_table
from ..http_client import HttpClient
from .client import json_in_script, prefixed

_FACTORS = "https://finance.sina.com.cn/realstock/company/{}/hfq.js"


class Actions:
    """Combines Eastmoney's dividend list with Sina's adjustment factors, and manages with one if the other fails."""

    def __init__(self, params: Any, dividends: DividendList) -> None:
        self._sina = HttpClient("Sina's factor list", params)
        self._dividends = dividends
        self._daily = DailyCache()

    def factors_and_actions(
        self, symbol: str, labels: np.ndarray, start: int, end: int
    ) -> tuple[np.ndarray, pd.DataFrame]:
        """Return a stock's adjustment factor at each label, or NaN where it is unknown, and its actions in the span.

        Raise Unavailable unless one of the two sources covers the span, since the price drop of an unseen action would
        be booked as a loss.
        """
        factors = pd.Series(index=pd.Index([], dtype="i8"), dtype=float)
        with suppress(Unavailable, Blocked):
            factors = self._daily.get(symbol, partial(self._factors, symbol))
        steps = factors.index.to_numpy()
        try:
            listed = self._dividends.for_symbol(symbol)
        except (Unavailable, Blocked) as error:
            if factors.empty or ((steps >= start // DAY * DAY) & (steps <= end)).any():
                reason = "Sina has no factors for it either" if factors.empty else "its factor shows one"
                raise Unavailable(
                    f"The bars of {symbol} are held back until its corporate actions are known: {reason}. {error}"
                ) from None
            listed = as_actions([])
        values = factors.reindex(labels, method="ffill").to_numpy()
        # Sina may be late with a step. Stored now, the old factor would make tomorrow's look like a second action.
        ex_dates = seconds_of(action_table(listed, symbol, 0, end)["date"])
        first_missing_step = ex_dates[ex_dates > steps.max(initial=0)].min(initial=end + 1)
        return np.where(labels < first_missing_step, values, np.nan), action_table(listed, symbol, start, end)

    def _factors(self, symbol: str) -> pd.Series:
        """Return Sina's adjustment factors by ex-date, oldest first. akshare would pass the reply to `eval`."""

        def read(reply: Any) -> pd.Series:
            steps = [] if reply.status_code == 404 else json_in_script(reply.text)["data"]
            dates = seconds_of(pd.to_datetime([step["d"] for step in steps]))
            return pd.Series(dict(zip(dates, (step["f"] for step in steps), strict=True)), dtype=float).sort_index()

        return self._sina.fetch(_FACTORS.format(prefixed(symbol)), read)
