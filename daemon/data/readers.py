"""The readers that bring bars and the user's fields to a PanelCache, from local feeds or from a store."""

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
from paperdesk.fetching.resample import at_interval
from paperdesk.fetching.symbol_update import SILENT_BARS
from paperdesk.fetching.updater import StoreUpdater
from paperdesk.files.dataset import Dataset, read_dataset
from paperdesk.files.fetched_layout import read_index
from paperdesk.files.fields import read_fields_table
from paperdesk.files.prices import BARS
from paperdesk.market.bars import seconds_of
from paperdesk.market.calendar import LAST_DAY, Calendar, in_calendar
from paperdesk.market.times import DAY

from ...feeds.files import PartialWriteDetector
from .panel_cache import BarReader, Pending

_BARS_AHEAD = 20_000  # intervals, so that a rehearsal holds all of its daily bars, but only weeks of minutes
_GRACE = 30  # seconds that a writer gets to finish a bar, if it starts after the patience has run out


class LocalReader(BarReader):
    """Reads bars from the first local feed that works. A rehearsal reads ahead, up to `until`, to find its next bar."""

    def __init__(self, adapters: Sequence[FeedAdapter], want: Want, until: float | None = None) -> None:
        self._adapters, self._want, self._until = adapters, want, until
        self.name = f"feeds.{adapters[0].name}"
        self.patience = adapters[0].patience(want)
        self._version: object | None = None
        self._feed = adapters[0].feed  # the one that answered last
        self._trouble: str | None = None

    def fetch(self, start: int, now: float, if_changed: bool) -> Dataset | None:
        self._trouble = None
        failures = []
        is_transient = False
        for adapter in self._adapters:
            try:
                version = adapter.feed.version()
                if if_changed and version is not None and (adapter.name, version) == self._version:
                    return None
                dataset = self._read(adapter.feed, start, int(now), to_the_end=version is not None)
            except Unavailable as error:
                failures.append(f"feeds.{adapter.name}: {error}")
                is_transient = True
            except Exception as error:
                failures.append(f"feeds.{adapter.name}: {describe_exception(error)}")
            else:
                self._version = (adapter.name, version)
                self._feed = adapter.feed
                return dataset
        if if_changed and is_transient and self._until is None:  # the user hears of it only if a bar becomes overdue
            self._trouble = " ".join(failures)
            return None
        raise InputError(" ".join(failures))

    def trouble(self) -> str | None:
        return self._trouble

    def _read(self, feed: Feed, start: int, now: int, to_the_end: bool) -> Dataset:
        want = self._want
        last = int(self._until or now)
        end = last if to_the_end else min(now + _BARS_AHEAD * want.interval, last)
        dataset = feed.fetch(want, start, end)
        if end < last and not (seconds_of(dataset.bars["time"]) > now + want.interval).any():  # a gap is not the end
            dataset = feed.fetch(want, start, last)
        return _with_named_symbols(at_interval(dataset, want.market, want.interval), want)


class LiveLocalReader(LocalReader):
    """Reads local feeds for a live desk, and holds a bar back while some symbol's row of it may still be written."""

    def __init__(self, adapters: Sequence[FeedAdapter], want: Want, calendar: Calendar) -> None:
        super().__init__(adapters, want)
        self._completeness = _CompletenessTracker(calendar, want.interval, self.patience)
        self._last_label: int | None = None

    def fetch(self, start: int, now: float, if_changed: bool) -> Dataset | None:
        dataset = super().fetch(start, now, if_changed and self._completeness.last_label(now) == self._last_label)
        if dataset is None:
            return None
        self._completeness.observe(dataset, now, self._feed.is_unfinished())
        self._last_label = self._completeness.last_label(now)
        return dataset if self._last_label is None else _bars_up_to(dataset, self._last_label)


