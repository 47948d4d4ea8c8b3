"""Connecting each account to its feeds: directly if they are local, or else through a store that threads update.

A store is a folder of fetched data. Only accounts with the same news feeds share one.
"""

import json
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from paperdesk.feed import Want
from paperdesk.fetching.adapter import FeedAdapter, FeedChains, open_feed
from paperdesk.fetching.store import Store
from paperdesk.fetching.updater import StoreUpdater
from paperdesk.fileio import write_atomically
from paperdesk.files.columns import match_field
from paperdesk.market.calendar import Calendar, calendar_of
from paperdesk.market.liquidity import estimation_start
from paperdesk.market.panel import Panel
from paperdesk.market.symbols import ticker_of
from paperdesk.memory import release_memory

from ..runtime.guard import PluginGuard
from ..settings import AccountSettings, Config
from .bar_reader import BarReader
from .feed_pool import FeedPool
from .panel_cache import Absences, PanelCache
from .polling import PollingThreads
from .readers import FieldReader, LiveLocalReader, LiveStoreReader, LocalReader, StoreReader, require_fields
from .slices import SharedSlices, SliceSource
from .windows import WindowPool


def adapter_of(config: Config, name: str) -> FeedAdapter:
    settings = config.settings.feeds[name]
    place = f"{config.path}: feeds.{name}"
    feed = open_feed(settings.plugin, settings.model_extra or {}, config.folder, place)
    return FeedAdapter(name, feed, settings.settle, settings.patience)


class MarketData:
    """Owns a desk's feeds, stores and polling threads, and gives each account a panel cache for its want.

    `rehearsal_end` is the time up to which a rehearsal needs bars, and is None on a live desk.
    """

    def __init__(self, config: Config, rehearsal_end: float | None = None, guard: PluginGuard | None = None) -> None:
        self._config, self._rehearsal_end = config, rehearsal_end
        self.adapters = FeedPool(config, adapter_of, guard, is_live=rehearsal_end is None)
        self.pollers: dict[tuple[str, FeedChains], PollingThreads] = {}
        self.new_absences: dict[int, Absences] = {}  # by account, until the user has been told
        self._stores: dict[str, Store] = {}
        self.windows = WindowPool()
        self._sources: dict[tuple[FeedChains, Want, Path | None], SliceSource] = {}
        self._shared = SharedSlices()

    def adapters_of(self, account: AccountSettings) -> FeedChains:
        chains = account.feed, account.series or account.feed, account.news
        return FeedChains(*(tuple(self.adapters[name] for name in names) for names in chains))

    def is_direct(self, account: AccountSettings) -> bool:
        """Return whether an account reads its feeds without a store: all are local, and none is for series or news."""
        return not (account.series or account.news or any(self.adapters[name].remote for name in account.feed))

    def cache_for(self, account: AccountSettings, want: Want) -> PanelCache:
        """Return a new panel cache for an account's want. Accounts with the same feeds and want share its bars."""
        adapters, want = self.adapters_of(account), self._with_optional_series(account, want)
        key = adapters, want, account.fields
        if key not in self._sources:
            if not self.is_direct(account):
                reader = self._live_store_reader(account, want)
            elif self._rehearsal_end is None:
                reader = LiveLocalReader(adapters.bars, want, self._calendar(want))
            else:
                reader = LocalReader(adapters.bars, want)
            reader = self._with_fields(reader, account, want)
            self._sources[key] = SliceSource(reader, want, self._calendar(want), self._shared, self._rehearsal_end)
        return PanelCache(self._sources[key])

    def release_unused(self) -> None:
        """Free the bars that no account holds. They are kept until now so that accounts which start together share."""
        frees_much = any(slice_.is_large for slice_ in self._shared.newest.values())
        self._shared.newest.clear()
        if frees_much:
            release_memory()

    def inconsistencies(self) -> set[tuple[str, ...]]:
        """Return the findings of the data checks in each build since the last call."""
        found, self._shared.inconsistencies = self._shared.inconsistencies, set()
        return found

    def read_only_cache(self, account: AccountSettings, want: Want) -> PanelCache:
        """Return a new panel cache that loads all bars up to `now` from disk. It asks no service and writes nothing."""
        want = replace(want, benchmark_series=None)  # only the trading session compares with it
        if self.is_direct(account):
            reader = LocalReader(self.adapters_of(account).bars, want)
        else:
            reader = StoreReader(_store_folder(self._config, account), want)
        source = SliceSource(self._with_fields(reader, account, want), want, self._calendar(want), SharedSlices(), None)
        return PanelCache(source, reads_whole=True)

    def read_one_symbol(self, account: AccountSettings, want: Want, symbol: str, first: int, last: int) -> Panel:
        """Return a panel of one symbol's bars on disk, from the label `first` or earlier to the label `last`."""
        cache = self.read_only_cache(account, Want(want.market, want.interval, (ticker_of(symbol),)))
        cache.ensure_loaded(first, last)
        return cache.panel[: cache.panel.clock["time"].searchsorted(last, "right")]

    def check_fields(self, account: AccountSettings, want: Want) -> None:
        """Raise InputError if an account on a remote feed needs fields that its table lacks, as services have none."""
        if want.fields and self.adapters[account.feed[0]].remote:
            require_fields(self._fields_path(account), want)

    def require_past(self, account: AccountSettings, want: Want, start: float, warm_up: int) -> None:
        """If the account has a store, fetch from `warm_up` bars before `start`, and raise Pending until it is done."""
        if not self.is_direct(account):
            warm = self._calendar(want).back(start, warm_up, want.interval)
            self._live_store_reader(account, want).require(estimation_start(warm, want.interval))

    def give_up_past(self, account: AccountSettings, want: Want, start: float) -> None:
        """Stop fetching what `require_past` asked for before `start`, since its failure would hold up new bars."""
        if not self.is_direct(account):
            updater = self._live_store_reader(account, want).updater
            updater.start = max(updater.start, start)

    def _with_optional_series(self, account: AccountSettings, want: Want) -> Want:
        """Add to a want's series the optional names that a feed has as series, since a store fetches no others."""
        if self.is_direct(account) or not want.optional_fields:
            return want
        offered = {name for adapter in self.adapters_of(account).series for name in adapter.series_names(want)}
        found = filter(None, (match_field(name, sorted(offered)) for name in want.optional_fields))
        return replace(want, series=tuple(dict.fromkeys([*want.series, *found])))

    def _with_fields(self, reader: BarReader, account: AccountSettings, want: Want) -> BarReader:
        if not want.all_fields:
            return reader
        first = self.adapters[account.feed[0]]
        local_feed = None if first.remote or self.is_direct(account) else first.feed
        return FieldReader(reader, want, self._fields_path(account), local_feed)

    def _fields_path(self, account: AccountSettings) -> Path | None:
        return account.fields and self._config.folder / account.fields.expanduser()

    def _calendar(self, want: Want) -> Calendar:
        return calendar_of(want.market, self._config.settings.holidays_of(want.market))

    def _live_store_reader(self, account: AccountSettings, want: Want) -> LiveStoreReader:
        folder = _claim_store(self._config, account)
        adapters, want = self.adapters_of(account), self._with_optional_series(account, want)
        if folder.name not in self._stores:
            holidays = self._config.settings.holidays_of(want.market)
            self._stores[folder.name] = Store(folder, want.market, want.interval, holidays)
        poller = self.pollers.setdefault((folder.name, adapters), PollingThreads(self._stores[folder.name]))
        updater = next((other for other in poller.updaters if other.want == want), None)
        if updater is None:
            updater = StoreUpdater(poller.store, want, adapters, math.inf)
            poller.updaters.append(updater)
        return LiveStoreReader(updater, self._rehearsal_end)


