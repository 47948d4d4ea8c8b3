"""The baostock feed: daily bars of stocks and funds, listed or not, and dated index members."""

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

from ..ashares.caching import FEW_SYMBOLS
from ..ashares.conventions import INDEX_SERIES, coarsened
from ..ashares.days import INDEX_LEAD, auction_day, final_session, known_at_close
from ..ashares.dividends import DividendList
from ..ashares.windows import Windows
from ..frames import bar_table, reachable
from .actions import Actions
from .assumptions import Assumptions
from .client import Client, code_of, date_of
from .endings import Endings
from .listings import Listing, Listings
from .members import Indexes
from .quotes import Quotes

_FIXED_REQUESTS = 8  # logins, the pages of the list of securities, and an index's members
_SESSIONS_A_DIVIDEND = 250


class BaostockFeed(RemoteFeed):
    class Params(RemoteFeed.Params):
        timeout: float = Field(60, gt=0, le=300)  # a reply may hold the whole market
        pause: float = Field(0.2, ge=0)
        daily_requests: int = Field(40_000, ge=1)  # baostock blacklists an address beyond 50,000

        @model_validator(mode="before")
        @classmethod
        def _has_no_proxy(cls, given: Any) -> Any:
            if isinstance(given, Mapping) and given.get("proxy"):
                raise ValueError("baostock connects straight to TCP port 10030, and takes no proxy. Remove `proxy`.")
            return given

    markets = ("cn",)
    intervals: Mapping[int, int | None] = {DAY: None}
    series_names = tuple(INDEX_SERIES)
    probe_symbols: ClassVar = {"cn": "600519.SH"}

    def __init__(self, params: Any = None, cache: Path | None = None) -> None:
        super().__init__(params, cache)
        self._client = client = Client(self.params)
        self._listings, self._quotes, self._windows = Listings(client), Quotes(client), Windows(cache)
        self._actions = Actions(client, DividendList(self.params), cache)
        self._indexes, self._endings = Indexes(client, self._listings, cache), Endings(self._quotes)

    def bars(self, market: Market, symbol: str, interval: int, start: int, end: int) -> Dataset:
        start, end, _ = reachable("baostock", self.intervals, interval, start, end)
        listing = self._listings.of(symbol)
        rows = self._quotes.rows(symbol, listing, start, end)
        factors, actions = self._actions.of(symbol, listing, rows)
        traded = rows.loc[rows["volume"] > 0]
        dated = traded.assign(time=pd.to_datetime(traded["time"], unit="s"), adj_factor=factors)
        answer = Dataset(
            bar_table(coarsened(dated), "cn", symbol, DAY, start, end),
            actions=actions,
            securities=self._security(symbol, listing, int(traded["time"].to_numpy().max(initial=0))),
        )
        self._windows.remember(symbol, answer, start, min(int(rows["time"].to_numpy().max(initial=0)), final_session()))
        return answer

    def series(self, name: str, start: int, end: int) -> pd.DataFrame:
        if name not in INDEX_SERIES:
            raise InputError(f"baostock has no series {name!r}. {suggest(name, INDEX_SERIES)}")

        def read(table: pd.DataFrame) -> pd.Series:
            return table.loc[table["close"] != ""].set_index("date")["close"].astype(float).round(2)

        question = code_of(INDEX_SERIES[name]), "date,close", date_of(start - INDEX_LEAD), date_of(end)
        return known_at_close(name, self._client.ask("query_history_k_data_plus", read, *question), end)

    def members(self, index: str) -> list[str]:
        if not (members := self._indexes.on(index, auction_day())):
            raise Unavailable(f"baostock sent no members of {index}.")
        return sorted(members)

    def dated_members(self, index: str) -> pd.DataFrame:
        return self._indexes.history(index)

    def requests_a_day(self, symbols: int, bars: int) -> int:
        dividends = min(symbols // _SESSIONS_A_DIVIDEND, FEW_SYMBOLS + 1)
        return _FIXED_REQUESTS + (symbols if symbols <= FEW_SYMBOLS else 1) + dividends

    def assumptions(self) -> Mapping[str, Callable[[], str]]:
        return Assumptions(self._listings, self._quotes, self._actions, self._indexes).checks()

    def _security(self, symbol: str, listing: Listing, last_traded: int) -> pd.DataFrame:
        """Return the symbol's row of `securities`. It has no name, since today's would tell of a later ST flag."""
        # baostock's date may be the last day of trading, on which a position must not end yet.
        delisted = listing.delisted and max(listing.delisted, last_traded + DAY)
        table = pd.DataFrame({"symbol": [symbol], "listed": [listing.listed], "delisted": [delisted]})
        if self._endings.is_orderly(symbol, listing):
            table["delisting_return"] = 0.0
        return table.astype({"listed": "datetime64[s]", "delisted": "datetime64[s]"})
