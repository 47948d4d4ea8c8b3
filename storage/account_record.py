"""One account's sessions, prices and journal as plain Python values. This needs no numpy."""

import json
import math
from collections.abc import Collection, Iterator
from datetime import date
from functools import cached_property
from typing import NamedTuple, cast

from paperdesk.market.securities import Security
from paperdesk.market.times import DAY, parse_interval
from paperdesk.market.venues import VENUES, Market
from paperdesk.metrics.forbidden import Forbidden, TradeOutcome, find_forbidden
from paperdesk.metrics.round_trips import MAX_PAYMENT_DELAY, Entry
from paperdesk.selection import JournalFilter, Selection, session_of

from .format8.quotes import Quote, read_quotes
from .ledger import RawConnection
from .reader import Reader
from .tables import Account

_BALANCES = "SELECT bar, equity, cash FROM step WHERE account_id = ?"
_ENTRIES = """SELECT bar, symbol, event, quantity, price, fee, cash, coalesce(nullif(cause, ''), kind)
    FROM entry INDEXED BY entry_by_bar
    WHERE account_id = ? AND bar BETWEEN ? AND ? AND (quantity != 0 OR cash != 0 OR event = 'merger')
    ORDER BY bar, id"""
_RECENT_ENTRIES = 500
_RECENT_OUTCOMES = f"""SELECT bar, symbol, wanted, quantity, reason FROM entry INDEXED BY entry_by_bar
    WHERE account_id = ?1 AND event = 'trade' AND bar >= (
        SELECT min(bar) FROM (SELECT bar FROM entry WHERE account_id = ?1 ORDER BY bar DESC LIMIT {_RECENT_ENTRIES}))
    ORDER BY bar, id"""


class Balances(NamedTuple):
    """An account's equity and cash at the close of a bar."""

    bar: int
    equity: float
    cash: float


class AccountRecord:
    """Reads what one account has recorded. Only `entries` takes longer as the record grows."""

    def __init__(self, reader: Reader, account: Account) -> None:
        self._ledger = RawConnection.of(reader.session)
        self.account = account
        self.market: Market = cast(Market, account.market)
        self.venue = VENUES[self.market]
        self.interval = parse_interval(account.interval)
        self.currency = account.currency_rules()

    def select(self, selection: Selection) -> JournalFilter:
        return selection.in_market(self.market, self.interval)

    def session_of(self, label: int) -> date:
        return session_of(label, self.market, self.interval)

    def whole_session(self, label: int) -> JournalFilter:
        """Return the filter for all the bars of the session to which this one belongs."""
        day = self.session_of(label)
        return self.select(Selection(day, day))

    def balances(self, until: float = math.inf) -> Balances | None:
        """Return the balances at the last bar that is labelled `until` or earlier, or None if there is none."""
        found = self._ledger.execute(f"{_BALANCES} AND bar <= ? ORDER BY bar DESC LIMIT 1", self.account.id, until)
        return Balances(*found[0]) if found else None

    def first_bar(self, since: float = -math.inf) -> int:
        """Return the label of the first step from `since` on, which must exist."""
        return self._ledger.execute(f"{_BALANCES} AND bar >= ? ORDER BY bar LIMIT 1", self.account.id, since)[0][0]

    def previous_close(self, label: int) -> Balances | None:
        """Return the balances at the end of the session before that of a bar, or None if that is the first."""
        return self.balances(self.whole_session(label).first - 1)

    def equity_curve(self, points: int) -> list[float]:
        """Return the equity at up to `points` times that are evenly spaced from the first step to the last."""
        if not (last := self.balances()):
            return []
        first = self.first_bar()
        times = (first + (last.bar - first) * point / (points - 1) for point in range(points))
        return list({step.bar: step.equity for step in filter(None, map(self.balances, times))}.values())

    def entries(self, first: float = -math.inf, last: float = math.inf) -> Iterator[Entry]:
        """Yield the journal's entries that moved shares or cash, oldest first."""
        return self._ledger.connection.execute(_ENTRIES, (self.account.id, first, last))

    def last_position_change(self) -> int | None:
        """Return the label of the last bar at which any position changed, or None if none ever did."""
        query = "SELECT bar FROM entry WHERE account_id = ? AND quantity != 0 ORDER BY bar DESC LIMIT 1"
        return next((bar for (bar,) in self._ledger.execute(query, self.account.id)), None)

    def forbidden(self) -> list[Forbidden]:
        """Return which of "shorts" and "leverage" the market refused, going by the journal's latest entries."""

        def unit_weights(label: int, symbols: Collection[str]) -> dict[str, float]:
            step = self.balances(label)
            if step is None or step.equity <= 0:
                return {}
            return {symbol: quote.mark / step.equity for symbol, quote in self.quotes(label, symbols).items()}

        outcomes = [TradeOutcome(*row) for row in self._ledger.execute(_RECENT_OUTCOMES, self.account.id)]
        return find_forbidden(self.market, outcomes, unit_weights)

    def quotes(self, label: int, symbols: Collection[str]) -> dict[str, Quote]:
        return read_quotes(self._ledger.connection, self.account.id, label, symbols)

    def security(self, symbol: str) -> Security:
        """Return the facts about a symbol as the account last read them."""
        return Security(*self._securities.get(symbol, [symbol]))

    def name_of(self, symbol: str) -> str:
        return self.security(symbol).name or ""

    def ex_date(self, symbol: str, paid: int) -> int:
        """Return the label of the bar that earned the dividend which was paid at the bar `paid`."""
        step = self.balances(paid)
        while step and step.bar >= paid - MAX_PAYMENT_DELAY:
            opening = self.first_bar(self.whole_session(step.bar).first)
            if any(quote.dividend for quote in self.quotes(opening, [symbol]).values()):
                return opening
            step = self.balances(opening - 1)
        return paid

    def idle_days(self, label: int, symbols: Collection[str]) -> dict[str, int]:
        """Return, for those of the symbols that did not trade at a bar, the days since their last trade."""
        today, days = self.session_of(label), {}
        idle = {symbol: quote.mark for symbol, quote in self.quotes(label, symbols).items() if not quote.has_traded}
        while idle and (step := self.previous_close(label)):
            quotes = self.quotes(step.bar, idle)
            if self.interval < DAY:  # only each session's last bar is read, so a new mark shows an earlier trade
                idle = {
                    symbol: mark for symbol, mark in idle.items() if symbol in quotes and quotes[symbol].mark == mark
                }
            label = step.bar
            age = (today - self.session_of(label)).days
            days |= dict.fromkeys(idle, age)
            idle = {
                symbol: quotes[symbol].mark for symbol in idle if symbol in quotes and not quotes[symbol].has_traded
            }
            if age > self.venue.write_down_days[1]:
                break
        return days

    @cached_property
    def _securities(self) -> dict[str, list]:
        query = "SELECT layout FROM seating WHERE account_id = ? ORDER BY bar DESC LIMIT 1"
        layouts = self._ledger.execute(query, self.account.id)
        return {fields[0]: fields for (layout,) in layouts for fields in json.loads(layout)["securities"]}
