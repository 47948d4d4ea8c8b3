"""Any feed, remote or local, as something that answers one question at a time."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from platformdirs import user_cache_path

from ..errors import InputError, join_names, suggest
from ..feed import Feed, Want
from ..files.dataset import Dataset
from ..loading import find_plugin
from ..market.bars import seconds_of
from ..market.calendar import calendar_of
from ..market.times import DAY, HOUR, MINUTE, interval_name
from ..market.venues import VENUES
from ..settings import validated
from .gate import Blocked
from .remote import RemoteFeed, Unavailable
from .resample import at_interval, coarser


def open_feed(plugin: str, given: Mapping[str, Any], folder: Path, place: str) -> Feed:
    """The feed with its parameters. It has made no request yet."""
    try:
        kind = find_plugin("feed", plugin, Feed, folder)
    except InputError as error:
        raise InputError(f"{place}: {error}") from None
    params = validated(kind.Params, given, place).relative_to(folder)
    return kind(params, user_cache_path("paperdesk")) if issubclass(kind, RemoteFeed) else kind(params)


class FeedAdapter:
    """Threads take turns, so a feed is asked one thing at a time. Only a service's news runs beside the rest."""

    def __init__(self, name: str, feed: Feed, settle: float | None = None, patience: float | None = None) -> None:
        self.name, self.feed, self._settle, self._patience = name, feed, settle, patience
        self.remote = feed if isinstance(feed, RemoteFeed) else None
        self.news_readers = 0  # the wants that share its budget for news
        self.failures: dict[str, Exception] = {}  # of a service by symbol, since it last gave any bars
        self._turn, self._news_turn = threading.Lock(), threading.Lock()
        self._whole: tuple[Any, Dataset] | None = None

    def settle(self, want: Want) -> float:
        """How long after its close a bar is taken for final. An exchange's day is, only after its auction."""
        return self._settle if self._settle is not None else 15 * MINUTE if _is_stock_day(want) else 5

    def patience(self, want: Want) -> float:
        """How long after its close a bar may still be missing, before the symbol counts as not having traded."""
        return max(
            self._patience if self._patience is not None else HOUR if _is_stock_day(want) else 30, self.settle(want)
        )

    def native_interval(self, want: Want) -> int:
        """The wanted interval, or else the longest from which it can be built. Refuses what the feed lacks."""
        if self.remote is None:
            return want.interval
        if want.market not in self.remote.markets:
            has = f"only {join_names(self.remote.markets)} bars" if self.remote.markets else "no bars"
            raise InputError(f"The feed {self.name} has {has}, so none of the {want.market} market. Use another.")
        if not (fitting := [interval for interval in self.remote.intervals if want.interval % interval == 0]):
            raise InputError(
                f"The feed {self.name} has no {interval_name(want.interval)} bars, nor any to build them from. "
                f"Use {join_names(map(interval_name, sorted(self.remote.intervals)), 20)}, or a multiple of one."
            )
        return max(fitting)

    def oldest(self, want: Want, now: float) -> float:
        """From when on it has bars."""
        reach = self.remote and self.remote.intervals[self.native_interval(want)]
        return now - reach if reach else -np.inf

    @property
    def has_dated_members(self) -> bool:
        """Whether the feed is a service that knows an index's past members."""
        return self.remote is not None and type(self.remote).dated_members is not RemoteFeed.dated_members

    def has_series(self, name: str) -> bool:
        return self.remote is None or name in self.remote.series_names

    def bars(self, want: Want, symbol: str, start: int, end: int, now: float) -> Dataset:
        """Finished bars only, judged by `now`, which must be no later than the request."""
        calendar, native = calendar_of(want.market), self.native_interval(want)
        with self._turn:
            if self.remote:
                try:
                    answer = self.remote.bars(want.market, symbol, native, start, end + want.interval - native)
                except (Unavailable, Blocked) as error:
                    self.failures.setdefault(symbol, error)
                    raise
                self.failures = {}
            else:
                answer = _only(symbol, self._local(want, start, end), start, end)
            is_unfinished = self.feed.is_unfinished()
        bars, final = answer.bars, now - (self.patience(want) if is_unfinished else self.settle(want))
        if native != want.interval and len(bars):
            # A coarse bar is whole once its last part has come, or is past waiting for.
            newest = calendar.closes(seconds_of(bars["time"]), native).max()
            final = min(final, max(newest, now - self.patience(want)))
            bars = coarser(bars, want.market, native, want.interval)
        return replace(answer, bars=bars.loc[calendar.closes(seconds_of(bars["time"]), want.interval) <= final])

    def series(self, want: Want, name: str, start: int, end: int) -> pd.DataFrame:
        with self._turn:
            if self.remote:
                return self.remote.series(name, start, end)
            table = self._local(Want(want.market, want.interval, series=want.series), start, end, bars=False).series
        if table is None or name not in set(table["series"]):
            raise InputError(f"It has no series {name!r}. {suggest(name, [] if table is None else table['series'])}")
        return table.loc[(table["series"] == name) & (seconds_of(table["known_at"]) <= end)]

    def news(self, want: Want, symbols: Sequence[str]) -> pd.DataFrame:
        """A service's newest items."""
        assert self.remote
        with self._news_turn:
            return self.remote.news(want.market, symbols)

    def past_news(self, want: Want, start: int, end: int) -> pd.DataFrame | None:
        """A local feed's items, which count as received when they were published unless it knows better."""
        with self._turn:
            items = self.feed.fetch(replace(want, series=(), news=True), start, end).news
        if items is None:
            return None
        items = items.assign(received_at=items.filter(["time", "received_at"]).max(axis=1))
        known = seconds_of(items["received_at"])
        return items.loc[(known >= start) & (known <= end)]

    def members(self, want: Want, now: int) -> pd.DataFrame | list[str]:
        """The history of the index from a dataset, today's list from a service, or else all that a dataset has."""
        with self._turn:
            if self.remote:
                dated = self.remote.dated_members(want.universe or "")
                return self.remote.members(want.universe or "") if dated is None else dated
            dataset = self._local(want, now - DAY, now)
        symbols = list(dataset.bars["symbol"].unique())
        if dataset.members is None:
            return symbols
        return dataset.members.loc[dataset.members["symbol"].isin(symbols)].assign(index=want.universe)

    def _local(self, want: Want, start: int, end: int, bars: bool = True) -> Dataset:
        """A local feed gives all its symbols at once, so keep its answer for the next symbol."""
        version = self.feed.version()
        question = want, (start, end) if version is None else version
        if self._whole is None or self._whole[0] != question:
            dataset = self.feed.fetch(want, start, end)
            self._whole = question, at_interval(dataset, want.market, want.interval) if bars else dataset
        return self._whole[1]


