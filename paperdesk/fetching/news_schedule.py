"""The polling of a remote feed's news within its daily budget of requests."""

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
    """Spreads one want's share of a feed's daily news budget over the day, and rotates through the symbols."""

    def __init__(self, adapter: FeedAdapter, want: Want) -> None:
        assert adapter.remote
        self._adapter = adapter
        self._want = want
        self._budget: int = adapter.remote.params.news_budget
        self._is_by_symbol = adapter.remote.has_news_by_symbol
        self._credit = 0.0  # the requests that the budget has allowed and that are not yet spent
        self._polled_at: dict[str, float] = {}
        adapter.news_readers += 1

    def poll(self, symbols: Sequence[str], now: float, is_only_poll: bool = False) -> list[pd.DataFrame]:
        """Return news tables for the symbols whose turn it is, and raise if every request fails.

        With `is_only_poll`, as in a one-off download, the whole day's budget may be spent at once.
        """
        share = self._budget if is_only_poll else self._budget * POLL_EVERY / DAY / self._adapter.news_readers
        self._credit += share
        count = math.floor(self._credit)
        self._credit -= count
        waiting = sorted(symbols, key=lambda symbol: self._polled_at.get(symbol, -math.inf))
        requests = [[symbol] for symbol in waiting] if self._is_by_symbol else [waiting]

        tables, failures = [], []
        for batch in requests[:count]:
            self._polled_at.update(dict.fromkeys(batch, now))
            try:
                tables.append(self._adapter.news(self._want, batch))
            except (InputError, Unavailable) as error:
                failures.append(error)
                if isinstance(error, Throttled):
                    break
        if failures and not tables:
            raise failures[0]
        return tables
