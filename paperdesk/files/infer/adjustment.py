"""Inferring whether a file's prices are raw or already adjusted for corporate actions."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...market.venues import VENUES, Market
from ..columns import plain_heading
from ..raw_table import RawTable
from .hints import GIVEN, Assumed, Guessed, Hints
from .units import Pieces, has_fractional_cents, misfits_before_newest

_ADJUSTED_TITLE = re.compile(r"[前后]复权")
_ADJUSTMENTS = ["adj_factor", "adj_close", "pre_close"]
_AMOUNTS_MISMATCH = "older ones do not fit the amounts"
_BY_FLAG = "adjustflag says so"


class Adjustment(NamedTuple):
    """Which of a file's prices are already adjusted."""

    assumed: Assumed
    is_total: bool = False  # all are
    codes: np.ndarray | None = None  # or else those of these symbols, or those that `adjust_flag` marks

    def rows(self, bars: pd.DataFrame) -> np.ndarray:
        """Return a mask of the bars that are adjusted."""
        if self.assumed.because == _BY_FLAG:
            return bars["adjust_flag"].isin([1, 2]).to_numpy()
        return (
            np.full(len(bars), self.is_total) if self.codes is None else np.isin(bars["symbol"].cat.codes, self.codes)
        )

    def apply(self, bars: pd.DataFrame) -> pd.DataFrame:
        """Return the bars without the adjusted ones' adjustment columns, which would count each action twice."""
        columns = [name for name in _ADJUSTMENTS if name in bars]
        if self.is_total:
            return bars.drop(columns=columns)
        if not (adjusted := self.rows(bars)).any():
            return bars
        return bars.assign(**bars[columns].mask(pd.Series(adjusted, bars.index), axis=0))

    def covers(self, bars: pd.DataFrame) -> bool:
        """Return False if later bars are raw, though all the earlier ones were adjusted."""
        return not self.is_total or bool(self.rows(bars).all())


def infer_adjustment(table: RawTable, pieces: Pieces, market: Market) -> Adjustment:
    hint = (table.hints or Hints()).prices
    venue = VENUES[market]
    columns = next(iter(pieces)).columns
    is_total, codes, because = False, None, "the default"
    if hint:
        is_total, because = hint == "adjusted", GIVEN
    elif table.dialect and _ADJUSTED_TITLE.search(table.dialect.title):
        is_total, because = True, "the title says so"
    elif "adjust_flag" in columns:
        because = _BY_FLAG
    elif not columns.isin(_ADJUSTMENTS).any() and _is_adjusted_history(table, pieces):
        is_total, because = True, "yfinance adjusts them where it gives no Adj Close"
    elif "amount" in columns and "volume" in columns and venue.volume_often_in_lots and not table.is_stored:
        codes, has_stocks = misfits_before_newest(pieces)
        because = _AMOUNTS_MISMATCH if len(codes) else "they fit the amounts" if has_stocks else because
    elif venue.trades_shares and not columns.isin(_ADJUSTMENTS).any() and _mostly_between_cents(pieces):
        return Adjustment(Guessed("perhaps adjusted", "they are not whole cents"))
    assumption_cls = Guessed if because == _AMOUNTS_MISMATCH else Assumed
    adjustment = Adjustment(assumption_cls("adjusted", because), is_total, codes)
    if because != "the default" and any(adjustment.rows(bars).any() for bars in pieces):
        return adjustment._replace(is_total=all(adjustment.rows(bars).all() for bars in pieces))
    is_evident = not venue.trades_shares or "adj_close" in columns or "adj_factor" in columns
    assumption_cls = Guessed if because == "the default" and not is_evident else Assumed
    return Adjustment(assumption_cls("raw", because))


def _is_adjusted_history(table: RawTable, pieces: Pieces) -> bool:
    """Return whether a table is yfinance's default download, which lists actions that its prices already reflect."""
    if not {"dividends", "stocksplits"} <= set(map(plain_heading, table.header)):
        return False
    # Prices since the last dividend are as traded, so only the earlier ones show it.
    last_dividend = pd.concat(bars.loc[bars["dividend"] > 0, "time"] for bars in pieces).max()
    return _mostly_between_cents(bars.loc[bars["time"] < last_dividend] for bars in pieces)


def _mostly_between_cents(pieces: Iterable[pd.DataFrame]) -> bool:
    lead = 0.0
    for bars in pieces:
        if len(sample := bars["close"].to_numpy()[:: max(len(bars) // 1_000, 1)]):
            lead += len(bars) * (has_fractional_cents(sample).mean() - 0.5)
    return lead > 0
