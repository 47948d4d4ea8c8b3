"""The in-memory panel that accounts with the same want share, and the symbols whose data is refused or absent."""

import math
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from paperdesk.errors import InputError, SymbolError, describe_exception
from paperdesk.feed import Want
from paperdesk.fetching.updater import describe_silence
from paperdesk.files.dataset import Dataset
from paperdesk.market.bars import seconds_of
from paperdesk.market.build import build_panel, find_hindsight
from paperdesk.market.calendar import Calendar
from paperdesk.market.liquidity import estimation_start
from paperdesk.market.panel import Panel
from paperdesk.market.symbols import ticker_of
from paperdesk.market.times import DAY
from paperdesk.reporting.text import utc_time

_MAX_REFUSALS = 20  # each costs a build of the whole panel
_UNKNOWN = "The feed has no bars for it. Check its spelling."
_VANISHED = "Its bars have gone from the feed. Put them back, with a `delisted` date in `securities` if it has ended."


class Pending(Exception):
    """Raised when nothing is wrong, but something that is needed, such as a download or a model, is not ready yet."""


class BarReader(Protocol):
    """The interface through which a PanelCache gets its bars. No method waits for a network, except in a rehearsal."""

    name: str  # of its feed or store, for messages
    patience: float  # after this many seconds, a missing bar is late

    def fetch(self, start: int, now: float, if_changed: bool) -> Dataset | None:
        """Return the bars from `start` on. With `if_changed`, return None if they are the same as last time."""
        ...

    def trouble(self) -> str | None:
        """Return a description of what keeps new bars from coming, or None if nothing is known to."""
        return None

    def absences(self) -> Mapping[str, str] | None:
        """Return the cause for each symbol that the feeds fail to give, or None if they have yet to be asked."""
        return {}


class PanelCache:
    """Holds the panel of bars for one want, and rebuilds it when its reader has something new."""

    def __init__(self, reader: BarReader, want: Want, calendar: Calendar, is_rehearsal: bool = False) -> None:
        self.reader, self.want, self.calendar = reader, want, calendar
        self._is_rehearsal = is_rehearsal
        self.panel: Panel
        self.closes = np.empty(0, np.int64)  # the closing time of each row of the panel
        self.refused: dict[str, str] = {}  # the symbols that the data checks have suspended, each with the cause
        self._start = math.inf  # the panel has the bars that close after this time
        self._asked_at = -math.inf
        self._warm_up = 0  # the most bars that an account has needed

    def ensure_loaded(self, start: float, now: float, is_live: bool = False) -> None:
        """Make sure that the panel has the bars that close after `start`, reading only if there may be more to add."""
        exhausted = not len(self.closes) or self.closes[-1] <= start
        # A file may have held a bar that was still running when it was read.
        exhausted = exhausted or (is_live and self.closing_after(self._asked_at) < self.closing_after(now))
        if start >= self._start and not (exhausted and now != self._asked_at):
            return
        want = self.want
        # A restart reads the warm-up, so a refusal lasts while its cause is within the warm-up.
        first = self.calendar.back(start, self._warm_up, want.interval) if self.refused else start
        dataset = self.reader.fetch(estimation_start(first, want.interval), now, if_changed=start >= self._start)
        if dataset:
            try:
                self.panel, self.refused = _panel_without_refused(dataset, want)
                if self._is_rehearsal:  # a live account trades only after its symbols were chosen
                    self.panel = replace(self.panel, hindsight=find_hindsight(self.panel, dataset.members))
            except Exception as error:  # what a feed returns is not to be trusted
                self._start = math.inf
                raise InputError(describe_exception(error)) from error
            self.closes = self.calendar.closes(self.panel.clock["time"], want.interval)
            self._start = start
        self._asked_at = now

    def load_with_warm_up(self, start: float, bars: int, now: float) -> None:
        self._warm_up = max(self._warm_up, bars)
        self.ensure_loaded(self.calendar.back(start, bars, self.want.interval), now)

    def closing_after(self, time: float) -> int:
        """Return the index of the panel's first row that closes after `time`."""
        return int(self.closes.searchsorted(math.floor(time), "right"))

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


