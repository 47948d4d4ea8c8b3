"""Every security that baostock has, with its listing and delisting dates."""

from functools import partial
from typing import NamedTuple

import pandas as pd

from paperdesk.errors import InputError
from paperdesk.fetching.remote import Unavailable

from ..ashares.caching import DailyCache
from ..ashares.conventions import A_SHARE
from .client import Client, label_of, symbols_of

STOCK, FUND = "1", "5"


class Listing(NamedTuple):
    """A security's kind, STOCK or FUND, and the labels of the days of its listing and delisting."""

    kind: str
    listed: int | None
    delisted: int | None

    def covers(self, day: int) -> bool:
        """Return whether the security was listed on that day."""
        return (self.listed or 0) <= day and (self.delisted is None or day < self.delisted)


class Listings:
    """Fetches baostock's list of all securities, once a day."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._daily = DailyCache()

    def lookup(self, symbol: str) -> Listing:
        """Return the listing of a stock or a fund. Raise InputError for any other symbol."""
        if (listing := self._all().get(symbol)) is None:
            raise InputError(
                f"baostock lists no stock or ETF {symbol!r}. Check the code. "
                "Use akshare for a stock in Beijing, and `--series` for an index."
            )
        return listing

    def stocks(self) -> dict[str, Listing]:
        """Return the listing of every A-share, delisted or not."""
        return {symbol: listing for symbol, listing in self._all().items() if A_SHARE.fullmatch(symbol)}

    def _all(self) -> dict[str, Listing]:
        return self._daily.get("all", partial(self._client.call, "query_stock_basic", _read))


def _read(table: pd.DataFrame) -> dict[str, Listing]:
    table = table.loc[table["type"].isin([STOCK, FUND])]
    if table.empty:
        raise Unavailable("baostock sent an empty list of securities.")
    listings = map(Listing, table["type"], map(_day, table["ipoDate"]), map(_day, table["outDate"]))
    return dict(zip(symbols_of(table["code"]), listings, strict=True))


def _day(text: str) -> int | None:
    return label_of(text) if text else None
