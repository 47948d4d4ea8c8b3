"""The config's feeds, read directly if they are local, or through a store that threads keep topped up."""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from paperdesk.errors import InputError
from paperdesk.feed import Feed, Want
from paperdesk.fetching.adapter import FeedAdapter, FeedChains, open_feed
from paperdesk.fetching.remote import Unavailable
from paperdesk.fetching.resample import at_interval
from paperdesk.fetching.store import Store
from paperdesk.fetching.updater import StoreUpdater
from paperdesk.files.dataset import Dataset
from paperdesk.market.bars import seconds_of
from paperdesk.market.calendar import Calendar, calendar_of
from paperdesk.market.liquidity import estimation_start
from paperdesk.market.times import DAY

from ..settings import AccountSettings, Config
from .absences import Absences
from .fields import FieldReader, require_fields
from .missing import with_named_symbols
from .panel_cache import BarReader, PanelCache, Pending, bars_up_to
from .patience import Patience
from .polling import PollingThreads
from .stores import claim_store, read_store, store_folder

_BARS_AHEAD = 20_000  # intervals, so that a rehearsal holds all of its daily bars, but only weeks of minutes


class LocalReader:
    """Local feeds, in order of fallback. A rehearsal reads ahead, up to `until`, to find its next bar."""

    def __init__(self, adapters: Sequence[FeedAdapter], want: Want, until: float | None = None) -> None:
        self._adapters, self._want, self._until = adapters, want, until
        self.name, self.patience = f"feeds.{adapters[0].name}", adapters[0].patience(want)
        self._version: object | None = None
        self._feed = adapters[0].feed  # the one that answered last
        self._trouble: str | None = None

    def fetch(self, start: int, now: float, again: bool) -> Dataset | None:
        failures, may_pass, self._trouble = [], False, None
        for adapter in self._adapters:
            try:
                version = adapter.feed.version()
                if again and version is not None and (adapter.name, version) == self._version:
                    return None
                dataset = self._read(adapter.feed, start, int(now), once=version is not None)
            except Exception as error:
                failures.append(adapter.describe_failure(error))
                may_pass |= isinstance(error, Unavailable)
            else:
                self._version, self._feed = (adapter.name, version), adapter.feed
                return dataset
        if again and may_pass and self._until is None:  # the user hears of it only if a bar becomes overdue
            self._trouble = " ".join(failures)
            return None
        raise InputError(" ".join(failures))

    def trouble(self) -> str | None:
        return self._trouble

    def absences(self) -> Mapping[str, str]:
        return {}

    def _read(self, feed: Feed, start: int, now: int, once: bool) -> Dataset:
        want, last = self._want, int(self._until or now)
        end = last if once else min(now + _BARS_AHEAD * want.interval, last)
        dataset = feed.fetch(want, start, end)
        if end < last and not (seconds_of(dataset.bars["time"]) > now + want.interval).any():  # a gap is not the end
            dataset = feed.fetch(want, start, last)
        return with_named_symbols(at_interval(dataset, want.market, want.interval), want)


class LiveLocalReader(LocalReader):
    """Local feeds for a live desk. A bar is held back while a symbol's part of it may still be written."""

    def __init__(self, adapters: Sequence[FeedAdapter], want: Want, calendar: Calendar) -> None:
        super().__init__(adapters, want)
        self._waiting = Patience(calendar, want.interval, self.patience)
        self._last: int | None = None

    def fetch(self, start: int, now: float, again: bool) -> Dataset | None:
        dataset = super().fetch(start, now, again and self._waiting.last_label(now) == self._last)
        if dataset is None:
            return None
        self._waiting.observe(dataset, now, self._feed.is_unfinished())
        self._last = self._waiting.last_label(now)
        return dataset if self._last is None else bars_up_to(dataset, self._last)


class LiveStoreReader:
    """What a collector has brought into its store. In a rehearsal it collects on the spot, up to `until`."""

    def __init__(self, updater: StoreUpdater, until: float | None) -> None:
        self.updater, self._until, self.name = updater, until, updater.store.folder.name
        self.patience = updater.adapters.bars[0].patience(updater.want)
        self._read_until: float | None = None
        self._rehearsed_from = math.inf

    def require(self, start: int) -> None:
        """Have the store reach back to `start`. Raises Pending until it does."""
        updater = self.updater
        updater.start = min(updater.start, start)
        if self._until is not None and start < self._rehearsed_from:
            updater.end = self._until
            updater.collect(time.time)
            if updater.trouble:
                raise InputError(str(updater.trouble))
            self._rehearsed_from = start
        if not updater.covers(start) or updater.complete_until == -math.inf:
            raise InputError(trouble) if (trouble := self.trouble()) else Pending("its history is being fetched")

    def fetch(self, start: int, now: float, again: bool) -> Dataset | None:
        updater, store, want = self.updater, self.updater.store, self.updater.want
        with store.lock:
            if again and updater.complete_until == self._read_until:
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


