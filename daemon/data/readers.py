"""The readers that bring spans of bars and the user's fields to the daemon, from local feeds or from a store."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from paperdesk.errors import InputError, describe_exception, join_names
from paperdesk.feed import Feed, Want
from paperdesk.fetching.adapter import FeedAdapter
from paperdesk.fetching.remote import Unavailable
from paperdesk.fetching.resample import at_interval, interval_in
from paperdesk.fetching.symbol_update import SILENT_BARS
from paperdesk.fetching.updater import StoreUpdater
from paperdesk.files.changes import FileState, state_of
from paperdesk.files.dataset import Dataset, read_dataset
from paperdesk.files.dataset_layout import find_files, read_members
from paperdesk.files.fetched_layout import read_index
from paperdesk.files.fields import FieldsTable, fields_within, read_fields_table
from paperdesk.files.prices import BARS
from paperdesk.market.bars import clock_of, seconds_of
from paperdesk.market.calendar import LAST_DAY, Calendar, in_calendar
from paperdesk.market.times import DAY

from ...feeds.files import PartialWriteDetector
from .bar_reader import BarReader, FeedUnavailable, Span
from .continuation import bars_up_to, join_bars, labels_of
from .panel_cache import Pending

_MANY_SYMBOLS = 16  # with fewer, a store's files are quick to read
_GRACE = 30  # seconds that a writer gets to finish a bar, if it starts after the patience has run out


class LocalReader(BarReader):
    """Reads bars from the first local feed that works."""

    def __init__(self, adapters: Sequence[FeedAdapter], want: Want) -> None:
        self._adapters, self._want = adapters, want
        self.name = f"feeds.{adapters[0].name}"
        self.patience = adapters[0].patience(want)
        self._answering = adapters[0]  # the one that answered last
        self._intervals: dict[FeedAdapter, int] = {}  # of each feed's own bars
        self._trouble: str | None = None

    def fetch(self, start: int, end: int, now: float) -> Span:
        self._trouble = None
        failures = []
        is_transient = False
        for adapter in self._adapters:
            try:
                span = self._read(adapter, start, end, now)
            except Unavailable as error:
                failures.append(f"feeds.{adapter.name}: {error}")
                is_transient = True
            except Exception as error:
                failures.append(f"feeds.{adapter.name}: {describe_exception(error)}")
            else:
                self._answering = adapter
                return span
        if is_transient:
            self._trouble = " ".join(failures)
            raise FeedUnavailable(self._trouble)
        raise InputError(" ".join(failures))

    def version(self, now: float) -> object | None:
        try:
            versions = [
                adapter.feed.version() for adapter in self._adapters[: self._adapters.index(self._answering) + 1]
            ]
        except Exception:  # `fetch` reports it
            return None
        return None if any(version is None for version in versions) else versions

    def trouble(self) -> str | None:
        return self._trouble

    def _read(self, adapter: FeedAdapter, start: int, end: int, now: float) -> Span:
        want = self._want
        asked = replace(want, series=want.all_series, benchmark_series=None)
        last = end + want.interval - 1  # finer bars, and daily ones with a time of day, lie after their label
        dataset = adapter.feed.fetch(asked, start, self._asked_end(adapter.feed, last, now))
        # A short span may not show the interval, so the finest that any span has shown stands.
        own = min(interval_in(dataset, start) or math.inf, self._intervals.get(adapter, math.inf))
        if own < math.inf and own <= want.interval:
            self._intervals[adapter] = int(own)
        own = want.interval if own == math.inf else int(own)
        if own == DAY:
            dataset = _with_dates_as_labels(dataset, want)
        labels = dataset.extent.times if dataset.extent else labels_of(dataset)
        later = labels[labels.searchsorted(last, "right") :]
        next_label = (
            max(later.item(0) - want.interval + 1, end + 1) if len(later) else math.inf if dataset.extent else end + 1
        )
        dataset = bars_up_to(at_interval(bars_up_to(dataset, last), want.market, want.interval, own), end)
        return Span(_with_named_symbols(dataset, want), next_label, want.interval // own)

    def _asked_end(self, feed: Feed, end: int, now: float) -> int:
        return end


class LiveLocalReader(LocalReader):
    """Reads local feeds for a live desk, and holds a bar back while some symbol's row of it may still be written."""

    def __init__(self, adapters: Sequence[FeedAdapter], want: Want, calendar: Calendar) -> None:
        super().__init__(adapters, want)
        self._completeness = _CompletenessTracker(calendar, want.interval, self.patience)

    def fetch(self, start: int, end: int, now: float) -> Span:
        span = super().fetch(start, end, now)
        if span.next_label <= now:  # the newest bars are in a later span
            return span
        self._completeness.observe(span.dataset, start, now, self._answering.feed.is_unfinished())
        last_label = self._completeness.last_label(now)
        return span if last_label is None else span._replace(dataset=bars_up_to(span.dataset, last_label))

    def version(self, now: float) -> object | None:
        version = super().version(now)
        return None if version is None else (version, self._completeness.last_label(now))

    def _asked_end(self, feed: Feed, end: int, now: float) -> int:
        # Bars of the future are worth having only if the feed can tell that they have not changed when they close.
        return end if feed.version() is not None else min(end, int(now))


