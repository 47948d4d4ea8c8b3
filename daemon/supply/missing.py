"""Keeping a symbol in an account's panel, when the feed lacks its bars, or the data checks refuse some of them."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from paperdesk.errors import InputError, SymbolError
from paperdesk.feed import Want
from paperdesk.files.dataset import Dataset
from paperdesk.files.symbols import ticker_of
from paperdesk.market.bars import seconds_of
from paperdesk.market.panel import Panel


def with_named_symbols(dataset: Dataset, want: Want) -> Dataset:
    """Return the dataset with each named symbol that it lacks as one that has no bars."""
    column = dataset.bars["symbol"].astype("category")
    present = set(column.cat.categories)
    if present >= set(want.symbols):
        return dataset
    symbols = sorted({*present, *want.symbols}) if want.universe else dict.fromkeys([*want.symbols, *sorted(present)])
    return replace(dataset, bars=dataset.bars.assign(symbol=column.cat.set_categories(list(symbols))))


def panel_without_refused(dataset: Dataset, build: Callable[[Dataset], Panel]) -> tuple[Panel, dict[str, str]]:
    """Return a panel in which each symbol that the checks refuse is suspended, and the refusal of each of those.

    The symbol keeps its bars from before the refused one, so that a later fault changes no earlier decision.
    A refusal that leaves no other symbol is raised.
    """
    refused: dict[str, str] = {}
    traded = set()
    while True:
        try:
            return build(dataset), refused
        except SymbolError as error:
            tickers = set(map(ticker_of, error.symbols))
            traded = traded or set(dataset.bars["symbol"].unique())
            refused = dict.fromkeys(sorted(tickers), str(error)) | refused
            smaller = _without_refused_rows(dataset, tickers, build)
            if traded <= set(refused) or _row_count(smaller) == _row_count(dataset):
                raise
            dataset = smaller


def _without_refused_rows(dataset: Dataset, symbols: set[str], build: Callable[[Dataset], Panel]) -> Dataset:
    """Return the dataset less these symbols' rows from the first time at which the checks refuse them."""
    own = dataset.bars.loc[dataset.bars["symbol"].isin(symbols)]
    own = own.assign(symbol=own["symbol"].astype("category").cat.remove_unused_categories())
    dates = [] if dataset.actions is None else dataset.actions.loc[dataset.actions["symbol"].isin(symbols), "date"]
    times = np.union1d(seconds_of(own["time"]), seconds_of(dates)).tolist()
    alone = replace(
        dataset, bars=own, actions=_only(dataset.actions, symbols), securities=_only(dataset.securities, symbols)
    )

    def is_refused(time: int) -> bool:
        try:
            build(_before(alone, symbols, time + 1))
        except InputError as error:
            return isinstance(error, SymbolError)
        return False

    if times:
        first = bisect_left(times, True, key=is_refused)
        # If the refusal needs other symbols too, no time is found, and all of the rows go.
        return _before(dataset, symbols, times[first if first < len(times) else 0])
    # Their rows of `securities` go last, since those may give the date on which holders are paid.
    securities = dataset.securities
    return replace(
        dataset, securities=None if securities is None else securities.loc[~securities["symbol"].isin(symbols)]
    )


def _before(dataset: Dataset, symbols: set[str], time: int) -> Dataset:
    """Return the dataset less these symbols' bars and actions from this time on."""

    def earlier(table: pd.DataFrame, column: str) -> pd.DataFrame:
        return table.loc[~(table["symbol"].isin(symbols) & (seconds_of(table[column]) >= time))]

    bars = earlier(dataset.bars.astype({"symbol": "category"}), "time")  # a category keeps a symbol that has no rows
    return replace(dataset, bars=bars, actions=None if dataset.actions is None else earlier(dataset.actions, "date"))


def _only(table: pd.DataFrame | None, symbols: set[str]) -> pd.DataFrame | None:
    return None if table is None else table.loc[table["symbol"].isin(symbols)]


def _row_count(dataset: Dataset) -> int:
    return sum(len(table) for table in (dataset.bars, dataset.actions, dataset.securities) if table is not None)