class StoreReader:
    """A store as it is, for a process other than the daemon."""

    patience = 0.0

    def __init__(self, folder: Path, want: Want) -> None:
        self._folder, self._want, self.name = folder, want, folder.name

    def fetch(self, start: int, now: float, again: bool) -> Dataset | None:
        return read_store(self._folder, self._want, start)

    def trouble(self) -> str | None:
        return None

    def absences(self) -> Mapping[str, str]:
        return {}


def adapter_of(config: Config, name: str) -> FeedAdapter:
    settings, place = config.settings.feeds[name], f"{config.path}: feeds.{name}"
    feed = open_feed(settings.plugin, settings.model_extra or {}, config.folder, place)
    return FeedAdapter(name, feed, settings.settle, settings.patience)


class MarketData:
    """A source for each want. `rehearsal_end` is the time up to which a rehearsal needs bars."""

    def __init__(self, config: Config, rehearsal_end: float | None = None) -> None:
        self._config, self._rehearsal_end = config, rehearsal_end
        self.adapters = {name: adapter_of(config, name) for name in config.settings.feeds}
        self.pollers: dict[tuple[str, FeedChains], PollingThreads] = {}
        self.new_absences: dict[int, Absences] = {}  # by account, until the user has been told
        self._stores: dict[str, Store] = {}
        self._sources: dict[tuple[FeedChains, Want, Path | None], PanelCache] = {}

    def adapters_of(self, account: AccountSettings) -> FeedChains:
        chains = account.feed, account.series or account.feed, account.news
        return FeedChains(*(tuple(self.adapters[name] for name in names) for names in chains))

    def is_direct(self, account: AccountSettings) -> bool:
        return not (account.series or account.news or any(self.adapters[name].remote for name in account.feed))

    def of(self, account: AccountSettings, want: Want) -> PanelCache:
        key = self.adapters_of(account), want, account.fields
        if key not in self._sources:
            if not self.is_direct(account):
                supply = self._stored(account, want)
            elif self._rehearsal_end is None:
                supply = LiveLocalReader(key[0].bars, want, self._calendar(want))
            else:
                supply = LocalReader(key[0].bars, want, self._rehearsal_end)
            self._sources[key] = self._source(account, want, supply)
        return self._sources[key]

    def inconsistencies(self) -> set[tuple[str, ...]]:
        """Return what the checks have found in the data of each source that has any."""
        return {source.panel.inconsistencies for source in self._sources.values() if len(source.closes)}

    def past(self, account: AccountSettings, want: Want) -> PanelCache:
        """One that asks no service and writes nothing."""
        if self.is_direct(account):
            return self._source(account, want, LocalReader(self.adapters_of(account).bars, want))
        return self._source(account, want, StoreReader(store_folder(self._config, account), want))

    def check_fields(self, account: AccountSettings, want: Want) -> None:
        """Refuse fields that only a service could give, without a request, since services have none."""
        if want.fields and self.adapters[account.feed[0]].remote:
            require_fields(self._fields_path(account), want)

    def require_past(self, account: AccountSettings, want: Want, start: float, warm_up: int) -> None:
        """Raises Pending until `past` has the bars from before `start` on."""
        if not self.is_direct(account):
            warm = self._calendar(want).back(start, warm_up, want.interval)
            self._stored(account, want).require(estimation_start(warm, want.interval))

    def _source(self, account: AccountSettings, want: Want, supply: BarReader) -> PanelCache:
        if want.fields:
            first = self.adapters[account.feed[0]]
            local_feed = None if first.remote or self.is_direct(account) else first.feed
            supply = FieldReader(supply, want, self._fields_path(account), local_feed)
        return PanelCache(supply, want, self._calendar(want), is_rehearsal=self._rehearsal_end is not None)

    def _fields_path(self, account: AccountSettings) -> Path | None:
        return account.fields and self._config.folder / account.fields.expanduser()

    def _calendar(self, want: Want) -> Calendar:
        return calendar_of(want.market, self._config.settings.holidays_of(want.market))

    def _stored(self, account: AccountSettings, want: Want) -> LiveStoreReader:
        folder, adapters = claim_store(self._config, account), self.adapters_of(account)
        if folder.name not in self._stores:
            holidays = self._config.settings.holidays_of(want.market)
            self._stores[folder.name] = Store(folder, want.market, want.interval, holidays)
        poller = self.pollers.setdefault((folder.name, adapters), PollingThreads(self._stores[folder.name]))
        if (updater := next((other for other in poller.updaters if other.want == want), None)) is None:
            poller.updaters.append(updater := StoreUpdater(poller.store, want, adapters, math.inf))
        return LiveStoreReader(updater, self._rehearsal_end)
