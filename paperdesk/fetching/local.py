"""Reading a local feed, which answers for all symbols at once, for a store, which asks for one symbol at a time."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import pandas as pd

from ..feed import Feed, Want
from ..files.dataset import Dataset
from ..market.bars import seconds_of
from ..market.calendar import calendar_of
from ..market.times import DAY
from .resample import at_interval

_BARS_AT_ONCE = 500_000  # in one request, and in what is kept of one span
_KEPT_SPANS = 3


class _KeptSpan(NamedTuple):
    want: Want
    version: object | None
    start: int
    end: int
    symbols: list[str]
    dataset: Dataset


class LocalBars:
    """Gives one symbol's bars from a local feed, and keeps those of the next symbols for their turn."""

    def __init__(self, feed: Feed) -> None:
        self._feed = feed
        self._symbols: dict[object, list[str]] = {}  # for each market and universe
        self._kept: deque[_KeptSpan] = deque(maxlen=_KEPT_SPANS)

    def of_symbol(self, want: Want, symbol: str, start: int, end: int) -> Dataset:
        """Return a symbol's bars from `start` to `end`, with its actions and its facts."""
        version = self._feed.version()
        for span in self._kept:
            # Without a version, the same request is all that shows that it belongs to the same round.
            fits = (
                (span.start, span.end) == (start, end) if version is None else span.start <= start and end <= span.end
            )
            is_current = span.version == version and (version is not None or span is self._kept[-1])
            if fits and is_current and span.want == want and symbol in span.symbols:
                return _selected(span.dataset, [symbol], start, end)
        dataset, symbols = self._read_group(want, symbol, start, end)
        self._kept.append(_KeptSpan(want, version, start, end, symbols, dataset))
        return _selected(dataset, [symbol], start, end)

    def newest(self, want: Want, now: int) -> tuple[Dataset, list[str]]:
        """Return the last day's dataset, and all the symbols that the feed has for a want."""
        dataset = self._feed.fetch(want, now - DAY, now)
        symbols = list(dataset.bars["symbol"].astype("category").cat.categories)
        self._symbols[want.market, want.universe] = symbols
        return dataset, symbols

    def in_slices(self, want: Want, start: int, end: int) -> Iterator[tuple[Dataset, int, int]]:
        """Yield the feed's answers for whole days that make up the span, each with its own start and end."""
        calendar, width = calendar_of(want.market), len(self._symbols_of(want))
        while start <= end:
            label = calendar.ahead(start, _BARS_AT_ONCE // max(width, 1) + 1, want.interval, end)
            last = min((label // DAY + 1) * DAY - 1, end)
            yield self._feed.fetch(want, start, last + want.interval - 1 if last == end else last), start, last
            start = last + 1

    def _symbols_of(self, want: Want) -> list[str]:
        listed = self._symbols.get((want.market, want.universe), ()) if want.universe or not want.symbols else ()
        return list(dict.fromkeys([*listed, *want.symbols]))

    def _read_group(self, want: Want, symbol: str, start: int, end: int) -> tuple[Dataset, list[str]]:
        """Return the span's data of as many symbols from `symbol` on as may be kept, and those symbols."""
        symbols = self._symbols_of(want)
        bars = len(calendar_of(want.market).labels(start // DAY, end // DAY, want.interval))
        size = _BARS_AT_ONCE // max(bars, 1) + 1
        first = symbols.index(symbol) if symbol in symbols and len(symbols) > size else 0
        group = [symbol, *symbols[first : first + size]]
        parts = [
            _selected(at_interval(dataset, want.market, want.interval), group, *span)
            for dataset, *span in self.in_slices(want, start, max(start, end))
        ]
        actions = [part.actions for part in parts if part.actions is not None]
        whole = Dataset(
            pd.concat([part.bars for part in parts], ignore_index=True),
            actions=_without_repeated_tables(actions),
            securities=parts[-1].securities,
        )
        return whole, group


def _without_repeated_tables(tables: list[pd.DataFrame]) -> pd.DataFrame | None:
    """Return the rows of the tables, which are all the same if the feed does not cut them to the span."""
    distinct = [table for number, table in enumerate(tables) if not (number and table.equals(tables[number - 1]))]
    return pd.concat(distinct, ignore_index=True) if distinct else None


def _selected(dataset: Dataset, symbols: list[str], start: int, end: int) -> Dataset:
    def rows_of(table: pd.DataFrame | None) -> pd.DataFrame | None:
        return None if table is None else table.loc[table["symbol"].isin(symbols)]

    bars = dataset.bars.loc[dataset.bars["symbol"].isin(symbols)]
    times = seconds_of(bars["time"])
    in_span = (times >= start) & (times <= end)
    return Dataset(bars.loc[in_span], actions=rows_of(dataset.actions), securities=rows_of(dataset.securities))
