"""Daily rows from baostock, either from one symbol's history or from replies for the whole market."""

import math
import time

import numpy as np
import pandas as pd

from paperdesk.market.bars import seconds_of
from paperdesk.market.times import DAY, MINUTE

from ..ashares.caching import SymbolCounter
from ..ashares.days import final_session
from ..frames import OHLCV, labels_between
from .client import Client, code_of, date_of, symbols_of
from .listings import FUND, STOCK, Listing

_FIELDS = {name: name for name in (*OHLCV, "amount")} | {"preclose": "pre_close", "isST": "is_st"}
COLUMNS = ["time", *_FIELDS.values()]
_WHOLE_MARKET_QUERIES = {STOCK: "query_daily_history_k_AStock", FUND: "query_daily_history_k_ETF"}
# A top-up reaches back this far for a stock that was suspended lately.
RECENT_SESSIONS = 40
_ASK_AGAIN_AFTER = 5 * MINUTE


class _MarketDay:
    """One session's rows of the whole market, and the time at which they arrived."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.received_at = time.time()
        self.row_of = {} if table.empty else {symbol: n for n, symbol in enumerate(symbols_of(table["code"]))}
        self.rows = _numbers(table)


class Quotes:
    """Fetches a symbol's daily rows of COLUMNS, oldest first. A suspended day has a row without volume."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._requested = {kind: SymbolCounter() for kind in _WHOLE_MARKET_QUERIES}
        self._days: dict[tuple[str, int], _MarketDay] = {}

    def rows(self, symbol: str, listing: Listing, start: int, end: int) -> pd.DataFrame:
        """Return the rows of the span by the route that takes fewer requests."""
        sessions = labels_between("cn", DAY, max(start, listing.listed or 0), min(end, listing.delisted or end))
        if not len(sessions):
            return pd.DataFrame(np.empty((0, len(COLUMNS))), columns=COLUMNS)
        if sessions[0] >= final_session(RECENT_SESSIONS) and self._requested[listing.kind].is_many(symbol):
            rows = self.from_whole_market(symbol, listing, sessions[sessions <= final_session()].tolist())
            if rows is not None:
                return rows
        return self.from_history(symbol, start, end)

    def from_history(self, symbol: str, start: int, end: int) -> pd.DataFrame:
        """Return the rows of the span from a query for this symbol alone."""
        fields = ",".join(["date", *_FIELDS, "tradestatus"])
        daily, unadjusted = "d", "3"
        arguments = code_of(symbol), fields, date_of(start), date_of(end), daily, unadjusted
        rows = pd.DataFrame(self._client.call("query_history_k_data_plus", _numbers, *arguments), columns=COLUMNS)
        return rows.drop_duplicates("time", keep="last").sort_values("time", ignore_index=True)

    def from_whole_market(self, symbol: str, listing: Listing, sessions: list[int]) -> pd.DataFrame | None:
        """Return the rows of these sessions, or None if the reply for an earlier day has left the symbol out."""
        rows = []
        for session in sessions:
            day = self._market_day(listing.kind, session, symbol)
            if symbol in day.row_of:
                rows.append(day.rows[day.row_of[symbol]])
            elif day.row_of and listing.covers(session) and session < final_session():
                return None
        return pd.DataFrame(np.reshape(rows, (-1, len(COLUMNS))), columns=COLUMNS)

    def _market_day(self, kind: str, session: int, symbol: str) -> _MarketDay:
        """Return a session's whole-market rows. If they lack the symbol they may be incomplete, and are refetched."""
        day = self._days.get((kind, session))
        if day is None or (symbol not in day.row_of and time.time() > _refetch_time(day, session)):
            oldest = final_session(RECENT_SESSIONS)
            self._days = {key: cached for key, cached in self._days.items() if key[1] >= oldest}
            day = self._client.call(_WHOLE_MARKET_QUERIES[kind], _MarketDay, date_of(session), paged=False)
            self._days[kind, session] = day
        return day


def _refetch_time(day: _MarketDay, session: int) -> float:
    """Return the time from which a whole-market reply that lacks a symbol is worth fetching again."""
    if not day.row_of or day.received_at < session + DAY:
        return day.received_at + _ASK_AGAIN_AFTER
    return math.inf


def _numbers(table: pd.DataFrame) -> np.ndarray:
    if table.empty:
        return np.empty((0, len(COLUMNS)))
    values = table[list(_FIELDS)].replace("", np.nan).astype(float)
    values.loc[table["tradestatus"] == "0", "volume"] = 0
    return np.column_stack([seconds_of(pd.to_datetime(table["date"], format="%Y-%m-%d")), values])
