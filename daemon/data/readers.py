"""The readers that bring bars to a PanelCache, from local feeds or from a store of fetched data."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from paperdesk.errors import InputError, describe_exception
from paperdesk.feed import Feed, Want
from paperdesk.fetching.adapter import FeedAdapter
from paperdesk.fetching.remote import Unavailable
from paperdesk.fetching.resample import at_interval
from paperdesk.fetching.updater import StoreUpdater
from paperdesk.files.dataset import Dataset
from paperdesk.market.bars import seconds_of
from paperdesk.market.calendar import Calendar
from paperdesk.market.times import DAY

from .completeness import CompletenessTracker
from .missing import with_named_symbols
from .panel_cache import BarReader, Pending
from .stores import read_store

_BARS_AHEAD = 20_000  # intervals, so that a rehearsal holds all of its daily bars, but only weeks of minutes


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
        return with_named_symbols(at_interval(dataset, want.market, want.interval), want)


class LiveLocalReader(LocalReader):
    """Reads local feeds for a live desk, and holds a bar back while some symbol's row of it may still be written."""

    def __init__(self, adapters: Sequence[FeedAdapter], want: Want, calendar: Calendar) -> None:
        super().__init__(adapters, want)
        self._completeness = CompletenessTracker(calendar, want.interval, self.patience)
        self._last_label: int | None = None

    def fetch(self, start: int, now: float, if_changed: bool) -> Dataset | None:
        dataset = super().fetch(start, now, if_changed and self._completeness.last_label(now) == self._last_label)
        if dataset is None:
            return None
        self._completeness.observe(dataset, now, self._feed.is_unfinished())
        self._last_label = self._completeness.last_label(now)
        return dataset if self._last_label is None else bars_up_to(dataset, self._last_label)


class LiveStoreReader(BarReader):
    """Reads the bars that an updater has fetched into its store. In a rehearsal it fetches at once, up to `until`."""

    def __init__(self, updater: StoreUpdater, until: float | None) -> None:
        self.updater, self._until = updater, until
        self.name = updater.store.folder.name
        self.patience = updater.adapters.bars[0].patience(updater.want)
        self._read_until: float | None = None
        self._rehearsed_from = math.inf

    def require(self, start: int) -> None:
        """Have the updater fetch history back to `start`, and raise Pending until the store has it."""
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
            dataset = read_store(store.folder, want, min(start, last))
            store.mark_used(updater.symbols, last, want.news)
            self._read_until = until
        # Once all symbols have gone, only the calendar has the later times, at which holders are paid.
        assert dataset.times is not None
        labels = store.calendar.labels(max(start, seconds_of(dataset.times)[-1]) // DAY, last // DAY, want.interval)
        times = np.union1d(dataset.times, labels.astype("M8[s]"))
        return bars_up_to(replace(dataset, times=times), last)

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
        return read_store(self._folder, self._want, start)


def bars_up_to(dataset: Dataset, label: int) -> Dataset:
    """Return the dataset without the bars that open after the time `label`."""
    times = dataset.times if dataset.times is None else dataset.times[seconds_of(dataset.times) <= label]
    return replace(dataset, bars=dataset.bars.loc[seconds_of(dataset.bars["time"]) <= label], times=times)
