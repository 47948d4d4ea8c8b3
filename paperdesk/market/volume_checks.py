"""Checking volume and prices against the amount traded.

Amount ÷ volume is a bar's average price. Each repair reads its own bar alone, so it is the same in any window.
"""

import numpy as np
import pandas as pd
from numba import njit

from ..errors import SymbolError
from ..files.units import LOT, RANGE_TOLERANCE
from .panel import read_only
from .rules import Venue

_UNJUDGED, _FITS, _IN_LOTS, _SWAPPED, _MISFIT = range(5)
_REPAIRS = {
    _IN_LOTS: f"volume fits the amount only in lots of {LOT}, and is read so",
    _SWAPPED: "volume and amount fit the price only if they are swapped, and are read so",
}
_MIN_BARS = 10  # before a symbol's misfits are more than stray rows
_MAX_EXAGGERATION = 1.25  # of returns, by prices that were adjusted by subtraction
_NOTABLE_MISFIT = 1.1
_MIN_AGREEMENT = 0.8
_MIN_NEGATIVE_CLOSES = 3  # that differ, since vendors write one negative number for "missing"
_SUBTRACTION_FIX = (
    "Prices that were adjusted by subtracting dividends (前复权 in many A-share sources) give wrong returns. "
    "Download raw prices, with pre_close or adj_factor."
)


def check_volumes(table: pd.DataFrame, venue: Venue) -> tuple[pd.DataFrame, list[str]]:
    """Return the bars with volumes that fit their amounts, and a line for each symbol whose did not."""
    _refuse_negative_prices(table)
    if "volume" not in table or "amount" not in table:
        return table, []
    amount, volume, low, high = (
        read_only(np.ascontiguousarray(table[name], float)) for name in ("amount", "volume", "low", "high")
    )
    verdicts = _judge(amount, volume, low, high, venue.volume_often_in_lots, not venue.trades_shares)
    if not len(odd := np.flatnonzero(verdicts > _FITS)):
        return table, []

    names = table["symbol"].astype("category").cat
    codes, size = names.codes.to_numpy(), len(names.categories)
    misfits = np.bincount(codes[odd], verdicts[odd] == _MISFIT, size).astype(int)
    lines = []
    if (misfits >= _MIN_BARS).any():
        rows = odd[(verdicts[odd] == _MISFIT) & (misfits[codes[odd]] >= _MIN_BARS)]
        totals = np.bincount(codes, minlength=size)
        for code, own in table.iloc[rows].groupby(codes[rows]):
            _refuse_subtracted_prices(own.sort_values("time"))
            # An index's level is no average price.
            if 2 * len(own) > totals[code] and not venue.unsupported_kind(names.categories[code]):
                lines += _describe_misfit(own)
    for verdict, repair in _REPAIRS.items():
        counts = np.bincount(codes[odd], verdicts[odd] == verdict, size).astype(int)
        lines += [
            f"{names.categories[code]}: on {counts[code]:,} of its bars, {repair}." for code in counts.nonzero()[0]
        ]
    if (verdicts[odd] == _MISFIT).all():
        return table, lines
    in_lots, swapped = verdicts == _IN_LOTS, verdicts == _SWAPPED
    repaired = np.select([in_lots, swapped], [(volume * LOT).round(6), amount], volume)
    return table.assign(volume=repaired, amount=np.where(swapped, volume, amount)), lines


@njit(cache=True, error_model="numpy")
def _judge(
    amount: np.ndarray, volume: np.ndarray, low: np.ndarray, high: np.ndarray, may_be_lots: bool, may_be_swapped: bool
) -> np.ndarray:
    """Return for each bar the reading that puts its average price within its range."""
    verdicts = np.full(len(amount), _UNJUDGED, np.int8)
    for i in range(len(amount)):
        if not (amount[i] > 0 and volume[i] > 0 and 0 < low[i] <= high[i]):
            continue
        average, lowest, highest = (
            amount[i] / volume[i],
            low[i] * (1 - RANGE_TOLERANCE),
            high[i] * (1 + RANGE_TOLERANCE),
        )
        if lowest <= average <= highest:
            verdicts[i] = _FITS
        elif may_be_lots and lowest <= average / LOT <= highest:
            verdicts[i] = _IN_LOTS
        elif may_be_swapped and lowest <= 1 / average <= highest:
            verdicts[i] = _SWAPPED
        else:
            verdicts[i] = _MISFIT
    return verdicts


def _describe_misfit(bars: pd.DataFrame) -> list[str]:
    ratio = np.median(bars["amount"] / bars["volume"] / bars["close"])
    if 1 / _NOTABLE_MISFIT < ratio < _NOTABLE_MISFIT:
        return []
    return [
        f"{bars['symbol'].iloc[0]}: on {len(bars):,} of its bars, amount ÷ volume is about {ratio:.3g} times the "
        "price. The prices may be adjusted, or the units wrong. They are used as given."
    ]


def _refuse_negative_prices(table: pd.DataFrame) -> None:
    """Refuse a symbol whose bars are well formed and below zero, as a misprint or a placeholder is not."""
    if not (is_negative := table["close"].to_numpy(float) < 0).any():
        return
    bars = table.loc[is_negative]
    bars = bars.loc[bars["close"].between(bars["low"], bars["high"]) & (bars["open"] < 0)]
    for symbol, own in bars.groupby("symbol", observed=True):
        if (own["low"] < own["high"]).any() or len(set(own["close"])) >= _MIN_NEGATIVE_CLOSES:
            first = own.iloc[0]
            raise SymbolError(
                f"{symbol} closes at {first['close']:g} on {first['time']:%Y-%m-%d}. {_SUBTRACTION_FIX}", [symbol]
            )


def _refuse_subtracted_prices(bars: pd.DataFrame) -> None:
    """Refuse prices that move in step with the average price paid, but by a larger share."""
    with np.errstate(all="ignore"):
        shown = np.diff(np.log(bars[["open", "high", "low", "close"]].to_numpy(float).mean(axis=1)))
        paid = np.diff(np.log(bars["amount"].to_numpy(float) / bars["volume"].to_numpy(float)))
    moved = np.isfinite(shown) & (np.abs(paid) > 1e-3)
    if moved.sum() < _MIN_BARS - 1:
        return
    multiples = shown[moved] / paid[moved]
    if (multiples > 1).mean() >= _MIN_AGREEMENT and (usual := np.median(multiples)) > _MAX_EXAGGERATION:
        raise SymbolError(
            f"The prices of {bars['symbol'].iloc[0]} move {usual:.1f} times as much as its amount ÷ volume does. "
            f"{_SUBTRACTION_FIX}",
            [bars["symbol"].iloc[0]],
        )
