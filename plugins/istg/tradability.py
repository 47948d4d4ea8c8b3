"""What the trading rules need to know of each stock, at each close."""

from typing import NamedTuple, Self

import numpy as np

from paperdesk import Panel
from paperdesk.broker.instruments import smallest_purchases

from .params import IstgParams


class Tradability(NamedTuple):
    """Days × symbols, or one value for each account."""

    close: np.ndarray  # the last good one
    split: np.ndarray  # new shares for each old one, since the decision before
    traded: np.ndarray  # the day's value; zero in a suspension, and infinite where the data has no volume
    smallest: np.ndarray  # what the smallest purchase costs
    buyable: np.ndarray
    known_days: np.ndarray  # in a row, up to the span of the frames, on which no feature was missing

    @classmethod
    def of(cls, panel: Panel, features: np.ndarray, params: IstgParams) -> Self:
        bars = panel.bars
        close = bars["mark"].copy()
        traded = np.where(bars["close"] > 0, np.nan_to_num(bars["volume"] * close, nan=np.inf), 0)

        rows = np.arange(len(panel), dtype=np.int32)[:, None]
        last_gap = np.maximum.accumulate(np.where(np.isfinite(features.sum(axis=2)), -1, rows))
        known_days = np.minimum(rows - last_gap, params.span)

        buyable = (traded > 0) & bars["member"] & (known_days > 0)
        if params.max_rise:
            buyable &= ~(close > bars["reference"] * (1 + params.max_rise))
        if params.skip_st:
            buyable &= bars["is_st"] != 1
        return cls(close, bars["split"].copy(), traded, smallest_purchases(panel), buyable, known_days)
