"""The baostock feed's class, which joins the package's bars, actions, listings and index members."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd
from pydantic import Field, model_validator

from paperdesk.errors import InputError, suggest
from paperdesk.fetching.remote import RemoteFeed, Unavailable
from paperdesk.files.dataset import Dataset
from paperdesk.market.times import DAY
from paperdesk.market.venues import Market

from ..ashares.caching import FEW_SYMBOLS, WindowCache, cached_daily
from ..ashares.conventions import (
    INDEX_LEAD,
    INDEX_SERIES,
    auction_day,
    beijing_day,
    final_session,
    known_at_close,
    round_to_lots,
)
from ..ashares.dividends import DividendList
from ..frames import bar_table, clip_to_reach
from .assumptions import Assumptions
from .bars import Actions, Quotes
from .client import Client, code_of, date_of
from .listings import FUND, Indexes, Listing, Listings

_FIXED_REQUESTS = 8  # logins, the pages of the list of securities, and an index's members
_SESSIONS_PER_DIVIDEND = 250
_YEAR = 365 * DAY
# An exchange flags a stock as ST before it expels it, unless the cause is a price under one yuan.
_MIN_HEALTHY_PRICE = 2.0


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
    probe_symbols: ClassVar = {"cn": "600519.SH"}

    def __init__(self, params: Any = None, cache: Path | None = None) -> None:
        super().__init__(params, cache)
        self._client = client = Client(self.params)
        self._listings = Listings(client)
        self._quotes = Quotes(client)
        self._windows = WindowCache(cache)
        self._actions = Actions(client, DividendList(self.params), cache)
        self._indexes = Indexes(client, self._listings, cache)

    def bars(self, market: Market, symbol: str, interval: int, start: int, end: int) -> Dataset:
        start, end, _ = clip_to_reach("baostock", self.intervals, interval, start, end)
        listing = self._listings.lookup(symbol)
        rows = self._quotes.rows(symbol, listing, start, end)
        factors, actions = self._actions.factors_and_actions(symbol, listing, rows)
        traded = rows.loc[rows["volume"] > 0]
        dated = traded.assign(time=pd.to_datetime(traded["time"], unit="s"), adj_factor=factors)
        dataset = Dataset(
            bar_table(round_to_lots(dated), "cn", symbol, DAY, start, end),
            actions=actions,
            securities=self._security(symbol, listing, int(traded["time"].to_numpy().max(initial=0))),
        )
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
        return Assumptions(self._listings, self._quotes, self._actions, self._indexes).checks()

    def _security(self, symbol: str, listing: Listing, last_traded: int) -> pd.DataFrame:
        """Return the symbol's row of `securities`. It has no name, since today's would tell of a later ST flag."""
        # baostock's date may be the last day of trading, on which a position must not end yet.
        delisted = listing.delisted and max(listing.delisted, last_traded + DAY)
        table = pd.DataFrame({"symbol": [symbol], "listed": [listing.listed], "delisted": [delisted]})
        if self._ended_orderly(symbol, listing):
            table["delisting_return"] = 0.0
        return table.astype({"listed": "datetime64[s]", "delisted": "datetime64[s]"})

    def _ended_orderly(self, symbol: str, listing: Listing) -> bool:
        """Return whether a security was delisted without failing, as in a merger or the closing of a fund.

        baostock gives no cause for a delisting, so it is inferred from a stock's last year.
        """
        if listing.delisted is None or listing.delisted > beijing_day():
            return False
        return listing.kind == FUND or self._was_healthy(symbol, listing.delisted)

    @cached_daily
    def _was_healthy(self, symbol: str, delisted: int) -> bool:
        rows = self._quotes.from_history(symbol, delisted - _YEAR, delisted)
        closes = rows.loc[rows["volume"] > 0, "close"].tolist()
        return bool(closes) and closes[-1] >= _MIN_HEALTHY_PRICE and set(rows["is_st"]) == {0}
