"""Decides a panel's rows and columns, and copies a dataset's long table of bars onto that time × symbol grid."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numba import njit

from ..compiling import cached_njit
from ..errors import InputError
from ..files.dataset import Dataset
from ..memory import discard
from .bars import BAR, Record, blank_bars, clock_of, interval_of, seconds_of
from .calendar import FIRST_DAY, LAST_DAY, calendar_of, in_calendar
from .checks.notes import Note
from .panel import read_only
from .rules import Venue
from .times import DAY, interval_name, label_text
from .venues import Market

MAX_CELLS = 50_000_000  # times × symbols; a cell takes 128 bytes
_MAX_STEPS = 200_000_000  # of one interval, from the first bar to the last
_ROWS_AT_ONCE = 16

_BAD_PRICE, _INCONSISTENT, _REPEATED, _MISPRINT = 1, 2, 3, 4
_FAULTS = {
    _BAD_PRICE: "a price is missing, zero or negative",
    _INCONSISTENT: "the open or close lies outside low..high",
    _REPEATED: "the bar is repeated, and its last row is used",
    _MISPRINT: "the open lies far from the closes before and after it",
}
_OPTIONAL_COLUMNS = {"amount": "amount", "pre_close": "reference", "limit_up": "limit_up", "limit_down": "limit_down"}


class Grid(NamedTuple):
    """A panel's rows and columns, and the cell in which each of a dataset's bars belongs."""

    table: pd.DataFrame  # the bars that have a cell, indexed by their position in the dataset
    rows: np.ndarray  # the row of each
    columns: np.ndarray  # the column of each
    clock: np.ndarray
    symbols: pd.Index
    interval: int
    strays: list[str]  # a line for each bar that has no cell
    first_column: int = 0  # among all the dataset's symbols, if the grid has only a group of them


def make_grid(dataset: Dataset, market: Market, interval: int | None) -> Grid:
    """Return the grid that has a row for each of the dataset's times, and a column for each of its symbols.

    A time without a price counts only if the market was open: then it is a suspension, and else a stray row.
    """
    table = dataset.bars.reset_index(drop=True)
    codes, times = _factorize(seconds_of(table["time"]))
    in_range = in_calendar(times)
    if not in_range.any():
        raise InputError("The data has no bars. Give rows with a date from 1900 to 2099, open, high, low and close.")
    is_priced = table["close"].to_numpy(float) > 0
    has_price = is_priced.all() or np.bincount(codes[is_priced], minlength=len(times)) > 0
    priced = times[in_range & has_price]
    labels = np.sort(times) if dataset.times is None else seconds_of(dataset.times)
    labels = labels[(labels >= times[in_range].min()) & in_calendar(labels)]
    interval = interval or (interval_of(labels) if dataset.extent is None else dataset.extent.interval)

    if 0 < len(priced) < len(labels):
        sessions = labels if interval < DAY else labels // DAY * DAY
        open_labels = calendar_of(market).labels(labels[0] // DAY, labels[-1] // DAY, interval)
        labels = labels[np.isin(labels, priced) | np.isin(sessions, open_labels)]
    places = labels.searchsorted(times).clip(max=len(labels) - 1)
    has_place = labels[places] == times
    clock, label_rows = _clock_and_rows(labels, market, interval)
    rows = label_rows[places].astype(np.int32).take(codes)
    strays = []
    if not has_place.all():
        placed = has_place[codes]
        strays = [
            f"{symbol} {str(time).removesuffix(' 00:00:00')}: the market was not open then"
            for symbol, time in zip(table.loc[~placed, "symbol"], table.loc[~placed, "time"], strict=True)
        ]
        table, rows = table.loc[placed], rows[placed]
    names = table["symbol"].astype("category").cat
    if len(clock) * len(names.categories) > MAX_CELLS:
        size = f"{len(clock):,} times × {len(names.categories):,} symbols"
        fix = "Choose fewer symbols with --symbols or --universe."
        raise InputError(f"{size} is past the limit of {MAX_CELLS:,} bars. {fix}")
    return Grid(table, rows, names.codes.to_numpy(np.int32), clock, names.categories, interval, strays)


def sorted_by_group(grid: Grid, width: int) -> Grid:
    """Return the grid with the bars of each `width` symbols together, and else in their order.

    The table is sorted a column at a time, so it is never held twice unless the caller keeps it.
    """
    if width >= len(grid.symbols):
        return grid
    numbers = (grid.columns // width).astype(np.int16)  # which numpy sorts in linear time
    if (numbers[1:] >= numbers[:-1]).all():
        return grid
    order = numbers.argsort(kind="stable")
    sources, index = {name: column.array for name, column in grid.table.items()}, grid.table.index.take(order)
    grid = grid._replace(table=pd.DataFrame(), rows=grid.rows[order], columns=grid.columns[order])
    values = {name: sources.pop(name).take(order) for name in list(sources)}
    return grid._replace(table=pd.DataFrame(values, index, copy=False))


def split_grid(grid: Grid, width: int) -> Iterator[Grid]:
    """Yield a grid for each `width` symbols, with a view of the table, which must be `sorted_by_group`."""
    start = 0
    for first in range(0, len(grid.symbols), width):
        own = slice(start, start := bisect_left(grid.columns, first + width, start))
        yield grid._replace(
            table=grid.table.iloc[own],
            rows=grid.rows[own],
            columns=grid.columns[own] - first,
            symbols=grid.symbols[first : first + width],
            first_column=first,
        )


def discard_table(grid: Grid) -> None:
    """Give back the memory of the grid's bars, which are lost to every view of them."""
    discard(grid.rows)
    for _, column in grid.table.items():
        if isinstance(column.dtype, np.dtype):
            discard(column.to_numpy())


