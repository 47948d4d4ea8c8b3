"""Decides a panel's rows and columns, and copies a dataset's long table of bars onto that time × symbol grid."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numba import njit

from ..compiling import cached_njit
from ..errors import InputError
from ..files.dataset import Dataset
from ..memory import release_memory
from .bars import BAR, Record, blank_bars, clock_of, interval_of, seconds_of
from .calendar import FIRST_DAY, LAST_DAY, calendar_of, in_calendar
from .panel import read_only
from .rules import Venue
from .times import DAY, interval_name, label_text
from .venues import Market

MAX_CELLS = 50_000_000  # times × symbols; a cell takes 128 bytes
_MAX_STEPS = 200_000_000  # of one interval, from the first bar to the last
_ROWS_AT_ONCE = 16
_MANY_ROWS = 100_000

_BAD_PRICE, _INCONSISTENT, _REPEATED, _MISPRINT = 1, 2, 3, 4
_FAULTS = {
    _BAD_PRICE: "a price is missing, zero or negative",
    _INCONSISTENT: "the open or close lies outside low..high",
    _REPEATED: "the bar is repeated, and its last row is used",
    _MISPRINT: "the open lies far from the closes before and after it",
}
_OPTIONAL_COLUMNS = {"amount": "amount", "pre_close": "reference", "limit_up": "limit_up", "limit_down": "limit_down"}
# The columns of a table that nothing reads after `place_bars`.
PLACED_COLUMNS = "open", "high", "low", "close", "volume", "amount", "limit_up", "limit_down", "is_st"


class Grid(NamedTuple):
    """A panel's rows and columns, and the cell in which each of a dataset's bars belongs."""

    table: pd.DataFrame  # the bars that have a cell
    rows: np.ndarray  # the row of each
    columns: np.ndarray  # the column of each
    clock: np.ndarray
    symbols: pd.Index
    interval: int
    strays: list[str]  # a line for each bar that has no cell

    def without(self, columns: Iterable[str]) -> "Grid":
        """Return the grid without these columns of its table, if that is large enough for their memory to matter."""
        if len(self.table) <= _MANY_ROWS:
            return self
        return self._replace(table=self.table.drop(columns=list(columns), errors="ignore"))


def make_grid(dataset: Dataset, market: Market, interval: int | None) -> Grid:
    """Return the grid that has a row for each of the dataset's times, and a column for each of its symbols.

    A time without a price counts only if the market was open: then it is a suspension, and else a stray row.
    """
    table = dataset.bars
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
    return Grid(table, rows, names.codes.to_numpy(np.int32), clock, names.categories, interval, strays)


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


def place_bars(grid: Grid, venue: Venue, has_volume: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return the table's sound prices as a time × symbol array of BAR records, and a fault code for each table row.

    `has_volume` says that the source has volumes, even if this table's are all zero.
    """
    table, rows, columns = grid.table, grid.rows, grid.columns
    times, symbols = len(grid.clock), len(grid.symbols)
    if times * symbols > MAX_CELLS:
        fix = "Choose fewer symbols with --symbols or --universe."
        raise InputError(f"{times:,} times × {symbols:,} symbols is past the limit of {MAX_CELLS:,} bars. {fix}")
    if len(table) > _MANY_ROWS:
        release_memory()
    bars = np.empty((times, symbols), BAR)
    volume = table["volume"].to_numpy(float) if "volume" in table else np.zeros(len(table))
    if not ((has_volume and "volume" in table) or volume.any()):  # a column of zeros says that the vendor has no volume
        volume = np.full(len(table), np.nan)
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


def describe_faults(grid: Grid, faults: np.ndarray, misprints: list[tuple[int, int]]) -> list[str]:
    """Return a line for each table row that has a fault code, and for each (row, column) with a misprinted open."""
    faulty = [(grid.rows[i], grid.columns[i], faults[i]) for i in np.flatnonzero(faults)]
    faulty += [(row, column, _MISPRINT) for row, column in misprints]
    return [
        f"{grid.symbols[column]} {label_text(grid.clock['time'].item(row), grid.interval)}: {_FAULTS[fault]}"
        for row, column, fault in faulty
    ]


@cached_njit()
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
