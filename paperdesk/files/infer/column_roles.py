"""Recognising a price file's symbol and amount columns by their values, where their headings are not known."""

import re

import numpy as np

from ...market.symbols import CHINESE_CODE
from ..columns import plain_heading
from ..limits import MAX_SYMBOLS
from ..raw_table import RawTable
from .units import Pieces, fits_as_amount
from .values import decimal_mark, distinct, read_numbers, read_text

# Headings that stand over the symbol in some files, and over something else in others.
_MAY_BE_SYMBOLS = "company coin id permno gvkey isin cusip ric product market 名称 股票名称 证券简称 简称"
_TICKER = re.compile(r"(?=.*[A-Z])[A-Z0-9]{1,12}(?:[./_-][A-Z0-9]{1,6})?")


def find_symbol_column(table: RawTable) -> str | None:
    """Return the unrecognised column that tells a table's symbols apart, if it has one and no `symbol` column."""
    if "symbol" in table.frame or not table.others:
        return None
    times = distinct(table.column("time"))[0]
    fitting = [name for name in table.others if _holds_symbols(table, name, times)]
    # A company's name may stand beside its ticker, and an exchange's name has fewer values.
    return max(
        fitting,
        key=lambda name: (table.column(name).nunique(), -read_text(table.column(name)).str.len().max()),
        default=None,
    )


def possible_symbols(table: RawTable) -> dict[str, set[str]]:
    """Return up to two values of each unrecognised column that more rows could show to hold symbols."""
    found = {}
    for name in table.others:
        if _is_likely(table, name) or read_text(table.column(name).head(100)).str.fullmatch(_TICKER.pattern).any():
            names = read_text(distinct(table.column(name))[1])
            found[name] = set(names.loc[names != ""].head(2))
    return found


def find_amount_column(table: RawTable, pieces: Pieces) -> str | None:
    """Return the unrecognised column of some bars that fits price × volume as their missing amount, or None."""
    for name in next(iter(pieces)).columns.intersection(list(table.others), sort=False):
        if fits_as_amount(bars.rename(columns={name: "amount"}) for bars in pieces):
            return name
    return None


def _is_likely(table: RawTable, name: str) -> bool:
    heading = plain_heading(table.others[name])
    return heading in _MAY_BE_SYMBOLS.split() or heading.endswith("name")


def _holds_symbols(table: RawTable, name: str, times: np.ndarray) -> bool:
    codes, values = distinct(table.column(name))
    if len(values) > MAX_SYMBOLS:
        return False
    names = set(read_text(values)) - {""}
    if len(names) < 2:
        return False
    are_tickers = all(_TICKER.fullmatch(name) for name in names)
    is_likely = _is_likely(table, name)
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
