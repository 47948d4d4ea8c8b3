"""A security's daily rows from baostock, and the corporate actions that their reference prices reveal."""

import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from paperdesk.fetching.remote import Blocked, Unavailable
from paperdesk.market.bars import seconds_of
from paperdesk.market.times import DAY, MINUTE, utc_datetime

from ..cn_common.caching import DiskCache, SymbolCounter, cached_daily
from ..cn_common.conventions import ExDateAction, explains_reference, final_session, table_of
from ..cn_common.dividends import DividendList
from ..frames import OHLCV, labels_between
from .client import Client, code_of, date_of, label_of, symbols_of
from .listings import FUND, STOCK, Listing

_FIELDS = {name: name for name in (*OHLCV, "amount")} | {"preclose": "pre_close", "isST": "is_st"}
_COLUMNS = ["time", *_FIELDS.values()]
_WHOLE_MARKET_QUERIES = {STOCK: "query_daily_history_k_AStock", FUND: "query_daily_history_k_ETF"}
_RECENT_SESSIONS = 40  # a top-up reaches back this far for a stock that was suspended lately
_ASK_AGAIN_AFTER = 5 * MINUTE
_PER_SHARE = ["dividCashPsBeforeTax", "dividStocksPs", "dividReserveToStockPs"]
_SAME_PRICE = 1e-4  # a tenth of a fund's tick


class _MarketDay:
    """One session's rows of the whole market, and the time at which they arrived."""

    def __init__(self, table: pd.DataFrame) -> None:
        self.received_at = time.time()
        self.row_of = {} if table.empty else {symbol: n for n, symbol in enumerate(symbols_of(table["code"]))}
        self.rows = _numbers(table)

    def may_have_grown(self, session: int) -> bool:
        """Return whether the reply is over 5 minutes old, and was either empty or received on the session's day."""
        was_early = not self.row_of or self.received_at < session + DAY
        return was_early and time.time() > self.received_at + _ASK_AGAIN_AFTER


class Quotes:
    """Fetches a symbol's daily rows, oldest first. A suspended day has a row without volume."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._requested = {kind: SymbolCounter() for kind in _WHOLE_MARKET_QUERIES}
        self._days: dict[tuple[str, int], _MarketDay] = {}

    def rows(self, symbol: str, listing: Listing, start: int, end: int) -> pd.DataFrame:
        """Return a symbol's daily rows in the span, from whole-market replies if many symbols need recent days."""
        sessions = labels_between("cn", DAY, max(start, listing.listed or 0), min(end, listing.delisted or end))
        if not len(sessions):
            return pd.DataFrame(np.empty((0, len(_COLUMNS))), columns=_COLUMNS)
        if sessions[0] >= final_session(_RECENT_SESSIONS) and self._requested[listing.kind].is_many(symbol):
            rows = self.from_whole_market(symbol, listing, sessions[sessions <= final_session()].tolist())
            if rows is not None:
                return rows
        return self.from_history(symbol, start, end)

    def from_history(self, symbol: str, start: int, end: int) -> pd.DataFrame:
        fields = ",".join(["date", *_FIELDS, "tradestatus"])
        daily, unadjusted = "d", "3"
        arguments = code_of(symbol), fields, date_of(start), date_of(end), daily, unadjusted
        rows = pd.DataFrame(self._client.call("query_history_k_data_plus", _numbers, *arguments), columns=_COLUMNS)
        return rows.drop_duplicates("time", keep="last").sort_values("time", ignore_index=True)

    def from_whole_market(self, symbol: str, listing: Listing, sessions: list[int]) -> pd.DataFrame | None:
        """Return a symbol's rows from whole-market replies, or None if one before the newest wrongly omits it."""
        rows = []
        for session in sessions:
            day = self._market_day(listing.kind, session, symbol)
            if symbol in day.row_of:
                rows.append(day.rows[day.row_of[symbol]])
            elif day.row_of and listing.covers(session) and session < final_session():
                return None
        return pd.DataFrame(np.reshape(rows, (-1, len(_COLUMNS))), columns=_COLUMNS)

    def _market_day(self, kind: str, session: int, symbol: str) -> _MarketDay:
        """Return a session's cached whole-market rows, refetched if they lack the symbol and may have grown since."""
        day = self._days.get((kind, session))
        if day is None or (symbol not in day.row_of and day.may_have_grown(session)):
            oldest = final_session(_RECENT_SESSIONS)
            self._days = {key: cached for key, cached in self._days.items() if key[1] >= oldest}
            day = self._client.call(_WHOLE_MARKET_QUERIES[kind], _MarketDay, date_of(session), paged=False)
            self._days[kind, session] = day
        return day


