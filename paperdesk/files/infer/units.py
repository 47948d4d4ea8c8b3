"""Inferring whether a file counts shares or lots, and whether its prices are raw or adjusted.

Amount over volume is the average price paid. It lies within low..high only in the right units, and for raw prices.
"""

import re

import numpy as np
import pandas as pd

from ...errors import InputError
from ...market.venues import VENUES, Market
from ..columns import plain_heading
from ..raw_table import RawTable
from .hints import GIVEN, Assumed, Guessed, Hints, ask_for

LOT = 100
RANGE_TOLERANCE = 0.01  # by which an average price may lie outside low..high, as amounts are rounded
# The multipliers that vendors' units may need: one for volume, and one for amount.
_UNITS = np.array([(1, 1), (LOT, 1), (LOT, 1_000), (LOT, 10_000), (1, 10_000), (1, 1_000), (1, 1e8), (LOT, 1e8)])
_SHARES_IN_A_UNIT = {"volume000": 1_000, "成交量万股": 10_000, "成交量万手": LOT * 10_000}  # by heading
# Headings that reveal the units where the amounts cannot: an index, or prices that were adjusted.
_UNITS_BY_HEADINGS = {
    ("成交量手", "成交额千元"): (LOT, 1_000),
    ("成交量手", "成交额万元"): (LOT, 10_000),
    ("成交量手",): (LOT, 1),
    ("总手",): (LOT, 1),
    ("volumelots",): (LOT, 1),
    ("tscode", "vol"): (LOT, 1_000),
    ("成交量", "振幅", "换手率"): (LOT, 1),
    ("成交量", "成交金额", "前收盘"): (1, 1),
}
_NEWEST = 5  # bars of a symbol, which forward adjustment leaves as they were traded
_ADJUSTED_TITLE = re.compile(r"[前后]复权")
_ADJUSTMENTS = ["adj_factor", "adj_close", "pre_close"]
_AMOUNTS_MISMATCH = "older ones do not fit the amounts"


def in_shares(table: RawTable, bars: pd.DataFrame, market: Market) -> tuple[pd.DataFrame, Assumed]:
    """Return the bars with volume in shares or coins and amount in whole currency, and the volume unit assumed."""
    hint = table.hints and table.hints.volume
    if hint == "ticks":
        if "tick_volume" not in bars:
            raise InputError(f"{table.path} has no column of tick counts. Leave out --volume ticks.")
        return bars.assign(volume=bars["tick_volume"]), Assumed("ticks", GIVEN)
    if "volume" not in bars or not (bars["volume"].to_numpy() > 0).any():
        because = "tick counts are not shares" if "tick_volume" in bars else "the file has none"
        return bars.drop(columns="volume", errors="ignore"), Assumed("unknown", because)
    if "is_trading" in bars:
        bars = bars.assign(volume=bars["volume"].mask(bars["is_trading"] == 0, 0))

    headings = set(map(plain_heading, table.header))
    scaled_headings = headings & _SHARES_IN_A_UNIT.keys()
    if scaled_headings and not headings & {"volume", "vol", "成交量"}:
        bars = bars.assign(volume=(bars["volume"] * _SHARES_IN_A_UNIT[min(scaled_headings)]).round())
        hint = "shares"
    heading_units = next((units for clues, units in _UNITS_BY_HEADINGS.items() if headings.issuperset(clues)), None)
    if table.is_stored and not (hint or heading_units):
        return bars, Assumed("shares", "the default")
    codes = bars["symbol"].cat.codes.to_numpy()
    hinted_unit = LOT if hint == "lots" else 1
    often_lots = VENUES[market].volume_often_in_lots
    choices = _UNITS if VENUES[market].trades_shares else _UNITS[:1]  # coins have no lots
    units, proven = _proven_units(bars, codes, _UNITS[_UNITS[:, 0] == hinted_unit] if hint else choices)
    if hint:
        default_units = (hinted_unit, heading_units[1] if heading_units else 1)
        because = "the headings show it" if scaled_headings else GIVEN
    elif proven[codes].all():
        default_units, because = (1, 1), "they fit the amounts"
    elif heading_units:
        default_units, because = heading_units, "the headings show it"
    elif often_lots and not proven.any() and "成交量" in headings and not any("股)" in h for h in table.header):
        raise InputError(
            f"{table.path}: 成交量 could count shares or lots of {LOT}, and no amount settles which. "
            f"{ask_for('--volume shares', 'lots')}"
        )
    else:
        default_units, because = (1, 1), "the default"
    scales = np.where(proven[:, None], units, default_units)[codes].T
    scaled = {
        name: (bars[name] * scale).round(6).where(scale > 1, bars[name])
        for name, scale in zip(("volume", "amount"), scales, strict=True)
        if name in bars and (scale > 1).any()
    }
    assumption_cls = Guessed if because == "the default" and often_lots else Assumed
    assumption = assumption_cls("lots" if "volume" in scaled else "shares", because)
    return (bars.assign(**scaled) if scaled else bars), assumption


