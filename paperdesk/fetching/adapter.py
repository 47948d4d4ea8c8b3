"""One interface over remote and local feeds, with fallback from one feed to the next and a budget for news."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from platformdirs import user_cache_path

from ..errors import InputError, describe_exception, join_names, suggest
from ..feed import Feed, Want
from ..files.dataset import Dataset
from ..loading import find_plugin
from ..market.bars import seconds_of
from ..market.calendar import calendar_of
from ..market.times import DAY, HOUR, MINUTE, interval_name
from ..market.venues import VENUES
from ..settings import validated
from .local import LocalBars
from .remote import Blocked, RemoteFeed, Throttled, Unavailable
from .resample import coarser

T = TypeVar("T")

NEWS_POLL_EVERY = 5 * MINUTE


class HistoryDeferred(Unavailable):
    """A universe's history waits for a feed that has its past members, since a fallback's would be stored for good."""


def open_feed(plugin: str, options: Mapping[str, Any], folder: Path, place: str) -> Feed:
    """Create the feed that `plugin` names, without making a request. Errors begin with `place`."""
    try:
        feed_cls = find_plugin("feed", plugin, Feed, folder)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    params = validated(feed_cls.Params, options, place).relative_to(folder)
    return feed_cls(params, user_cache_path("paperdesk")) if issubclass(feed_cls, RemoteFeed) else feed_cls(params)


class FeedAdapter:
    """Wraps a remote or local feed, so that it gives finished bars for one symbol at a time, at any interval.

    Calls from different threads are serialised, except that a remote feed's news may run beside the rest.
    """

    def __init__(self, name: str, feed: Feed, settle: float | None = None, patience: float | None = None) -> None:
        self.name = name
        self.feed = feed
        self._settle, self._patience = settle, patience
        self.remote = feed if isinstance(feed, RemoteFeed) else None
        self.news_readers = 0  # how many wants share the feed's news budget
        self.failures: dict[str, Exception] = {}  # by symbol, since a remote feed last gave any bars
        self._lock, self._news_lock = threading.Lock(), threading.Lock()
        self._local = LocalBars(feed)

    def settle(self, want: Want) -> float:
        """Return the seconds from a bar's close until it counts as final, by default longer for a stock's day."""
        default = 15 * MINUTE if _is_stock_day(want) else 5
        return default if self._settle is None else self._settle

    def patience(self, want: Want) -> float:
        """Return the seconds from a bar's close for which it is awaited, before the symbol counts as not traded."""
        default = HOUR if _is_stock_day(want) else 30
        return max(default if self._patience is None else self._patience, self.settle(want))

    def native_interval(self, want: Want) -> int:
        """Return the longest of a remote feed's intervals that divides the wanted one, or for a local feed that one."""
        if self.remote is None:
            return want.interval
        if want.market not in self.remote.markets:
            has = f"only {join_names(self.remote.markets)} bars" if self.remote.markets else "no bars"
            raise InputError(f"The feed {self.name} has {has}, so none of the {want.market} market. Use another.")
        if not (divisors := [interval for interval in self.remote.intervals if want.interval % interval == 0]):
            raise InputError(
                f"The feed {self.name} has no {interval_name(want.interval)} bars, nor any to build them from. "
                f"Use {join_names(map(interval_name, sorted(self.remote.intervals)), 20)}, or a multiple of one."
            )
        return max(divisors)

    def earliest_time(self, want: Want, now: float) -> float:
        """Return the earliest time for which the feed still has bars, or -infinity if it keeps them all."""
        reach = self.remote and self.remote.intervals[self.native_interval(want)]
        return now - reach if reach else -np.inf

    @property
    def has_dated_members(self) -> bool:
        return self.remote is not None and type(self.remote).dated_members is not RemoteFeed.dated_members

    def has_series(self, name: str) -> bool:
        return self.remote is None or name in self.remote.series_names

    def series_names(self, want: Want) -> Sequence[str]:
        """Return the names of the series that the feed is known to have, without making a request to a service."""
        if self.remote:
            return list(self.remote.series_names)
        with self._lock, suppress(Exception):  # a fault shows when the feed is asked for what is needed
            table = self.feed.fetch(Want(want.market, want.interval), 0, 0).series
            return [] if table is None else list(table["series"].unique())
        return []

    def bars(self, want: Want, symbol: str, start: int, end: int, now: float) -> Dataset:
        """Return a dataset of a symbol's bars from `start` to `end`, less those not yet final at the time `now`."""
        calendar, native = calendar_of(want.market), self.native_interval(want)
        with self._lock:
            if self.remote:
                try:
                    dataset = self.remote.bars(want.market, symbol, native, start, end + want.interval - native)
                except (Unavailable, Blocked) as error:
                    self.failures.setdefault(symbol, error)
                    raise
                self.failures = {}
            else:
                dataset = self._local.of_symbol(want, symbol, start, end)
            is_unfinished = self.feed.is_unfinished()
        bars = dataset.bars
        cutoff = now - (self.patience(want) if is_unfinished else self.settle(want))
        if native != want.interval and len(bars):
            # A coarse bar is complete once its last part has come, or the patience with that part has run out.
            newest = calendar.closes(seconds_of(bars["time"]), native).max()
            cutoff = min(cutoff, max(newest, now - self.patience(want)))
            bars = coarser(bars, want.market, native, want.interval)
        return replace(dataset, bars=bars.loc[calendar.closes(seconds_of(bars["time"]), want.interval) <= cutoff])

    def series(self, want: Want, name: str, start: int, end: int) -> pd.DataFrame:
        with self._lock:
            if self.remote:
                return self.remote.series(name, start, end)
            series_only = Want(want.market, want.interval, series=want.all_series)
            dataset = self.feed.fetch(series_only, end, end)
            # A feed that tells its extent gives whole series with any span, and so is spared reading the bars.
            table = (dataset if dataset.extent else self.feed.fetch(series_only, start, end)).series
        if table is None or name not in set(table["series"]):
            raise InputError(f"It has no series {name!r}. {suggest(name, [] if table is None else table['series'])}")
        return table.loc[(table["series"] == name) & (seconds_of(table["known_at"]) <= end)]

    def news(self, want: Want, symbols: Sequence[str]) -> pd.DataFrame:
        assert self.remote
        with self._news_lock:
            return self.remote.news(want.market, symbols)

    def past_news(self, want: Want, start: int, end: int) -> pd.DataFrame | None:
        """Return a table of a local feed's news that became known in the span, or None if it has no news at all."""
        tables = []
        with self._lock:
            for dataset, first, last in self._local.in_slices(replace(want, series=(), news=True), start, end):
                if (items := dataset.news) is not None:
                    items = items.assign(received_at=items.filter(["time", "received_at"]).max(axis=1))
                    known = seconds_of(items["received_at"])
                    tables.append(items.loc[(known >= first) & (known <= last)])
        return pd.concat(tables, ignore_index=True) if tables else None

    def members(self, want: Want, now: int) -> pd.DataFrame | list[str]:
        """Return a table of the universe's members with their dates if known, or else a list of today's symbols."""
        with self._lock:
            if self.remote:
                dated = self.remote.dated_members(want.universe or "")
                return self.remote.members(want.universe or "") if dated is None else dated
            dataset, symbols = self._local.newest(want, now)
        if dataset.members is None:
            return symbols
        return dataset.members.loc[dataset.members["symbol"].isin(symbols)].assign(index=want.universe)