class LiveStoreReader(BarReader):
    """Reads the bars that an updater has fetched into its store. In a rehearsal it fetches at once, up to `until`."""

    def __init__(self, updater: StoreUpdater, until: float | None) -> None:
        self.updater, self._until = updater, until
        self.name = updater.store.folder.name
        self.patience = updater.adapters.bars[0].patience(updater.want)
        self._rehearsed_from = math.inf

    def require(self, start: int) -> None:
        """Have the updater fetch back to `start`. Raise Pending until the store has it, or InputError if it fails."""
        updater = self.updater
        updater.start = min(updater.start, start)
        if self._until is not None and start < self._rehearsed_from:
            updater.end = self._until
            updater.update(time.time)
            if updater.trouble:
                raise InputError(str(updater.trouble))
            self._rehearsed_from = start
        if not updater.covers(start) or updater.complete_until == -math.inf:
            trouble = self.trouble()
            raise InputError(trouble) if trouble else Pending("its history is being fetched")

    def fetch(self, start: int, end: int, now: float) -> Span:
        updater, store, want = self.updater, self.updater.store, self.updater.want
        with store.lock:
            self.require(start)
            last = store.calendar.label_before(int(updater.complete_until), 1, want.interval)
            dataset = self._read(min(start, last), min(end, last))
            store.mark_used(updater.symbols, last, want.news)
        # Once all symbols have gone, only the calendar has the later times, at which holders are paid.
        if len(times := labels_of(dataset)):
            first = max(min(start, last), times.item(0))
            labels = store.calendar.labels(first // DAY, min(end, last) // DAY, want.interval)
            dataset = replace(dataset, times=np.union1d(times, labels[labels >= first]).astype("M8[s]"))
        return Span(bars_up_to(dataset, min(end, last)), end + 1 if end < last else math.inf)

    def version(self, now: float) -> object | None:
        return self.updater.complete_until

    def trouble(self) -> str | None:
        return str(self.updater.trouble) if self.updater.trouble else None

    def absences(self) -> Mapping[str, str] | None:
        return self.updater.absent

    def _read(self, start: int, end: int) -> Dataset:
        """Return a span of the store's data, with the bars of most symbols from memory if the span is recent."""
        store, want = self.updater.store, self.updater.want
        symbols = [symbol for symbol in self.updater.symbols if store.last_label(symbol)]
        recent, others = store.recent.read(symbols, start, end)
        if len(symbols) - len(others) < _MANY_SYMBOLS:
            return _read_store(store.folder, want, start, end)
        # The side tables come with any symbol's bars.
        dataset = read_dataset(store.folder, want.market, others or symbols[:1], None, start, want.news, until=end)
        bars = join_bars(dataset.bars, recent) if others else recent
        order = symbols if want.symbols and not want.universe else sorted(symbols)
        bars = bars.assign(symbol=bars["symbol"].cat.set_categories(order))
        members = None
        if want.universe:
            path = find_files(store.folder, news=False)[1].get("members")
            members = read_members(store.folder, path, want.universe, want.market)
        return _with_named_symbols(replace(dataset, bars=bars, times=None, members=members), want)


class StoreReader(BarReader):
    """Reads a store of fetched bars without updating it, for a process other than the daemon."""

    patience = 0.0

    def __init__(self, folder: Path, want: Want) -> None:
        self._folder, self._want = folder, want
        self.name = folder.name

    def fetch(self, start: int, end: int, now: float) -> Span:
        return Span(_read_store(self._folder, self._want, start, end), end + 1)


def _with_dates_as_labels(dataset: Dataset, want: Want) -> Dataset:
    """Return daily bars with the dates of their sessions as their times, if they are stamped with a time of day."""
    times = seconds_of(dataset.bars["time"])
    if not (times % DAY).any() or not in_calendar(times).all():
        return dataset
    days = clock_of(times, want.market, 1)["day"].astype("M8[D]").astype("M8[s]")
    return replace(dataset, bars=dataset.bars.assign(time=days), times=None)


def _with_named_symbols(dataset: Dataset, want: Want) -> Dataset:
    column = dataset.bars["symbol"].astype("category")
    present = set(column.cat.categories)
    if present >= set(want.symbols):
        return dataset
    symbols = sorted({*present, *want.symbols}) if want.universe else dict.fromkeys([*want.symbols, *sorted(present)])
    return replace(dataset, bars=dataset.bars.assign(symbol=column.cat.set_categories(list(symbols))))


def _read_store(folder: Path, want: Want, start: int, end: int) -> Dataset:
    """Return a span of a store's data. A named symbol without bars appears as one that has yet to trade."""
    spans = (read_index(folder) or {}).get("bars", {})
    priced = [symbol for symbol in want.symbols if spans.get(symbol, {}).get("last")]
    # With no symbol at all, the named ones are asked for, so that the refusal names them.
    named = priced if priced or want.universe else want.symbols
    dataset = read_dataset(folder, want.market, named, want.universe, start, want.news, until=end)
    return _with_named_symbols(dataset, want)


class _CompletenessTracker:
    """Finds a local feed's newest complete bar: one that every symbol has, or for which the wait is over."""

    def __init__(self, calendar: Calendar, interval: int, patience: float) -> None:
        self._calendar, self._interval, self._patience = calendar, interval, patience
        self._labels = self._closes = self._last_labels = self._delisted_at = np.empty(0, np.int64)
        self._seen_at = np.empty(0)  # when each label first appeared
        self._first_label = math.inf  # of the last span; no earlier bar is news
        self._last_by_symbol: dict[str, int] = {}  # also of those whose file has gone, since it may be being replaced

    def observe(self, dataset: Dataset, start: int, now: float, is_unfinished: bool) -> None:
        """Record which bars each symbol has so far from `start` on. With `is_unfinished`, the newest is missing."""
        bars = dataset.bars[["symbol"]].assign(label=seconds_of(dataset.bars["time"]))
        bars = bars.loc[in_calendar(bars["label"].to_numpy())]
        labels = np.sort(bars["label"].unique())
        labels = labels[labels >= start]
        seen_at = np.where(labels >= self._first_label, now, -math.inf)
        self._first_label = labels.item(0) if len(labels) else start
        _, new_places, old_places = np.intersect1d(labels, self._labels, return_indices=True)
        seen_at[new_places] = self._seen_at[old_places]
        self._labels, self._seen_at = labels, seen_at
        self._closes = self._calendar.closes(labels, self._interval)

        last_by_symbol = self._last_by_symbol
        for symbol, label in bars.groupby("symbol", observed=True)["label"].max().items():
            last_by_symbol[str(symbol)] = label
        self._last_labels = np.array(list(last_by_symbol.values()), np.int64)
        if is_unfinished and len(labels) > 1:
            self._last_labels = np.minimum(self._last_labels, labels[-2])
        self._delisted_at = np.full(len(last_by_symbol), LAST_DAY * DAY)
        if dataset.securities is not None and "delisted" in dataset.securities:
            securities = dataset.securities.drop_duplicates("symbol", keep="last").set_index("symbol")
            delisted = securities.reindex(list(last_by_symbol))["delisted"]
            self._delisted_at = np.where(delisted.isna(), self._delisted_at, seconds_of(delisted))

    def last_label(self, now: float) -> int | None:
        """Return the time just before the first closed bar that still waits for a symbol, or None if none waits."""
        given_up = (self._closes + self._patience <= now) & (self._seen_at + min(self._patience, _GRACE) <= now)
        for row in np.flatnonzero(~given_up & (self._closes <= now)).tolist():
            label = self._labels.item(row)
            recent = self._calendar.label_before(label, SILENT_BARS, self._interval)
            if row >= SILENT_BARS:
                recent = self._labels[row - SILENT_BARS]
            if ((self._last_labels < label) & (self._last_labels >= recent) & (self._delisted_at > label)).any():
                return label - 1
        # Bars of the future are checked once they have closed, since the feed is asked again then.
        return None


class FieldReader(BarReader):
    """Wraps a bar reader, and adds the user's fields from the account's table or from the local feed behind a store.

    A store keeps only the standard columns of bars. The ledger records each value that the account saw.
    """

    def __init__(self, reader: BarReader, want: Want, table_path: Path | None, local_feed: Feed | None) -> None:
        self._reader, self._want = reader, want
        self._table_path, self._local_feed = table_path, local_feed
        self._table: tuple[FileState, FieldsTable] | None = None
        self._line_guard = PartialWriteDetector()
        self.name, self.patience = reader.name, reader.patience

    def fetch(self, start: int, end: int, now: float) -> Span:
        span = self._reader.fetch(start, end, now)
        dataset = span.dataset
        try:
            if self._local_feed:
                dataset = self._with_feed_fields(dataset, self._local_feed, start)
            if self._table_path:
                dataset = self._with_table_fields(dataset, self._table_path, start, end)
        except Unavailable as error:
            raise Pending(str(error)) from None
        return span._replace(dataset=dataset)

    def require(self, start: int) -> None:
        self._reader.require(start)

    def version(self, now: float) -> object | None:
        return self._reader.version(now)

    def trouble(self) -> str | None:
        return self._reader.trouble()

    def absences(self) -> Mapping[str, str] | None:
        return self._reader.absences()

    def _with_table_fields(self, dataset: Dataset, path: Path, start: int, end: int) -> Dataset:
        self._line_guard.check([path])
        state = state_of(path)
        if self._table is None or self._table[0] != state:
            self._table = state, read_fields_table(path, self._want.market, self._want.all_fields)
        table = self._table[1]
        rows = fields_within(table.rows, start, end)
        tables = [rows] if dataset.fields is None else [dataset.fields, rows]
        headings = (*dataset.extra_headings, *table.headings)
        return replace(dataset, fields=pd.concat(tables, ignore_index=True), extra_headings=headings)

    def _with_feed_fields(self, dataset: Dataset, feed: Feed, start: int) -> Dataset:
        want = replace(self._want, series=(), news=False)
        keys = ["symbol", "time"]
        end = int(dataset.bars["time"].max().timestamp()) + want.interval if len(dataset.bars) else start
        offered = at_interval(feed.fetch(want, start, end), want.market, want.interval)
        extras = offered.bars.drop(columns=[name for name in BARS.kinds if name not in keys], errors="ignore")
        extras = extras.drop_duplicates(keys, keep="last").set_index(keys)
        values = extras.reindex(pd.MultiIndex.from_frame(dataset.bars.filter(keys))).set_axis(dataset.bars.index)
        bars = pd.concat([dataset.bars, values], axis=1)
        return replace(dataset, bars=bars, fields=offered.fields, extra_headings=offered.extra_headings)


def require_fields(table_path: Path | None, want: Want) -> None:
    """Raise InputError unless the account's `fields` table exists and has every field that the agent reads."""
    if table_path is None:
        raise InputError(
            f"The agent reads the fields {join_names(want.fields)}, which its feed lacks. "
            'Name a table that has them, as in fields = "fundamentals.csv".'
        )
    table = read_fields_table(table_path, want.market, want.fields)
    if lacking := [name for name in want.fields if name not in table.rows]:
        available = join_names(table.headings, 12)
        raise InputError(f"{table_path} has no column for {join_names(lacking)}. It has {available}.")
