"""Inferring whether a file counts shares or lots.

Amount over volume is the average price paid. It lies within low..high only in the right units, and for raw prices.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...errors import InputError
from ...market.venues import VENUES, Market
from ..columns import plain_heading
from ..raw_table import RawTable
from .hints import GIVEN, Assumed, Guessed, ask_for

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

# Some bars in pieces, which can be gone through several times. A symbol has the same category code in all.
Pieces = Iterable[pd.DataFrame]


class Units(NamedTuple):
    """How a file's volumes become shares or coins, and its amounts whole currency."""

    assumed: Assumed
    shares: int = 1  # in a unit that the heading names, such as thousands
    default: tuple[float, float] = (1, 1)  # the multipliers of volume and amount
    proven: Mapping[int, tuple[float, float]] = {}  # those of each symbol whose amounts show others, by its code
    judged: np.ndarray | None = None  # the codes of the symbols that had amounts to judge by, if any were looked for

    def apply(self, bars: pd.DataFrame) -> pd.DataFrame:
        if self.assumed.value == "ticks":
            return bars.assign(volume=bars["tick_volume"])
        if self.assumed.value == "unknown":
            return bars.drop(columns="volume", errors="ignore")
        if "is_trading" in bars:
            bars = bars.assign(volume=bars["volume"].mask(bars["is_trading"] == 0, 0))
        if self.shares > 1:
            bars = bars.assign(volume=(bars["volume"] * self.shares).round())
        if self.default == (1, 1) and not self.proven:
            return bars
        by_code = np.array([self.proven.get(code, self.default) for code in range(len(bars["symbol"].cat.categories))])
        scaled = {
            name: (bars[name] * scale).round(6).where(scale > 1, bars[name])
            for name, scale in zip(("volume", "amount"), by_code[_codes(bars)].T, strict=True)
            if name in bars and (scale > 1).any()
        }
        return bars.assign(**scaled)

    def covers(self, bars: pd.DataFrame) -> bool:
        """Return False if later bars are the first that show the units of the file or of a symbol."""
        if self.assumed.value == "unknown":
            return not _has_volume(bars)
        if self.judged is None or "amount" not in bars:
            return True
        return bool(np.isin(_codes(bars)[_fits(self.apply(bars), 1)[1]], self.judged).all())


def infer_units(table: RawTable, pieces: Pieces, market: Market) -> Units:
    hint = table.hints and table.hints.volume
    columns = next(iter(pieces)).columns
    if hint == "ticks":
        if "tick_volume" not in columns:
            raise InputError(f"{table.path} has no column of tick counts. Leave out --volume ticks.")
        return Units(Assumed("ticks", GIVEN))
    if not any(map(_has_volume, pieces)):
        return Units(
            Assumed("unknown", "tick counts are not shares" if "tick_volume" in columns else "the file has none")
        )

    plain = Units(Assumed("shares", "the default"))
    headings = set(map(plain_heading, table.header))
    scaled_headings = headings & _SHARES_IN_A_UNIT.keys()
    if scaled_headings and not headings & {"volume", "vol", "成交量"}:
        plain = plain._replace(shares=_SHARES_IN_A_UNIT[min(scaled_headings)])
        hint = "shares"
    heading_units = next((units for clues, units in _UNITS_BY_HEADINGS.items() if headings.issuperset(clues)), None)
    if table.is_stored and not (hint or heading_units):
        return plain
    hinted_unit = LOT if hint == "lots" else 1
    often_lots = VENUES[market].volume_often_in_lots
    choices = _UNITS if VENUES[market].trades_shares else _UNITS[:1]  # coins have no lots
    counts, newest = _counts_and_newest(map(plain.apply, pieces))
    units, proven = _proven_units(newest, len(counts), _UNITS[_UNITS[:, 0] == hinted_unit] if hint else choices)
    if hint:
        default_units = (hinted_unit, heading_units[1] if heading_units else 1)
        because = "the headings show it" if scaled_headings else GIVEN
    elif proven[counts > 0].all():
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
    scales = np.where(proven[:, None], units, default_units)
    own = {code: tuple(scales[code]) for code in np.flatnonzero((scales != default_units).any(axis=1)).tolist()}
    assumption_cls = Guessed if because == "the default" and often_lots else Assumed
    assumption = assumption_cls("lots" if (scales[counts > 0, 0] > 1).any() else "shares", because)
    return Units(assumption, plain.shares, default_units, own, np.unique(_codes(newest)))


