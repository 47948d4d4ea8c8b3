"""The threads that run collectors, so that no step ever waits for a network."""

import math
import threading
import time
from collections.abc import Callable

from paperdesk.errors import listing
from paperdesk.fetching.collector import Collector
from paperdesk.fetching.store import Store
from paperdesk.market.times import MINUTE

_LOOK_EVERY = 1.0  # seconds
_STUCK_AFTER = 20 * MINUTE  # for one span of one symbol; every request has a time-out far below this


class Gatherer:
    """For the collectors that share a store and its feeds. Bars have one thread, and news another."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.collectors: list[Collector] = []
        self.troubles: dict[str, str | None] = {}  # what fails without holding up any bar
        self.notes: list[tuple[str, bool]] = []  # each with whether it concerns more than the first history
        self._busy_since: float | None = None
        self._threads: dict[Callable[..., None], threading.Thread] = {}

    @property
    def is_stuck(self) -> bool:
        return self._busy_since is not None and time.monotonic() - self._busy_since > _STUCK_AFTER

    def start(self, now: Callable[[], float], stop: threading.Event) -> None:
        """Start whichever threads are not yet running."""

        def repeat(work: Callable[[Collector, Callable[[], float], threading.Event], None]) -> None:
            while not stop.is_set():
                for collector in [collector for collector in self.collectors if collector.start < math.inf]:
                    work(collector, now, stop)
                stop.wait(_LOOK_EVERY)

        for work in [self._bars, self._news] if self.collectors[0].suppliers.wires else [self._bars]:
            if work not in self._threads:
                self._threads[work] = threading.Thread(target=repeat, args=(work,), name="gatherer", daemon=True)
                self._threads[work].start()

    def join(self) -> None:
        """A request in flight is given up, but no write to the store is."""
        for thread in self._threads.values():
            thread.join(1)
            if thread.is_alive():
                self.store.lock.acquire()

    def _bars(self, collector: Collector, now: Callable[[], float], stop: threading.Event) -> None:
        def progress(*_: object) -> bool:
            self._busy_since = time.monotonic()
            return not stop.is_set()

        if not (collector.is_due(now()) and progress()):
            return
        under_way = collector.complete_until > -math.inf
        self.notes.extend((note, under_way) for note in collector.collect(now, progress).notes)
        self._busy_since = None
        if collector.trouble is None:
            troubles = {name: str(error) for name, error in collector.side_failures.items()}
            if failures := collector.last_round.failures:
                troubles["some symbols"] = f"{listing(failures)}. {next(iter(failures.values()))}"
            want = collector.want
            for kind in ("some symbols", "members", "news", *want.series):
                self.troubles[f"{kind} for {want.universe or listing(want.symbols, 3)}"] = troubles.get(kind)

    def _news(self, collector: Collector, now: Callable[[], float], stop: threading.Event) -> None:
        try:
            if collector.collect_news(now()):
                self.troubles["news"] = None
        except Exception as error:  # whatever a feed does, the thread goes on
            self.troubles["news"] = str(error)
