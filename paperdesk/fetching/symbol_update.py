"""Bringing one symbol up to date: which spans to ask for, and of whom."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from ..errors import InputError, describe_exception
from ..feed import Want
from ..files.dataset import Dataset
from ..market.bars import seconds_of
from ..market.times import DAY, label_text
from .adapter import FeedAdapter
from .gate import Blocked
from .remote import Throttled, Unavailable
from .store import Store

Answer = TypeVar("Answer")

_CHUNK_BARS = 20_000  # a kill loses no more than this
_OVERLAP_BARS = 5  # asked for again, to notice revisions
SILENT_BARS = 30  # without any, a symbol has stopped trading


class Interrupted(Exception):
    """Whoever watches the progress has said to stop."""


class HistoryDeferred(Unavailable):
    """A universe's history waits for a feed that has its past members, since a fallback's would be stored for good."""


def answers(
    adapters: Sequence[FeedAdapter], ask: Callable[[FeedAdapter], Answer], is_universe_history: bool = False
) -> Iterator[Answer]:
    """From each that gives one. If none does, the failure is lasting only if each one's is."""
    failures: dict[str, Exception] = {}
    for adapter in adapters:
        try:
            answer = ask(adapter)
        except Exception as error:  # a plugin's own bug must not end the collecting
            cause = error if isinstance(error, Unavailable) else describe_exception(error)
            failures[f"feeds.{adapter.name}: {cause}"] = error
            may_wait = is_universe_history and adapter.has_dated_members and adapter is not adapters[-1]
            if may_wait and isinstance(error, Unavailable):
                raise HistoryDeferred(
                    f"{' '.join(failures)} The universe's history waits for this feed, which knows its past members."
                ) from None
        else:
            yield answer
    if len(failures) == len(adapters):
        if all(isinstance(error, InputError) for error in failures.values()):
            blocked = any(isinstance(error, Blocked) for error in failures.values())
            raise (Blocked if blocked else InputError)(" ".join(failures))
        throttled = any(isinstance(error, Throttled) for error in failures.values())
        raise (Throttled if throttled else Unavailable)(" ".join(failures))


class SymbolUpdate:
    """One round's fetching, from `start` up to the bar that closes at `expected`."""

    def __init__(
        self,
        store: Store,
        want: Want,
        adapters: Sequence[FeedAdapter],
        start: float,
        expected: int,
        now: Callable[[], float],
    ) -> None:
        self._store, self._want, self._adapters, self._start, self._now = store, want, adapters, start, now
        self._last = store.calendar.label_before(expected, 1, want.interval)
        self._recent = store.calendar.label_before(expected, SILENT_BARS, want.interval)
        self.added = 0
        self.notes: set[str] = set()

    def lacks(self, symbol: str) -> bool:
        span = self._store.spans.get(symbol)
        if not (span and span.start <= self._start):
            return True
        return (span.last or 0) < self._last and not self._store.has_ended(symbol)

    def is_silent(self, symbol: str) -> bool:
        """It was asked for recent bars, and has none."""
        span = self._store.spans.get(symbol)
        return bool(span and span.start <= self._start and (span.last or 0) < self._recent <= span.until)

    def fetch(self, symbol: str, goes_on: Callable[[str], bool]) -> None:
        # For a silent symbol, one short request shows whether the long way back is worth it.
        if self.is_silent(symbol) and not any(
            len(answer.bars) for answer in self._ask(symbol, self._recent, self._last)
        ):
            self._store.skip(symbol, self._recent, self._last)
            return
        for start, end in self._missing_spans(symbol):
            if not goes_on(f"{symbol} from {label_text(start, DAY)}"):
                raise Interrupted
            self._fetch_span(symbol, start, end)

    def probe(self) -> float:
        """Return the newest close that the first feed has of a symbol that is sure to trade, or -infinity."""
        adapter, want = self._adapters[0], self._want
        if not (symbol := adapter.remote and adapter.remote.probe_symbols.get(want.market)):
            return -math.inf
        start = self._store.calendar.label_before(self._last, _OVERLAP_BARS, want.interval)
        try:
            answer = next(answers([adapter], lambda _: adapter.bars(want, symbol, start, self._last, self._now())))
        except (InputError, Unavailable):
            return -math.inf
        return max(map(self._store.close_of, seconds_of(answer.bars["time"]).tolist()), default=-math.inf)

    def _ask(self, symbol: str, start: int, end: int) -> Iterator[Dataset]:
        reaching = [adapter for adapter in self._adapters if adapter.oldest(self._want, self._now()) <= end]
        if not reaching:
            self.notes.add(f"No feed reaches back to {label_text(end, DAY)}, so the bars up to then are missing.")
            return iter(())
        # A top-up of a suspended stock also starts long ago, but in a span that has been asked for before.
        span = self._store.spans.get(symbol)
        is_top_up = start >= self._recent or (span and span.start <= start and span.until >= self._recent)
        return answers(
            reaching,
            lambda adapter: adapter.bars(self._want, symbol, start, end, self._now()),
            is_universe_history=bool(self._want.universe) and not is_top_up,
        )

    def _fetch_span(self, symbol: str, start: int, end: int) -> None:
        """From the first feed that answers. If that one lacks bars that are overdue, from the next too."""
        store, patience = self._store, self._adapters[0].patience(self._want)
        overdue = store.calendar.last_close(min(self._now() - patience, store.close_of(end)), store.interval)
        for answer in self._ask(symbol, start, end):
            self.added += store.add_bars(symbol, answer, start, end, int(self._now()))
            self.notes.update(answer.skipped)
            last = store.spans[symbol].last
            if (last and store.close_of(last) >= overdue) or store.has_ended(symbol):
                return
        store.skip(symbol, start, end)

    def _missing_spans(self, symbol: str) -> Iterator[tuple[int, int]]:
        """Labels from and to, each span touching what is stored by then. They part at midnight, between sessions."""
        span, interval = self._store.spans.get(symbol), self._want.interval
        size = max(_CHUNK_BARS * interval // DAY, 1) * DAY
        resume = first = int(self._start) // DAY * DAY
        if span:
            # Daily spans overlap, since an adjustment can only be compared on bars that both sides have.
            for end in range(span.start, first, -size) if span.start > self._start else ():
                yield max(end - size, first), end + 7 * DAY * (interval == DAY)
            known = span.gap or span.last or span.until
            resume = max(self._store.calendar.label_before(known, _OVERLAP_BARS, interval), span.start)
        while resume <= self._last:
            border = resume // DAY * DAY + size
            yield resume, min(border - 1, self._last)
            resume = border
