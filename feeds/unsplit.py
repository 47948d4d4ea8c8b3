"""Prices as they traded, from a vendor's that are divided by every split up to the day of the request."""

import time

import numpy as np
import pandas as pd

from paperdesk.fetching.remote import Unavailable
from paperdesk.market.bars import seconds_of
from paperdesk.market.times import DAY

from .frames import PRICES

# A smaller split cannot be told from a night's ordinary move, so it is taken to have been applied.
_VISIBLE_SPLIT = np.log(1.2)


def raw_days(symbol: str, days: pd.DataFrame) -> pd.DataFrame:
    """Daily rows with a dividend and a split each. `later_splits` is added: the product of those after it."""
    splits = days["split"].replace(0, 1).to_numpy()
    applied = np.ones(len(days))
    for row in np.flatnonzero(splits != 1).tolist():
        if _was_applied(symbol, days, row, splits[row]):
            applied[row] = splits[row]
    # A dividend on the day of a split is owed on the old shares.
    per_share = days["dividend"] * _product_after(applied) * applied
    return _multiplied(days, _product_after(applied)).assign(
        dividend=per_share.round(4), split=splits, later_splits=_product_after(splits)
    )


def raw_intraday(bars: pd.DataFrame, days: pd.DataFrame) -> pd.DataFrame:
    """Intraday rows may be divided when daily ones are not, and the reverse: the day's raw close decides."""
    sessions = seconds_of(bars["time"]) // DAY
    by_session = days.set_index(seconds_of(days["time"]) // DAY)
    later = by_session["later_splits"].reindex(sessions, method="ffill").fillna(days["split"].prod()).to_numpy()
    typical = bars["close"].groupby(sessions).transform("median").to_numpy()
    close = by_session["close"].reindex(sessions).to_numpy()
    return _multiplied(bars, np.where(_shows_split(typical * later, close, later), 1, later))


def _was_applied(symbol: str, days: pd.DataFrame, row: int, split: float) -> bool:
    before, after = days["close"].iloc[:row].dropna(), days["open"].fillna(days["close"]).iloc[row:].dropna()
    if after.empty and seconds_of(days["time"])[row] > time.time() - DAY:
        raise Unavailable(f"{symbol} splits today, and its earlier prices cannot be read before its first trade.")
    return before.empty or after.empty or not _shows_split(before.iloc[-1], after.iloc[0], split)


def _shows_split(before: np.ndarray, after: np.ndarray, split: np.ndarray | float) -> np.ndarray:
    """Whether the step between two prices is more like this split than like none."""
    with np.errstate(divide="ignore", invalid="ignore"):
        step, size = np.log(before / after), np.log(split)
    return (abs(size) >= _VISIBLE_SPLIT) & (abs(step - size) < abs(step))


def _product_after(splits: np.ndarray) -> np.ndarray:
    return np.append(np.cumprod(splits[::-1])[::-1], 1)[1:]


def _multiplied(rows: pd.DataFrame, factors: np.ndarray) -> pd.DataFrame:
    prices = {name: _quoted(rows[name].to_numpy() * factors) for name in PRICES}
    return rows.assign(**prices, volume=(rows["volume"] / factors).round())


def _quoted(prices: np.ndarray) -> np.ndarray:
    """To the tick. Single precision's noise changes with each split, so it goes first, lest it tip a half cent."""
    scale = 10 ** (5 - np.floor(np.log10(np.maximum(prices, 1e-9))))
    clean = np.rint(prices * scale) / scale
    return np.where(clean < 1, clean.round(4), clean.round(2))