class LiveStoreReader(BarReader):
    """Reads the bars that an updater has fetched into its store. In a rehearsal it fetches at once, up to `until`."""

    def __init__(self, updater: StoreUpdater, until: float | None) -> None:
        self.updater, self._until = updater, until
        self.name = updater.store.folder.name
        self.patience = updater.adapters.bars[0].patience(updater.want)
        self._read_until: float | None = None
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

    def fetch(self, start: int, now: float, if_changed: bool) -> Dataset | None:
        updater, store, want = self.updater, self.updater.store, self.updater.want
        with store.lock:
            if if_changed and updater.complete_until == self._read_until:
                return None
            self.require(start)
            until = updater.complete_until
            last = store.calendar.label_before(int(until), 1, want.interval)
            dataset = _read_store(store.folder, want, min(start, last))
            store.mark_used(updater.symbols, last, want.news)
            self._read_until = until
        # Once all symbols have gone, only the calendar has the later times, at which holders are paid.
        assert dataset.times is not None
        labels = store.calendar.labels(max(start, seconds_of(dataset.times)[-1]) // DAY, last // DAY, want.interval)
        times = np.union1d(dataset.times, labels.astype("M8[s]"))
        return _bars_up_to(replace(dataset, times=times), last)

    def trouble(self) -> str | None:
        return str(self.updater.trouble) if self.updater.trouble else None

    def absences(self) -> Mapping[str, str] | None:
        return self.updater.absent


class StoreReader(BarReader):
    """Reads a store of fetched bars without updating it, for a process other than the daemon."""

    patience = 0.0

    def __init__(self, folder: Path, want: Want) -> None:
        self._folder, self._want = folder, want
        self.name = folder.name

    def fetch(self, start: int, now: float, if_changed: bool) -> Dataset | None:
        return _read_store(self._folder, self._want, start)


def _bars_up_to(dataset: Dataset, label: int) -> Dataset:
    times = dataset.times if dataset.times is None else dataset.times[seconds_of(dataset.times) <= label]
    return replace(dataset, bars=dataset.bars.loc[seconds_of(dataset.bars["time"]) <= label], times=times)


def _with_named_symbols(dataset: Dataset, want: Want) -> Dataset:
    column = dataset.bars["symbol"].astype("category")
    present = set(column.cat.categories)
    if present >= set(want.symbols):
        return dataset
    symbols = sorted({*present, *want.symbols}) if want.universe else dict.fromkeys([*want.symbols, *sorted(present)])
    return replace(dataset, bars=dataset.bars.assign(symbol=column.cat.set_categories(list(symbols))))


def _read_store(folder: Path, want: Want, start: int) -> Dataset:
    """Return a store's data from `start` on. A named symbol without bars appears as one that has yet to trade."""
    spans = (read_index(folder) or {}).get("bars", {})
    priced = [symbol for symbol in want.symbols if spans.get(symbol, {}).get("last")]
    # With no symbol at all, the named ones are asked for, so that the refusal names them.
    named = priced if priced or want.universe else want.symbols
    dataset = read_dataset(folder, want.market, named, want.universe, start, want.news)
    return _with_named_symbols(dataset, want)


class _CompletenessTracker:
    """Finds a local feed's newest complete bar: one that every symbol has, or for which the wait is over."""

    def __init__(self, calendar: Calendar, interval: int, patience: float) -> None:
        self._calendar, self._interval, self._patience = calendar, interval, patience
        self._labels = self._closes = self._last_labels = self._delisted_at = np.empty(0, np.int64)
        self._seen_at = np.empty(0)  # when each label first appeared
        self._last_by_symbol: dict[str, int] = {}  # also of those whose file has gone, since it may be being replaced

    def observe(self, dataset: Dataset, now: float, is_unfinished: bool) -> None:
        """Record which bars each symbol has so far. With `is_unfinished`, the newest bar counts as missing."""
        bars = dataset.bars[["symbol"]].assign(label=seconds_of(dataset.bars["time"]))
        bars = bars.loc[in_calendar(bars["label"].to_numpy())]
        labels = np.unique(bars["label"].to_numpy())
        seen_at = np.full(len(labels), now if len(self._labels) else -math.inf)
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
        """Return the label of the last bar before a closed one that still waits for a symbol, or None if none waits."""
        given_up = (self._closes + self._patience <= now) & (self._seen_at + min(self._patience, _GRACE) <= now)
        for row in np.flatnonzero(~given_up & (self._closes <= now)).tolist():
            label, recent = self._labels[row], self._labels[max(row - SILENT_BARS, 0)]
            if ((self._last_labels < label) & (self._last_labels >= recent) & (self._delisted_at > label)).any():
                return int(self._labels[row - 1])
        # Bars of the future are checked once they have closed, since the feed is asked again then.
        return None


class FieldReader(BarReader):
    """Wraps a bar reader, and adds the user's fields from the account's table or from the local feed behind a store.

    A store keeps only the standard columns of bars. The ledger records each value that the account saw.
    """

    def __init__(self, reader: BarReader, want: Want, table_path: Path | None, local_feed: Feed | None) -> None:
        self._reader, self._want = reader, want
        self._table_path, self._local_feed = table_path, local_feed
        self._delivered = False
        self._line_guard = PartialWriteDetector()
        self.name, self.patience = reader.name, reader.patience

    def fetch(self, start: int, now: float, if_changed: bool) -> Dataset | None:
        # A failure below must not leave the wrapped reader believing that its bars were delivered.
        dataset = self._reader.fetch(start, now, if_changed and self._delivered)
        if dataset is None:
            return None
        self._delivered = False
        try:
            if self._local_feed:
                dataset = self._with_feed_fields(dataset, self._local_feed, start)
            if self._table_path:
                dataset = self._with_table_fields(dataset, self._table_path)
        except Unavailable as error:
            raise Pending(str(error)) from None
        self._delivered = True
        return dataset

    def trouble(self) -> str | None:
        return self._reader.trouble()

    def absences(self) -> Mapping[str, str] | None:
        return self._reader.absences()

    def _with_table_fields(self, dataset: Dataset, path: Path) -> Dataset:
        self._line_guard.check([path])
        table = read_fields_table(path, self._want.market, self._want.fields)
        tables = [table.rows] if dataset.fields is None else [dataset.fields, table.rows]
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
