"""Keeping a symbol in an account's panel when the feed lacks its bars, or the data checks refuse some of them."""

import math
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from paperdesk.errors import InputError, SymbolError
from paperdesk.feed import Want
from paperdesk.files.dataset import Dataset
from paperdesk.market.bars import seconds_of
from paperdesk.market.panel import Panel
from paperdesk.market.symbols import ticker_of

Build = Callable[[Dataset], Panel]

_MAX_REFUSALS = 20  # each costs a build of the whole panel


def with_named_symbols(dataset: Dataset, want: Want) -> Dataset:
    """Return the dataset with each wanted symbol that it lacks added as a symbol without bars."""
    column = dataset.bars["symbol"].astype("category")
    present = set(column.cat.categories)
    if present >= set(want.symbols):
        return dataset
    symbols = sorted({*present, *want.symbols}) if want.universe else dict.fromkeys([*want.symbols, *sorted(present)])
    return replace(dataset, bars=dataset.bars.assign(symbol=column.cat.set_categories(list(symbols))))


def panel_without_refused(dataset: Dataset, build: Build) -> tuple[Panel, dict[str, str]]:
    """Return a panel in which each symbol that the checks refuse is suspended, and the refusal of each of those.

    The symbol keeps its bars from before the refused one, so that a later fault changes no earlier decision.
    A refusal is raised if it leaves no other symbol, or if there are so many that the feed itself is at fault.
    """
    refused: dict[str, str] = {}
    rest = dataset
    refusals = 0
    while True:
        try:
            return build(rest), refused
        except SymbolError as error:
            symbols = sorted(set(map(ticker_of, error.symbols)))
            refused = dict.fromkeys(symbols, str(error)) | refused
            refusals += 1
            if not symbols or refusals > _MAX_REFUSALS or set(dataset.bars["symbol"].unique()) <= set(refused):
                raise
            rest = _without_refused_rows(rest, symbols, build)


def _without_refused_rows(dataset: Dataset, symbols: list[str], build: Build) -> Dataset:
    """Return the dataset without these symbols' rows from the first time at which the data checks refuse them."""
    alone = _only(dataset, symbols)
    dates = [] if alone.actions is None else alone.actions["date"]
    times = np.union1d(seconds_of(alone.bars["time"]), seconds_of(dates)).tolist()
    # Their rows of `securities` go last, since those may give the date on which holders are paid.
    securities = dataset.securities
    if not times and securities is not None:
        return replace(dataset, securities=securities.loc[~securities["symbol"].isin(symbols)])

    def is_refused(time: int) -> bool:
        try:
            build(_before(alone, symbols, time + 1))
        except InputError as error:
            return isinstance(error, SymbolError)
        return False

    first = bisect_left(times, True, key=is_refused)
    # If the refusal needs other symbols too, no time is found, and all of the rows go.
    return _before(dataset, symbols, times[first] if first < len(times) else -math.inf)


def _only(dataset: Dataset, symbols: list[str]) -> Dataset:

    def selected(table: pd.DataFrame | None) -> pd.DataFrame | None:
        return None if table is None else table.loc[table["symbol"].isin(symbols)]

    bars = dataset.bars.loc[dataset.bars["symbol"].isin(symbols)].astype({"symbol": "str"})
    return replace(dataset, bars=bars, actions=selected(dataset.actions), securities=selected(dataset.securities))


def _before(dataset: Dataset, symbols: list[str], time: float) -> Dataset:
    """Return the dataset without these symbols' bars and actions from `time` on."""

    def earlier(table: pd.DataFrame, column: str) -> pd.DataFrame:
        return table.loc[~(table["symbol"].isin(symbols) & (seconds_of(table[column]) >= time))]

    bars = earlier(dataset.bars.astype({"symbol": "category"}), "time")  # a category keeps a symbol that has no rows
    return replace(dataset, bars=bars, actions=None if dataset.actions is None else earlier(dataset.actions, "date"))
