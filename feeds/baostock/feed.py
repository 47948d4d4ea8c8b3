"""The baostock feed's class, and the checks with which `doctor` tests what it assumes of baostock's replies."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import Field, model_validator

from paperdesk.errors import InputError, suggest
from paperdesk.fetching.remote import RemoteFeed, Unavailable
from paperdesk.files.dataset import Dataset
from paperdesk.market.times import DAY
from paperdesk.market.venues import Market

from ..cn_common.caching import FEW_SYMBOLS, WindowCache, cached_daily
from ..cn_common.conventions import (
    INDEX_LEAD,
    INDEX_SERIES,
    auction_day,
    beijing_day,
    explains_reference,
    final_session,
    known_at_close,
    require,
    round_to_lots,
    vwap_in_range,
)
from ..cn_common.dividends import DividendList
from ..frames import bar_table, clip_to_available
from .bars import Actions, Quotes
from .client import Client, code_of, date_of, label_of
from .listings import FUND, Indexes, Listing, Listings

_FIXED_REQUESTS = 8  # logins, the pages of the list of securities, and an index's members
_SESSIONS_PER_DIVIDEND = 250
# An exchange flags a stock as ST before it expels it, unless the cause is a price under one yuan.
_MIN_HEALTHY_PRICE = 2.0

# What `doctor` asks for. The stock pays a dividend every year.
_PROBE, _PROBE_FUND = "600519.SH", "510300.SH"
_PAST_DAY = label_of("2015-07-01")
_DIVIDEND_WITHIN = 400 * DAY


class BaostockFeed(RemoteFeed):
    """Fetches daily bars of A-shares and ETFs, listed or delisted, with dated index members and index closes."""

    class Params(RemoteFeed.Params):
        timeout: float = Field(60, gt=0, le=300)  # a reply may hold the whole market
        pause: float = Field(0.2, ge=0)
        daily_requests: int = Field(40_000, ge=1)  # baostock blacklists an address beyond 50,000

        @model_validator(mode="before")
        @classmethod
        def _has_no_proxy(cls, options: Any) -> Any:
            if isinstance(options, Mapping) and options.get("proxy"):
                raise ValueError("baostock connects straight to TCP port 10030, and takes no proxy. Remove `proxy`.")
            return options

    markets = ("cn",)
    intervals: Mapping[int, int | None] = {DAY: None}
    series_names = tuple(INDEX_SERIES)
    probe_symbols: ClassVar = {"cn": _PROBE}

    def __init__(self, params: Any = None, cache: Path | None = None) -> None:
        super().__init__(params, cache)
        self._client = client = Client(self.params)
        self._listings = Listings(client)
        self._quotes = Quotes(client)
        self._windows = WindowCache(cache)
        self._actions = Actions(client, DividendList(self.params), cache)
        self._indexes = Indexes(client, self._listings, cache)

    def bars(self, market: Market, symbol: str, interval: int, start: int, end: int) -> Dataset:
        start, end, _ = clip_to_available("baostock", self.intervals, interval, start, end)
        listing = self._listings.lookup(symbol)
        rows = self._quotes.rows(symbol, listing, start, end)
        factors, actions = self._actions.factors_and_actions(symbol, listing, rows)
        traded = rows.loc[rows["volume"] > 0]
        dated = traded.assign(time=pd.to_datetime(traded["time"], unit="s"), adj_factor=factors)
        bars = bar_table(round_to_lots(dated), "cn", symbol, DAY, start, end)
        securities = self._security(symbol, listing, int(traded["time"].to_numpy().max(initial=0)))
        dataset = Dataset(bars, actions=actions, securities=securities)
        newest_row = int(rows["time"].to_numpy().max(initial=0))
        self._windows.remember(symbol, dataset, start, min(newest_row, final_session()))
        return dataset

    def series(self, name: str, start: int, end: int) -> pd.DataFrame:
        if name not in INDEX_SERIES:
            raise InputError(f"baostock has no series {name!r}. {suggest(name, INDEX_SERIES)}")

        def read(table: pd.DataFrame) -> pd.Series:
            return table.loc[table["close"] != ""].set_index("date")["close"].astype(float).round(2)

        arguments = code_of(INDEX_SERIES[name]), "date,close", date_of(start - INDEX_LEAD), date_of(end)
        return known_at_close(name, self._client.call("query_history_k_data_plus", read, *arguments), end)

    def members(self, index: str) -> list[str]:
        if not (members := self._indexes.members_on(index, auction_day())):
            raise Unavailable(f"baostock sent no members of {index}.")
        return sorted(members)

    def dated_members(self, index: str) -> pd.DataFrame:
        return self._indexes.history(index)

    def requests_a_day(self, symbols: int, bars: int) -> int:
        dividends = min(symbols // _SESSIONS_PER_DIVIDEND, FEW_SYMBOLS + 1)
        return _FIXED_REQUESTS + (symbols if symbols <= FEW_SYMBOLS else 1) + dividends

    def assumptions(self) -> Mapping[str, Callable[[], str]]:
        return {
            "units": self._check_units,
            "whole market": self._check_whole_market,
            "dividends": self._check_dividends,
            "a day's dividends": self._check_days_dividends,
            "delisted stocks": self._check_delisted,
            "dated members": self._check_members,
            "funds": self._check_funds,
        }

    def _security(self, symbol: str, listing: Listing, last_traded: int) -> pd.DataFrame:
        """Return a one-row `securities` table for the symbol, without a name, which could reveal a later ST flag."""
        # baostock's date may be the last day of trading, on which a position must not end yet.
        delisted = listing.delisted and max(listing.delisted, last_traded + DAY)
        table = pd.DataFrame({"symbol": [symbol], "listed": [listing.listed], "delisted": [delisted]})
        if self._ended_orderly(symbol, listing):
            table["delisting_return"] = 0.0
        return table.astype({"listed": "datetime64[s]", "delisted": "datetime64[s]"})

    def _ended_orderly(self, symbol: str, listing: Listing) -> bool:
        """Return whether a symbol is delisted and seems not to have failed: it is a fund, or was a healthy stock."""
        if listing.delisted is None or listing.delisted > beijing_day():
            return False
        return listing.kind == FUND or self._was_healthy(symbol, listing.delisted)

    @cached_daily
    def _was_healthy(self, symbol: str, delisted: int) -> bool:
        rows = self._quotes.from_history(symbol, delisted - 365 * DAY, delisted)
        closes = rows.loc[rows["volume"] > 0, "close"].tolist()
        return bool(closes) and closes[-1] >= _MIN_HEALTHY_PRICE and set(rows["is_st"]) == {0}

    def _check_units(self) -> str:
        rows = self._traded(_PROBE, final_session(10), final_session())
        fits = vwap_in_range(rows).to_numpy().all()
        require(fits, f"Amount ÷ volume of {_PROBE} lies outside its prices, so the units are not yuan and shares.")
        require(rows["is_st"].isin([0, 1]).to_numpy().all(), f"The ST flag of {_PROBE} is neither 0 nor 1.")
        return "prices are as traded, volume is in shares, and bars have an ST flag"

    def _check_whole_market(self) -> str:
        session = final_session(1)  # the newest may not be out yet
        from_history = self._traded(_PROBE, session, session)
        from_market = self._quotes.from_whole_market(_PROBE, self._listings.lookup(_PROBE), [session])
        same = (
            from_market is not None
            and from_market.shape == from_history.shape
            and np.allclose(from_market, from_history, rtol=1e-6, atol=0)
        )
        require(same, f"The whole-market reply for {date_of(session)} lacks the bar of {_PROBE}, or has another.")
        return f"its bar of {_PROBE} for {date_of(session)} equals the stock's own"

    def _check_dividends(self) -> str:
        rows = self._traded(_PROBE, final_session() - _DIVIDEND_WITHIN, final_session())
        days = rows["time"].to_numpy(int)
        listed = self._actions.between(_PROBE, days.item(0), days.item(-1))
        require(bool(listed), f"No dividend of {_PROBE} is listed for the last year.")
        row = days.searchsorted(listed[-1].date)
        close, reference = rows["close"].iloc[row - 1], rows["pre_close"].iloc[row]
        require(
            reference < close and explains_reference(listed[-1:], close, reference),
            f"The dividend of {_PROBE} on {date_of(listed[-1].date)} does not fit that day's reference price.",
        )
        return f"that of {_PROBE} on {date_of(listed[-1].date)} fits the reference price"

    def _check_days_dividends(self) -> str:
        listed = self._actions.between(_PROBE, final_session() - _DIVIDEND_WITHIN, final_session())[-1:]
        if not listed or self._actions.eastmoney.for_day(listed[0].date).get(_PROBE) != listed:
            raise Unavailable(f"Eastmoney does not list the dividend of {_PROBE}, so each ex-date may cost a request.")
        return f"Eastmoney's list for {date_of(listed[0].date)} has the same dividend of {_PROBE}"

    def _check_delisted(self) -> str:
        ends = {symbol: stock.delisted for symbol, stock in self._listings.stocks().items() if stock.delisted}
        require(bool(ends), "No stock has a delisting date, so the history has survivors only.")
        symbol = max(ends, key=lambda name: ends[name])
        self._traded(symbol, ends[symbol] - 2 * _DIVIDEND_WITHIN, ends[symbol])
        return f"{len(ends):,} have a delisting date, and the latest, {symbol}, has its bars"

    def _check_members(self) -> str:
        then, now = (self._indexes.members_on("CSI500", day) for day in (_PAST_DAY, auction_day()))
        require(bool(then and now), f"CSI500 has no members for {date_of(_PAST_DAY)}, or none for today.")
        require(then != now, f"CSI500 has today's members for {date_of(_PAST_DAY)} too, which is hindsight.")
        return f"{len(then - now):,} of the {len(then):,} members of CSI500 on {date_of(_PAST_DAY)} have left"

    def _check_funds(self) -> str:
        try:
            self._listings.lookup(_PROBE_FUND)
            first = self._traded(_PROBE_FUND, _PAST_DAY, final_session())["time"].iloc[0]
        except InputError:  # stocks can still be traded
            raise Unavailable(f"It has no listing or no bars of {_PROBE_FUND}, so it cannot serve funds.") from None
        return f"asked from {date_of(_PAST_DAY)}, {_PROBE_FUND} has bars from {date_of(first)}"

    def _traded(self, symbol: str, start: int, end: int) -> pd.DataFrame:
        rows = self._quotes.from_history(symbol, start, end)
        traded = rows.loc[rows["volume"] > 0]
        require(len(traded) > 0, f"{symbol} has no bars from {date_of(start)} to {date_of(end)}.")
        return traded
