"""Asking a service for news within its daily budget of requests."""

import math
from collections.abc import Sequence

import pandas as pd

from ..errors import InputError
from ..feed import Want
from ..market.times import DAY, MINUTE
from .adapter import FeedAdapter
from .remote import Throttled, Unavailable

POLL_EVERY = 5 * MINUTE


class NewsSchedule:
    """Spreads one want's share of a service's budget over the day, and gives each symbol its turn."""

    def __init__(self, adapter: FeedAdapter, want: Want) -> None:
        assert adapter.remote
        self._supplier, self._want = adapter, want
        self._budget: int = adapter.remote.params.news_budget
        self._is_by_symbol = adapter.remote.has_news_by_symbol
        self._credit = 0.0  # requests
        self._asked_at: dict[str, float] = {}
        adapter.news_readers += 1

    def poll(self, symbols: Sequence[str], now: float, is_only_poll: bool = False) -> list[pd.DataFrame]:
        """Return the items of the symbols whose turn it is. Raise if every request fails."""
        share = self._budget if is_only_poll else self._budget * POLL_EVERY / DAY / self._supplier.news_readers
        self._credit += share
        count = math.floor(self._credit)
        self._credit -= count
        waiting = sorted(symbols, key=lambda symbol: self._asked_at.get(symbol, -math.inf))
        requests = [[symbol] for symbol in waiting] if self._is_by_symbol else [waiting]

        tables, failures = [], []
        for asked in requests[:count]:
            self._asked_at.update(dict.fromkeys(asked, now))
            try:
                tables.append(self._supplier.news(self._want, asked))
            except (InputError, Unavailable) as error:
                failures.append(error)
                if isinstance(error, Throttled):
                    break
        if failures and not tables:
            raise failures[0]
        return tables
