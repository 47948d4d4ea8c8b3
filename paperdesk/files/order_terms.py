"""Reading the columns of a script that make a row a waiting order: its prices, its validity and its exits."""

import re

import numpy as np
import pandas as pd

from ..errors import InputError
from .columns import plain_heading
from .infer.values import is_blank, read_flags, read_numbers, read_text
from .raw_table import RawTable
from .tables import FIXES

_PERCENT = "(?:percent(?:age)?|pct)?"
# Headings are in lower case, without spaces or punctuation.
_PRICE_HEADINGS = {
    "limit": r"(?:limit|lmt)(?:price|px)?|stoplimitprice|限价",
    "stop": r"(?:stop|stp|trigger)(?:price|px)?|auxprice|触发价格?",
    "trail": rf"trail(?:ing)?{_PERCENT}|callbackrate",
    "trail_amount": r"trail(?:ing)?(?:amount|amt|price|offset)",
    "stop_loss": r"(?:stoploss|sl)(?:price)?|止损(?:价格?)?",
    "take_profit": r"(?:takeprofit|tp|profittarget)(?:price)?|止盈(?:价格?)?",
    "trailing_stop": rf"trailingstop(?:loss)?{_PERCENT}",
}
_FLAG_HEADINGS = {"reduce_only": "reduceonly", "cancel": "cancel"}
_VALID_HEADING = r"valid|validity|tif|timeinforce|duration|有效期"
_VALIDITIES = {
    "bar": r"bar|1bar|onebar|ioc|immediateorcancel",
    "day": r"day|d|gfd|goodforday|dayonly|当日(?:有效)?",
    "gtc": r"gtc|good(?:till?|until)cancell?(?:ed)?|untilcancell?ed|撤单前有效",
}
_TYPE_HEADING = r"(?:order|ord|price)?type|委托类[型别]|订单类型"
_ORDER_PRICE_HEADING = r"(?:order)?price|委托价格?"
TERMS = (*_PRICE_HEADINGS, "valid", *_FLAG_HEADINGS)


def number_columns(table: RawTable) -> list[str]:
    """Return the names of the columns that hold an order's prices and distances."""
    pattern = re.compile("|".join([*_PRICE_HEADINGS.values(), _ORDER_PRICE_HEADING]))
    return [name for name, heading in table.others.items() if pattern.fullmatch(plain_heading(heading))]


def read_order_terms(table: RawTable, mark: str) -> pd.DataFrame:
    """Return a column for each of TERMS, with NaN where a row does not set it. `mark` is the decimal mark."""
    terms = pd.DataFrame(np.nan, table.frame.index, pd.Index(TERMS))
    for term, pattern in _PRICE_HEADINGS.items():
        if name := _column(table, pattern):
            terms[term] = _fractions(table, name, mark) if pattern.count(_PERCENT) else _prices(table, name, mark)
    for term, pattern in _FLAG_HEADINGS.items():
        if name := _column(table, pattern):
            flags = read_flags(table.column(name))
            _refuse(table, name, np.isnan(flags), FIXES["flag"])
            terms[term] = np.where(flags == 1, 1, np.nan)
    if name := _column(table, _VALID_HEADING):
        words = read_text(table.column(name)).map(plain_heading).astype("str")
        found = [words.str.fullmatch(pattern).to_numpy(bool) for pattern in _VALIDITIES.values()]
        if read_flags(table.column(name)).min(initial=1) != 1:  # a column of "yes" says that the rows are valid
            _refuse(table, name, ~np.any(found, axis=0), "is no validity. Write bar, day or gtc.")
        terms["valid"] = pd.Series(np.select(found, list(_VALIDITIES), ""), terms.index).replace("", np.nan)
    _add_prices_by_type(table, terms, mark)
    return terms


def _add_prices_by_type(table: RawTable, terms: pd.DataFrame, mark: str) -> None:
    """Read a plain `price` as the limit or the stop of the rows whose order type is one of those and lacks it."""
    kinds = [name for name, heading in table.others.items() if re.fullmatch(_TYPE_HEADING, plain_heading(heading))]
    for kind in kinds:
        words = read_text(table.column(kind)).str.lower()
        is_limit, is_stop = (words.str.contains(word).to_numpy(bool) for word in ("limit|lmt|限价", "stop|stp"))
        is_stop = is_stop & ~words.str.contains("trail").to_numpy(bool)
        for term, rows in (("limit", is_limit), ("stop", is_stop & ~is_limit)):
            lacking = rows & terms[term].isna().to_numpy()
            if lacking.any() and (name := _column(table, _ORDER_PRICE_HEADING)):
                terms.loc[lacking, term] = _prices(table, name, mark, lacking)[lacking]


def _column(table: RawTable, pattern: str) -> str | None:
    """Return the name of the one unrecognised column whose heading fits the pattern, or None."""
    names = [name for name, heading in table.others.items() if re.fullmatch(pattern, plain_heading(heading))]
    if len(names) > 1:
        first, second = (table.others[name] for name in names[:2])
        raise InputError(f"{table.path}: the columns {first!r} and {second!r} mean the same. Remove one.")
    return names[0] if names else None


def _prices(table: RawTable, name: str, mark: str, rows: np.ndarray | bool = True) -> np.ndarray:
    """Return a column's prices, with NaN for a blank, and for the zero by which brokers' exports say none."""
    has_percent = read_text(table.column(name)).str.contains("%").to_numpy(bool)
    _refuse(table, name, rows & has_percent, "is no price. Write the price itself, such as 95.5.")
    numbers = read_numbers(table.column(name), mark)
    _refuse(table, name, rows & np.isnan(numbers), FIXES["number"])
    return np.where(numbers == 0, np.nan, numbers)


def _fractions(table: RawTable, name: str, mark: str) -> np.ndarray:
    """Return a column's distances as fractions. They are in per cent if the cell or the heading says so."""
    numbers = read_numbers(table.column(name), mark)
    _refuse(table, name, np.isnan(numbers), FIXES["number"])
    if re.search(r"(?i)%|percent|pct|callback", table.others[name]):
        numbers = np.where(read_text(table.column(name)).str.contains("%"), numbers, numbers / 100)
    fix = "is no fraction of the price. Write 0.05 or 5%, or give an amount under `trail_amount`."
    _refuse(table, name, (numbers < 0) | (numbers >= 1), fix)
    return np.where(numbers == 0, np.nan, numbers)


def _refuse(table: RawTable, name: str, rows: np.ndarray, fault: str) -> None:
    """Raise InputError for the first of these rows whose cell is not blank."""
    for line in table.frame.index[rows & ~is_blank(table.column(name))]:
        raise InputError(f"{table.quote(name, line)} {fault}")
