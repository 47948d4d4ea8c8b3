"""Lays out the user's own fields, and macro and index series, so that no value is seen before it was known."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..errors import InputError, join_names, suggest
from ..files.columns import UnknownFieldError, match_field
from ..files.dataset import Dataset
from ..files.fields import FIELDS, releases_of
from ..files.prices import BARS
from .bars import day_numbers, seconds_of
from .calendar import calendar_of
from .checks.listings import ticker_successors
from .grid import Grid
from .indices import BENCHMARK_DAY, BENCHMARK_LEVEL, BENCHMARK_SERIES
from .news import News, place_news
from .panel import Panel
from .symbols import ticker_of
from .times import DAY, day_date, midnight
from .venues import Market

# A series that has missed about four releases has ended, and its last value is no longer current.
_MISSED_RELEASES = 4
_LIFETIME_RANGE = 15 * DAY, 400 * DAY  # the least and the most time for which a value stays current
_STANDS_UNTIL_CHANGED = ("CN_LOAN_RATE_1Y", "CN_LPR_1Y")  # official rates, announced at uneven times
_BARS_AT_ONCE = 500_000


class Extras(NamedTuple):
    """The series, fields and news of a panel's rows, and the names of all that the data offers."""

    series: dict[str, np.ndarray]
    fields: dict[str, np.ndarray]
    news: News | None
    offered: tuple[str, ...]

    def added_to(self, panel: Panel) -> Panel:
        """Return the panel with these in place of its own. A field is NaN until its symbol has traded."""
        if self.fields:
            is_unlisted = ~(panel.bars["mark"] > 0)
            for values in self.fields.values():
                values[is_unlisted] = np.nan
        return replace(panel, **self._asdict())


def place_extras(
    dataset: Dataset,
    grid: Grid,
    market: Market,
    rows: range,
    series: Sequence[str],
    news: bool,
    fields: Sequence[str],
    optional_fields: Sequence[str],
) -> Extras:
    """Return the named series and fields on these rows of the grid, with the optional ones that the data has."""
    if not (series or news or fields or optional_fields):
        return Extras({}, {}, None, ())
    closes, kept = calendar_of(market).closes(grid.clock["time"], grid.interval), slice(rows.start, rows.stop)
    placed = _place_fields(fields, optional_fields, dataset, grid, closes, kept, market)
    all_series = [] if dataset.series is None else list(dataset.series["series"].unique())
    optional_series = filter(None, (match_field(name, all_series) for name in optional_fields if name not in placed))
    return Extras(
        {name: as_known(dataset.series, name, closes[kept]) for name in (*series, *optional_series)},
        placed,
        place_news(dataset.news, grid.symbols, closes, grid.interval, dataset.skipped_news)[kept] if news else None,
        (*dataset.extra_headings, *all_series),
    )


def _place_fields(
    required: Sequence[str],
    optional: Sequence[str],
    dataset: Dataset,
    grid: Grid,
    closes: np.ndarray,
    kept: slice,
    market: Market,
) -> dict[str, np.ndarray]:
    """Return the `kept` rows of each named field, with NaN where no value was known.

    An `optional` field that the data lacks is left out. `closes` has the time at which each row of the grid closes.
    """
    bar_columns = [name for name in grid.table.columns if name not in BARS.kinds]
    table = pd.DataFrame() if dataset.fields is None else dataset.fields
    table_columns = [name for name in table.columns if name not in FIELDS.kinds]
    placed = {}
    for name in dict.fromkeys([*required, *optional]):
        in_bars, in_table = match_field(name, bar_columns), match_field(name, table_columns)
        if in_bars and in_table:
            raise InputError(f"Both the bars and the fields table have a column {name!r}. Rename one of them.")
        if in_bars:
            values = _column_on_grid(grid, in_bars, kept)
        elif in_table:
            if len(table) and set(table["symbol"].unique()).isdisjoint(map(ticker_of, grid.symbols)):
                if name not in required:
                    continue
                theirs, ours = join_names(table["symbol"].unique(), 3), join_names(grid.symbols, 3)
                raise InputError(f"The fields table has rows for {theirs}, but none for {ours}. Spell them alike.")
            values = field_as_known(table, in_table, grid.symbols, closes[kept], market)
        elif name not in required:
            continue
        else:
            available = list(dict.fromkeys([*dataset.extra_headings, *bar_columns, *table_columns]))
            has = f"It has {join_names(available, 12)}." if available else "It has no extra columns."
            fix = "Add the column to its bars, or to a `fields` table with symbol and known_at."
            raise UnknownFieldError(f"The data has no field {name!r}. {has} {fix}", available)
        placed[name] = values
    return placed