def fits_as_amount(pieces: Iterable[pd.DataFrame]) -> bool:
    """Return whether, in some units, `amount` equals about price × volume in most symbols' newest bars."""
    with_average = with_volume = 0

    def counted(bars: pd.DataFrame) -> pd.DataFrame:
        nonlocal with_average, with_volume
        with_average += _fits(bars, 1)[1].sum()
        with_volume += (bars["volume"] > 0).sum()
        return bars

    counts, newest = _counts_and_newest(map(counted, pieces))
    proven = _proven_units(newest, len(counts), _UNITS)[1]
    return bool(with_average >= 0.9 * with_volume and 2 * counts[proven].sum() > counts.sum())


def misfits_before_newest(pieces: Pieces) -> tuple[np.ndarray, bool]:
    """Return the codes of the symbols whose newest prices fit amount ÷ volume but many older do not, and if any fit."""
    counts, newest = _counts_and_newest(pieces)
    size = len(counts)
    fit_count, count = sum(
        (np.array([np.bincount(_codes(bars), mask, size) for mask in _fits(bars, 1)]) for bars in pieces),
        np.zeros((2, size)),
    )
    is_stock = np.bincount(_codes(newest), _fits(newest, 1)[0], size) > 0  # an index never fits
    return np.flatnonzero(is_stock & (count > 4 * _NEWEST) & (fit_count < 0.7 * count)), bool(is_stock.any())


def _codes(bars: pd.DataFrame) -> np.ndarray:
    return bars["symbol"].cat.codes.to_numpy()


def _has_volume(bars: pd.DataFrame) -> bool:
    return "volume" in bars and bool((bars["volume"].to_numpy() > 0).any())


def _counts_and_newest(pieces: Iterable[pd.DataFrame]) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the number of bars for each symbol's code, and each symbol's few newest bars with an average price."""
    counts = np.zeros((), int)
    newest = pd.DataFrame()
    for bars in pieces:
        counts = counts + np.bincount(_codes(bars), minlength=len(bars["symbol"].cat.categories))
        own = _newest(bars, _fits(bars, 1)[1]) if "amount" in bars else bars.head(0)
        if len(newest):
            own = pd.concat([newest, own])
            own = _newest(own, np.ones(len(own), bool))
        newest = own
    return counts, newest


def _proven_units(newest: pd.DataFrame, size: int, choices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays by symbol: the best (volume, amount) multipliers of `choices`, and if its newest bars fit.

    Each symbol has its own, because some vendors' units differ by board.
    """
    if "amount" not in newest:
        return np.ones((size, 2)), np.zeros(size, bool)
    codes = _codes(newest)
    votes = np.array([np.bincount(codes, _fits(newest, amount / volume)[0], size) for volume, amount in choices])
    return choices[votes.argmax(axis=0)], 2 * votes.max(axis=0) > np.bincount(codes, minlength=size)


def _fits(bars: pd.DataFrame, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return two masks: the bars whose `scale` × amount ÷ volume is in low..high, and those that have both values."""
    amount, volume, low, high = (bars[name].to_numpy() for name in ("amount", "volume", "low", "high"))
    with np.errstate(all="ignore"):
        average = scale * amount / volume
    has_average = (amount > 0) & (volume > 0)
    in_range = (average >= (1 - RANGE_TOLERANCE) * low) & (average <= (1 + RANGE_TOLERANCE) * high)
    return has_average & in_range, has_average


def _newest(bars: pd.DataFrame, among: np.ndarray) -> pd.DataFrame:
    """Return each symbol's few newest rows, out of those that the mask `among` selects."""
    codes = _codes(bars)
    rows = np.flatnonzero(among)
    rows = rows[np.lexsort((bars["time"].to_numpy()[rows], codes[rows]))]
    later = np.append(codes[rows], [-1] * _NEWEST)[_NEWEST:]
    return bars.iloc[rows[codes[rows] != later]]


def has_fractional_cents(prices: np.ndarray) -> np.ndarray:
    """Return a mask of the prices that are not whole cents, even allowing for single precision."""
    cents = 100 * prices.clip(max=1e12)
    return np.abs(cents - cents.round()) > 0.01 + 1e-6 * cents