def _factorize(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each time's index among the distinct times, and the distinct times, so that each is looked up once."""
    # One symbol's times need no hashing, nor do those of several symbols that each have the same in turn.
    restarts = np.flatnonzero(times[1:] <= times[:-1]) + 1
    own = times[: restarts[0]] if len(restarts) else times
    symbols = len(restarts) + 1
    if symbols * len(own) == len(times) and (times.reshape(symbols, len(own)) == own).all():
        return np.tile(np.arange(len(own)), symbols), own
    encoded = pa.array(times).dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary.to_numpy()


def _clock_and_rows(labels: np.ndarray, market: Market, interval: int) -> tuple[np.ndarray, np.ndarray]:
    if interval < DAY or not (labels % DAY).any():
        return clock_of(labels, market, interval), np.arange(len(labels))
    # Daily bars that are stamped with a time of day.
    days, rows = np.unique(clock_of(labels, market, 1)["day"], return_inverse=True)
    return clock_of(days.astype("i8") * DAY, market, DAY), rows


def refuse_endless_span(dataset: Dataset) -> None:
    """Raise InputError if the span holds too many intervals to list, as when bars of a second have a mistyped year."""
    labels = np.empty(0, int) if dataset.times is None else seconds_of(dataset.times)
    labels = labels[(labels > FIRST_DAY * DAY) & (labels < LAST_DAY * DAY)]
    interval = max(interval_of(labels) if dataset.extent is None else dataset.extent.interval, 1)
    if len(labels) and (labels[-1] - labels[0]) // interval > _MAX_STEPS:
        first, last = (label_text(label, DAY) for label in labels[[0, -1]])
        raise InputError(
            f"Bars of {interval_name(interval)} from {first} to {last} are past the limit of {_MAX_STEPS:,} steps. "
            "Correct the dates that are wrong, or use a longer interval."
        )


def place_bars(grid: Grid, venue: Venue, has_volume: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the table's sound prices as a time × symbol array of BAR records, and a fault code for each table row.

    `has_volume` says that the source has volumes, even if this table's are all zero. Otherwise they are left unknown.
    """
    table, rows, columns = grid.table, grid.rows, grid.columns
    bars = np.empty((len(grid.clock), len(grid.symbols)), BAR)
    volume = table["volume"].to_numpy(float) if has_volume and "volume" in table else np.full(len(table), np.nan)
    prices = [table[name].to_numpy(float) for name in ("open", "high", "low", "close")]
    # A table's columns are read-only. With all arrays so, none needs a copy and there is one signature to compile.
    values = tuple(read_only(np.ascontiguousarray(column)) for column in (*prices, volume))
    faults = _fill_cells(bars, blank_bars(1, 1), rows, columns, values, venue.zero_volume_is_suspension)
    for name, field in _OPTIONAL_COLUMNS.items():
        if name in table:
            bars[field][rows, columns] = table[name]
    if "is_st" in table:
        bars["is_st"][rows, columns] = table["is_st"].fillna(-1)
    return bars, faults


def describe_faults(grid: Grid, faults: np.ndarray, misprints: list[tuple[int, int]]) -> list[Note]:
    """Return a note for each table row that has a fault code, and for each (row, column) with a misprinted open."""

    def line(row: int, column: int, fault: int) -> str:
        return f"{grid.symbols[column]} {label_text(grid.clock['time'].item(row), grid.interval)}: {_FAULTS[fault]}"

    faulty = np.flatnonzero(faults)
    places = zip(grid.table.index[faulty].tolist(), faulty.tolist(), strict=True)
    notes = [Note((0, position), line(grid.rows[i], grid.columns[i], faults[i])) for position, i in places]
    return notes + [Note((1, row), line(row, column, _MISPRINT)) for row, column in misprints]


@cached_njit(nogil=True)
def _fill_cells(
    bars: np.ndarray,
    blank: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    values: tuple[np.ndarray, ...],
    skip_zero_volume: bool,
) -> np.ndarray:
    """Copy the table's valid prices into `bars`, with `blank` elsewhere, and return a fault code for each table row."""
    faults = np.zeros(len(rows), np.int8)
    sources = np.full((bars.shape[1], len(bars)), -1, np.int32)  # each cell's table row, by symbol
    for i in range(len(rows)):
        if sources[columns[i], rows[i]] >= 0:
            faults[sources[columns[i], rows[i]]] = _REPEATED
        sources[columns[i], rows[i]] = i
    # Tables come by symbol and a panel goes by time, so a few rows at once keep both in the processor's cache.
    for first_row in range(0, len(bars), _ROWS_AT_ONCE):
        for column in range(bars.shape[1]):
            for row in range(first_row, min(first_row + _ROWS_AT_ONCE, len(bars))):
                bars[row, column] = blank[0, 0]
                i = sources[column, row]
                if i >= 0:
                    faults[i] = _fill_cell(bars[row, column], values, i, skip_zero_volume)
    return faults


@njit(inline="always")
def _fill_cell(bar: Record, values: tuple[np.ndarray, ...], i: int, skip_zero_volume: bool) -> int:
    """Copy the valid prices and volume of row `i` of `values` into a blank bar, and return its fault code or 0."""
    open_price, high, low, close, volume = values[0][i], values[1][i], values[2][i], values[3][i], values[4][i]
    if not (open_price > 0 and high > 0 and low > 0 and close > 0 and open_price + high + low + close < np.inf):
        return _BAD_PRICE
    if not low <= close <= high:
        return _INCONSISTENT
    if skip_zero_volume and volume == 0:
        return 0
    bar.close, bar.volume = close, volume
    if not low <= open_price <= high:
        return _INCONSISTENT
    bar.open, bar.high, bar.low = open_price, high, low
    return 0
