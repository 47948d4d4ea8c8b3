"""Users' own fields laid out as time × symbol, each value from the bar at whose close it was known."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..errors import InputError, join_names
from ..files.dataset import Dataset
from ..files.field_names import UnknownFieldError, match_field
from ..files.fields import FIELDS
from ..files.prices import BARS
from .bars import seconds_of
from .symbols import ticker_of


def place_fields(
    names: Sequence[str],
    dataset: Dataset,
    cells: tuple[np.ndarray, np.ndarray],
    symbols: pd.Index,
    closes: np.ndarray,
    is_listed: np.ndarray,
) -> dict[str, np.ndarray]:
    """Return an array for each named field, with NaN where no value was known or the symbol had not yet traded.

    `cells` has the row and the column of each of the dataset's bars, and `closes` the time at which each row closes.
    """
    of_bars = [name for name in dataset.bars.columns if name not in BARS.kinds]
    of_table = [] if dataset.fields is None else [name for name in dataset.fields.columns if name not in FIELDS.kinds]
    placed = {}
    for name in names:
        in_bars, in_table = match_field(name, of_bars), match_field(name, of_table)
        if in_bars and in_table:
            raise InputError(f"Both the bars and the fields table have a column {name!r}. Rename one of them.")
        if in_bars:
            values = np.full(is_listed.shape, np.nan)
            values[cells] = dataset.bars[in_bars].to_numpy(float, na_value=np.nan)
        elif in_table and dataset.fields is not None:
            values = _as_known(dataset.fields, in_table, symbols, closes, is_listed)
        else:
            raise _unknown_field(name, list(dict.fromkeys([*dataset.extra_headings, *of_bars, *of_table])))
        values[~is_listed] = np.nan
        placed[name] = values
    return placed


def _as_known(
    table: pd.DataFrame, name: str, symbols: pd.Index, closes: np.ndarray, is_listed: np.ndarray
) -> np.ndarray:
    """Return each symbol's newest value at each close. An empty cell leaves the value before it standing."""
    table = table.filter([*FIELDS.kinds, name]).dropna(subset=[name, "known_at"])
    table = table.sort_values("known_at", kind="stable")
    if "period_end" in table:
        # A restatement of an old period does not replace a newer period.
        table = table.loc[~(table["period_end"] < table.groupby("symbol")["period_end"].cummax())]
    first_rows, released = closes.searchsorted(seconds_of(table["known_at"])), table[name].to_numpy(float)
    releases = table.groupby("symbol").indices
    values, rows = np.full((len(closes), len(symbols)), np.nan), np.arange(len(closes))
    for column, symbol in enumerate(symbols):
        own = releases.get(ticker_of(symbol), np.empty(0, int))
        if symbol != ticker_of(symbol):  # a later company under the ticker has none of the earlier one's values
            own = own[first_rows[own] >= is_listed[:, column].argmax()]
        newest = first_rows[own].searchsorted(rows, "right")
        values[:, column] = np.append(np.nan, released[own])[newest]
    return values


def _unknown_field(name: str, available: Sequence[str]) -> UnknownFieldError:
    has = f"It has {join_names(available, 12)}." if available else "It has no extra columns."
    fix = "Add the column to its bars, or to a `fields` table with symbol and known_at."
    return UnknownFieldError(f"The data has no field {name!r}. {has} {fix}", available)
