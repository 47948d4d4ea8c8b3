"""Suspending the symbols whose data the checks refuse, so that the others can trade."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from paperdesk.errors import InputError, SymbolError
from paperdesk.feed import Want
from paperdesk.files.dataset import Dataset
from paperdesk.market.bars import seconds_of
from paperdesk.market.build import build_panel
from paperdesk.market.panel import Panel
from paperdesk.market.symbols import ticker_of

_MAX_REFUSALS = 20  # each costs a build of the whole panel


class Refusal(NamedTuple):
    """Why a symbol is suspended, and the time from which its bars and actions are left out."""

    cause: str
    since: float


def build_without_refused(
    dataset: Dataset, want: Want, build: Callable[[Dataset], Panel], known: Mapping[str, Refusal]
) -> tuple[Panel, dict[str, Refusal]]:
    """Return a panel in which the `known` symbols and those that the checks refuse are suspended, and their refusals.

    A symbol keeps its bars from before the refused one, so that a later fault changes no earlier decision.
    A refusal is raised if it leaves no other symbol, or if there are so many that the feed itself is at fault.
    """
    refused = dict(known)
    rest = dataset
    for since in {refusal.since for refusal in known.values()}:
        rest = _before(rest, [symbol for symbol, refusal in known.items() if refusal.since == since], since)
    refusals = 0
    while True:
        try:
            return build(rest), refused
        except SymbolError as error:
            symbols = sorted(set(map(ticker_of, error.symbols)))
            refusals += 1
            if not symbols or refusals > _MAX_REFUSALS or set(dataset.bars["symbol"].unique()) <= {*refused, *symbols}:
                raise
            rest, since = _without_refused_rows(rest, symbols, want)
            for symbol in symbols:
                refused[symbol] = Refusal(refused[symbol].cause if symbol in refused else str(error), since)


def _without_refused_rows(dataset: Dataset, symbols: list[str], want: Want) -> tuple[Dataset, float]:
    """Return the dataset without these symbols' rows from the first time that fails the data checks, and that time."""

    def selected(table: pd.DataFrame | None) -> pd.DataFrame | None:
        return None if table is None else table.loc[table["symbol"].isin(symbols)]

    bars = dataset.bars.loc[dataset.bars["symbol"].isin(symbols)].astype({"symbol": "str"})
    alone = replace(dataset, bars=bars, actions=selected(dataset.actions), securities=selected(dataset.securities))
    dates = [] if alone.actions is None else alone.actions["date"]
    times = np.union1d(seconds_of(alone.bars["time"]), seconds_of(dates)).tolist()
    # Their rows of `securities` go last, since those may give the date on which holders are paid.
    securities = dataset.securities
    if not times and securities is not None:
        return replace(dataset, securities=securities.loc[~securities["symbol"].isin(symbols)]), -math.inf

    def is_refused(time: int) -> bool:
        try:
            build_panel(
                _before(alone, symbols, time + 1), want.market, want.series, want.interval, want.news, want.fields
            )
        except InputError as error:
            return isinstance(error, SymbolError)
        return False

    first = bisect_left(times, True, key=is_refused)
    # If the refusal needs other symbols too, no time is found, and all of the rows go.
    since = times[first] if first < len(times) else -math.inf
    return _before(dataset, symbols, since), since


def _before(dataset: Dataset, symbols: list[str], time: float) -> Dataset:

    def earlier(table: pd.DataFrame, column: str) -> pd.DataFrame:
        return table.loc[~(table["symbol"].isin(symbols) & (seconds_of(table[column]) >= time))]

    bars = earlier(dataset.bars.astype({"symbol": "category"}), "time")  # a category keeps a symbol that has no rows
    return replace(dataset, bars=bars, actions=None if dataset.actions is None else earlier(dataset.actions, "date"))