@dataclass(frozen=True)
class FeedChains:
    """Each in order of fallback."""

    bars: tuple[FeedAdapter, ...]
    series: tuple[FeedAdapter, ...]
    news: tuple[FeedAdapter, ...] = ()

    @property
    def live_news(self) -> list[FeedAdapter]:
        """The news feeds that have only their newest items, and so must be asked all the time."""
        return [adapter for adapter in self.news if adapter.remote]

    def archives(self, want: Want) -> list[FeedAdapter]:
        """The news feeds that have a past. Unless others are named, a local feed for bars gives its news too."""
        return [adapter for adapter in self.news or self.bars[: want.news] if not adapter.remote]

    def check(self, want: Want) -> None:
        """Refuse, without a request, what can never be had."""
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


def _is_stock_day(want: Want) -> bool:
    return want.interval == DAY and not VENUES[want.market].always_open


def _only(symbol: str, dataset: Dataset, start: int, end: int) -> Dataset:
    def part(table: pd.DataFrame | None) -> pd.DataFrame | None:
        return None if table is None else table.loc[table["symbol"] == symbol]

    bars = dataset.bars.loc[dataset.bars["symbol"] == symbol]
    times = seconds_of(bars["time"])
    return Dataset(
        bars.loc[(times >= start) & (times <= end)], actions=part(dataset.actions), securities=part(dataset.securities)
    )
