"""Puts splits and dividends on the bars: those that the data lists, and those that its adjustment columns imply."""

import numpy as np
import pandas as pd
from numba import njit

from ..compiling import LINKED_ONLY, cached_njit
from ..errors import SymbolError
from .bars import day_numbers
from .grid import Grid
from .times import DAY

REPEAT_DAYS = 5  # two sources may date one action this far apart
# A listed action in its cell. A dividend `is_late` if it reached a feed late, and was dated after its ex-date.
_ACTION = np.dtype(
    [("row", "i8"), ("column", "i8"), ("split", "f8"), ("dividend", "f8"), ("pay_day", "i8"), ("is_late", "?")]
)


def locate_actions(grid: Grid, actions: pd.DataFrame | None) -> np.ndarray:
    """Return a record for each listed corporate action, with the first of the grid's bars on or after its ex-date."""
    if actions is None:
        return np.empty(0, _ACTION)
    actions = actions.reindex(columns=["symbol", "date", "dividend", "split", "pay_date", "vendor_day"])
    # Vendors write 0 for "no split".
    splits = actions["split"].fillna(0).replace(0, 1).to_numpy(float)
    dividends = actions["dividend"].fillna(0).to_numpy(float)
    if (wrong := (splits < 0) | (dividends < 0) | ~np.isfinite(splits + dividends)).any():
        action = actions[wrong].iloc[0]
        raise SymbolError(
            f"actions, {action['symbol']} on {action['date']:%Y-%m-%d}: dividend {action['dividend']}, "
            f"split {action['split']}. Give cash per share and new shares per old one, neither below zero.",
            actions.loc[wrong, "symbol"].unique(),
        )
    days = day_numbers(actions["date"])
    pay_days = day_numbers(pd.to_datetime(actions["pay_date"]).fillna(actions["date"]))
    rows = grid.clock["day"].searchsorted(days)
    columns = grid.symbols.get_indexer(actions["symbol"].to_numpy())
    inside = (columns >= 0) & (days >= grid.clock["day"][0]) & (rows < len(grid.clock))
    located = np.empty(len(rows), _ACTION)
    located["row"], located["column"], located["pay_day"] = rows, columns, pay_days
    located["split"] = np.where(_is_repeat(columns, rows, days, splits), 1, splits)
    located["dividend"] = np.where(_is_repeat(columns, rows, days, dividends), 0, dividends)
    located["is_late"] = pd.to_datetime(actions["vendor_day"]) < actions["date"]
    return located[inside]


def place_actions(bars: np.ndarray, grid: Grid, located: np.ndarray) -> np.ndarray:
    """Put the grid's own symbols' actions on their bars, and return the row and column of each that is not late."""
    columns = located["column"] - grid.first_column
    is_own = (columns >= 0) & (columns < len(grid.symbols))
    own = located[is_own]
    cells = own["row"], columns[is_own]
    np.multiply.at(bars["split"], cells, own["split"])
    np.add.at(bars["dividend"], cells, own["dividend"])
    bars["pay_day"][cells] = own["pay_day"]
    return np.column_stack(cells)[~own["is_late"]]


def _is_repeat(columns: np.ndarray, rows: np.ndarray, days: np.ndarray, amounts: np.ndarray) -> np.ndarray:
    """Return a mask of the amounts that duplicate one listed for the same bar, under the same or a nearby date."""
    order = np.lexsort((days, amounts, rows, columns))
    is_same = (np.diff(columns[order]) == 0) & (np.diff(rows[order]) == 0) & (np.diff(amounts[order]) == 0)
    is_repeat = np.zeros(len(order), bool)
    is_repeat[order[1:]] = is_same & (np.diff(days[order]) <= REPEAT_DAYS)
    return is_repeat


ADJ_FACTOR, ADJ_CLOSE, PRE_CLOSE = range(3)
_ADJUSTMENT_COLUMNS = {"adj_factor": ADJ_FACTOR, "adj_close": ADJ_CLOSE, "pre_close": PRE_CLOSE}
# A step is the ratio by which a symbol's adjustment changed since its previous bar. `kind` says in which column.
STEP = np.dtype([("row", "i8"), ("column", "i8"), ("step", "f8"), ("kind", "i8")])

# Vendors compute adjusted closes in single precision, however many decimals they print.
_VENDOR_NOISE = 1e-5
# The decimals of a column are counted anew after this many days, and each day for shorter bars. Liquidity estimates
# begin again at the same times, so a span from `estimation_start` finds the same steps as the whole history.
_UNIT_DAYS = 42
_MAX_FACTOR_ERROR = 0.002  # a coarser factor is taken as it is, since a ratio that near could be chance


