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

from ..ashares.caching import DailyAnswers
from ..ashares.dividends import DividendList, as_actions
from ..frames import action_table
from ..service import Service
from .client import json_in_script, prefixed

_FACTORS = "https://finance.sina.com.cn/realstock/company/{}/hfq.js"


class Actions:
    def __init__(self, params: Any, dividends: DividendList) -> None:
        self._sina = Service("Sina's factor list", params)
        self._dividends, self._answers = dividends, DailyAnswers()

    def of(self, symbol: str, labels: np.ndarray, start: int, end: int) -> tuple[np.ndarray, pd.DataFrame]:
        """The factor at each label, NaN where it is unknown, and the span's actions.

        Raises Unavailable unless one list vouches for the span: the price drop of an action that went unseen
        would be booked as a loss.
        """
        factors = pd.Series(index=pd.Index([], dtype="i8"), dtype=float)
        with suppress(Unavailable, Blocked):
            factors = self._answers.get(symbol, partial(self._factors, symbol))
        steps = factors.index.to_numpy()
        try:
            listed = self._dividends.of(symbol)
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
        awaited = ex_dates[ex_dates > steps.max(initial=0)].min(initial=end + 1)
        return np.where(labels < awaited, values, np.nan), action_table(listed, symbol, start, end)

    def _factors(self, symbol: str) -> pd.Series:
        """By ex-date, oldest first. Not through akshare, which passes the reply to `eval`."""

        def read(reply: Any) -> pd.Series:
            steps = [] if reply.status_code == 404 else json_in_script(reply.text)["data"]
            dates = seconds_of(pd.to_datetime([step["d"] for step in steps]))
            return pd.Series(dict(zip(dates, (step["f"] for step in steps), strict=True)), dtype=float).sort_index()

        return self._sina.fetch(_FACTORS.format(prefixed(symbol)), read)