def open_adapters(names: Sequence[str], params: dict[str, Any], config: Config | None) -> list[FeedAdapter]:
    """Open each named feed as the config defines it, or else as the plugin of that name with `params`."""
    return [
        adapter_of(config, name)
        if config and name in config.settings.feeds
        else FeedAdapter(name, open_feed(name, params, Path(), "The feed"))
        for name in names
    ]


def _store_folder(config: Config, account: AccountSettings) -> Path:
    """Return the folder of an account's fetched data, which is named after its feed, market and interval.

    One set of news feeds owns that name until it leaves the config. Any other set adds its feeds' names as a suffix.
    """
    base = _base_folder(config, account)
    accounts = config.settings.accounts.values()
    news_sets = [_news_feeds(other) for other in accounts if _base_folder(config, other) == base]
    owner = json.loads(_claim_path(base).read_bytes()) if _claim_path(base).exists() else None
    if owner not in news_sets:
        without_folder = [news for news in news_sets if not _suffixed_folder(base, news).exists()]
        owner = max(without_folder, key=bool, default=None)
    return base if _news_feeds(account) == owner else _suffixed_folder(base, _news_feeds(account))


def _claim_store(config: Config, account: AccountSettings) -> Path:
    """Return the folder of an account's fetched data, and claim it for its news feeds unless it is named after them."""
    folder = _store_folder(config, account)
    if folder == _base_folder(config, account):
        claim = json.dumps(_news_feeds(account)).encode()
        if not _claim_path(folder).exists() or _claim_path(folder).read_bytes() != claim:
            folder.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(_claim_path(folder), claim)
    return folder


def _news_feeds(account: AccountSettings) -> list[str]:
    return sorted(set(account.news))


def _base_folder(config: Config, account: AccountSettings) -> Path:
    return config.state_dir / "data" / f"{quote(account.feed[0], safe='')}-{account.market}-{account.interval}"


def _suffixed_folder(base: Path, news: list[str]) -> Path:
    return base.with_name(f"{base.name}+{'+'.join(quote(name, safe='') for name in news)}")


def _claim_path(base: Path) -> Path:
    return base.with_name(f"{base.name}.json")
