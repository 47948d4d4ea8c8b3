"""A pair, and what is known of its spread at each bar."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from paperdesk import Panel
from paperdesk.market.rolling import rolling_deviation, rolling_mean, rolling_zscore

from .params import PairsParams

# A track's row: the network's market inputs, then these.
PRICE_A, PRICE_B, STRETCH = -3, -2, -1
_VARIATION_DAYS = 20
_HEDGES = 0.25, 4.0  # beyond these, one leg would be all but unhedged


@dataclass(frozen=True)
class Pair:
    a: str
    b: str
    hedge: float  # the value of B held against each unit of A
    deviation: float  # of log A - hedge × log B in training

    @classmethod
    def fitted(cls, a: str, b: str, covariance: np.ndarray) -> Self:
        """By least squares, from the covariance of the two log prices."""
        hedge = float(np.clip(covariance[0, 1] / max(covariance[1, 1], 1e-18), *_HEDGES))
        legs = np.array([1, -hedge])
        return cls(a, b, hedge, float(np.sqrt(max(legs @ covariance @ legs, 1e-18))))

    @property
    def mirrored(self) -> "Pair":
        return Pair(self.b, self.a, 1 / self.hedge, self.deviation / self.hedge)

    def __str__(self) -> str:
        return f"{self.a}/{self.b}"

    def log_spread(self, panel: Panel) -> np.ndarray:
        return np.log(panel.only([self.a, self.b]).adjusted()) @ [1, -self.hedge]


def input_names(params: PairsParams) -> list[str]:
    market = [f"spread z{window}" for window in params.windows]
    account = ["position"] * params.see_position
    if params.inputs == "paper":
        return [*market, "variation A", "variation B", *params.macro, "account value", *account]
    return [*market, *params.macro, *account]


def history_of(params: PairsParams) -> int:
    return max(params.windows) + (_VARIATION_DAYS - 1 if params.inputs == "paper" else 0)


def pair_features(pair: Pair, panel: Panel, params: PairsParams) -> np.ndarray:
    """A row for each bar, which depends only on the `history_of` bars that end with it."""
    legs, longest = panel.only([pair.a, pair.b]), max(params.windows)
    spread = pair.log_spread(legs)
    if params.inputs == "paper":
        closes = legs.adjusted()
        variation = rolling_deviation(closes, _VARIATION_DAYS) / rolling_mean(closes, _VARIATION_DAYS)
        inputs = [
            *(_price_gap_zscore(legs, window) for window in params.windows),
            rolling_zscore(variation, longest),
        ]
    else:
        inputs = [rolling_zscore(spread, window) for window in params.windows]
    inputs += [rolling_zscore(panel.series[name], longest) for name in params.macro]
    stretch = (spread - rolling_mean(spread, longest)) / pair.deviation
    return np.column_stack([*inputs, legs.bars["mark"], stretch]).round(9)


def _price_gap_zscore(legs: Panel, window: int) -> np.ndarray:
    """Of A - B, with each window's prices adjusted as of its own last bar."""
    closes, scales = legs.adjusted(), [1, -1] / legs.bars["factor"]
    variances = rolling_deviation(closes, window) ** 2
    covariance = (rolling_deviation(closes.sum(axis=1), window) ** 2 - variances.sum(axis=1)) / 2
    variance = (variances * scales**2).sum(axis=1) + 2 * covariance * scales.prod(axis=1)
    gap = ((closes - rolling_mean(closes, window)) * scales).sum(axis=1)
    return gap / np.sqrt(np.where(variance <= 1e-12, np.inf, variance))
