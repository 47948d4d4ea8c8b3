"""The config's feeds, read directly if they are local, or through a store that threads keep topped up."""

import math
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from urllib.parse import quote

from paperdesk.errors import InputError, blame
from paperdesk.feed import Want
from paperdesk.fetching.collector import Collector, Progress, Suppliers
from paperdesk.fetching.resample import at_interval, seconds_of
from paperdesk.fetching.store import Store
from paperdesk.fetching.supplier import Supplier, open_feed
from paperdesk.files.dataset import Dataset, read_dataset
from paperdesk.market.calendar import calendar_of
from paperdesk.market.times import MINUTE, interval_name

from .settings import AccountSettings, Config
from .source import Pending, Source

_GATHER_EVERY = 1.0  # seconds
_STUCK_AFTER = 20 * MINUTE  # for one symbol; every request has a time-out far below this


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
        self._seen: tuple[float, int] | None = None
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
            if again and self._seen and self._seen[1] == store.version:
                return None
            until = collector.complete_until()
            if not collector.covers(start) or until == -math.inf:
                raise InputError(trouble) if (trouble := self.trouble()) else Pending("its history is being fetched")
            unchanged, self._seen = again and self._seen and self._seen[0] == until, (until, store.version)
            if unchanged:
                return None
            last = store.calendar.label_before(int(until), 1, want.interval)
            dataset = read_dataset(store.folder, want.market, want.symbols, want.universe, min(start, last))
            store.mark_used(collector.symbols, last)
        times = dataset.times if dataset.times is None else dataset.times[dataset.times.view("i8") <= last]
        return replace(dataset, bars=dataset.bars.loc[seconds_of(dataset.bars["time"]) <= last], times=times)

    def trouble(self) -> str | None:
        return str(self.collector.trouble) if self.collector.trouble else None


class Gatherer:
    """A thread that runs the collectors of one store, so that a slow service holds up no other."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.collectors: list[Collector] = []
        self.side_troubles: dict[str, str | None] = {}  # what failed without holding up any bar, by kind
        self._busy_since: float | None = None
        self._thread: threading.Thread | None = None

    @property
    def is_stuck(self) -> bool:
        return self._busy_since is not None and time.monotonic() - self._busy_since > _STUCK_AFTER

    def start(self, now: Callable[[], float], stop: threading.Event) -> None:
        if self._thread is None:
            self._thread = threading.Thread(target=self._run, args=(now, stop), name="gatherer", daemon=True)
            self._thread.start()

    def join(self) -> None:
        """A request in flight is given up, but no write to the store is."""
        if self._thread:
            self._thread.join(1)
            if self._thread.is_alive():
                self.store.lock.acquire()

    def _run(self, now: Callable[[], float], stop: threading.Event) -> None:
        def progress(*_: object) -> bool:
            self._busy_since = time.monotonic()
            return not stop.is_set()

        while not stop.is_set():
            for collector in list(self.collectors):
                if collector.start < math.inf and progress():
                    self._serve(collector, now, progress)
            self._busy_since = None
            stop.wait(_GATHER_EVERY)

    def _serve(self, collector: Collector, now: Callable[[], float], progress: Progress) -> None:
        if collector.is_due(now()):
            failures = collector.collect(now, progress).failures
            for name in collector.want.series if collector.trouble is None else ():
                self.side_troubles[f"the series {name}"] = str(failures[name]) if name in failures else None
        try:
            if collector.collect_news(now()):
                self.side_troubles["news"] = None
        except Exception as error:  # news must never end the thread that brings the bars
            self.side_troubles["news"] = str(error)


def supplier_of(config: Config, name: str) -> Supplier:
    settings, place = config.settings.feeds[name], f"{config.path}: feeds.{name}"
    feed = open_feed(settings.plugin, settings.model_extra or {}, config.folder, place)
    return Supplier(name, feed, settings.settle, settings.patience)


class Sources:
    """A source for each want. `rehearsal_end` is the time up to which a rehearsal needs bars."""

    def __init__(self, config: Config, rehearsal_end: float | None = None) -> None:
        self._config, self._rehearsal_end = config, rehearsal_end
        self.suppliers = {name: supplier_of(config, name) for name in config.settings.feeds}
        self.gatherers: dict[str, Gatherer] = {}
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
        source = Source(supply, want, calendar_of(want.market, self._config.settings.holidays.get(want.market, ())))
        return self._sources.setdefault(key, source) if shared else source

    def _stored(self, suppliers: Suppliers, want: Want) -> StoredSupply:
        name = f"{quote(suppliers.bars[0].name, safe='')}-{want.market}-{interval_name(want.interval)}"
        if name not in self.gatherers:
            self.gatherers[name] = Gatherer(Store(self._config.state_dir / "data" / name, want.market, want.interval))
        gatherer = self.gatherers[name]
        same = (other for other in gatherer.collectors if (other.suppliers, other.want) == (suppliers, want))
        if (collector := next(same, None)) is None:
            gatherer.collectors.append(collector := Collector(gatherer.store, want, suppliers, math.inf))
        return StoredSupply(collector, self._rehearsal_end)