def _build(dataset: Dataset, want: Want) -> Panel:
    return build_panel(dataset, want.market, want.series, want.interval, want.news, want.fields)


def _panel_without_refused(dataset: Dataset, want: Want) -> tuple[Panel, dict[str, str]]:
    """Return a panel in which each symbol that the checks refuse is suspended, and the refusal of each of those.

    The symbol keeps its bars from before the refused one, so that a later fault changes no earlier decision.
    A refusal is raised if it leaves no other symbol, or if there are so many that the feed itself is at fault.
    """
    refused: dict[str, str] = {}
    rest = dataset
    refusals = 0
    while True:
        try:
            return _build(rest, want), refused
        except SymbolError as error:
            symbols = sorted(set(map(ticker_of, error.symbols)))
            refused = dict.fromkeys(symbols, str(error)) | refused
            refusals += 1
            if not symbols or refusals > _MAX_REFUSALS or set(dataset.bars["symbol"].unique()) <= set(refused):
                raise
            rest = _without_refused_rows(rest, symbols, want)


def _without_refused_rows(dataset: Dataset, symbols: list[str], want: Want) -> Dataset:
    """Return the dataset without these symbols' rows from the first time that fails the data checks, or else all."""

    def selected(table: pd.DataFrame | None) -> pd.DataFrame | None:
        return None if table is None else table.loc[table["symbol"].isin(symbols)]

    bars = dataset.bars.loc[dataset.bars["symbol"].isin(symbols)].astype({"symbol": "str"})
    alone = replace(dataset, bars=bars, actions=selected(dataset.actions), securities=selected(dataset.securities))
    dates = [] if alone.actions is None else alone.actions["date"]
    times = np.union1d(seconds_of(alone.bars["time"]), seconds_of(dates)).tolist()
    # Their rows of `securities` go last, since those may give the date on which holders are paid.
    securities = dataset.securities
    if not times and securities is not None:
        return replace(dataset, securities=securities.loc[~securities["symbol"].isin(symbols)])

    def is_refused(time: int) -> bool:
        try:
            _build(_before(alone, symbols, time + 1), want)
        except InputError as error:
            return isinstance(error, SymbolError)
        return False

    first = bisect_left(times, True, key=is_refused)
    # If the refusal needs other symbols too, no time is found, and all of the rows go.
    return _before(dataset, symbols, times[first] if first < len(times) else -math.inf)


def _before(dataset: Dataset, symbols: list[str], time: float) -> Dataset:

    def earlier(table: pd.DataFrame, column: str) -> pd.DataFrame:
        return table.loc[~(table["symbol"].isin(symbols) & (seconds_of(table[column]) >= time))]

    bars = earlier(dataset.bars.astype({"symbol": "category"}), "time")  # a category keeps a symbol that has no rows
    return replace(dataset, bars=bars, actions=None if dataset.actions is None else earlier(dataset.actions, "date"))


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
            causes[symbol] = _VANISHED if symbol in held else _UNKNOWN
        elif may_be_silent and (cause := _silence(cache, column, row)):
            causes[symbol] = cause
    causes |= {**(cache.reader.absences() or {}), **cache.refused}
    causes = {symbol: cause for symbol, cause in causes.items() if symbol not in ended}
    return Absences(cache.reader.name, causes, frozenset(panel.symbols) - ended - set(causes))


def _silence(cache: PanelCache, column: int, row: int) -> str | None:
    panel = cache.panel
    closes = panel.bars["close"][: row + 1, column]
    if closes[-1] > 0 or not len(traded := np.flatnonzero(closes > 0)):
        return None
    last_traded = panel.clock["time"].item(traded[-1])
    return describe_silence(cache.calendar, panel.interval, last_traded, cache.closes.item(row))
