"""Refusing a price file whose rows cannot be the bars of the symbols that it seems to hold."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..errors import InputError, join_names
from ..market.bars import seconds_of
from ..market.symbols import SHARE_CLASS
from .infer.hints import Assumed, Guessed, ask_for
from .infer.units import Pieces
from .raw_table import RawTable

SPELLING = "spelling"  # a column with a number for the way in which each row writes its symbol
_SAME_SECURITY = 1.02  # two closes of one time within this ratio may be those of one security
_NO_REVISION = 1.25  # and past this ratio, one cannot be a revision of the other
_ROWS_AT_ONCE = 1_000_000


class FaultCounts:
    """Counts the faulty rows of each column over the pieces of a file."""

    def __init__(self) -> None:
        self._faulty, self._total = Counter[str](), Counter[str]()
        self._first: dict[str, str] = {}

    def add(self, table: RawTable, name: str, lines: pd.Index, total: int, fix: str) -> None:
        self._faulty[name] += len(lines)
        self._total[name] += total
        if len(lines) and name not in self._first:
            self._first[name] = f"{table.quote(name, lines[0])} {fix}"

    def refuse_if_most(self) -> None:
        """Raise InputError if most of the rows so far have a fault in the same column."""
        for name, first in self._first.items():
            if 2 * self._faulty[name] > self._total[name]:
                raise InputError(f"{first} {self._faulty[name]:,} of {self._total[name]:,} rows have this fault.")


def refuse_several_symbols(path: Path, pieces: Pieces) -> None:
    """Raise InputError if a file without a symbol column seems to hold many stocks, which would blend into one."""
    for bars in _histories(pieces, _repeating_symbols(pieces)):
        spreads = _spread_of_closes(bars)
        if len(spreads) > 1 and ((spreads > 1).mean() > 0.5 or (spreads > _NO_REVISION).sum() >= 3):
            raise InputError(
                f"{path} has several closes for many of its times, and no symbol column. "
                "Head the column that tells them apart 'symbol', or 'time' if it is the time of day."
            )


def refuse_shared_symbols(path: Path, pieces: Pieces) -> None:
    """Raise InputError if two securities share a symbol and times, as an index and a stock share the code 000001."""
    for bars in _histories(pieces, _repeating_symbols(pieces)):
        for symbol, is_far in _far_repeats(bars):
            if is_far.sum() >= 3 and is_far.mean() > 0.5:
                raise InputError(
                    f"{path} has very different closes for {symbol} at {is_far.sum():,} of its times. Give each "
                    "security a symbol of its own, and keep either raw or adjusted prices."
                )


def has_far_repeats(bars: pd.DataFrame) -> bool:
    """Return whether a bar is repeated with a close that can be no revision."""
    return any(is_far.any() for _, is_far in _far_repeats(bars))


def refuse_merged_spellings(path: Path, pieces: Pieces, spellings: Sequence[str], merged: Mapping[int, int]) -> None:
    """Raise InputError if two securities' symbols differ only in a way that is ignored, such as letter case.

    `merged` has the number of rows for the code of each symbol that has several of the `spellings`.
    """
    for bars in _histories(pieces, merged):
        for symbol, rows in bars.drop_duplicates([SPELLING, "time"], keep="last").groupby("symbol", observed=True):
            names = sorted({spellings[int(number)] for number in rows[SPELLING].unique()})
            is_share_class = any(map(SHARE_CLASS.fullmatch, names))
            if len(names) > 1 and (is_share_class or (_spread_of_closes(rows) > _SAME_SECURITY).any()):
                raise InputError(
                    f"{path} has {join_names(names, 4)}, which are different securities, but would all be read as "
                    f"{symbol}. Rename all but one, or choose other symbols with --symbols."
                )


def _far_repeats(bars: pd.DataFrame) -> Iterator[tuple[object, np.ndarray]]:
    """Yield each symbol that has repeated times, with a mask of those whose closes lie far apart."""
    if (is_repeated := is_repeated_bar(bars)).any():
        for symbol, rows in bars.loc[is_repeated].groupby("symbol", observed=True):
            yield symbol, _spread_of_closes(rows) > _NO_REVISION


def is_repeated_bar(bars: pd.DataFrame) -> np.ndarray:
    """Return a mask of the rows that share their symbol and time with another."""
    codes, times = bars["symbol"].cat.codes.to_numpy(), seconds_of(bars["time"])
    order = np.lexsort((times, codes))
    is_same = (np.diff(codes[order]) == 0) & (np.diff(times[order]) == 0)
    is_repeated = np.zeros(len(bars), bool)
    is_repeated[order[1:][is_same]] = is_repeated[order[:-1][is_same]] = True
    return is_repeated


def _repeating_symbols(pieces: Pieces) -> dict[int, int]:
    """Return the number of rows for the code of each symbol that may have a time twice."""
    size = len(next(iter(pieces))["symbol"].cat.categories)
    counts, may_repeat = np.zeros(size, int), np.zeros(size, bool)
    bounds = np.iinfo(np.int64)
    first, last = np.full(size, bounds.max), np.full(size, bounds.min)
    for bars in pieces:
        codes, times = bars["symbol"].cat.codes.to_numpy(), seconds_of(bars["time"])
        may_repeat[codes[is_repeated_bar(bars) | ((times >= first[codes]) & (times <= last[codes]))]] = True
        counts += np.bincount(codes, minlength=size)
        np.minimum.at(first, codes, times)
        np.maximum.at(last, codes, times)
    return {code: counts.item(code) for code in np.flatnonzero(may_repeat).tolist()}


def _histories(pieces: Pieces, counts: Mapping[int, int]) -> Iterator[pd.DataFrame]:
    """Yield all the closes of some symbols, a few symbols at a time. `counts` has the rows of each, by its code."""
    codes = np.array(list(counts))
    batches = np.cumsum(list(counts.values())) // _ROWS_AT_ONCE
    for batch in np.unique(batches):
        yield pd.concat(
            bars.filter(["symbol", "time", "close", SPELLING]).loc[
                bars["symbol"].cat.codes.isin(codes[batches == batch])
            ]
            for bars in pieces
        )


def _spread_of_closes(bars: pd.DataFrame) -> np.ndarray:
    """Return the ratio of the highest close to the lowest, for each time in the bars."""
    closes = bars.loc[bars["close"] > 0].groupby("time")["close"]
    return np.asarray(closes.max()) / np.asarray(closes.min())


def refuse_longer_bars(path: Path, dates: np.ndarray) -> None:
    """Raise InputError for weekly or longer bars. As days, they would show closes early and inflate annual figures."""
    gaps = np.diff(np.unique(dates)) / np.timedelta64(1, "D")
    usual = np.median(gaps) if len(gaps) >= 10 else 0
    if usual >= 7 and (np.abs(gaps / usual - 1) < 0.3).mean() > 0.8:
        fix = "Download daily bars instead."
        raise InputError(f"{path} has a bar about every {usual:.0f} days, and a bar may be a day long at most. {fix}")


def confirm_column_order(table: RawTable, bars: pd.DataFrame) -> Assumed:
    """Return the column order assumed for a file with no header. Raise InputError if the prices contradict it."""
    open_, high, low, close = bars.sort_values("time")[["open", "high", "low", "close"]].to_numpy().T
    nested = (low <= np.minimum(open_, close)) & (np.maximum(open_, close) <= high)
    backwards = np.abs(close[1:] - open_[:-1]) < np.abs(open_[1:] - close[:-1])  # a bar opens near the last close
    if nested.sum() < 0.9 * (close > 0).sum() or (len(bars) > 10 and backwards.mean() > 0.7):
        raise InputError(
            f"{table.path} has no header, and its columns are not time, open, high, low and close. "
            f"{ask_for('--columns with their names, such as time,low,high,open,close,volume')}"
        )
    return Guessed(",".join(name or "-" for name in table.header).rstrip(",-"), "there is no header")


def refuse_perpetuals(path: Path, bars: pd.DataFrame) -> None:
    """Raise InputError if a symbol has a funding rate, since its payments would be missing from every result."""
    funded = bars.loc[bars["funding"].fillna(0) != 0, "symbol"].unique() if "funding" in bars else ()
    if len(funded):
        raise InputError(
            f"{path} has funding rates for {join_names(funded, 4)}, and paperdesk has no rules for perpetual futures. "
            "Give spot prices instead."
        )