def infer_adjustments(bars: np.ndarray, grid: Grid) -> np.ndarray:
    """Put the splits that adj_factor, adj_close or pre_close imply on `bars`, and return an array of STEP records.

    Each symbol goes by the best column that it has had so far, since a folder's files may come from several vendors.
    """
    steps = []
    last_rows = np.full(bars.shape[1], len(bars))  # the row after which each symbol has a better column
    blocks = grid.clock["day"] // (_UNIT_DAYS if grid.interval == DAY else 1)
    for name, kind in _ADJUSTMENT_COLUMNS.items():
        if name in grid.table and (name != "pre_close" or grid.interval == DAY) and last_rows.any():
            values = np.full(bars.shape, np.nan)
            values[grid.rows, grid.columns] = grid.table[name]
            steps += _infer_splits(bars, values, kind, last_rows, blocks)
    return np.array(steps, STEP)


@cached_njit(nogil=True)
def _infer_splits(
    bars: np.ndarray, values: np.ndarray, kind: int, last_rows: np.ndarray, blocks: np.ndarray
) -> list[tuple[int, int, float, int]]:
    """Record a split on each bar where an adjustment column changes by more than rounding and no action is listed.

    Return the fields of a STEP for each such change, listed or not, and for each bar that follows a listed action.
    Each symbol is read up to its row in `last_rows`, which is then lowered to that of its first value in this column.
    """
    steps = []
    symbols = bars.shape[1]
    last_close, last_value = np.full(symbols, np.nan), np.full(symbols, np.nan)
    # The finest unit seen in this block of days: 22.978 may be a four-decimal figure that ends in zero.
    close_unit, value_unit = np.full(symbols, 0.01), np.full(symbols, 0.01)
    explained = np.zeros(symbols, np.bool_)
    stops = last_rows.copy()
    for t in range(len(bars)):
        if t and blocks[t] != blocks[t - 1]:
            close_unit[:], value_unit[:] = 0.01, 0.01
        for n in range(symbols):
            if t > stops[n]:
                continue
            bar, value = bars[t, n], values[t, n]
            explained[n] |= bar.split != 1 or bar.dividend != 0
            if not bar.close > 0 or (kind != PRE_CLOSE and not value > 0):
                continue
            last_rows[n] = min(last_rows[n], t)
            if kind == ADJ_FACTOR:
                step = value / last_value[n]
                error = 0.0
                if abs(step - 1) > 0:
                    step = _unrounded_step(step, value, last_value[n])
            elif kind == PRE_CLOSE:
                step = last_close[n] / value if value > 0 else 1.0
                error = 1e-6
            else:
                close_unit[n] = _decimal_unit(bar.close, _decimal_unit(last_close[n], close_unit[n]))
                value_unit[n] = _decimal_unit(value, _decimal_unit(last_value[n], value_unit[n]))
                step = (value / bar.close) / (last_value[n] / last_close[n])
                error = _VENDOR_NOISE + value_unit[n] / 2 * (1 / value + 1 / last_value[n])
                error += close_unit[n] / 2 * (1 / bar.close + 1 / last_close[n])
            is_real = abs(step - 1) > error
            if is_real or (explained[n] and value > 0 and step > 0):
                step = _round_ratio(step, error) if is_real else 1.0
                steps.append((t, n, step, kind))
            if is_real and not explained[n]:
                bar.split, bar.implied = step, True
            last_close[n], last_value[n], explained[n] = bar.close, value, False
    return steps


@njit(**LINKED_ONLY)
def _unrounded_step(step: float, factor: float, last_factor: float) -> float:
    """Return the simple ratio that `step`, a quotient of two rounded factors, is within rounding of, or else `step`."""
    unit = _decimal_unit(factor, _decimal_unit(last_factor, 0.01))
    error = min(_VENDOR_NOISE + unit * (1 / factor + 1 / last_factor) / 2, _MAX_FACTOR_ERROR)
    ratio = _round_ratio(step, error)
    percent = np.rint(step * 100) / 100  # as of a bonus of 3 shares for 100
    if ratio == step and abs(percent / step - 1) <= error:
        ratio = percent
    return step if ratio == 1 else ratio  # a step near 1 is a small dividend


@njit(**LINKED_ONLY)
def _decimal_unit(price: float, unit: float) -> float:
    while unit > 1e-8 and abs(price / unit - np.rint(price / unit)) > 1e-4:
        unit /= 10
    return unit


@njit(**LINKED_ONLY)
def _round_ratio(step: float, error: float) -> float:
    """Return a simple fraction within a relative `error` of `step`, such as 2 for 1.99997, or else `step`."""
    for whole in (1, 2, 3, 4, 5, 10):
        for ratio in (np.rint(step * whole) / whole, whole / max(np.rint(whole / step), 1.0)):
            if abs(ratio / step - 1) <= error:
                return ratio
    return step
