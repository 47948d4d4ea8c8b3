"""The dates on which baostock's securities were listed and delisted, and on which they joined and left each index."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from paperdesk.errors import InputError, suggest
from paperdesk.fetching.remote import Unavailable
from paperdesk.market.times import DAY

from ..cn_common.caching import DiskCache, cached_daily
from ..cn_common.conventions import A_SHARE, WHOLE_MARKET, auction_day
from .client import Client, date_of, label_of, symbols_of

STOCK, FUND = "1", "5"  # baostock's codes for these kinds of security
_INDEX_QUERIES = {"SSE50": "query_sz50_stocks", "CSI300": "query_hs300_stocks", "CSI500": "query_zz500_stocks"}
_BEFORE_ANY_LIST = label_of("2005-12-31")
# The indexes are reviewed every six months, so no stock joins and leaves again between two samples.
_SAMPLE_EVERY = 64 * DAY
_MAX_HOLIDAY = 14 * DAY  # a running desk asks at least this often

Members = frozenset[str]
Membership = tuple[str, int | None, int | None]  # a symbol, the day on which it joined, and the day on which it left


class Listing(NamedTuple):
    """A security's kind, STOCK or FUND, and the labels of the days of its listing and delisting."""

    kind: str
    listed: int | None
    delisted: int | None

    def covers(self, day: int) -> bool:
        return (self.listed or 0) <= day and (self.delisted is None or day < self.delisted)


class Listings:
    """Fetches baostock's list of all securities, once a day."""

    def __init__(self, client: Client) -> None:
        self._client = client

    def lookup(self, symbol: str) -> Listing:
        if (listing := self._all().get(symbol)) is None:
            fix = "Check the code. Use akshare for a stock in Beijing, and `--series` for an index."
            raise InputError(f"baostock lists no stock or ETF {symbol!r}. {fix}")
        return listing

    def stocks(self) -> dict[str, Listing]:
        """Return the listing of every A-share, delisted or not."""
        return {symbol: listing for symbol, listing in self._all().items() if A_SHARE.fullmatch(symbol)}

    @cached_daily
    def _all(self) -> dict[str, Listing]:
        return self._client.call("query_stock_basic", _parse_listings)


def _parse_listings(table: pd.DataFrame) -> dict[str, Listing]:
    table = table.loc[table["type"].isin([STOCK, FUND])]
    if table.empty:
        raise Unavailable("baostock sent an empty list of securities.")
    listings = map(Listing, table["type"], map(_day, table["ipoDate"]), map(_day, table["outDate"]))
    return dict(zip(symbols_of(table["code"]), listings, strict=True))


def _day(text: str) -> int | None:
    return label_of(text) if text else None


class Indexes:
    """Fetches an index's members on any day, and builds and caches the history of its changes."""

    def __init__(self, client: Client, listings: Listings, cache: Path | None) -> None:
        self._client = client
        self._listings = listings
        self._disk = DiskCache(cache, "baostock/members")

    def members_on(self, index: str, day: int) -> Members:
        """Return the set of an index's symbols on a day, which is empty before the index began."""
        if (name := _index_name(index)) == WHOLE_MARKET:
            return frozenset(symbol for symbol, listing in self._listings.stocks().items() if listing.covers(day))

        def read(table: pd.DataFrame) -> Members:
            # A list from a later day would be hindsight.
            return frozenset(symbols_of(table.loc[table["updateDate"] <= date_of(day), "code"]) if len(table) else ())

        return self._client.call(_INDEX_QUERIES[name], read, date_of(day))

    def history(self, index: str) -> pd.DataFrame:
        """Return a table of the index's members up to today, with the dates on which each joined and left."""
        history: Iterable[Membership]
        if (name := _index_name(index)) == WHOLE_MARKET:
            history = [(symbol, stock.listed, stock.delisted) for symbol, stock in self._listings.stocks().items()]
        else:
            history = self._memberships(name)
        table = pd.DataFrame(history, columns=["symbol", "joined", "left"])
        dates = {column: pd.to_datetime(table[column], unit="s").astype("M8[s]") for column in ("joined", "left")}
        return table.assign(index=index, **dates).filter(["index", "symbol", "joined", "left"])

    def _memberships(self, name: str) -> list[Membership]:
        """Extend an index's cached history to today and return it. Cached days are never fetched again or changed."""
        until, history = self._disk.get(name) or (_BEFORE_ANY_LIST, [])
        members = frozenset(symbol for symbol, _, left in history if left is None)
        while until < (today := auction_day()):
            day = min(until + _SAMPLE_EVERY, today)
            try:
                changes = list(self._changes(name, until, members, day, self.members_on(name, day) or members))
            except Unavailable:
                if not members or until < today - _MAX_HOLIDAY:
                    raise
                # Today's decisions use the last list, so a change that is found later must be dated after them.
                changes = []
            for changed_on, new_members in changes:
                history = [
                    (symbol, joined, left or (None if symbol in new_members else changed_on))
                    for symbol, joined, left in history
                ]
                history += [(symbol, changed_on, None) for symbol in sorted(new_members - members)]
                members = new_members
            until = day
            if members:
                self._disk.put(name, (until, history))
        if not members:
            raise Unavailable(f"baostock sent no members of {name}.")
        return history

    def _changes(self, name: str, first: int, old: Members, last: int, new: Members) -> Iterator[tuple[int, Members]]:
        """Yield each day and new member list as an index goes from `old` on day `first` to `new` on day `last`."""
        if old == new:
            return
        if last - first == DAY:
            yield last, new
            return
        middle = (first + last) // 2 // DAY * DAY
        between = self.members_on(name, middle) or old
        yield from self._changes(name, first, old, middle, between)
        yield from self._changes(name, middle, between, last, new)


def _index_name(index: str) -> str:
    name = index.strip().upper()
    known = [*_INDEX_QUERIES, WHOLE_MARKET]
    if name not in known:
        raise InputError(f"baostock has no index {index!r}. {suggest(index, known)}")
    return name
