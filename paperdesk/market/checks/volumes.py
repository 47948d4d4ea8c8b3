"""Checks volume and prices against the amount (the value traded).

Amount ÷ volume is a bar's average price. Each repair reads its own bar alone, so it is the same in any window.
"""

import numpy as np
import pandas as pd

from ...compiling import cached_njit
from ...errors import SymbolError
from ...files.infer.units import LOT, RANGE_TOLERANCE
from ..panel import read_only
from ..rules import Venue
from .notes import Note

_UNKNOWN, _FITS, _IN_LOTS, _SWAPPED, _MISFIT = range(5)
_REPAIRS = {
    _IN_LOTS: f"volume fits the amount only in lots of {LOT}, and is read so",
    _SWAPPED: "volume and amount fit the price only if they are swapped, and are read so",
}
_MIN_BARS = 10  # before a symbol's misfits are more than stray rows
_MAX_EXAGGERATION = 1.25  # of returns, by prices that were adjusted by subtraction
_LONG_MOVE_BARS = 20
_MIN_LONG_MOVE = 0.03  # well past the noise in an average price
_MAX_LONG_DISTORTION = 1.08
_NOTABLE_MISFIT = 1.1
_MIN_AGREEMENT = 0.8
_MIN_NEGATIVE_CLOSES = 3  # that differ, since vendors write one negative number for "missing"
_SUBTRACTION_FIX = (
    "Prices that were adjusted by subtracting or adding dividends (前复权 or 后复权 in many A-share sources) give "
    "wrong returns. Download raw prices, with pre_close or adj_factor."
)


def check_volumes(table: pd.DataFrame, venue: Venue) -> tuple[pd.DataFrame, list[Note]]:
    """Return the bars with volumes in lots or swapped with amounts repaired, and warnings of repairs and misfits."""
    _refuse_negative_prices(table)
    if "volume" not in table or "amount" not in table:
        return table, []
    amount, volume, low, high = (
        read_only(np.ascontiguousarray(table[name], float)) for name in ("amount", "volume", "low", "high")
    )
    readings = _classify_volumes(amount, volume, low, high, venue.volume_often_in_lots, not venue.trades_shares)
    odd = np.flatnonzero(readings > _FITS)
    if not len(odd):
        return table, []

    names = table["symbol"].astype("category").cat
    codes, size = names.codes.to_numpy(), len(names.categories)
    misfits = np.bincount(codes[odd], readings[odd] == _MISFIT, size).astype(int)
    notes = []
    if (misfits >= _MIN_BARS).any():
        rows = odd[(readings[odd] == _MISFIT) & (misfits[codes[odd]] >= _MIN_BARS)]
        totals = np.bincount(codes, minlength=size)
        for code, symbol_bars in table.iloc[rows].groupby(codes[rows]):
            if venue.unsupported_kind(names.categories[code]):  # an index's level is no average price
                continue
            _refuse_subtracted_prices(symbol_bars.sort_values("time"))
            if 2 * len(symbol_bars) > totals[code]:
                notes += [Note((0,), line) for line in _describe_misfit(symbol_bars)]
    for reading, repair in _REPAIRS.items():
        counts = np.bincount(codes[odd], readings[odd] == reading, size).astype(int)
        for code in counts.nonzero()[0]:
            notes.append(Note((reading,), f"{names.categories[code]}: on {counts[code]:,} of its bars, {repair}."))
    if (readings[odd] == _MISFIT).all():
        return table, notes
    in_lots, swapped = readings == _IN_LOTS, readings == _SWAPPED
    repaired = np.select([in_lots, swapped], [(volume * LOT).round(6), amount], volume)
    return table.assign(volume=repaired, amount=np.where(swapped, volume, amount)), notes


@cached_njit(nogil=True, error_model="numpy")
def _classify_volumes(
    amount: np.ndarray, volume: np.ndarray, low: np.ndarray, high: np.ndarray, may_be_lots: bool, may_be_swapped: bool
) -> np.ndarray:
    """Return a code for each bar that says how its volume must be read for amount ÷ volume to lie in low..high."""
    readings = np.full(len(amount), _UNKNOWN, np.int8)
    for i in range(len(amount)):
        if not (amount[i] > 0 and volume[i] > 0 and 0 < low[i] <= high[i]):
            continue
        average = amount[i] / volume[i]
        lowest, highest = low[i] * (1 - RANGE_TOLERANCE), high[i] * (1 + RANGE_TOLERANCE)
        if lowest <= average <= highest:
            readings[i] = _FITS
        elif may_be_lots and lowest <= average / LOT <= highest:
            readings[i] = _IN_LOTS
        elif may_be_swapped and lowest <= 1 / average <= highest:
            readings[i] = _SWAPPED
        else:
            readings[i] = _MISFIT
    return readings


