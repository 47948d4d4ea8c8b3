"""Reading a dataset or price files into memory as one market, whole or a span at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..errors import InputError, UnknownSymbolError, suggest
from ..market.bars import sorted_distinct
from ..market.symbols import canonical_symbol, ticker_of
from ..market.venues import Market
from .action_columns import combined_actions
from .bar_blocks import EARLIEST, LATEST
from .changes import FileState, state_of
from .combining import concatenate_frames
from .dataset_layout import ACTION_TABLES, find_files, read_members, read_side_table
from .extent import Extent
from .fetched_layout import read_fetched, read_index
from .fields import fields_within, read_fields_table
from .folders import PriceFacts, read_price_files
from .infer.hints import Assumed, Guessed, Hints
from .news import news_within, read_news
from .price_cache import PriceCache
from .price_file import take_bars
from .suffixes import stem_of

_GUESSES = {
    "actions": "{} is no action",
    "symbol": "the symbol is in {}",
    "columns": "the columns are {}",
    "zone": "times are in {}",
    "label": "a time is its bar's {}",
    "volume": "volume is in {}",
    "prices": "prices are {}",
}


@dataclass(frozen=True)
class Dataset:
    """Bars and their side tables as typed frames. The bars come in any order, may repeat, and are not yet checked."""

    bars: pd.DataFrame
    times: np.ndarray | None = None  # the bar times of all symbols, so that choosing symbols keeps the calendar
    actions: pd.DataFrame | None = None
    series: pd.DataFrame | None = None
    securities: pd.DataFrame | None = None
    members: pd.DataFrame | None = None
    skipped: tuple[str, ...] = ()  # a description of each unusable row of bars
    news: pd.DataFrame | None = None  # symbol, time and headline; perhaps body and received_at
    skipped_news: Mapping[str, int] = field(default_factory=dict)  # how many items, for each cause
    assumed: Mapping[str, Mapping[str, Assumed]] = field(default_factory=dict)  # of each price file, by its name
    fields: pd.DataFrame | None = None  # symbol, known_at in UTC, perhaps period_end, and the user's own columns
    extra_headings: tuple[str, ...] = ()  # of all the columns that could be asked for as fields
    extent: Extent | None = None  # of the whole source, if these bars are a span of it
    unreadable: Mapping[str, str] = field(default_factory=dict)  # the fault of each symbol's file that was left out

    @property
    def guesses(self) -> tuple[str, ...]:
        """A phrase for each guess about how to read the price files. The defaults of a `bars` file are not listed."""
        phrases = (
            _GUESSES[hint].format(assumption.value)
            for file, assumptions in self.assumed.items()
            for hint, assumption in assumptions.items()
            if isinstance(assumption, Guessed)
            and (stem_of(Path(file)).lower(), assumption.because) != ("bars", "the default")
        )
        return tuple(dict.fromkeys(phrases))


def read_dataset(
    path: Path,
    market: Market,
    symbols: Sequence[str] | None = None,
    universe: str | None = None,
    since: int | None = None,
    news: bool = False,
    hints: Hints | None = None,
    fields: Sequence[str] = (),
    until: int | None = None,
) -> Dataset:
    """Read the bars of `symbols` and of all that were ever in the index `universe`, or of all symbols without either.

    `since` and `until` limit them to a span, as in `DatasetReader.read_span`. News and the user's own `fields` are read
    only if they are asked for.
    """
    reader = DatasetReader(path, market, symbols, universe, news, hints, fields)
    if (since is None and until is None) or read_index(path):
        return reader.read_once(since, until)
    return reader.read_span(EARLIEST if since is None else since, LATEST if until is None else until)


class DatasetReader:
    """Reads the same symbols and columns from a path again and again, parsing only the files that have changed.

    With `is_lenient`, a named symbol that has no bars is left out, and so is one whose own file is unreadable.
    """

    def __init__(
        self,
        path: Path,
        market: Market,
        symbols: Sequence[str] | None = None,
        universe: str | None = None,
        news: bool = False,
        hints: Hints | None = None,
        fields: Sequence[str] = (),
        is_lenient: bool = False,
    ) -> None:
        self._path, self._universe = path, universe
        self._market: Market = market
        self._news, self._hints, self._fields, self._is_lenient = news, hints, fields, is_lenient
        self._named = list(dict.fromkeys(ticker_of(canonical_symbol(symbol, market)) for symbol in symbols or []))
        self._tables: dict[Path, tuple[FileState, object, Any]] = {}
        self._cache: PriceCache | None = None

    def read_once(self, since: int | None = None, until: int | None = None) -> Dataset:
        """Return all the bars, without making a working copy. Those that a feed stored may be limited to a span."""
        path = self._path
        market = self._market
        price_paths, table_paths = find_files(path, self._news)
        members, wanted = self._members_and_wanted(table_paths)
        if index := read_index(path):
            files = [read_fetched(path, index, market, wanted, since, until)]
        else:
            files = read_price_files(path, price_paths, market, wanted, self._hints, self._fields)
        facts = PriceFacts.of(files, {file.path for file in files if len(file.bars)})
        bars = _joined_bars(take_bars(files), self._choose_symbols(facts, wanted))
        times = sorted_distinct(np.concatenate([file.times for file in files]))
        return self._with_tables(Dataset(bars, times, members=members), facts, table_paths, since, until)

    def read_span(self, start: int, end: int) -> Dataset:
        """Return the bars whose labels are from `start` to `end` inclusive, with an `extent` of the whole source.

        Each symbol also has its last earlier bar, however old, so that it keeps its mark through a long suspension
        and an adjustment across the gap shows. The symbols are the same for every span.
        """
        price_paths, table_paths = find_files(self._path, self._news)
        members, wanted = self._members_and_wanted(table_paths)
        if self._cache is None or self._cache.wanted != wanted:
            self._cache = PriceCache(self._path, self._market, wanted, self._hints, self._fields, self._is_lenient)
        cache = self._cache
        facts = cache.refresh(price_paths)
        symbols = self._choose_symbols(facts, wanted, cache.unreadable)
        dataset = self._with_tables(Dataset(pd.DataFrame(), members=members), facts, table_paths, start, end)
        bars, times, extent = cache.read(start, end, dataset.actions, dataset.securities)
        bars = bars.assign(symbol=bars["symbol"].cat.set_categories(symbols))
        return replace(dataset, bars=bars, times=times, extent=extent, unreadable=cache.unreadable)

    def needs(self, path: Path) -> bool:
        """Return False if a file is known to hold only the prices of other symbols."""
        return self._cache is None or self._cache.needs(path)

    def _members_and_wanted(self, table_paths: Mapping[str, Path]) -> tuple[pd.DataFrame | None, set[str] | None]:
        if not self._universe:
            return None, set(self._named) or None
        path = table_paths.get("members")
        read = partial(read_members, self._path, path, self._universe, self._market)
        members = self._table(path, read) if path else read()
        return members, {*self._named, *members["symbol"]}

    def _choose_symbols(
        self, facts: PriceFacts, wanted: set[str] | None, unreadable: Mapping[str, str] | None = None
    ) -> list[str]:
        available, unreadable = facts.available, unreadable or {}
        named = [symbol for symbol in self._named if symbol in available]
        chosen = named if self._named and not self._universe else sorted(available & (wanted or available))
        if not chosen and unreadable:
            raise InputError(next(iter(unreadable.values())))
        absent = [symbol for symbol in self._named if symbol not in available]
        if absent and not (self._is_lenient and (named or self._universe)):
            message = f"{self._path} has no bars for {absent[0]!r}. {suggest(absent[0], available)}"
            raise UnknownSymbolError(message, available)
        if not chosen:
            raise InputError(f"{self._path} has no bars for any member of {self._universe!r}. Choose another universe.")
        return chosen

    def _with_tables(
        self, dataset: Dataset, facts: PriceFacts, paths: Mapping[str, Path], since: int | None, until: int | None
    ) -> Dataset:
        """Return the dataset with the price files' facts and the side tables. News and fields are cut to the span."""
        market = self._market
        dataset = replace(dataset, skipped=facts.skipped, assumed=facts.assumed, extra_headings=facts.extra_headings)
        if path := paths.get("news"):
            read = partial(read_news, path, market, facts.available, since)
            items, skipped = read() if path.is_dir() else self._table(path, read, facts.available)
            dataset = replace(dataset, news=news_within(items, since, until), skipped_news=skipped)
        tables: dict[str, Any] = {
            name: self._table(path, partial(read_side_table, path, name, market))
            for name, path in paths.items()
            if name not in ("members", "news", "fields")
        }
        actions = [*(tables.pop(name, None) for name in ACTION_TABLES), facts.actions]
        dataset = replace(dataset, actions=combined_actions(actions, facts.adjusted), **tables)
        if self._fields and (path := paths.get("fields")):
            rows, headings = self._table(path, partial(read_fields_table, path, market, self._fields))
            headings = tuple(dict.fromkeys(dataset.extra_headings + headings))
            dataset = replace(dataset, fields=fields_within(rows, since, until), extra_headings=headings)
        return dataset

    def _table(self, path: Path, read: Callable[[], Any], depends_on: object = None) -> Any:
        """Return what `read` gives, calling it only if the file or `depends_on` has changed since the last call."""
        state = state_of(path)
        if self._tables.get(path, ())[:2] != (state, depends_on):
            self._tables[path] = state, depends_on, read()
        return self._tables[path][2]


def _joined_bars(frames: list[pd.DataFrame], symbols: list[str]) -> pd.DataFrame:
    """Return the files' bars as one table with these symbols. The list is emptied."""
    categories = pd.Index(symbols)
    frames[:] = [
        frame.assign(symbol=frame["symbol"].cat.set_categories(categories))
        for frame in list(filter(len, frames)) or frames
    ]
    return concatenate_frames(frames)