def infer_adjustment(
    table: RawTable, bars: pd.DataFrame, market: Market
) -> tuple[pd.DataFrame, Assumed, frozenset[str]]:
    """Return the bars, whether their prices are taken as raw or adjusted, and the symbols known to be adjusted.

    Adjusted symbols lose their adjustment columns, which would count each corporate action a second time.
    """
    hint = (table.hints or Hints()).prices
    venue = VENUES[market]
    adjusted, because = np.zeros(len(bars), bool), "the default"
    if hint:
        adjusted[:], because = hint == "adjusted", GIVEN
    elif table.dialect and _ADJUSTED_TITLE.search(table.dialect.title):
        adjusted[:], because = True, "the title says so"
    elif "adjust_flag" in bars:
        adjusted, because = bars["adjust_flag"].isin([1, 2]).to_numpy(), "adjustflag says so"
    elif _is_adjusted_history(table, bars):
        adjusted[:], because = True, "yfinance adjusts them where it gives no Adj Close"
    elif "amount" in bars and "volume" in bars and venue.volume_often_in_lots and not table.is_stored:
        adjusted, because = _adjusted_by_amounts(bars)
    elif venue.trades_shares and not bars.columns.isin(_ADJUSTMENTS).any() and _mostly_between_cents(bars):
        return bars, Guessed("perhaps adjusted", "they are not whole cents"), frozenset()
    columns = [name for name in _ADJUSTMENTS if name in bars]
    if not adjusted.any():
        is_evident = not venue.trades_shares or "adj_close" in columns or "adj_factor" in columns
        assumption_cls = Guessed if because == "the default" and not is_evident else Assumed
        return bars, assumption_cls("raw", because), frozenset()
    if adjusted.all():
        cleared = bars.drop(columns=columns)
    else:
        cleared = bars.assign(**bars[columns].mask(pd.Series(adjusted, bars.index), axis=0))
    assumption_cls = Guessed if because == _AMOUNTS_MISMATCH else Assumed
    return cleared, assumption_cls("adjusted", because), frozenset(bars.loc[adjusted, "symbol"].unique())


def _adjusted_by_amounts(bars: pd.DataFrame) -> tuple[np.ndarray, str]:
    """Return a row mask of symbols whose newest prices fit amount ÷ volume but many older do not, and a reason."""
    codes = bars["symbol"].cat.codes.to_numpy()
    fits, has_average = _fits(bars, 1)
    fit_count, count = np.bincount(codes, fits), np.bincount(codes, has_average)
    is_stock = np.bincount(codes, fits & _newest(bars, codes, has_average)) > 0  # an index never fits
    adjusted = (is_stock & (count > 4 * _NEWEST) & (fit_count < 0.7 * count))[codes]
    if adjusted.any():
        return adjusted, _AMOUNTS_MISMATCH
    return adjusted, "they fit the amounts" if is_stock.any() else "the default"


def _is_adjusted_history(table: RawTable, bars: pd.DataFrame) -> bool:
    """Return whether a table is yfinance's default download, which lists actions that its prices already reflect."""
    has_its_headings = {"dividends", "stocksplits"} <= set(map(plain_heading, table.header))
    if not has_its_headings or bars.columns.isin(_ADJUSTMENTS).any():
        return False
    # Prices since the last dividend are as traded, so only the earlier ones show it.
    last_dividend = bars.loc[bars["dividend"] > 0, "time"].max()
    return _mostly_between_cents(bars.loc[bars["time"] < last_dividend])


def fits_as_amount(bars: pd.DataFrame) -> bool:
    """Return whether, in some units, `amount` equals about price × volume in most symbols' newest bars."""
    if not len(bars):
        return False
    codes = bars["symbol"].cat.codes.to_numpy()
    is_complete = _fits(bars, 1)[1].sum() >= 0.9 * (bars["volume"] > 0).sum()
    return bool(is_complete and _proven_units(bars, codes, _UNITS)[1][codes].mean() > 0.5)


def _proven_units(bars: pd.DataFrame, codes: np.ndarray, choices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays by symbol: the best (volume, amount) multipliers of `choices`, and if its newest bars fit.

    Each symbol has its own, because some vendors' units differ by board.
    """
    size = codes.max() + 1
    if "amount" not in bars:
        return np.ones((size, 2)), np.zeros(size, bool)
    newest = _newest(bars, codes, _fits(bars, 1)[1])
    recent, codes = bars.loc[newest], codes[newest]
    votes = np.array([np.bincount(codes, _fits(recent, amount / volume)[0], size) for volume, amount in choices])
    return choices[votes.argmax(axis=0)], 2 * votes.max(axis=0) > np.bincount(codes, minlength=size)


def _fits(bars: pd.DataFrame, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks: the bars whose `scale` × amount ÷ volume is in low..high, and those that have both values."""
    amount, volume, low, high = (bars[name].to_numpy() for name in ("amount", "volume", "low", "high"))
    with np.errstate(all="ignore"):
        average = scale * amount / volume
    has_average = (amount > 0) & (volume > 0)
    in_range = (average >= (1 - RANGE_TOLERANCE) * low) & (average <= (1 + RANGE_TOLERANCE) * high)
    return has_average & in_range, has_average


def _newest(bars: pd.DataFrame, codes: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return a mask of each symbol's few newest rows, out of those that the mask `among` selects."""
    rows = np.flatnonzero(among)
    rows = rows[np.lexsort((bars["time"].to_numpy()[rows], codes[rows]))]
    later = np.append(codes[rows], [-1] * _NEWEST)[_NEWEST:]
    newest = np.zeros(len(bars), bool)
    newest[rows[codes[rows] != later]] = True
    return newest


def has_fractional_cents(prices: np.ndarray) -> np.ndarray:
    """Return a mask of the prices that are not whole cents, even allowing for single precision."""
    cents = 100 * prices.clip(max=1e12)
    return np.abs(cents - cents.round()) > 0.01 + 1e-6 * cents


def _mostly_between_cents(bars: pd.DataFrame) -> bool:
    sample = bars["close"].to_numpy()[:: max(len(bars) // 1_000, 1)]
    return 2 * has_fractional_cents(sample).sum() > len(sample)
