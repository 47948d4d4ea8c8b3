"""Keeping a store topped up for one want: what to ask, when, of whom, and how far the bars are complete."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from ..errors import InputError, blame, listing
from ..feed import Want
from ..market.times import DAY, HOUR, MINUTE, label_text
from .remote import Unavailable
from .store import Store
from .supplier import Supplier

Answer = TypeVar("Answer")
Progress = Callable[[int, int, str], bool]  # symbols done, of how many, and the next; returns whether to go on

_CHUNK_BARS = 20_000  # a kill loses no more than this
_OVERLAP_BARS = 5  # asked for again, to notice revisions
_LONGEST_RETRACE = 14 * DAY
_SERIES_LEAD = 100 * DAY  # a month's figure is dated long before its release
_RETRY, _RETRY_REFUSED = 5, HOUR
_SIDE_TABLES_EVERY = 15 * MINUTE
_NEWS_EVERY = 5 * MINUTE


@dataclass(frozen=True)
class Suppliers:
    """Each in order of fallback."""

    bars: tuple[Supplier, ...]
    series: tuple[Supplier, ...]
    news: tuple[Supplier, ...] = ()

    def check(self, want: Want) -> None:
        """Refuse, without a request, what can never be had."""
        for supplier in self.bars:
            supplier.native_interval(want)
        if not (want.symbols or want.universe) and any(supplier.remote for supplier in self.bars):
            raise InputError(f"The feed {self.bars[0].name} cannot list its symbols. Name them, or a universe.")
        for name in want.series:
            if not any(supplier.has_series(name) for supplier in self.series):
                offered = [
                    known for supplier in self.series if supplier.remote for known in supplier.remote.series_names
                ]
                raise InputError(
                    f"The series {name} is needed, and {listing(supplier.name for supplier in self.series)} has "
                    f"{listing(offered) or 'none'}. Name another feed for `series`."
                )


@dataclass
class Round:
    """How one pass over the symbols went."""

    began: float = -math.inf
    failures: dict[str, Exception] = field(default_factory=dict)  # by symbol or series
    added: int = 0
    notes: set[str] = field(default_factory=set)


class Collector:
    def __init__(self, store: Store, want: Want, suppliers: Suppliers, start: float, end: float = math.inf) -> None:
        self.store, self.want, self.suppliers = store, want, suppliers
        self.start, self.end = start, end
        self.last_round = Round()
        self.trouble: Exception | None = None  # what keeps new bars from coming
        self._listed: list[str] = []
        self._answered_until = -math.inf  # up to here, a bar that has not come will not
        self._side_tables_at = self._news_at = -math.inf
        self._patience, self._settle = suppliers.bars[0].patience(want), suppliers.bars[0].settle(want)

    @property
    def symbols(self) -> list[str]:
        """For a universe, all that were ever in it: one that has left may still be held."""
        if self.want.universe:
            return list(dict.fromkeys(self.store.tables.members(self.want.universe)["symbol"]))
        return list(self.want.symbols) or self._listed

    def covers(self, start: float) -> bool:
        store, symbols = self.store, self.symbols
        spans = [*map(store.spans.get, symbols), *map(store.series_spans.get, self.want.series)]
        return bool(symbols) and all(span and span.start <= start for span in spans)

    def complete_until(self) -> float:
        """The close up to which every symbol has its bars, or is known to have none."""
        spans = [span for symbol in self.symbols if (span := self.store.spans.get(symbol))]
        closes = [self.store.close_of(span.last) for span in spans if span.last]
        return min(max(min(closes), self._answered_until), max(closes)) if closes else -math.inf

    def is_due(self, now: float) -> bool:
        last, expected = self.last_round, self._expected(now)
        if self.trouble:
            return now >= last.began + (_RETRY_REFUSED if isinstance(self.trouble, InputError) else _RETRY)
        if last.began < expected + self._settle or not self.covers(self.start):
            return True
        # A missing bar is asked for less and less often, and once when the patience with it ends.
        again = expected + 2 * max(last.began - expected, 1)
        again = min(again, expected + self._patience) if last.began < expected + self._patience else again
        return now >= again and any(self._lacks(symbol, expected) for symbol in self.symbols)

    def collect(self, now: Callable[[], float], progress: Progress = lambda done, total, symbol: True) -> Round:
        """Ask for all that is missing. Failures are returned, since other symbols may still come."""
        this, asked = Round(now()), []
        expected = self._expected(this.began)
        try:
            self._collect_side_tables(this)
            asked = [symbol for symbol in self.symbols if self._lacks(symbol, expected)]
            for done, symbol in enumerate(asked):
                try:
                    for start, end in self._missing_spans(symbol, expected):
                        if not progress(done, len(asked), f"{symbol} from {label_text(start, DAY)}"):
                            return this
                        self._collect_span(symbol, start, end, now, this)
                except (InputError, Unavailable) as error:
                    this.failures[symbol] = error
            trouble = self._trouble_in(this, asked)
        except (InputError, Unavailable) as error:
            trouble = error
        except Exception as error:  # a full disk, or an answer that the store cannot take
            trouble = Unavailable(f"{self.store.folder} cannot be topped up: {blame(error)}.")
        with self.store.lock:
            if trouble is None:
                self._answered_until = self.store.calendar.last_close(this.began - self._patience, self.want.interval)
            self.last_round, self.trouble = this, trouble
            self.store.version += 1
        return this

    def collect_news(self, now: float) -> bool:
        """From every news feed, since each has its own items. Returns whether it was time to; raises if all fail."""
        if not self.suppliers.news or now < self._news_at + _NEWS_EVERY:
            return False
        self._news_at = now
        for items in _answers(self.suppliers.news, lambda supplier: supplier.news(self.want, self.symbols)):
            with self.store.lock:
                self.store.tables.add_news(items, int(now))
        return True

    def _expected(self, now: float) -> int:
        """The close of the newest bar that should be there."""
        return self.store.calendar.last_close(min(now - self._settle, self.end), self.want.interval)

    def _lacks(self, symbol: str, expected: int) -> bool:
        span = self.store.spans.get(symbol)
        return not (span and span.start <= self.start and span.last and self.store.close_of(span.last) >= expected)

    def _trouble_in(self, this: Round, asked: list[str]) -> Exception | None:
        """A refused symbol that had bars before has been delisted, unless all were refused."""
        failures = [(name, error) for name, error in this.failures.items() if name in asked]
        for symbol, error in failures:
            known = symbol in self.store.spans and self.store.spans[symbol].last
            if not isinstance(error, InputError) or len(failures) == len(self.symbols):
                return error
            if not known and not self.want.universe:
                return error
            self.store.skip(symbol, int(self.start), int(self.start))
        for name in self.want.series:
            if name in this.failures and name not in self.store.series_spans:
                return this.failures[name]
        if empty := [symbol for symbol in self.want.symbols if not self.store.spans[symbol].last]:
            return InputError(f"The feeds have no bars for {listing(empty)} in this span. Check the symbols and dates.")
        return None

    def _collect_side_tables(self, this: Round) -> None:
        want, now = self.want, int(min(this.began, self.end))
        if this.began < self._side_tables_at + _SIDE_TABLES_EVERY and self.covers(self.start):
            this.failures = {
                name: self.last_round.failures[name] for name in want.series if name in self.last_round.failures
            }
            return
        if not want.symbols:
            self._collect_members(this, now)
        for name in want.series:
            try:
                self._collect_series(name, now)
            except (InputError, Unavailable) as error:
                this.failures[name] = error
        self._side_tables_at = this.began

    def _collect_series(self, name: str, now: int) -> None:
        span = self.store.series_spans.get(name)
        start = int(span.until if span and span.start <= self.start else self.start)
        having = [supplier for supplier in self.suppliers.series if supplier.has_series(name)]
        releases = next(_answers(having, lambda supplier: supplier.series(self.want, name, start - _SERIES_LEAD, now)))
        self.store.add_series(name, releases, start, now)

    def _collect_members(self, this: Round, now: int) -> None:
        store, universe = self.store, self.want.universe
        try:
            members = next(_answers(self.suppliers.bars, lambda supplier: supplier.members(self.want, now)))
        except Unavailable as error:
            if not self.symbols:
                raise
            this.failures["members"] = error  # yesterday's list will do
            return
        with store.lock:
            if not isinstance(members, list):
                store.tables.set_members(members)
            elif universe:
                store.tables.add_members(universe, members, max(now // DAY, (store.used_until or 0) // DAY + 1))
                this.notes.add(f"Today's members of {universe} stand for its past too, which flatters that past.")
            else:
                self._listed = members

    def _collect_span(self, symbol: str, start: int, end: int, now: Callable[[], float], this: Round) -> None:
        """From the first feed that answers. If that one lacks bars that are overdue, from the next too."""
        store, want = self.store, self.want
        suppliers = [supplier for supplier in self.suppliers.bars if supplier.oldest(want, now()) <= end]
        if not suppliers:
            store.skip(symbol, start, end)
            return
        overdue = store.calendar.last_close(min(now() - self._patience, store.close_of(end)), want.interval)
        for answer in _answers(suppliers, lambda supplier: supplier.bars(want, symbol, start, end, now())):
            this.added += store.add_bars(symbol, answer, start, end, int(now()))
            this.notes.update(answer.skipped)
            if (last := store.spans[symbol].last) and store.close_of(last) >= overdue:
                return

    def _missing_spans(self, symbol: str, expected: int) -> Iterator[tuple[int, int]]:
        """Labels from and to, each span touching what is stored by then. They part at midnight, between sessions."""
        span, interval = self.store.spans.get(symbol), self.want.interval
        size, first = max(_CHUNK_BARS * interval // DAY, 1) * DAY, int(self.start) // DAY * DAY
        resume = first
        if span:
            # Daily spans overlap, since an adjustment can only be compared on bars that both sides have.
            for end in range(span.start, first, -size) if span.start > self.start else ():
                yield max(end - size, first), end + 7 * DAY * (interval == DAY)
            recent = span.gap or span.last or span.until
            resume = max(self.store.calendar.label_before(recent, _OVERLAP_BARS, interval), span.start)
            if recent < span.until - _LONGEST_RETRACE and interval < DAY:
                resume = (span.until - _LONGEST_RETRACE) // DAY * DAY
        last = self.store.calendar.label_before(expected, 1, interval)
        while resume <= last:
            border = resume // DAY * DAY + size
            yield resume, min(border - 1, last)
            resume = border


def _answers(suppliers: Sequence[Supplier], ask: Callable[[Supplier], Answer]) -> Iterator[Answer]:
    """From each that gives one. If none does, the failure is lasting only if each one's is."""
    causes, lasting = [], True
    for supplier in suppliers:
        try:
            answer = ask(supplier)
        except Exception as error:  # a plugin's own bug must not end the collecting
            causes.append(f"feeds.{supplier.name}: {error if isinstance(error, Unavailable) else blame(error)}")
            lasting &= isinstance(error, InputError)
        else:
            yield answer
    if len(causes) == len(suppliers):
        raise (InputError if lasting else Unavailable)(" ".join(causes))