def _describe_misfit(bars: pd.DataFrame) -> list[str]:
    ratio = np.median(bars["amount"] / bars["volume"] / bars["close"])
    if 1 / _NOTABLE_MISFIT < ratio < _NOTABLE_MISFIT:
        return []
    return [
        f"{bars['symbol'].iloc[0]}: on {len(bars):,} of its bars, amount ÷ volume is about {ratio:.3g} times the "
        "price. The prices may be adjusted, or the units wrong. They are used as given."
    ]


def _refuse_negative_prices(table: pd.DataFrame) -> None:
    """Raise SymbolError if a symbol has well-formed bars below zero, which come from adjusting by subtraction."""
    if not (is_negative := table["close"].to_numpy(float) < 0).any():
        return
    bars = table.loc[is_negative]
    bars = bars.loc[bars["close"].between(bars["low"], bars["high"]) & (bars["open"] < 0)]
    for symbol, symbol_bars in bars.groupby("symbol", observed=True):
        if (symbol_bars["low"] < symbol_bars["high"]).any() or len(set(symbol_bars["close"])) >= _MIN_NEGATIVE_CLOSES:
            first = symbol_bars.iloc[0]
            raise SymbolError(
                f"{symbol} closes at {first['close']:g} on {first['time']:%Y-%m-%d}. {_SUBTRACTION_FIX}", [symbol]
            )


def _refuse_subtracted_prices(bars: pd.DataFrame) -> None:
    """Raise SymbolError if the prices' returns are a steady multiple, far from 1, of those of amount ÷ volume."""
    with np.errstate(all="ignore"):
        quoted = np.log(bars[["open", "high", "low", "close"]].to_numpy(float).mean(axis=1))
        paid = np.log(bars["amount"].to_numpy(float) / bars["volume"].to_numpy(float))
    multiple = _distortion_of_each_bar(quoted, paid) or _distortion_over_weeks(quoted, paid)
    if multiple:
        symbol = bars["symbol"].iloc[0]
        fault = f"The prices of {symbol} move {multiple:.2f} times as much as its amount ÷ volume does."
        raise SymbolError(f"{fault} {_SUBTRACTION_FIX}", [symbol])


def _distortion_of_each_bar(quoted: np.ndarray, paid: np.ndarray) -> float | None:
    """Return the median ratio of the bar-to-bar moves in `quoted` to those in `paid`, if it is over 1.25, or else None.

    Both are log prices: `quoted` is a bar's mean of open, high, low and close, and `paid` is its amount ÷ volume.
    The result is also None if there are too few moves, or if under 80% of the ratios are above 1.
    """
    multiples = _move_ratios(np.diff(quoted), np.diff(paid), 1e-3)
    if len(multiples) < _MIN_BARS - 1 or (multiples > 1).mean() < _MIN_AGREEMENT:
        return None
    usual = float(np.median(multiples))
    return usual if usual > _MAX_EXAGGERATION else None


def _distortion_over_weeks(quoted: np.ndarray, paid: np.ndarray) -> float | None:
    """Return the usual ratio of 20-bar moves in log prices to those in log amount ÷ volume, or None unless clear."""
    if len(quoted) < 3 * _LONG_MOVE_BARS:
        return None
    quoted, paid = (prices[_LONG_MOVE_BARS:] - prices[:-_LONG_MOVE_BARS] for prices in (quoted, paid))
    # One adjustment by a ratio may enlarge the rises around it, but not the falls too.
    rises, falls = (_move_ratios(quoted[rows], paid[rows], _MIN_LONG_MOVE) for rows in (paid > 0, paid < 0))
    if min(len(rises), len(falls)) < _MIN_BARS:
        return None
    lower, upper = sorted(float(np.median(multiples)) for multiples in (rises, falls))
    usual = (lower + upper) / 2
    if lower > _MAX_LONG_DISTORTION and (np.concatenate([rises, falls]) > 1).mean() >= _MIN_AGREEMENT:
        return usual
    # An index moves less than the average price of its members too, but by no steady multiple.
    is_steady = np.isclose(np.concatenate([rises, falls]), usual, rtol=0.2).mean() >= _MIN_AGREEMENT
    return usual if is_steady and upper < 1 / _MAX_LONG_DISTORTION else None


def _move_ratios(quoted: np.ndarray, paid: np.ndarray, min_move: float) -> np.ndarray:
    moved = np.isfinite(quoted) & (np.abs(paid) > min_move)
    return quoted[moved] / paid[moved]