def _numbers(table: pd.DataFrame) -> np.ndarray:
    if table.empty:
        return np.empty((0, len(_COLUMNS)))
    values = table[list(_FIELDS)].replace("", np.nan).astype(float)
    values.loc[table["tradestatus"] == "0", "volume"] = 0
    return np.column_stack([seconds_of(pd.to_datetime(table["date"], format="%Y-%m-%d")), values])


class Actions:
    """Finds a security's adjustment factors from its reference prices, and the dividends that explain their steps."""

    def __init__(self, client: Client, eastmoney: DividendList, cache: Path | None) -> None:
        self._client = client
        self.eastmoney = eastmoney
        self._requested: defaultdict[int, SymbolCounter] = defaultdict(SymbolCounter)  # by ex-date
        self._disk = DiskCache(cache, "baostock/dividends")

    def factors_and_actions(self, symbol: str, listing: Listing, rows: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
        """Return the adjustment factor of each row with volume, the first being 1, and a table of the actions.

        A step that the dividend list does not explain, such as a rights issue, shows in the factor alone.
        """
        traded = rows.loc[rows["volume"] > 0]
        days, closes, references = (traded[name].to_numpy() for name in ("time", "close", "pre_close"))
        steps = np.ones(len(traded))
        actions = []
        differs = (np.abs(closes[:-1] - references[1:]) > _SAME_PRICE) & (references[1:] > 0) & (closes[:-1] > 0)
        for row in np.flatnonzero(differs) + 1:
            after, until = int(days[row - 1]), int(days[row])
            close, reference = closes[row - 1], references[row]
            listed = self._find_listed(symbol, after, until, close, reference) if listing.kind == STOCK else []
            explained = explains_reference(listed, close, reference)
            # Across a session that has no row, the difference may only be that session's move.
            adjacent = np.isin(labels_between("cn", DAY, after, until), rows["time"]).all()
            if adjacent or (listed and explained):
                steps[row] = close / reference
            if explained or not adjacent:
                actions += listed
        return steps.cumprod(), table_of(actions, symbol, 0, int(days.max(initial=0)))

    def between(self, symbol: str, after: int, until: int) -> list[ExDateAction]:
        """Return a stock's dividends and bonus shares whose ex-date is later than `after` and no later than `until`."""
        actions = []
        for year in range(utc_datetime(after + DAY).year, utc_datetime(until).year + 1):
            known = self._cached(symbol, year)
            if not any(after < action.date <= until for action in known):
                known = self._fetch_year(symbol, year)
                self._disk.put(f"{symbol}-{year}", known)
            actions += [action for action in known if after < action.date <= until]
        return actions

    def _find_listed(self, symbol: str, after: int, until: int, close: float, reference: float) -> list[ExDateAction]:
        """Return the actions after day `after` up to `until`, from Eastmoney's one list if many stocks need it."""
        year = utc_datetime(until).year
        known = self._cached(symbol, year)
        is_new = until >= final_session(_RECENT_SESSIONS) and not any(action.date > after for action in known)
        skipped_sessions = labels_between("cn", DAY, after + DAY, until - DAY)
        if is_new and not len(skipped_sessions) and self._requested[until].is_many(symbol):
            with suppress(Unavailable, Blocked):  # baostock, which has no list by day, is asked instead
                listed = self.eastmoney.for_day(until).get(symbol)
                if listed and explains_reference(listed, close, reference):
                    self._disk.put(f"{symbol}-{year}", known + listed)
                    return listed
        return self.between(symbol, after, until)

    def _cached(self, symbol: str, year: int) -> list[ExDateAction]:
        return [ExDateAction(*action) for action in self._disk.get(f"{symbol}-{year}") or []]

    @cached_daily
    def _fetch_year(self, symbol: str, year: int) -> list[ExDateAction]:
        by_ex_date = "operate"
        return self._client.call("query_dividend_data", _parse_actions, code_of(symbol), str(year), by_ex_date)


def _parse_actions(table: pd.DataFrame) -> list[ExDateAction]:
    """Return an action for each ex-date. Two plans may share one, and a plan may be listed twice."""
    if table.empty:
        return []
    plans = table.loc[table["dividOperateDate"] != "", ["dividOperateDate", *_PER_SHARE]].drop_duplicates()
    sums = plans[_PER_SHARE].replace("", "0").astype(float).groupby(plans["dividOperateDate"]).sum()
    return [
        ExDateAction(label_of(ex_date), round(cash, 8), round(1 + bonus + converted, 8))
        for ex_date, cash, bonus, converted in sums.itertuples()
    ]
