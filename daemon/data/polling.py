"""The threads that run the store updaters, so that no trading step ever waits for a network."""

import math
import threading
import time
from collections.abc import Callable

from paperdesk.errors import describe_exception, join_names
from paperdesk.fetching.remote import Unavailable
from paperdesk.fetching.store import Store
from paperdesk.fetching.updater import StoreUpdater
from paperdesk.market.times import MINUTE

_LOOK_EVERY = 1.0  # seconds
_STUCK_AFTER = 20 * MINUTE  # for one span of one symbol; every request has a time-out far below this


class PollingThreads:
    """Runs the updaters that share a store and its feeds, with one background thread for bars and one for news."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.updaters: list[StoreUpdater] = []
        self.notes: list[tuple[str, bool]] = []  # (text, is_urgent); notes from the first download are not urgent
        self._news_trouble: dict[str, str | None] = {}
        self._busy_since: float | None = None
        self._threads: dict[Callable[..., None], threading.Thread] = {}

    @property
    def is_stuck(self) -> bool:
        return self._busy_since is not None and time.monotonic() - self._busy_since > _STUCK_AFTER

    def troubles(self) -> dict[str, str | None]:
        """Map each input that holds up no bar (members, news, series, a feed with a fallback) to its error or None."""
        troubles = dict(self._news_trouble)
        for updater in self.updaters:
            if updater.trouble or updater.last_round.began == -math.inf:
                continue
            want, failures = updater.want, updater.side_failures
            for topic in ("members", "news", *want.all_series):
                cause = str(failures[topic]) if topic in failures else None
                troubles[f"{topic} for {want.universe or join_names(want.symbols, 3)}"] = cause
            for feed, error in updater.outages().items():
                topic = f"bars from {feed}"
                troubles[topic] = troubles.get(topic) or (error and f"{error} The next feed is asked meanwhile.")
        return troubles

    def start(self, now: Callable[[], float], stop: threading.Event) -> None:

        def repeat(work: Callable[[StoreUpdater, Callable[[], float], threading.Event], None]) -> None:
            while not stop.is_set():
                for updater in [updater for updater in self.updaters if updater.start < math.inf]:
                    try:
                        work(updater, now, stop)
                    except Exception as error:  # whatever a feed has returned, the thread goes on
                        updater.trouble, self._busy_since = Unavailable(describe_exception(error)), None
                stop.wait(_LOOK_EVERY)

        has_news = self.updaters[0].adapters.live_news
        for work in [self._poll_bars, self._poll_news] if has_news else [self._poll_bars]:
            if work not in self._threads:
                self._threads[work] = threading.Thread(target=repeat, args=(work,), name="poller", daemon=True)
                self._threads[work].start()

    def join(self) -> None:
        """Wait briefly for the threads to end. A request in flight is abandoned, but a write to the store finishes."""
        for thread in self._threads.values():
            thread.join(1)
            if thread.is_alive():
                self.store.lock.acquire()

    def _poll_bars(self, updater: StoreUpdater, now: Callable[[], float], stop: threading.Event) -> None:
        if stop.is_set() or not updater.is_due(now()):
            return
        # A download of history may take hours, so the other updaters' new bars are fetched in between.
        is_download = not updater.covers(updater.start)
        others = [other for other in self.updaters if is_download and other.start < math.inf]
        others = [other for other in others if other.covers(other.start)]

        def progress(*_: object) -> bool:
            for other in others:
                if other.is_due(now()) and other.covers(other.start):
                    self._poll_bars(other, now, stop)
            self._busy_since = time.monotonic()
            return not stop.is_set()

        self._busy_since = time.monotonic()
        under_way = updater.complete_until > -math.inf
        self.notes.extend((note, under_way) for note in updater.update(now, progress).notes)
        self._busy_since = None

    def _poll_news(self, updater: StoreUpdater, now: Callable[[], float], stop: threading.Event) -> None:
        try:
            if updater.update_news(now()):
                self._news_trouble["news"] = updater.news_trouble
        except Exception as error:  # whatever a feed does, the thread goes on
            self._news_trouble["news"] = str(error)
