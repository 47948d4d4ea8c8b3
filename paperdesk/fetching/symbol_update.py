"""The upkeep of one symbol in a store: fetching its missing bars, and inferring a delisting that no source reports."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd

from ..feed import Want
from ..files.dataset import Dataset
from ..market.bars import seconds_of
from ..market.calendar import Calendar
from ..market.rules import Currency
from ..market.times import DAY, label_text
from ..market.venues import VENUES
from .adapter import FeedAdapter, try_in_order
from .store import Store

_CHUNK_BARS = 20_000  # in one span, so that a killed process loses no more than this
_OVERLAP_BARS = 5  # stored bars that are requested again, to notice revisions
SILENT_BARS = 30  # a symbol that misses this many bars in a row has stopped trading

_REFUSED_SESSIONS = 5
_YEAR, _QUARTER = 365 * DAY, 91 * DAY
_MAX_FALL_IN_YEAR, _MAX_FALL_IN_QUARTER = 0.5, 0.15  # from the highest close
_PENNY_DOLLARS = 5.0  # the SEC's bound for a penny stock
_FLAT_CLOSES, _FLAT_WITHIN, _MIN_PREMIUM = 10, 0.05, 0.15


class Interrupted(Exception):
    """The progress callback has asked for the update to stop."""


class SymbolUpdate:
    """Fetches missing bars into a store, one symbol at a time, from `start` to the bar that closes at `expected`."""

    def __init__(
        self,
        store: Store,
        want: Want,
        adapters: Sequence[FeedAdapter],
        start: float,
        expected: int,
        now: Callable[[], float],
    ) -> None:
        self._store = store
        self._want = want
        self._adapters = adapters
        self._start = start
        self._now = now
        self._last = store.calendar.label_before(expected, 1, want.interval)
        self._recent = store.calendar.label_before(expected, SILENT_BARS, want.interval)
        self.added = 0
        self.notes: set[str] = set()

    def is_behind(self, symbol: str) -> bool:
        """Return whether the store lacks the symbol's early history or, unless it is delisted, its newest bar."""
        coverage = self._store.coverage.get(symbol)
        if not (coverage and coverage.start <= self._start):
            return True
        return (coverage.last or 0) < self._last and not self._store.has_ended(symbol)

    def is_silent(self, symbol: str) -> bool:
        """Return whether the symbol's last SILENT_BARS bars have been requested and none came."""
        coverage = self._store.coverage.get(symbol)
        return bool(
            coverage and coverage.start <= self._start and (coverage.last or 0) < self._recent <= coverage.until
        )

    def fetch(self, symbol: str, keep_going: Callable[[str], bool]) -> None:
        """Store the symbol's missing bars. Raise Interrupted if `keep_going`, called before each span, is false."""
        # For a silent symbol, one short request shows whether the long span since its last bar is worth fetching.
        if self.is_silent(symbol) and not any(
            len(dataset.bars) for dataset in self._request(symbol, self._recent, self._last)
        ):
            self._store.skip(symbol, self._recent, self._last)
            return
        for start, end in self._missing_spans(symbol):
            if not keep_going(f"{symbol} from {label_text(start, DAY)}"):
                raise Interrupted
            self._fetch_span(symbol, start, end)

    def probe(self) -> float:
        """Return the close time of the first feed's newest bar of its test symbol, or -infinity if none comes."""
        adapter, want = self._adapters[0], self._want
        symbol = adapter.remote and adapter.remote.probe_symbols.get(want.market)
        if not symbol:
            return -math.inf
        start = self._store.calendar.label_before(self._last, _OVERLAP_BARS, want.interval)
        try:
            dataset = adapter.bars(want, symbol, start, self._last, self._now())
        except Exception:  # whatever the cause, the source is not known to work
            return -math.inf
        return max(map(self._store.close_of, seconds_of(dataset.bars["time"]).tolist()), default=-math.inf)

    def _request(self, symbol: str, start: int, end: int) -> Iterator[Dataset]:
        in_reach = [adapter for adapter in self._adapters if adapter.earliest_time(self._want, self._now()) <= end]
        if not in_reach:
            self.notes.add(f"No feed reaches back to {label_text(end, DAY)}, so the bars up to then are missing.")
            return iter(())
        # A top-up of a suspended stock also starts long ago, but in a span that has been asked for before.
        coverage = self._store.coverage.get(symbol)
        is_top_up = start >= self._recent or (coverage and coverage.start <= start and coverage.until >= self._recent)
        return try_in_order(
            in_reach,
            lambda adapter: adapter.bars(self._want, symbol, start, end, self._now()),
            is_universe_history=bool(self._want.universe) and not is_top_up,
        )

    def _fetch_span(self, symbol: str, start: int, end: int) -> None:
        """Store a span from the first feed that answers, and from the next ones while overdue bars are missing."""
        store = self._store
        patience = self._adapters[0].patience(self._want)
        overdue = store.calendar.last_close(min(self._now() - patience, store.close_of(end)), store.interval)
        for dataset in self._request(symbol, start, end):
            self.added += store.add_bars(symbol, dataset, start, end, int(self._now()))
            self.notes.update(dataset.skipped)
            last = store.coverage[symbol].last
            if (last and store.close_of(last) >= overdue) or store.has_ended(symbol):
                return
        store.skip(symbol, start, end)

    def _missing_spans(self, symbol: str) -> Iterator[tuple[int, int]]:
        """Yield the first and last label of each span to fetch, in an order that leaves no hole in the store.

        Long spans are cut at midnight UTC, which lies between sessions.
        """
        coverage = self._store.coverage.get(symbol)
        interval = self._want.interval
        chunk_length = max(_CHUNK_BARS * interval // DAY, 1) * DAY
        resume = first = int(self._start) // DAY * DAY
        if coverage:
            # Daily spans overlap, since an adjustment can only be compared on bars that both sides have.
            overlap = 7 * DAY if interval == DAY else 0
            if coverage.start > self._start:
                for end in range(coverage.start, first, -chunk_length):
                    yield max(end - chunk_length, first), end + overlap
            known = coverage.gap or coverage.last or coverage.until
            resume = max(self._store.calendar.label_before(known, _OVERLAP_BARS, interval), coverage.start)
        while resume <= self._last:
            next_chunk = resume // DAY * DAY + chunk_length
            yield resume, min(next_chunk - 1, self._last)
            resume = next_chunk


def refusal_means_delisting(calendar: Calendar, since: int, until: int) -> bool:
    """Return whether a source that refuses a symbol from `since` to `until` has done so for 5 sessions or more."""
    return until // DAY >= calendar.sessions_later(since // DAY, _REFUSED_SESSIONS)


def counts_as_delisted(store: Store, symbol: str, is_refused: bool) -> bool:
    """Return whether a symbol not yet recorded as delisted has been refused, or without bars, for long enough."""
    coverage = store.coverage.get(symbol)
    if not (coverage and coverage.last and coverage.used) or store.tables.delisted_at(symbol):
        return False
    # Counted from the last answer, since a suspended stock may be refused once by mistake.
    if is_refused and refusal_means_delisting(store.calendar, coverage.until, coverage.used):
        return True
    # A source that gives listing dates will also give the delisting, so its silence is a suspension.
    is_reported = "listed" in store.tables.security(symbol)
    return not is_reported and coverage.used // DAY - coverage.last // DAY >= VENUES[store.market].write_down_days[0]


def delist(store: Store, symbol: str) -> str:
    """Record a symbol as delisted from the first day that no decision has seen, and return a note for the user."""
    last = store.last_label(symbol) or 0
    facts = pd.DataFrame({"symbol": [symbol], "delisted": pd.to_datetime([last // DAY + 1], unit="D").as_unit("s")})
    year, quarter = store.adjusted_closes(symbol, _YEAR), store.adjusted_closes(symbol, _QUARTER)
    if looks_like_a_failure(year, quarter, VENUES[store.market].currency):
        payout = "its last close, less `delisting_haircut` for a long position, since its price shows distress"
    else:
        facts["delisting_return"] = 0.0
        payout = "its last close, as after a takeover or a change of ticker"
    store.add_securities(symbol, facts)
    delisted = store.tables.delisted_at(symbol) or last
    store.skip(symbol, store.coverage[symbol].start, delisted)
    return (
        f"{symbol} has had no bar since {label_text(last, DAY)}, so it counts as delisted from "
        f"{label_text(delisted, DAY)}. Holders are paid {payout}. If it has a new ticker, add that to `symbols`."
    )


def looks_like_a_failure(year: np.ndarray, quarter: np.ndarray, currency: Currency | None) -> bool:
    """Return whether a delisted symbol's last year and quarter of closes suggest distress rather than a takeover.

    The delisting haircut was measured on failures only, so it is waived where the prices rule one out.
    """
    last, recent = year[-1], year[-_FLAT_CLOSES:]
    is_flat = len(recent) == _FLAT_CLOSES and recent.min() >= quarter.max() * (1 - _FLAT_WITHIN)
    if is_flat and last >= quarter.min() * (1 + _MIN_PREMIUM):  # it rose to an offer, and stayed there
        return False
    is_penny_stock = currency is not None and last * currency.dollars < _PENNY_DOLLARS
    has_fallen = last < quarter.max() * (1 - _MAX_FALL_IN_QUARTER) or last < year.max() * (1 - _MAX_FALL_IN_YEAR)
    return bool(is_penny_stock or has_fallen)
