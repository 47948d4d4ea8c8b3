"""An account's round trips as a report: the win rate, payoff, holding time and profit by symbol. It needs no numpy."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter, itemgetter
from statistics import fmean, median
from typing import Any, Literal

from ..market.times import DAY, label_text
from ..market.venues import Market
from ..selection import EVERYTHING, Selection
from .round_trips import RoundTrip

TRADES_FILE = "trades.json"  # in a replay's folder
TRADE_COLUMNS = (
    *("symbol", "name", "side", "status", "opened", "closed", "holding_days", "quantity", "held"),
    *("entry_price", "exit_price", "fees", "dividends", "profit", "return", "ended_by"),
)
SYMBOL_COLUMNS = ("symbol", "name", "round_trips", "win_rate", "closed_profit", "open_profit", "profit")

_TIE = 1e-4  # of the currency's smallest unit
_label_text = lru_cache(4_096)(label_text)


@dataclass(frozen=True)
class Trades:
    """All the round trips of a replay or of a desk's account, with the open ones valued at the bar `last_bar`."""

    account: str  # for a replay, the agent
    market: Market
    interval: int
    currency: str
    decimals: int
    last_bar: int
    interest: float  # on a margin loan, which is all of the profit that belongs to no symbol
    trips: list[RoundTrip]
    names: dict[str, str]  # of the symbols that have one
    format: Literal[1] = 1  # of TRADES_FILE

    def figures(self, selection: Selection = EVERYTHING) -> dict[str, Any]:
        """Return the figures of the selected round trips, and their profit by symbol. An unknown figure is None."""
        return self._figures(*self._selected(selection), is_whole=not selection)

    def report(self, selection: Selection = EVERYTHING, limit: int | None = None) -> dict[str, Any]:
        """Return the `figures`, with a dict for each `open` round trip and for the last `limit` `closed` ones."""
        closed, still_open = self._selected(selection)
        listed = {"closed": closed[-(limit or 0) :], "open": still_open}
        return self._figures(closed, still_open, not selection) | {
            key: list(map(self._row, trips)) for key, trips in listed.items()
        }

    def rows(self) -> list[dict[str, Any]]:
        """Return a dict of TRADE_COLUMNS for each round trip: first the closed ones, in the order of their closing."""
        return [self._row(trip) for trips in self._selected(EVERYTHING) for trip in trips]

    @property
    def _break_even(self) -> float:
        """The size up to which a profit rounds to zero, and so is neither a win nor a loss."""
        return 0.5 / 10**self.decimals

    def _figures(self, closed: list[RoundTrip], still_open: list[RoundTrip], is_whole: bool) -> dict[str, Any]:
        even = self._break_even
        wins = [trip.profit for trip in closed if trip.profit > even]
        losses = [trip.profit for trip in closed if trip.profit < -even]
        days = list(map(self._days, closed))
        interest = self.interest if is_whole else 0.0
        return {
            "currency": self.currency,
            "round_trips": len(closed),
            "wins": len(wins),
            "losses": len(losses),
            "win_rate": len(wins) / len(closed) if closed else None,
            "average_win": fmean(wins) if wins else None,
            "average_loss": fmean(losses) if losses else None,
            "payoff": -fmean(wins) / fmean(losses) if wins and losses else None,
            "profit_factor": sum(wins) / -sum(losses) if losses else None,
            "mean_holding_days": fmean(days) if days else None,
            "median_holding_days": median(days) if days else None,
            "open_trades": len(still_open),
            "closed_profit": self._total(closed),
            "open_profit": self._total(still_open),
            "interest": self._money(interest),
            "profit": self._money(math.fsum(trip.profit for trip in closed + still_open) - interest),
            "by_symbol": self._by_symbol(closed, still_open),
        }

    def _selected(self, selection: Selection) -> tuple[list[RoundTrip], list[RoundTrip]]:
        """Return the round trips that closed in the span, and the open ones if the span has the last bar."""
        where = selection.in_market(self.market, self.interval)
        trips = [trip for trip in self.trips if trip.symbol in where.symbols] if where.symbols else self.trips
        first, last, _ = where
        closed = [trip for trip in trips if trip.closed is not None and first <= trip.closed <= last]
        still_open = [trip for trip in trips if trip.closed is None] if where.has_bar(self.last_bar) else []
        return sorted(closed, key=attrgetter("closed")), still_open

    def _by_symbol(self, closed: Sequence[RoundTrip], still_open: Sequence[RoundTrip]) -> list[dict[str, Any]]:
        groups: defaultdict[str, tuple[list[RoundTrip], list[RoundTrip]]] = defaultdict(lambda: ([], []))
        for trip in (*closed, *still_open):
            groups[trip.symbol][trip.closed is None].append(trip)
        even = self._break_even
        rows = []
        for symbol, (ended, running) in groups.items():
            win_rate = sum(trip.profit > even for trip in ended) / len(ended) if ended else None
            profits = self._total(ended), self._total(running), self._total(ended + running)
            values = symbol, self.names.get(symbol, ""), len(ended), win_rate, *profits
            rows.append(dict(zip(SYMBOL_COLUMNS, values, strict=True)))
        return sorted(rows, key=itemgetter("profit"), reverse=True)

    def _row(self, trip: RoundTrip) -> dict[str, Any]:
        return {
            "symbol": trip.symbol,
            "name": self.names.get(trip.symbol, ""),
            "side": "long" if trip.side > 0 else "short",
            "status": "open" if trip.closed is None else "closed",
            "opened": _label_text(trip.opened, self.interval),
            "closed": None if trip.closed is None else _label_text(trip.closed, self.interval),
            "holding_days": self._days(trip),
            "quantity": round(trip.entered, 8),
            "held": round(trip.held, 8),
            "entry_price": trip.entry_value / trip.entered if trip.entered else None,
            "exit_price": trip.exit_value / trip.exited if trip.exited else None,
            "fees": self._money(trip.fees),
            "dividends": self._money(trip.dividends),
            "profit": self._money(trip.profit),
            "return": trip.profit / trip.entry_value if trip.entry_value else None,
            "ended_by": trip.ended_by,
        }

    def _days(self, trip: RoundTrip) -> float:
        return ((self.last_bar if trip.closed is None else trip.closed) - trip.opened) / DAY

    def _total(self, trips: Iterable[RoundTrip]) -> float:
        return self._money(math.fsum(map(attrgetter("profit"), trips)))

    def _money(self, amount: float) -> float:
        # A tie goes up, as it does in the account's equity.
        return round(amount + _TIE / 10**self.decimals, self.decimals) + 0.0