@dataclass(frozen=True)
class FeedChains:
    """An account's feeds for bars, for series and for news, each in order of fallback."""

    bars: tuple[FeedAdapter, ...]
    series: tuple[FeedAdapter, ...]
    news: tuple[FeedAdapter, ...] = ()

    @property
    def live_news(self) -> list[FeedAdapter]:
        """The remote news feeds, which have only their newest items and so must be polled all the time."""
        return [adapter for adapter in self.news if adapter.remote]

    def news_archives(self, want: Want) -> list[FeedAdapter]:
        """Return the local ones of the news feeds. If news is wanted and none is named, the first bar feed counts."""
        default = self.bars[:1] if want.news else ()
        return [adapter for adapter in self.news or default if not adapter.remote]

    def check(self, want: Want) -> None:
        """Raise InputError, without making a request, if these feeds can never supply what is wanted."""
        for adapter in self.bars:
            adapter.native_interval(want)
        if not (want.symbols or want.universe) and any(adapter.remote for adapter in self.bars):
            raise InputError(f"The feed {self.bars[0].name} cannot list its symbols. Name them, or a universe.")
        for name in want.series:
            if not any(adapter.has_series(name) for adapter in self.series):
                offered = [known for adapter in self.series if adapter.remote for known in adapter.remote.series_names]
                raise InputError(
                    f"The series {name} is needed, and {join_names(adapter.name for adapter in self.series)} has "
                    f"{join_names(offered) or 'none'}. Name another feed for `series`."
                )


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
        """Fetch news for the symbols that have waited longest, as the budget allows. Return a table for each reply.

        Raise if every request fails. With `is_only_poll`, as in a one-off download, a whole day's budget may be spent.
        """
        share = self._budget if is_only_poll else self._budget * NEWS_POLL_EVERY / DAY / self._adapter.news_readers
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


def try_in_order(
    adapters: Sequence[FeedAdapter], request: Callable[[FeedAdapter], T], is_universe_history: bool = False
) -> Iterator[T]:
    """Yield `request(adapter)` for each feed in turn, skipping the feeds that fail.

    If all fail, raise one error with all their messages: an InputError if each one was, or else Unavailable. With
    `is_universe_history`, an outage of a feed that knows past members raises HistoryDeferred instead of falling back.
    """
    failures: dict[str, Exception] = {}
    for adapter in adapters:
        try:
            result = request(adapter)
        except Exception as error:  # a bug in a plugin must not end the update
            cause = error if isinstance(error, Unavailable) else describe_exception(error)
            failures[f"feeds.{adapter.name}: {cause}"] = error
            may_wait = is_universe_history and adapter.has_dated_members and adapter is not adapters[-1]
            if may_wait and isinstance(error, Unavailable):
                raise HistoryDeferred(
                    f"{' '.join(failures)} The universe's history waits for this feed, which knows its past members."
                ) from None
        else:
            yield result
    if len(failures) == len(adapters):
        if all(isinstance(error, InputError) for error in failures.values()):
            blocked = any(isinstance(error, Blocked) for error in failures.values())
            raise (Blocked if blocked else InputError)(" ".join(failures))
        throttled = any(isinstance(error, Throttled) for error in failures.values())
        raise (Throttled if throttled else Unavailable)(" ".join(failures))


def _is_stock_day(want: Want) -> bool:
    return want.interval == DAY and not VENUES[want.market].always_open