def _column_on_grid(grid: Grid, name: str, kept: slice) -> np.ndarray:
    values = np.full((kept.stop - kept.start, len(grid.symbols)), np.nan)
    for start in range(0, len(grid.table), _BARS_AT_ONCE):
        part = slice(start, start + _BARS_AT_ONCE)
        rows, column = grid.rows[part] - kept.start, grid.table[name].iloc[part].to_numpy(float, na_value=np.nan)
        is_kept = (rows >= 0) & (rows < len(values))
        values[rows[is_kept], grid.columns[part][is_kept]] = column[is_kept]
    return values


def field_as_known(table: pd.DataFrame, name: str, symbols: pd.Index, closes: np.ndarray, market: Market) -> np.ndarray:
    """Return a field's newest known values as closing times × symbols. An empty cell keeps the earlier value."""
    table = releases_of(table, name)
    known_at = seconds_of(table["known_at"])
    first_rows = closes.searchsorted(known_at)
    taken_over = {symbol: time for holders in ticker_successors(symbols).values() for time, symbol in holders}
    released = table[name].to_numpy(float)
    releases = table.groupby("symbol").indices
    values = np.full((len(closes), len(symbols)), np.nan)
    rows = np.arange(len(closes))
    for column, symbol in enumerate(symbols):
        indices = releases.get(ticker_of(symbol), np.empty(0, int))
        if symbol in taken_over:  # a later company under the ticker has none of the earlier one's values
            indices = indices[known_at[indices] >= midnight(day_date(taken_over[symbol] // DAY), market)]
        newest = first_rows[indices].searchsorted(rows, "right")
        values[:, column] = np.append(np.nan, released[indices])[newest]
    return values


def freshness(table: pd.DataFrame | None, time: int) -> dict[str, dict[str, object]]:
    """Return for each series the date of its newest value released by `time`, and whether it is too old to use."""
    released = [] if table is None else table.loc[seconds_of(table["known_at"]) <= time].dropna().groupby("series")
    return {
        str(name): {
            "newest": f"{releases['date'].max():%Y-%m-%d}",
            "stale": bool(np.isnan(as_known(releases, str(name), np.array([time]))[0])),
        }
        for name, releases in released
    }


def benchmark_as_known(table: pd.DataFrame | None, name: str, times: np.ndarray) -> dict[str, np.ndarray]:
    """Return an index's newest values released by `times` and their days, or NaN, as the BENCHMARK_SERIES."""
    releases = None if table is None else table.loc[table["series"] == name].dropna()
    if releases is None or releases.empty:  # an account goes on without its benchmark
        return {key: np.full(len(times), np.nan) for key in BENCHMARK_SERIES}
    days = releases.assign(value=day_numbers(releases["date"]).astype(float))
    return {BENCHMARK_LEVEL: as_known(releases, name, times), BENCHMARK_DAY: as_known(days, name, times)}


def as_known(table: pd.DataFrame | None, name: str, times: np.ndarray) -> np.ndarray:
    """Return an array of a series' newest value released by each of `times`, with NaN if none is, or it is too old."""
    names = [] if table is None else list(table["series"].unique())
    if table is None or name not in names:
        fix = suggest(name, names) if names else "Add a series file with series, date, value and known_at."
        if any(name.startswith(f"{other}_") for other in names):  # CSI500_open is no typo of CSI500
            fix = "Add it to the table `series`."
        raise InputError(f"The agent reads the series {name!r}, which the data lacks. {fix}")
    releases = table.loc[table["series"] == name].dropna().sort_values(["known_at", "date"], kind="stable")
    # A late revision of an old month does not replace a newer month.
    releases = releases.loc[releases["date"] == releases["date"].cummax()]
    if releases.empty:
        return np.full(len(times), np.nan)
    known_at = seconds_of(releases["known_at"])
    dates = seconds_of(releases["date"])
    periods = np.unique(dates)
    gaps = np.diff(periods, prepend=periods[0] - _LIFETIME_RANGE[1])[periods.searchsorted(dates)]
    lifetimes = np.inf if name in _STANDS_UNTIL_CHANGED else np.clip(_MISSED_RELEASES * gaps, *_LIFETIME_RANGE)
    expires = known_at + lifetimes
    newest = known_at.searchsorted(times, "right") - 1
    return np.where((newest >= 0) & (times <= expires[newest]), releases["value"].to_numpy()[newest], np.nan)
