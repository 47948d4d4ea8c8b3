"""Recognising a price file's symbol and amount columns by their values, where their headings are not known."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from ...market.symbols import CHINESE_CODE
from ..columns import plain_heading
from ..limits import MAX_SYMBOLS
from ..raw_table import RawTable
from .hints import Assumed, Guessed
from .units import fits_as_amount
from .values import decimal_mark, distinct, read_numbers, read_text

# Headings that stand over the symbol in some files, and over something else in others.
_MAY_BE_SYMBOLS = "company coin id permno gvkey isin cusip ric product market 名称 股票名称 证券简称 简称"
_TICKER = re.compile(r"(?=.*[A-Z])[A-Z0-9]{1,12}(?:[./_-][A-Z0-9]{1,6})?")


def with_symbol_column(table: RawTable) -> tuple[RawTable, dict[str, Assumed]]:
    """Return the table with an unrecognised column as `symbol` if one tells symbols apart, and a note of the guess."""
    if "symbol" in table.frame or not table.others:
        return table, {}
    times = distinct(table.column("time"))[0]
    fitting = [name for name in table.others if _holds_symbols(table, name, times)]
    if not fitting:
        return table, {}
    # A company's name may stand beside its ticker, and an exchange's name has fewer values.
    best = max(fitting, key=lambda name: (table.column(name).nunique(), -read_text(table.column(name)).str.len().max()))
    heading = table.others[best]
    named = replace(table, frame=table.frame.assign(symbol=table.column(best)))
    return named, {"symbol": Guessed(f"the column {heading!r}", "it tells the rows apart")}


def with_amount_column(table: RawTable, bars: pd.DataFrame, mark: str) -> pd.DataFrame:
    """Return the bars, with an unrecognised column as their missing `amount` if one fits price × volume."""
    if "amount" in bars or "volume" not in bars:
        return bars
    for name in table.others:
        candidate = bars.assign(amount=read_numbers(table.column(name), mark, abbreviated=True))
        if fits_as_amount(candidate):
            return candidate
    return bars


def _holds_symbols(table: RawTable, name: str, times: np.ndarray) -> bool:
    codes, values = distinct(table.column(name))
    if len(values) > MAX_SYMBOLS:
        return False
    names = set(read_text(values)) - {""}
    if len(names) < 2:
        return False
    are_tickers = all(_TICKER.fullmatch(name) for name in names)
    heading = plain_heading(table.others[name])
    is_likely = heading in _MAY_BE_SYMBOLS.split() or heading.endswith("name")
    if is_likely and (are_tickers or all(CHINESE_CODE.fullmatch(name.upper()) and len(name) >= 6 for name in names)):
        return True
    # A company's name may change, so other values count only where they separate the rows of one time.
    time_count = len(np.unique(times))
    pair_count = len(np.unique(times.astype("i8") * len(values) + codes))
    separates = pair_count > time_count + 1 and pair_count >= 0.99 * len(codes) and 2 * len(names) <= len(codes)
    return (separates and (is_likely or are_tickers)) or (is_likely and _changes_with_price(table, codes))


def _changes_with_price(table: RawTable, codes: np.ndarray) -> bool:
    """Return whether `codes` come in runs that mostly end where the close doubles or halves, in data without splits."""
    changes = np.flatnonzero(np.diff(codes))
    may_have_splits = table.frame.columns.isin(["split", "adj_factor", "adj_close", "pre_close"]).any()
    if may_have_splits or 2 * (len(changes) + 1) > len(codes):
        return False
    closes = read_numbers(table.column("close"), decimal_mark(table, ["open", "high", "low", "close"]))
    before, after = closes[changes], closes[changes + 1]
    return 2 * ((after > 2 * before) | (before > 2 * after)).sum() > len(changes)
