"""Keeping a store topped up for one want: when to ask, and how far the bars are complete."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ..errors import InputError, describe_exception, join_names
from ..feed import Want
from ..market.calendar import Calendar
from ..market.times import DAY, HOUR, MINUTE, label_text
from .adapter import FeedChains
from .delisting import delist, has_gone, is_long_after
from .gate import Blocked
from .news_schedule import POLL_EVERY, NewsSchedule
from .remote import Throttled, Unavailable
from .screening import HeldBack
from .store import Store
from .symbol_update import HistoryDeferred, Interrupted, SymbolUpdate, answers

Progress = Callable[[int, int, str], bool]  # symbols done, of how many, and the next; returns whether to go on

_SERIES_LEAD = 100 * DAY  # a month's figure is dated long before its release
_RETRY, _RETRY_REFUSED, _RETRY_HELD_BACK = 5, HOUR, 10 * MINUTE
_SIDE_TABLES_EVERY = 15 * MINUTE
_NEWS_LEAD = 14 * DAY  # an archive may add an item late, and a rewrite is told from the days before it
_FAILURES_ALONE = 3  # while the service answers for others, after which a symbol no longer holds them up
_MAX_GONE_TOGETHER = 3  # if a larger account loses all of its symbols at once, the source is at fault
_SYMBOLS_OF_AN_OUTAGE = 3  # that fail in a row, after which the fault is taken for the service's


@dataclass
class Round:
    """How one pass over the symbols went."""

    began: float = -math.inf
    failures: dict[str, Exception] = field(default_factory=dict)  # by symbol
    incomplete: bool = False  # some symbol still lacks the newest bar
    added: int = 0
    notes: set[str] = field(default_factory=set)


class StoreUpdater:
    def __init__(self, store: Store, want: Want, adapters: FeedChains, start: float, end: float = math.inf) -> None:
        self.store, self.want, self.adapters = store, want, adapters
        self.start, self.end = start, end
        self.last_round = Round()
        self.trouble: Exception | None = None  # what keeps new bars from coming
        self.side_failures: dict[str, Exception] = {}  # of series, members and past news, which keep their older values
        self.news_trouble: str | None = None  # of a service that still gives some of its news
        # The symbols that accounts go without, each with the cause. It is unknown until a round has succeeded.
        self.absent: dict[str, str] | None = None
        self._patience, self._settle = adapters.bars[0].patience(want), adapters.bars[0].settle(want)
        self._listed = self._stored_members()
        self._side_tables_at = self._news_at = self._covered_from = -math.inf
        self._news_from = self._news_until = math.inf
        self._asked_at: dict[str, float] = {}
        self._failed_alone: Counter[str] = Counter()
        self._rounds = 0
        self._news_schedules = {adapter: NewsSchedule(adapter, want) for adapter in adapters.live_news}
        # The close up to which every symbol has its bars, or is known to have none. It moves between rounds only.
        self.complete_until = -math.inf
        if self.covers(math.inf):
            self.complete_until = min(self._last_closes(self._trading()), default=-math.inf)

    @property
    def symbols(self) -> list[str]:
        """For a universe, all that were ever in it: one that has left may still be held."""
        return list(dict.fromkeys([*self._listed, *self.want.symbols]))

    def covers(self, start: float) -> bool:
        spans = [*map(self.store.spans.get, self.symbols), *map(self.store.series_spans.get, self.want.series)]
        listed = self._listed or (self.want.symbols and not self.want.universe)
        return bool(listed) and all(span and span.start <= start for span in spans)

    def is_due(self, now: float) -> bool:
        last, expected = self.last_round, self._expected(now)
        if self.trouble:
            return now >= last.began + _pause_after(self.trouble)
        if last.began < expected + self._settle or self.start < self._covered_from:
            return True
        # A missing bar is asked for less and less often, and once when the patience with it ends.
        again = expected + 2 * max(last.began - expected, 1)
        again = min(again, expected + self._patience) if last.began < expected + self._patience else again
        return last.incomplete and now >= again

    def collect(self, now: Callable[[], float], progress: Progress = lambda done, total, symbol: True) -> Round:
        """Ask for all that is missing. Failures are returned, since other symbols may still come."""
        this, start, trouble = Round(now()), self.start, None
        top_up = SymbolUpdate(self.store, self.want, self.adapters.bars, start, self._expected(this.began), now)
        try:
            self._collect_side_tables(this, start)
            self._collect_past_news(this, start)
            settled = self._collect_bars(top_up, this, progress)
            without_any = self._settled_without_any(top_up, this)
            trouble = self._trouble_in(this, int(start), is_source_up=without_any > -math.inf)
            if trouble is None:
                self._delist_the_gone(this)
            self.store.save()
            if trouble is None and (closes := self._last_closes(self._awaited(this) or self.symbols)):
                until = max(min(closes), settled, without_any, self.complete_until)
                self.absent = self._absences(this, until)  # first, since another thread reads it once `until` moves
                self.complete_until = until
        except Interrupted:
            return this
        except (InputError, Unavailable) as error:
            trouble = error
        except Exception as error:  # a full disk, or an answer that the store cannot take
            trouble = Unavailable(f"{self.store.folder} cannot be topped up: {describe_exception(error)}.")
        this.added, this.incomplete = top_up.added, any(map(top_up.lacks, self._awaited(this)))
        this.notes |= top_up.notes | self.store.take_notes()
        self.last_round, self.trouble, self._covered_from = this, trouble, start
        return this

    def collect_news(self, now: float, is_only_poll: bool = False) -> bool:
        """Poll every news service, since each has its own items. Return whether any answered; raise if all fail."""
        symbols = self._trading()
        if not (self._news_schedules and symbols) or now < self._news_at + POLL_EVERY:
            return False
        self._news_at, began = now, time.monotonic()
        schedules, has_answer, troubles = self._news_schedules, False, []
        for tables in answers(list(schedules), lambda adapter: schedules[adapter].poll(symbols, now, is_only_poll)):
            if tables:
                self.store.add_news(pd.concat(tables, ignore_index=True), int(now + time.monotonic() - began))
                has_answer = True
                troubles += [trouble for table in tables for trouble in table.attrs.get("failures", ())]
        self.news_trouble = " ".join(troubles) or None
        return has_answer

    def outages(self) -> dict[str, Exception | None]:
        """Return, for each feed that has a fallback, why it fails for one symbol after another, or None if it works."""
        enough = max(min(_SYMBOLS_OF_AN_OUTAGE, len(self._trading())), 1)
        failures = {adapter.name: list(adapter.failures.values()) for adapter in self.adapters.bars[:-1]}
        return {name: errors[0] if len(errors) >= enough else None for name, errors in failures.items()}

    def _expected(self, now: float) -> int:
        """The close of the newest bar that should be there."""
        return self.store.calendar.last_close(min(now - self._settle, self.end), self.want.interval)

    def _trading(self) -> list[str]:
        return [symbol for symbol in self.symbols if not self.store.has_ended(symbol)]

    def _awaited(self, this: Round) -> list[str]:
        """Return the symbols whose next bar is waited for. One that fails is waited for at one bar only."""

        def is_behind(symbol: str) -> bool:
            return max(self._last_closes([symbol]), default=-math.inf) < self.complete_until

        return [symbol for symbol in self._trading() if not (symbol in this.failures and is_behind(symbol))]

    def _last_closes(self, symbols: list[str]) -> list[int]:
        labels = {span.last for symbol in symbols if (span := self.store.spans.get(symbol)) and span.last}
        return [self.store.close_of(label) for label in labels]

    def _collect_bars(self, top_up: SymbolUpdate, this: Round, progress: Progress) -> float:
        """Returns the close up to which a bar that has not come will not.

        That takes the patience to have run out, and the symbol to have been asked after another had that bar.
        A source that is merely late then costs no bar, even if it recovers in the middle of a round.
        """
        given_up = self.store.calendar.last_close(min(this.began - self._patience, self.end), self.want.interval)
        seen = -math.inf
        for _ in range(2):
            seen = max(self._last_closes(self.symbols), default=-math.inf)
            wanted = [symbol for symbol in self.symbols if top_up.lacks(symbol) and symbol not in this.failures]
            if seen >= given_up:  # a symbol that has stopped trading is asked once for each bar
                waited = given_up + self._patience
                wanted = [
                    name for name in wanted if not (top_up.is_silent(name) and self._asked_at.get(name, 0) >= waited)
                ]
            self._ask_for(wanted, top_up, this, progress)
            if min(max(self._last_closes(self.symbols), default=-math.inf), given_up) <= seen:
                break
        return min(seen, given_up)

    def _ask_for(self, symbols: list[str], top_up: SymbolUpdate, this: Round, progress: Progress) -> None:
        failing = self.last_round.failures
        if symbols and failing:  # take turns, since the first request after a rest decides whether it goes on
            self._rounds += 1
            symbols = symbols[self._rounds % len(symbols) :] + symbols[: self._rounds % len(symbols)]
        priced = [name for name, span in list(self.store.spans.items()) if span.last]
        sound = [name for name in priced if name not in failing and not self.store.has_ended(name)]
        for done, symbol in enumerate(symbols):
            goes_on, others_answer = lambda what, done=done: progress(done, len(symbols), what), False
            if sound and type(failing.get(symbol)) is Unavailable:
                # An answer for another symbol shows whose fault it is, and keeps the circuit breaker closed.
                others_answer = _failure_of(top_up, sound[0], goes_on) is None
            if error := _failure_of(top_up, symbol, goes_on):
                this.failures[symbol] = error
                self._failed_alone[symbol] += others_answer and not isinstance(error, Throttled)
            else:
                self._asked_at[symbol] = this.began
                self._failed_alone.pop(symbol, None)

    def _settled_without_any(self, top_up: SymbolUpdate, this: Round) -> float:
        """Return the close up to which accounts may go on though all of their symbols have gone, or -infinity.

        No other symbol then shows that the source works, so it is asked for one that is sure to trade.
        """
        store, trading, expected = self.store, self._trading(), self._expected(this.began)
        if not any(span.used for symbol in self.symbols if (span := store.spans.get(symbol))):
            return -math.inf
        if not trading:
            return expected
        priced = [symbol for symbol in trading if self._last_closes([symbol])]
        if len(priced) > _MAX_GONE_TOGETHER or not all(map(_is_refusal, this.failures.values())):
            return -math.inf
        if not is_long_after(store.calendar, max(self._last_closes(self.symbols)), expected):
            return -math.inf
        return top_up.probe()

    def _trouble_in(self, this: Round, start: int, is_source_up: bool) -> Exception | None:
        """Return what must hold up every account. A fault of one symbol does not, while the source serves others."""
        all_fail = set(self._trading()) <= set(this.failures) and not is_source_up
        for symbol, error in this.failures.items():
            # Accounts that are under way go without a new member until its history has come.
            is_new_member = self.complete_until > -math.inf and not self._last_closes([symbol])
            is_deferred_alone = is_new_member and isinstance(error, HistoryDeferred)
            is_its_own = _is_refusal(error) or isinstance(error, HeldBack) or is_deferred_alone
            if all_fail or not (is_its_own or self._failed_alone[symbol] >= _FAILURES_ALONE):
                return error
            self.store.skip(symbol, start, start)
        for name in set(self.want.series) - set(self.store.series_spans):
            return self.side_failures[name]
        if self.want.symbols and not self._last_closes(self.symbols):
            return next(iter(this.failures.values()), no_bars_error(self.want.symbols))
        return None

    def _delist_the_gone(self, this: Round) -> None:
        """Record the delistings that a live service shows only by having no more bars."""
        if self.end < math.inf or not any(adapter.remote for adapter in self.adapters.bars):
            return
        for symbol in self.symbols:
            failure = this.failures.get(symbol)
            was_asked = failure is not None or self._asked_at.get(symbol) == this.began
            is_held_back = isinstance(failure, HeldBack)
            if was_asked and not is_held_back and has_gone(self.store, symbol, isinstance(failure, InputError)):
                this.notes.add(delist(self.store, symbol))

    def _absences(self, this: Round, until: float) -> dict[str, str]:
        """Return why each symbol is missing that failed, or that was named and has missed a whole session."""
        store, absent = self.store, {}
        for symbol in self._trading():
            last = store.spans[symbol].last if symbol in store.spans else None
            if last and store.close_of(last) >= until:
                continue
            if symbol in this.failures:
                absent[symbol] = str(this.failures[symbol])
            elif self.absent and symbol in self.absent:
                absent[symbol] = self.absent[symbol]
            elif symbol in self.want.symbols and not last:
                absent[symbol] = str(no_bars_error([symbol]))
            elif (
                symbol in self.want.symbols and last and (cause := silence(store.calendar, store.interval, last, until))
            ):
                absent[symbol] = cause
        return absent

    def _collect_side_tables(self, this: Round, start: float) -> None:
        if this.began < self._side_tables_at + _SIDE_TABLES_EVERY and self.covers(start):
            return
        now, failures = int(min(this.began, self.end)), {}
        if self.want.universe or not self.want.symbols:
            try:
                self._collect_members(this, now)
            except Unavailable as error:
                if not self._listed:
                    raise
                failures["members"] = error
        for name in self.want.series:
            try:
                self._collect_series(name, start, now)
            except (InputError, Unavailable) as error:
                failures[name] = error
        self.side_failures, self._side_tables_at = failures, this.began

    def _collect_past_news(self, this: Round, start: float) -> None:
        """Before the bars, so that none is complete without its news."""
        since, now = int(self._news_until if start >= self._news_from else start), int(min(this.began, self.end))
        for adapter in self.adapters.archives(self.want):
            try:
                items = adapter.past_news(self.want, since - _NEWS_LEAD, now)
            except Exception as error:  # trading goes on without
                self.side_failures["news"] = InputError(f"feeds.{adapter.name}: {describe_exception(error)}")
                return
            if items is not None:
                self.store.add_news(items.loc[items["symbol"].isin(self.symbols)], now)
            elif self.adapters.news:
                this.notes.add(f"The feed {adapter.name} has no news.")
        self.side_failures.pop("news", None)
        self._news_from, self._news_until = min(start, self._news_from), now

    def _collect_series(self, name: str, start: float, now: int) -> None:
        span = self.store.series_spans.get(name)
        since = int(span.until if span and span.start <= start else start)
        having = [adapter for adapter in self.adapters.series if adapter.has_series(name)]
        releases = next(answers(having, lambda adapter: adapter.series(self.want, name, since - _SERIES_LEAD, now)))
        self.store.add_series(name, releases, since, now)

    def _collect_members(self, this: Round, now: int) -> None:
        store, universe = self.store, self.want.universe
        is_first_list = bool(universe) and not self._listed
        members = next(answers(self.adapters.bars, lambda adapter: adapter.members(self.want, now), is_first_list))
        with store.lock:
            if not isinstance(members, list):
                store.tables.set_members(members)
            elif universe:
                if not self._listed:
                    this.notes.add(f"Today's members of {universe} stand for its past too, which flatters that past.")
                store.tables.add_members(universe, members, max(now // DAY, (store.used_until or 0) // DAY + 1))
            self._listed = self._stored_members() if universe else list(members)

    def _stored_members(self) -> list[str]:
        return list(self.store.tables.members(self.want.universe)["symbol"]) if self.want.universe else []


def no_bars_error(symbols: Sequence[str]) -> InputError:
    """Return the error for named symbols that the feeds know, and of which they have no bars."""
    return InputError(f"The feeds have no bars for {join_names(symbols)} in this span. Check the symbols and dates.")


def silence(calendar: Calendar, interval: int, last_label: int, until: float) -> str | None:
    """Return what to say of a symbol with this last bar, if it has missed a whole session by the close `until`."""
    session_before = calendar.last_close(calendar.last_close(until, DAY) - 1, DAY)
    if calendar.closes(np.array([last_label]), interval).item() > session_before:
        return None
    return f"It has had no bar since {label_text(last_label, interval)}."


def _is_refusal(error: Exception) -> bool:
    """Return whether the source has refused one symbol, and not the whole network."""
    return isinstance(error, InputError) and not isinstance(error, Blocked)


def _failure_of(top_up: SymbolUpdate, symbol: str, goes_on: Callable[[str], bool]) -> Exception | None:
    try:
        top_up.fetch(symbol, goes_on)
    except (InputError, Unavailable) as error:
        return error
    return None


def _pause_after(trouble: Exception) -> float:
    if isinstance(trouble, InputError):
        return _RETRY_REFUSED
    return _RETRY_HELD_BACK if isinstance(trouble, HeldBack) else _RETRY
