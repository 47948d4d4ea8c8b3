"""The dated members of an index, found by comparing baostock's lists for different days."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from paperdesk.errors import InputError, suggest
from paperdesk.fetching.remote import Unavailable
from paperdesk.market.times import DAY

from ..ashares.caching import Saved
from ..ashares.conventions import WHOLE_MARKET
from ..ashares.days import auction_day
from .client import Client, date_of, label_of, symbols_of
from .listings import Listings

QUERIES = {"SSE50": "query_sz50_stocks", "CSI300": "query_hs300_stocks", "CSI500": "query_zz500_stocks"}
_BEFORE_ANY_LIST = label_of("2005-12-31")
# The indexes are reviewed every six months, so no stock joins and leaves again between two samples.
_SAMPLE_EVERY = 64 * DAY
_LONGEST_HOLIDAY = 14 * DAY  # a running desk asks at least this often

Members = frozenset[str]
Spell = tuple[str, int | None, int | None]  # a symbol, the day on which it joined, and the day on which it left


class Indexes:
    def __init__(self, client: Client, listings: Listings, cache: Path | None) -> None:
        self._client, self._listings, self._saved = client, listings, Saved(cache, "baostock/members")

    def on(self, index: str, day: int) -> Members:
        """Return the members on that day. There are none before the index began."""
        if (name := _name(index)) == WHOLE_MARKET:
            return frozenset(symbol for symbol, listing in self._listings.stocks().items() if listing.covers(day))

        def read(table: pd.DataFrame) -> Members:
            # A list from a later day would be hindsight.
            return frozenset(symbols_of(table.loc[table["updateDate"] <= date_of(day), "code"]) if len(table) else ())

        return self._client.ask(QUERIES[name], read, date_of(day))

    def history(self, index: str) -> pd.DataFrame:
        """Return the `members` table of the index up to today."""
        spells: Iterable[Spell]
        if (name := _name(index)) == WHOLE_MARKET:
            spells = [(symbol, each.listed, each.delisted) for symbol, each in self._listings.stocks().items()]
        else:
            spells = self._spells(name)
        table = pd.DataFrame(spells, columns=["symbol", "joined", "left"])
        dates = {column: pd.to_datetime(table[column], unit="s").astype("M8[s]") for column in ("joined", "left")}
        return table.assign(index=index, **dates).filter(["index", "symbol", "joined", "left"])

    def _spells(self, name: str) -> list[Spell]:
        """Extend the saved history to today. Days that it covers are never asked for again, so they never change."""
        until, spells = self._saved.get(name) or (_BEFORE_ANY_LIST, [])
        members = frozenset(symbol for symbol, _, left in spells if left is None)
        while until < (today := auction_day()):
            day = min(until + _SAMPLE_EVERY, today)
            try:
                changes = list(self._changes(name, until, members, day, self.on(name, day) or members))
            except Unavailable:
                if not members or until < today - _LONGEST_HOLIDAY:
                    raise
                # Today's decisions use the last list, so a change that is found later must be dated after them.
                changes = []
            for changed_on, now in changes:
                spells = [(s, joined, left or (None if s in now else changed_on)) for s, joined, left in spells]
                spells += [(symbol, changed_on, None) for symbol in sorted(now - members)]
                members = now
            until = day
            if members:
                self._saved.put(name, (until, spells))
        if not members:
            raise Unavailable(f"baostock sent no members of {name}.")
        return spells

    def _changes(self, name: str, first: int, old: Members, last: int, new: Members) -> Iterator[tuple[int, Members]]:
        """Yield each day after `first` and up to `last` on which the list changed, with that list, by bisection."""
        if old == new:
            return
        if last - first == DAY:
            yield last, new
            return
        middle = (first + last) // 2 // DAY * DAY
        between = self.on(name, middle) or old
        yield from self._changes(name, first, old, middle, between)
        yield from self._changes(name, middle, between, last, new)


def _name(index: str) -> str:
    name, known = index.strip().upper(), [*QUERIES, WHOLE_MARKET]
    if name not in known:
        raise InputError(f"baostock has no index {index!r}. {suggest(index, known)}")
    return name
