"""The rows of a want's panel that one account has in memory, and the symbols whose data is absent."""

import math
from collections.abc import Iterator, Sequence
from datetime import date
from typing import NamedTuple

import numpy as np

from paperdesk.errors import InputError
from paperdesk.fetching.updater import describe_silence
from paperdesk.market.liquidity import estimation_start
from paperdesk.market.panel import Panel, empty_span_error
from paperdesk.market.symbols import ticker_of
from paperdesk.market.times import DAY, label_text
from paperdesk.reporting.text import utc_time

from .slices import Slice, SliceSource

_UNKNOWN = "The feed has no bars for it. Check its spelling."
_VANISHED = "Its bars have gone from the feed. Put them back, with a `delisted` date in `securities` if it has ended."


class Pending(Exception):
    """Raised when nothing is wrong, but something that is needed, such as a download or a model, is not ready yet."""


class PanelCache:
    """Holds the slice of a want's panel that one account has come to, and moves on to the next when asked.

    With `reads_whole`, as for a training, the panel has all the bars up to `now` and not only the next ones.
    """

    def __init__(self, source: SliceSource, reads_whole: bool = False) -> None:
        self._source, self._reads_whole = source, reads_whole
        self.reader, self.want, self.calendar = source.reader, source.want, source.calendar
        self._slice: Slice | None = None

    @property
    def slice(self) -> Slice:
        assert self._slice, "nothing has been loaded"
        return self._slice

    @property
    def panel(self) -> Panel:
        return self.slice.panel

    @property
    def closes(self) -> np.ndarray:
        """The closing time of each row of the panel."""
        return self.slice.closes

    def ensure_loaded(self, start: float, now: float, is_live: bool = False) -> None:
        """Make sure that the panel has the first bars that close after `start`, reading only if there may be more."""
        self._load(start, start, now, is_live)

    def load_with_warm_up(self, start: float, bars: int, now: float) -> bool:
        """Make sure that the panel also has this many bars before `start`, and return True.

        If they are too many for a slice, see only that they are fetched for `warm_up_slices`, and return False.
        """
        source = self._source
        source.warm_up = max(source.warm_up, bars)
        first = self.calendar.back(start, bars, self.want.interval)
        self.reader.require(estimation_start(first, self.want.interval))
        if not (self._reads_whole or source.fits_a_slice(bars, start, now)):
            self.ensure_loaded(start, now)
            return False
        self._load(first, start, now, False)
        self._load(self._warm_up_start(start, bars), start, now, False)
        return True

    def warm_up_slices(self, start: float, bars: int, now: float) -> Iterator[Panel]:
        """Yield at least the last `bars` rows that close by `start`, a slice at a time and oldest first."""
        cache, position = PanelCache(self._source), self._warm_up_start(start, bars)
        while position < start:
            cache.ensure_loaded(position, now)
            first, stop = cache.closing_after(position), cache.closing_after(start)
            if first >= stop:
                return
            position = cache.closes.item(stop - 1)
            yield cache.panel[first:stop]

    def closing_after(self, time: float) -> int:
        """Return the index of the panel's first row that closes after `time`."""
        return self.slice.closing_after(time)

    def next_close(self, time: float, expect_more: bool) -> float:
        """Return the first bar close after `time`. Past the data, that is the calendar's if `expect_more`, else inf."""
        if (row := self.closing_after(time)) < len(self.closes):
            return self.closes.item(row)
        return self.calendar.next_close(time, self.want.interval) if expect_more else math.inf

    def trouble(self, due: float, now: float) -> str | None:
        """Return a message if the bar that closes at `due` is overdue, or None while it may still come in time."""
        # The patience counts twice, since a bar with a missing symbol is only stepped once the patience has run out.
        if now <= due + 2 * self.reader.patience + min(self.want.interval, DAY // 24):
            return None
        return f"the bar that closed at {utc_time(due)} UTC has not come. {self.reader.trouble() or ''}".strip()

    def require_bars(self, first: date, last: date) -> None:
        """Raise InputError unless there is a bar from `first` to `last`. The panel must have been loaded at `first`."""
        try:
            self.panel.rows(first, last)
        except InputError:
            if not (extent := self.slice.extent):
                raise
            ends = (label_text(label, extent.interval) for label in extent.times[[0, -1]].tolist())
            raise empty_span_error(first, last, *ends) from None

    def all_labels(self) -> np.ndarray | None:
        """Return the labels of all the bars that the feed has, or None if it does not tell them."""
        extent = self.slice.extent
        return extent.times if extent and extent.interval == self.want.interval else None

    def may_have_later(self, symbol: str, now: float) -> bool:
        """Return whether a symbol that has no bar in the panel may have one after it."""
        extent = self.slice.extent
        if extent is None:
            return not self._source.is_complete(self.slice, now)
        ticker = ticker_of(symbol)
        return ticker in extent.symbols.index and bool(extent.symbols.at[ticker, "last"] > self.slice.end)

    def _warm_up_start(self, start: float, bars: int) -> float:
        """Return a time at least `bars` bars before `start`, even if the data lacks many of the calendar's."""
        interval, extent = self.want.interval, self.slice.extent
        first = self.calendar.back(start, bars, interval)
        if extent is None:
            return first
        labels = extent.times[: extent.times.searchsorted(start - interval, "right")]
        labels = labels if extent.interval == interval else np.unique(labels // interval * interval)
        return min(first, labels[-bars:].min(initial=first).item())

    def _load(self, start: float, position: float, now: float, is_live: bool) -> None:
        position = math.inf if self._reads_whole else position
        slice_ = self._slice
        if not (slice_ and slice_.start <= start and self._source.is_current(slice_, position, now, is_live)):
            self._slice = self._source.slice_for(start, position, now, is_live)


class Absences(NamedTuple):
    """Which of one account's symbols lack bars in its newest data, and which have them."""

    feed: str  # the name of the feed, or of the store
    causes: dict[str, str]  # for each symbol that is waiting
    present: frozenset[str]  # the symbols that are neither waiting nor delisted


def absences_of(cache: PanelCache, held: Sequence[str], now: float, is_live: bool) -> Absences:
    """Return why each wanted or `held` symbol that lacks current bars does so, and the symbols that have them."""
    panel = cache.panel
    row = max(cache.closing_after(now) - 1, 0)
    delistings = {security.symbol: security.delisted for security in panel.securities}
    ended = {symbol for symbol, day in delistings.items() if day is not None and day <= now // DAY}
    reused = {ticker_of(symbol) for symbol in panel.symbols if ticker_of(symbol) != symbol}
    causes = {}
    for symbol in dict.fromkeys([*cache.want.symbols, *held]):
        column = panel.columns.get(symbol)
        may_be_silent = is_live and symbol in cache.want.symbols and symbol not in reused
        if column is None or not panel.bars["mark"][-1, column] > 0:
            if symbol in held or not cache.may_have_later(symbol, now):
                causes[symbol] = _VANISHED if symbol in held else _UNKNOWN
        elif may_be_silent and (cause := _silence(cache, column, row)):
            causes[symbol] = cause
    causes |= {**(cache.reader.absences() or {}), **cache.slice.refused}
    causes = {symbol: cause for symbol, cause in causes.items() if symbol not in ended}
    return Absences(cache.reader.name, causes, frozenset(panel.symbols) - ended - set(causes))


def _silence(cache: PanelCache, column: int, row: int) -> str | None:
    panel = cache.panel
    closes = panel.bars["close"][: row + 1, column]
    if closes[-1] > 0:
        return None
    if len(traded := np.flatnonzero(closes > 0)):
        last_traded = panel.clock["time"].item(traded[-1])
    elif (settled := cache.slice.continuation) and panel.symbols[column] in settled.last_trades:
        last_traded, _ = settled.last_trades[panel.symbols[column]]
    else:
        return None
    return describe_silence(cache.calendar, panel.interval, last_traded, cache.closes.item(row))
