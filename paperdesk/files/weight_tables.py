"""Reading a user's DataFrame or Series of target weights, and placing its rows on the bars of a panel."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from ..errors import InputError, join_names, suggest
from ..market.bars import seconds_of
from ..market.checks.listings import ticker_successors
from ..market.panel import Panel
from ..market.symbols import canonical_symbol
from ..market.times import DAY, label_text, parse_moment
from ..market.venues import VENUES
from .columns import find_columns

_PLACE = "The weights"
_SHAPES = "Give dates as the index and a column for each symbol, or the columns date, symbol and weight."


class PlacedWeights(NamedTuple):
    """Target weights by the bar at whose close they are decided."""

    labels: np.ndarray  # of those bars, ascending
    symbols: tuple[str, ...]
    values: np.ndarray  # labels × symbols, with NaN where the table has no weight
    rows: int  # of the table, that have any weight
    off_session: int  # rows that are dated on a day without a bar
    superseded: int  # rows whose bar also has a later row


def place_weights(table: pd.DataFrame | pd.Series, panel: Panel) -> PlacedWeights:
    """Return the weights of a wide or long table on the panel's bars. Raise InputError for one that cannot be read."""
    wide = _as_wide(table, panel)
    values = _numbers(wide)
    weighted = np.flatnonzero(~np.isnan(values).all(axis=1))
    if not len(weighted):
        raise InputError(f"{_PLACE} hold no number. {_SHAPES}")
    times, are_dates = _times(wide.index[weighted], panel)
    order = np.argsort(times, kind="stable")
    times, values = times[order], values[weighted][order]
    if (repeated := times[1:][np.diff(times) == 0]).size:
        time = label_text(repeated[0], DAY if are_dates else panel.interval)
        raise InputError(f"{_PLACE} have more than one row for {time}. Keep one.")

    keys = panel.clock["day"].astype(np.int64) * DAY if are_dates else panel.clock["time"]
    is_inside = (times >= keys[0]) & (times <= keys[-1])
    if not is_inside.any():
        span = " to ".join(label_text(time, DAY) for time in times[[0, -1]])
        data_span = f"{panel.label(0)} to {panel.label(-1)}"
        raise InputError(f"{_PLACE} run from {span}, and the data from {data_span}. Give data of their dates.")
    times, values = times[is_inside], values[is_inside]
    rows = keys.searchsorted(times, "right") - 1  # the last bar of that day, or of the session before it
    is_between = keys[rows] != times
    if is_between.any() and not are_dates:
        first = is_between.argmax()
        raise InputError(
            f"{_PLACE}: no bar has the label {label_text(times.item(first), panel.interval)}. Use a bar's open, "
            f"such as {panel.label(rows.item(first))}. A time without a zone is in UTC."
        )
    is_last = np.append(np.diff(rows) > 0, True)
    labels = panel.clock["time"][rows[is_last]]
    symbols, values = _by_symbol(wide.columns, values[is_last], labels, panel)
    return PlacedWeights(labels, symbols, values, len(order), int(is_between.sum()), int((~is_last).sum()))


def _as_wide(table: Any, panel: Panel) -> pd.DataFrame:
    """Return the table with its dates as the index, and a column for each symbol as the user spelled it."""
    if table.index.nlevels == 2:
        return _unstacked(table if isinstance(table, pd.Series) else _weight_column(table))
    if isinstance(table, pd.Series):
        return table.to_frame(_symbol_of(table, panel))
    if table.columns.nlevels > 1 or table.index.nlevels > 2:
        raise InputError(f"{_PLACE} have more levels than dates and symbols. {_SHAPES}")
    if find_columns([str(table.index.name)], ["symbol"], _PLACE):
        table = table.reset_index()
    date_column, symbol_column = _key_columns(table)
    if date_column is not None:
        table = table.set_index(date_column)
    if symbol_column is not None:
        return _unstacked(_weight_column(table.set_index(symbol_column, append=True)))
    if [str(name).lower() for name in table.columns] == ["weight"]:
        return _as_wide(table.iloc[:, 0], panel)
    return table


def _key_columns(table: pd.DataFrame) -> tuple[Any, Any]:
    """Return the names of the columns that hold the dates and the symbols. Either is None if there is no such one."""
    # A column of numbers under a name in capitals is a symbol's, even if its ticker is a word such as DAY.
    names = [name for name, kind in table.dtypes.items() if not is_numeric_dtype(kind) or str(name).islower()]
    headings = list(map(str, names))
    found = {key: names[at] for key, at in find_columns(headings, ["date", "time", "symbol"], _PLACE).items()}
    # `reset_index` calls the levels of an index without names "index", or "level_0" and "level_1".
    unnamed_dates = next((name for name in ("index", "level_0") if name in headings), None)
    unnamed_symbols = "level_1" if "level_1" in headings else None
    return found.get("date", found.get("time", unnamed_dates)), found.get("symbol", unnamed_symbols)


