"""The scheduling of a store's updates: when to fetch, which failures block accounts, and how far bars are complete."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from ..errors import InputError, describe_exception, join_names
from ..feed import Want
from ..market.calendar import Calendar
from ..market.times import DAY, HOUR, MINUTE, label_text
from .adapter import NEWS_POLL_EVERY, FeedChains, HistoryDeferred, NewsSchedule, try_in_order
from .remote import Blocked, Throttled, Unavailable
from .screening import BarsQuarantined
from .store import Store
from .symbol_update import Interrupted, SymbolUpdate, counts_as_delisted, delist, refusal_means_delisting

# Called with the number of symbols done, their total and what is fetched next. It returns whether to go on.
Progress = Callable[[int, int, str], bool]

_SERIES_LEAD = 100 * DAY  # a month's figure is dated long before its release
_RETRY, _RETRY_REFUSED, _RETRY_HELD_BACK = 5, HOUR, 10 * MINUTE
_SIDE_TABLES_EVERY = 15 * MINUTE
_NEWS_LEAD = 14 * DAY  # an archive may add an item late, and a rewritten item is recognised by the earlier ones
_MAX_ISOLATED_FAILURES = 3  # of one symbol while others work, after which it no longer holds them up
_MAX_GONE_TOGETHER = 3  # if a larger account loses all of its symbols at once, the source is at fault
_OUTAGE_SYMBOLS = 3  # if this many symbols fail in a row, the fault is taken to be the service's


@dataclass
class RoundReport:
    """The outcome of one round, which is one pass of `StoreUpdater.update` over all symbols."""

    began: float = -math.inf
    failures: dict[str, Exception] = field(default_factory=dict)  # by symbol
    incomplete: bool = False  # some symbol still lacks the newest bar
    added: int = 0
    notes: set[str] = field(default_factory=set)


class StoreUpdater:
    """Keeps a store filled with the bars, series, members and news of one want, from `start` up to now or `end`."""

    def __init__(self, store: Store, want: Want, adapters: FeedChains, start: float, end: float = math.inf) -> None:
        self.store = store
        self.want = want
        self.adapters = adapters
        self.start, self.end = start, end
        self.last_round = RoundReport()
        self.trouble: Exception | None = None  # what keeps new bars from coming
        self.side_failures: dict[str, Exception] = {}  # of series, members and past news, which block no bars
        self.news_trouble: str | None = None  # the partial failure of a feed that still gives some news
        # The symbols that accounts go without, each with the cause. It is unknown until a round has succeeded.
        self.absent: dict[str, str] | None = None
        self._patience, self._settle = adapters.bars[0].patience(want), adapters.bars[0].settle(want)
        self._members = self._stored_members()
        self._side_tables_at = self._news_at = self._covered_from = -math.inf
        self._news_from = self._news_until = math.inf
        self._fetched_at: dict[str, float] = {}
        self._isolated_failures: Counter[str] = Counter()
        self._rounds = 0
        self._news_schedules = {adapter: NewsSchedule(adapter, want) for adapter in adapters.live_news}
        # The close up to which every symbol has its bars, or is known to have none. It moves between rounds only.
        self.complete_until = -math.inf
        if self.covers(math.inf):
            self.complete_until = min(self._last_closes(self._trading_symbols()), default=-math.inf)

    @property
    def symbols(self) -> list[str]:
        """The symbols to fetch. For a universe they include its past members, which may still be held."""
        return list(dict.fromkeys([*self._members, *self.want.symbols]))

    def covers(self, start: float) -> bool:
        """Return whether every wanted symbol and series has been requested back to the time `start`."""
        spans = [*map(self.store.coverage.get, self.symbols), *map(self.store.series_coverage.get, self.want.series)]
        listed = self._members or (self.want.symbols and not self.want.universe)
        return bool(listed) and all(span and span.start <= start for span in spans)

    def is_due(self, now: float) -> bool:
        """Return whether it is time for another round: a new bar has closed, or a retry is due."""
        last = self.last_round
        expected = self._expected_close(now)
        if self.trouble:
            return now >= last.began + _retry_delay(self.trouble)
        if last.began < expected + self._settle or self.start < self._covered_from:
            return True
        # A missing bar is asked for less and less often, and once when the patience with it ends.
        retry_at = expected + 2 * max(last.began - expected, 1)
        if last.began < expected + self._patience:
            retry_at = min(retry_at, expected + self._patience)
        return last.incomplete and now >= retry_at

    def update(self, now: Callable[[], float], progress: Progress = lambda done, total, symbol: True) -> RoundReport:
        """Fetch all that is missing, and return a report. Failures are recorded, since other symbols may succeed."""
        report = RoundReport(now())
        start = self.start  # another thread may move it during the round
        update = SymbolUpdate(self.store, self.want, self.adapters.bars, start, self._expected_close(report.began), now)
        try:
            self._update_side_tables(report, start)
            self._update_past_news(report, start)
            settled = self._update_bars(update, report, progress)
            settled_when_gone = self._settled_when_all_gone(update, report)
            trouble = self._blocking_error(report, int(start), is_source_up=settled_when_gone > -math.inf)
            if trouble is None:
                self._record_delistings(report)
            self.store.save()
            if trouble is None and (closes := self._last_closes(self._awaited_symbols(report) or self.symbols)):
                until = max(min(closes), settled, settled_when_gone, self.complete_until)
                self.absent = self._absences(report, until)  # another thread reads it once the next line has run
                self.complete_until = until
        except Interrupted:
            return report
        except (InputError, Unavailable) as error:
            trouble = error
        except Exception as error:  # a full disk, or an answer that the store cannot take
            trouble = Unavailable(f"{self.store.folder} cannot be topped up: {describe_exception(error)}.")
        report.added = update.added
        report.incomplete = any(map(update.is_behind, self._awaited_symbols(report)))
        report.notes |= update.notes | self.store.take_notes()
        self.last_round = report
        self.trouble = trouble
        self._covered_from = start
        return report

    def update_news(self, now: float, is_only_poll: bool = False) -> bool:
        """Poll all remote news feeds if a poll is due, and return whether any answered. Raise if all of them fail."""
        symbols = self._trading_symbols()
        if not (self._news_schedules and symbols) or now < self._news_at + NEWS_POLL_EVERY:
            return False
        self._news_at = now
        began = time.monotonic()
        schedules = self._news_schedules
        has_answer, troubles = False, []
        for tables in try_in_order(list(schedules), lambda feed: schedules[feed].poll(symbols, now, is_only_poll)):
            if tables:
                self.store.add_news(pd.concat(tables, ignore_index=True), int(now + time.monotonic() - began))
                has_answer = True
                troubles += [trouble for table in tables for trouble in table.attrs.get("failures", ())]
        self.news_trouble = " ".join(troubles) or None
        return has_answer

    def outages(self) -> dict[str, Exception | None]:
        """Return, by name, an error of each bar feed but the last if it fails symbol after symbol, or else None."""
        threshold = max(min(_OUTAGE_SYMBOLS, len(self._trading_symbols())), 1)
        failures = {adapter.name: list(adapter.failures.values()) for adapter in self.adapters.bars[:-1]}
        return {name: errors[0] if len(errors) >= threshold else None for name, errors in failures.items()}

    def _expected_close(self, now: float) -> int:
        return self.store.calendar.last_close(min(now - self._settle, self.end), self.want.interval)

    def _trading_symbols(self) -> list[str]:
        return [symbol for symbol in self.symbols if not self.store.has_ended(symbol)]

    def _awaited_symbols(self, report: RoundReport) -> list[str]:
        """Return the symbols that are not delisted, less those that failed this round and were already behind."""
        lagging = {symbol for symbol in report.failures if self._newest_close([symbol]) < self.complete_until}
        return [symbol for symbol in self._trading_symbols() if symbol not in lagging]

    def _last_closes(self, symbols: list[str]) -> list[int]:
        labels = {label for label in map(self.store.last_label, symbols) if label}
        return [self.store.close_of(label) for label in labels]

    def _newest_close(self, symbols: list[str]) -> float:
        return max(self._last_closes(symbols), default=-math.inf)

    def _update_bars(self, update: SymbolUpdate, report: RoundReport, progress: Progress) -> float:
        """Fetch the missing bars, and return the close time up to which a bar that has not come counts as not traded.

        A bar is given up once the patience has run out and its symbol was requested after another symbol had that bar.
        So a source that is merely late costs no bar, even if it recovers in the middle of a round.
        """
        given_up = self.store.calendar.last_close(min(report.began - self._patience, self.end), self.want.interval)
        seen = -math.inf
        for _ in range(2):
            seen = self._newest_close(self.symbols)
            wanted = [symbol for symbol in self.symbols if update.is_behind(symbol) and symbol not in report.failures]
            if seen >= given_up:  # a symbol that has stopped trading is asked once for each bar
                waited = given_up + self._patience
                wanted = [
                    name for name in wanted if not (update.is_silent(name) and self._fetched_at.get(name, 0) >= waited)
                ]
            self._fetch_symbols(wanted, update, report, progress)
            if min(self._newest_close(self.symbols), given_up) <= seen:
                break
        return min(seen, given_up)

    def _fetch_symbols(self, symbols: list[str], update: SymbolUpdate, report: RoundReport, progress: Progress) -> None:
        failing = self.last_round.failures
        if symbols and failing:  # rotate them, since one failed request keeps the circuit breaker open
            self._rounds += 1
            first = self._rounds % len(symbols)
            symbols = symbols[first:] + symbols[:first]
        priced = [name for name, coverage in list(self.store.coverage.items()) if coverage.last]
        healthy = [name for name in priced if name not in failing and not self.store.has_ended(name)]
        for done, symbol in enumerate(symbols):
            keep_going = partial(progress, done, len(symbols))
            others_answer = False
            if healthy and type(failing.get(symbol)) is Unavailable:
                # An answer for another symbol shows whose fault it is, and keeps the circuit breaker closed.
                others_answer = _try_fetch(update, healthy[0], keep_going) is None
            if error := _try_fetch(update, symbol, keep_going):
                report.failures[symbol] = error
                if others_answer and not isinstance(error, Throttled):
                    self._isolated_failures[symbol] += 1
            else:
                self._fetched_at[symbol] = report.began
                self._isolated_failures.pop(symbol, None)

    def _settled_when_all_gone(self, update: SymbolUpdate, report: RoundReport) -> float:
        """Return the close time up to which accounts may go on if all their symbols seem delisted, or else -infinity.

        No other symbol then shows that the source works, so it is asked for one that is sure to trade.
        """
        trading = self._trading_symbols()
        expected = self._expected_close(report.began)
        if not any(coverage and coverage.used for coverage in map(self.store.coverage.get, self.symbols)):
            return -math.inf
        if not trading:
            return expected
        priced = [symbol for symbol in trading if self.store.last_label(symbol)]
        if len(priced) > _MAX_GONE_TOGETHER or not all(map(_is_refusal, report.failures.values())):
            return -math.inf
        if not refusal_means_delisting(self.store.calendar, max(self._last_closes(self.symbols)), expected):
            return -math.inf
        return update.probe()

    def _blocking_error(self, report: RoundReport, start: int, is_source_up: bool) -> Exception | None:
        """Return the error that must hold up every account, or None. One symbol's fault does not, if others work."""
        all_fail = set(self._trading_symbols()) <= set(report.failures) and not is_source_up
        for symbol, error in report.failures.items():
            # Accounts that are under way go without a new member until its history has come.
            is_new_member = self.complete_until > -math.inf and not self.store.last_label(symbol)
            is_deferred_alone = is_new_member and isinstance(error, HistoryDeferred)
            is_isolated = _is_refusal(error) or isinstance(error, BarsQuarantined) or is_deferred_alone
            if all_fail or not (is_isolated or self._isolated_failures[symbol] >= _MAX_ISOLATED_FAILURES):
                return error
            self.store.skip(symbol, start, start)
        if never_fetched := set(self.want.series) - set(self.store.series_coverage):
            return self.side_failures[next(iter(never_fetched))]
        if self.want.symbols and not self._last_closes(self.symbols):
            return next(iter(report.failures.values()), no_bars_error(self.want.symbols))
        return None

    def _record_delistings(self, report: RoundReport) -> None:
        """Record the delistings that a live service shows only by having no more bars."""
        if self.end < math.inf or not any(adapter.remote for adapter in self.adapters.bars):
            return
        for symbol in self.symbols:
            failure = report.failures.get(symbol)
            was_asked = failure is not None or self._fetched_at.get(symbol) == report.began
            may_be_gone = was_asked and not isinstance(failure, BarsQuarantined)
            if may_be_gone and counts_as_delisted(self.store, symbol, isinstance(failure, InputError)):
                report.notes.add(delist(self.store, symbol))

    def _absences(self, report: RoundReport, until: float) -> dict[str, str]:
        """Return why each symbol lacks bars up to `until`, for those that failed, or were named and missed a day."""
        absent = {}
        for symbol in self._trading_symbols():
            last = self.store.last_label(symbol)
            if last and self.store.close_of(last) >= until:
                continue
            if symbol in report.failures:
                absent[symbol] = str(report.failures[symbol])
            elif self.absent and symbol in self.absent:
                absent[symbol] = self.absent[symbol]
            elif symbol in self.want.symbols:
                if not last:
                    absent[symbol] = str(no_bars_error([symbol]))
                elif cause := describe_silence(self.store.calendar, self.store.interval, last, until):
                    absent[symbol] = cause
        return absent

    def _update_side_tables(self, report: RoundReport, start: float) -> None:
        if report.began < self._side_tables_at + _SIDE_TABLES_EVERY and self.covers(start):
            return
        now = int(min(report.began, self.end))
        failures = {}
        if self.want.universe or not self.want.symbols:
            try:
                self._update_members(report, now)
            except Unavailable as error:
                if not self._members:
                    raise
                failures["members"] = error
        for name in self.want.all_series:
            try:
                self._update_series(name, start, now)
            except (InputError, Unavailable) as error:
                failures[name] = error
        self.side_failures = failures
        self._side_tables_at = report.began

    def _update_past_news(self, report: RoundReport, start: float) -> None:
        """Store the news of local feeds. It runs before the bars, so that no bar is complete without its news."""
        since = int(self._news_until if start >= self._news_from else start)
        now = int(min(report.began, self.end))
        for adapter in self.adapters.news_archives(self.want):
            try:
                items = adapter.past_news(self.want, since - _NEWS_LEAD, now)
            except Exception as error:  # trading goes on without the news
                self.side_failures["news"] = InputError(f"feeds.{adapter.name}: {describe_exception(error)}")
                return
            if items is not None:
                self.store.add_news(items.loc[items["symbol"].isin(self.symbols)], now)
            elif self.adapters.news:
                report.notes.add(f"The feed {adapter.name} has no news.")
        self.side_failures.pop("news", None)
        self._news_from, self._news_until = min(start, self._news_from), now

    def _update_series(self, name: str, start: float, now: int) -> None:
        coverage = self.store.series_coverage.get(name)
        since = int(coverage.until if coverage and coverage.start <= start else start)
        offering = [adapter for adapter in self.adapters.series if adapter.has_series(name)]
        releases = next(try_in_order(offering, lambda feed: feed.series(self.want, name, since - _SERIES_LEAD, now)))
        self.store.add_series(name, releases, since, now)

    def _update_members(self, report: RoundReport, now: int) -> None:
        store, universe = self.store, self.want.universe
        is_first_list = bool(universe) and not self._members
        members = next(try_in_order(self.adapters.bars, lambda feed: feed.members(self.want, now), is_first_list))
        with store.lock:
            if not isinstance(members, list):
                store.tables.set_members(members)
            elif universe:
                if not self._members:
                    report.notes.add(f"Today's members of {universe} stand for its past too, which flatters that past.")
                store.tables.add_members(universe, members, max(now // DAY, (store.used_until or 0) // DAY + 1))
            self._members = self._stored_members() if universe else list(members)

    def _stored_members(self) -> list[str]:
        return list(self.store.tables.members(self.want.universe)["symbol"]) if self.want.universe else []


def no_bars_error(symbols: Sequence[str]) -> InputError:
    return InputError(f"The feeds have no bars for {join_names(symbols)} in this span. Check the symbols and dates.")


def describe_silence(calendar: Calendar, interval: int, last_label: int, until: float) -> str | None:
    """Return a message if a symbol with this last bar has missed a whole session by the time `until`, or else None."""
    session_before = calendar.last_close(calendar.last_close(until, DAY) - 1, DAY)
    if calendar.closes(np.array([last_label]), interval).item() > session_before:
        return None
    return f"It has had no bar since {label_text(last_label, interval)}."


def _is_refusal(error: Exception) -> bool:
    """Return whether the error is a lasting refusal of one symbol, and not an outage or a block of the network."""
    return isinstance(error, InputError) and not isinstance(error, Blocked)


def _try_fetch(update: SymbolUpdate, symbol: str, keep_going: Callable[[str], bool]) -> Exception | None:
    try:
        update.fetch(symbol, keep_going)
    except (InputError, Unavailable) as error:
        return error
    return None


def _retry_delay(trouble: Exception) -> float:
    if isinstance(trouble, InputError):
        return _RETRY_REFUSED
    return _RETRY_HELD_BACK if isinstance(trouble, BarsQuarantined) else _RETRY
