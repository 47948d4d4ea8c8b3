"""The config's feeds, read directly if they are local, or through a store that threads keep topped up."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from urllib.parse import quote

from paperdesk.errors import InputError, blame
from paperdesk.feed import Want
from paperdesk.fetching.collector import Collector
from paperdesk.fetching.resample import at_interval
from paperdesk.fetching.store import Store
from paperdesk.fetching.supplier import Supplier, Suppliers, open_feed
from paperdesk.files.dataset import Dataset, read_dataset
from paperdesk.market.bars import seconds_of
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import interval_name

from .gatherer import Gatherer
from .settings import AccountSettings, Config
from .source import Pending, Source


class DirectSupply:
    """Local feeds, in order of fallback."""

    def __init__(self, suppliers: Sequence[Supplier], want: Want) -> None:
        self._suppliers, self._want = suppliers, want
        self.patience = suppliers[0].patience(want)
        self._version: object | None = None

    def fetch(self, start: int, now: float, again: bool) -> Dataset | None:
        want, failures = self._want, []
        for supplier in self._suppliers:
            try:
                version = supplier.feed.version()
                if again and version is not None and (supplier.name, version) == self._version:
                    return None
                dataset = at_interval(supplier.feed.fetch(want, start, int(now)), want.market, want.interval)
            except Exception as error:
                failures.append(f"feeds.{supplier.name}: {blame(error)}")
            else:
                self._version = supplier.name, version
                return dataset
        raise InputError(" ".join(failures))

    def trouble(self) -> str | None:
        return None


class StoredSupply:
    """What a collector has brought into its store. In a rehearsal it collects on the spot, up to `until`."""

    def __init__(self, collector: Collector, until: float | None) -> None:
        self.collector, self._until = collector, until
        self.patience = collector.suppliers.bars[0].patience(collector.want)
        self._read_until: float | None = None
        self._rehearsed_from = math.inf

    def fetch(self, start: int, now: float, again: bool) -> Dataset | None:
        collector, store, want = self.collector, self.collector.store, self.collector.want
        collector.start = min(collector.start, start)
        if self._until is not None and start < self._rehearsed_from:
            collector.end = self._until
            collector.collect(time.time)
            if collector.trouble:
                raise InputError(str(collector.trouble))
            self._rehearsed_from = start
        with store.lock:
            until = collector.complete_until
            if again and until == self._read_until:
                return None
            if not collector.covers(start) or until == -math.inf:
                raise InputError(trouble) if (trouble := self.trouble()) else Pending("its history is being fetched")
            last = store.calendar.label_before(int(until), 1, want.interval)
            dataset = read_dataset(store.folder, want.market, want.symbols, want.universe, min(start, last), want.news)
            store.mark_used(collector.symbols, last, want.news)
            self._read_until = until
        times = dataset.times if dataset.times is None else dataset.times[dataset.times.view("i8") <= last]
        return replace(dataset, bars=dataset.bars.loc[seconds_of(dataset.bars["time"]) <= last], times=times)

    def trouble(self) -> str | None:
        return str(self.collector.trouble) if self.collector.trouble else None


def supplier_of(config: Config, name: str) -> Supplier:
    settings, place = config.settings.feeds[name], f"{config.path}: feeds.{name}"
    feed = open_feed(settings.plugin, settings.model_extra or {}, config.folder, place)
    return Supplier(name, feed, settings.settle, settings.patience)


class Sources:
    """A source for each want. `rehearsal_end` is the time up to which a rehearsal needs bars."""

    def __init__(self, config: Config, rehearsal_end: float | None = None) -> None:
        self._config, self._rehearsal_end = config, rehearsal_end
        self.suppliers = {name: supplier_of(config, name) for name in config.settings.feeds}
        self.gatherers: dict[tuple[str, Suppliers], Gatherer] = {}
        self._stores: dict[str, Store] = {}
        self._sources: dict[tuple[Suppliers, Want], Source] = {}

    def suppliers_of(self, account: AccountSettings) -> Suppliers:
        chains = account.feed, account.series or account.feed, account.news
        return Suppliers(*(tuple(self.suppliers[name] for name in names) for names in chains))

    def is_direct(self, account: AccountSettings) -> bool:
        return not (account.series or account.news or any(self.suppliers[name].remote for name in account.feed))

    def of(self, account: AccountSettings, want: Want, shared: bool = True) -> Source:
        """One that is not shared can hold years of bars without the accounts keeping them in memory."""
        key = self.suppliers_of(account), want
        if shared and key in self._sources:
            return self._sources[key]
        supply = DirectSupply(key[0].bars, want) if self.is_direct(account) else self._stored(*key)
        source = Source(supply, want, calendar_of(want.market, self._config.settings.holidays_of(want.market)))
        return self._sources.setdefault(key, source) if shared else source

    def _stored(self, suppliers: Suppliers, want: Want) -> StoredSupply:
        name = f"{quote(suppliers.bars[0].name, safe='')}-{want.market}-{interval_name(want.interval)}"
        if name not in self._stores:
            self._stores[name] = Store(
                self._config.state_dir / "data" / name,
                want.market,
                want.interval,
                self._config.settings.holidays_of(want.market),
            )
        gatherer = self.gatherers.setdefault((name, suppliers), Gatherer(self._stores[name]))
        if (collector := next((other for other in gatherer.collectors if other.want == want), None)) is None:
            gatherer.collectors.append(collector := Collector(gatherer.store, want, suppliers, math.inf))
        return StoredSupply(collector, self._rehearsal_end)
