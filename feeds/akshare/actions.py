"""Dividends and bonus shares from Eastmoney, and Sina's adjustment factors, which also show rights issues."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from paperdesk.fetching.gate import Blocked
from paperdesk.fetching.remote import Unavailable
from paperdesk.files.symbols import canonical_symbol
from paperdesk.market.bars import seconds_of
from paperdesk.market.times import DAY, moment

from ..ashares.caching import Answer, DailyAnswers
from ..frames import action_table
from ..service import Service
from .client import json_in_script, prefixed

_FACTORS = "https://finance.sina.com.cn/realstock/company/{}/hfq.js"
_DATA_CENTRE = "https://datacenter-web.eastmoney.com/api/data/v1/get"
_NO_ROWS = 9201  # the data centre's code; any other reply without a result is a fault


class Actions:
    def __init__(self, params: Any) -> None:
        self._sina = Service("Sina's factor list", params)
        self._eastmoney = Service("Eastmoney's dividend list", params)
        self._answers = DailyAnswers()

    def of(self, symbol: str, labels: np.ndarray, start: int, end: int) -> tuple[np.ndarray, pd.DataFrame]:
        """The factor at each label, NaN where it is unknown, and the span's actions.

        Raises Unavailable unless one list vouches for the span: the price drop of an action that went unseen
        would be booked as a loss.
        """
        factors = pd.Series(index=pd.Index([], dtype="i8"), dtype=float)
        with suppress(Unavailable, Blocked):
            factors = self._answers.get(("factors", symbol), partial(self._factors, symbol))
        steps = factors.index.to_numpy()
        try:
            listed = self._answers.get(("dividends", symbol), partial(self._dividends, symbol))
        except (Unavailable, Blocked) as error:
            if factors.empty or ((steps >= start // DAY * DAY) & (steps <= end)).any():
                reason = "Sina has no factors for it either" if factors.empty else "its factor shows one"
                raise Unavailable(
                    f"The bars of {symbol} are held back until its corporate actions are known: {reason}. {error}"
                ) from None
            listed = _as_actions([])
        values = factors.reindex(labels, method="ffill").to_numpy()
        # Sina may be late with a step. Stored now, the old factor would make tomorrow's look like a second action.
        ex_dates = seconds_of(action_table(listed, symbol, 0, end)["date"])
        awaited = ex_dates[ex_dates > steps.max(initial=0)].min(initial=end + 1)
        return np.where(labels < awaited, values, np.nan), action_table(listed, symbol, start, end)

    def on(self, day: int) -> dict[str, list[tuple[float, float]]]:
        """Return the dividend and split of every stock with this ex-date."""
        return self._answers.get(day, partial(self._plans, f"(EX_DIVIDEND_DATE='{moment(day):%Y-%m-%d}')", _by_symbol))

    def _factors(self, symbol: str) -> pd.Series:
        """By ex-date, oldest first. Not through akshare, which passes the reply to `eval`."""

        def read(reply: Any) -> pd.Series:
            steps = [] if reply.status_code == 404 else json_in_script(reply.text)["data"]
            dates = seconds_of(pd.to_datetime([step["d"] for step in steps]))
            return pd.Series(dict(zip(dates, (step["f"] for step in steps), strict=True)), dtype=float).sort_index()

        return self._sina.fetch(_FACTORS.format(prefixed(symbol)), read)

    def _dividends(self, symbol: str) -> pd.DataFrame:
        """Not through akshare, which asks twice and names thirty columns by their position."""
        return self._plans(f'(SECURITY_CODE="{symbol[:6]}")', _as_actions)

    def _plans(self, condition: str, read: Callable[[list[dict[str, Any]]], Answer]) -> Answer:
        query = {"reportName": "RPT_SHAREBONUS_DET", "columns": "ALL", "filter": condition}
        query |= {"pageSize": "500", "pageNumber": "1", "source": "WEB", "client": "WEB"}
        return self._eastmoney.fetch(_DATA_CENTRE, lambda reply: read(report_rows(reply)), params=query)


def report_rows(reply: Any) -> list[dict[str, Any]]:
    answer = reply.json()
    return [] if answer.get("code") == _NO_ROWS else answer["result"]["data"]


def _by_symbol(plans: list[dict[str, Any]]) -> dict[str, list[tuple[float, float]]]:
    own = defaultdict(list)
    for plan in plans:
        own[canonical_symbol(plan["SECURITY_CODE"], "cn")].append(plan)
    return {symbol: _as_actions(each)[["dividend", "split"]].to_numpy().tolist() for symbol, each in own.items()}


def _as_actions(plans: list[dict[str, Any]]) -> pd.DataFrame:
    """A plan gives cash and new shares for every ten held. Two plans may share an ex-date."""
    rows = [
        (plan["EX_DIVIDEND_DATE"], plan["PRETAX_BONUS_RMB"], plan["BONUS_IT_RATIO"])
        for plan in plans
        if plan["EX_DIVIDEND_DATE"]
        and not any(word in (plan["ASSIGN_PROGRESS"] or "") for word in ("取消", "停止", "终止"))
    ]
    types = {"date": "datetime64[s]", "dividend": float, "split": float}
    per_ten = pd.DataFrame(pd.DataFrame(rows, columns=list(types)).astype(types).groupby("date").sum())
    return per_ten.assign(dividend=per_ten["dividend"] / 10, split=1 + per_ten["split"] / 10).round(8).reset_index()