def _weight_column(table: pd.DataFrame) -> pd.Series:
    headings = list(map(str, table.columns))
    position = find_columns(headings, ["weight"], _PLACE).get("weight", 0 if len(headings) == 1 else None)
    if position is None:
        raise InputError(f"{_PLACE} have no column `weight` among {join_names(headings) or 'none'}. Name one so.")
    return table.iloc[:, position]


def _unstacked(weights: Any) -> pd.DataFrame:
    levels = weights.index.levels
    if isinstance(levels[1], pd.DatetimeIndex) or str(levels[1].name).lower() in ("date", "time", "datetime"):
        weights = weights.swaplevel()
    if weights.index.get_level_values(1).hasnans:
        raise InputError(f"{_PLACE} have a row without a symbol. Remove it, or give it one.")
    if weights.index.has_duplicates:
        time, symbol = weights.index[weights.index.duplicated()][0]
        raise InputError(f"{_PLACE} have more than one row for {symbol} on {time}. Keep one.")
    return weights.unstack(sort=False) if len(weights) else pd.DataFrame()


def _symbol_of(weights: pd.Series, panel: Panel) -> str:
    name = str(weights.name)
    if canonical_symbol(name, panel.market) in panel.columns:
        return name
    if len(panel.symbols) == 1:
        return panel.symbols[0]
    raise InputError(
        f"{_PLACE} are a Series named {weights.name!r}, which is none of the data's symbols. "
        f"Name it after its symbol, as in weights.rename({panel.symbols[0]!r})."
    )


def _numbers(wide: pd.DataFrame) -> np.ndarray:
    values = np.empty(wide.shape)
    for position, (symbol, cells) in enumerate(wide.items()):
        numbers: Any = cells if is_numeric_dtype(cells) else pd.to_numeric(cells.astype(object), errors="coerce")
        values[:, position] = numbers.to_numpy(float, na_value=np.nan)
        if (is_bad := ~np.isfinite(values[:, position]) & cells.notna().to_numpy()).any():
            row = int(is_bad.argmax())
            raise InputError(
                f"{_PLACE}: {symbol} has {str(cells.iloc[row])[:40]!r} on {wide.index[row]}, which is no finite "
                "number. Give a fraction of equity, such as 0.25."
            )
    return values


def _times(index: pd.Index, panel: Panel) -> tuple[np.ndarray, bool]:
    """Return each row's time in seconds since 1970, and whether those are dates and not the labels of bars."""
    if isinstance(index, pd.PeriodIndex):
        index = index.to_timestamp(how="end").normalize()
    if index.hasnans:
        raise InputError(f"{_PLACE} have a row without a date. Remove it, or give it one.")
    if isinstance(index, pd.DatetimeIndex):
        written, instants = seconds_of(index.tz_localize(None)), seconds_of(index.to_numpy("datetime64[s]"))
    else:
        moments = [parse_moment(str(label), f"{_PLACE}' dates") for label in index]
        written = seconds_of(np.array([moment.replace(tzinfo=None) for moment in moments]))
        instants = np.array([int(moment.timestamp()) for moment in moments])
    is_date = written % DAY == 0
    if panel.interval != DAY and not is_date.all():
        return instants, False
    local = pd.DatetimeIndex(instants.astype("datetime64[s]"), tz="UTC").tz_convert(VENUES[panel.market].zone)
    return np.where(is_date, written, seconds_of(local.tz_localize(None)) // DAY * DAY), True


def _by_symbol(
    headings: pd.Index, values: np.ndarray, labels: np.ndarray, panel: Panel
) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the panel's symbols that the headings mean, and their weights. A reused ticker means its day's holder."""
    columns: dict[str, np.ndarray] = {}
    for heading, weights in zip(map(str, headings), values.T, strict=True):
        symbol = heading if heading in panel.columns else canonical_symbol(heading, panel.market)
        if symbol in columns:
            raise InputError(f"{_PLACE} name {symbol} more than once, the second time as {heading!r}. Keep one.")
        columns[symbol] = weights
    for ticker, successors in ticker_successors(panel.symbols).items():
        for listed, holder in successors:
            if ticker in columns and holder not in columns:
                columns[holder] = np.where(labels >= listed, columns[ticker], np.nan)
                columns[ticker] = np.where(labels >= listed, np.nan, columns[ticker])
    unknown = [symbol for symbol in columns if symbol not in panel.columns and np.nan_to_num(columns[symbol]).any()]
    if unknown:
        fix = suggest(unknown[0], panel.symbols) if len(unknown) == 1 else "Load them too, or drop them."
        fix += " Cash needs no column: it is what the weights leave." if "CASH" in unknown else ""
        raise InputError(f"{_PLACE} hold symbols that the data lacks: {join_names(unknown, 5)}. {fix}")
    symbols = tuple(symbol for symbol in columns if symbol in panel.columns)
    if not symbols:
        raise InputError(f"{_PLACE} name none of the data's symbols. {_SHAPES}")
    return symbols, np.column_stack([columns[symbol] for symbol in symbols])
