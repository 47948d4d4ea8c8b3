"""A pair of stocks, and the features of its spread at each bar."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from paperdesk import Panel
from paperdesk.market.rolling import rolling_deviation, rolling_mean, rolling_zscore

from .params import PairsParams

# The last columns of `pair_features`, which the trading rules read and the network does not.
PRICE_A, PRICE_B, SPREAD_DEVIATION = -3, -2, -1
_VARIATION_DAYS = 20
HEDGE_BOUNDS = 0.25, 4.0  # beyond these, one leg would be all but unhedged


@dataclass(frozen=True)
class Pair:
    """Two symbols that are traded against each other, with the hedge ratio and spread volatility from training."""

    a: str
    b: str
    hedge: float  # the value of B held against each unit of A
    deviation: float  # the standard deviation of the spread, log A - hedge × log B

    @classmethod
    def fitted(cls, a: str, b: str, covariance: np.ndarray) -> Self:
        """Return the pair with the least-squares hedge ratio, given the 2 × 2 covariance of its log prices."""
        hedge = float(np.clip(covariance[0, 1] / max(covariance[1, 1], 1e-18), *HEDGE_BOUNDS))
        legs = np.array([1, -hedge])
        return cls(a, b, hedge, float(np.sqrt(max(legs @ covariance @ legs, 1e-18))))

    def __str__(self) -> str:
        return f"{self.a}/{self.b}"

    def log_spread(self, panel: Panel) -> np.ndarray:
        return np.log(panel.only([self.a, self.b]).adjusted()) @ [1, -self.hedge]


def input_names(params: PairsParams) -> list[str]:
    names = [f"spread z{window}" for window in params.windows]
    if params.inputs == "paper":
        names += ["variation A", "variation B", *params.macro, "account value"]
    else:
        names += params.macro
    return [*names, "position"] if params.see_position else names


def history_bars(params: PairsParams, every: int = 1) -> int:
    """Return the number of bars that a row of features reads, with steps of `every` bars."""
    steps = max(params.windows) + (_VARIATION_DAYS - 1 if params.inputs == "paper" else 0)
    return (steps - 1) * every + 1


def pair_features(pair: Pair, panel: Panel, params: PairsParams, every: int = 1) -> np.ndarray:
    """Return a row for each bar: the network's market inputs, both prices, and the spread's gap to its mean in σ.

    A row's windows hold its own bar and those that lie whole steps of `every` bars before it.
    """
    offsets = sorted({row % every for row in range(panel.warm_up, len(panel))[:every]} or {0})
    parts = {offset: _features_by_step(pair, panel[offset::every], params) for offset in offsets}
    features = np.full((len(panel), parts[offsets[0]].shape[1]), np.nan)
    for offset, part in parts.items():
        features[offset::every] = part
    return features


def _features_by_step(pair: Pair, panel: Panel, params: PairsParams) -> np.ndarray:
    """Return the features of a panel that has one row for each step."""
    legs = panel.only([pair.a, pair.b])
    longest = max(params.windows)
    spread = pair.log_spread(legs)
    if params.inputs == "paper":
        closes = legs.adjusted()
        variation = rolling_deviation(closes, _VARIATION_DAYS) / rolling_mean(closes, _VARIATION_DAYS)
        inputs = [_price_gap_zscore(legs, window) for window in params.windows]
        inputs.append(rolling_zscore(variation, longest))
    else:
        inputs = [rolling_zscore(spread, window) for window in params.windows]
    inputs += [rolling_zscore(panel.series[name], longest) for name in params.macro]
    deviation = (spread - rolling_mean(spread, longest)) / pair.deviation
    return np.column_stack([*inputs, legs.bars["mark"], deviation]).round(9)


def _price_gap_zscore(legs: Panel, window: int) -> np.ndarray:
    """Return the rolling z-score of price A - price B, with each window's prices adjusted as of its own last bar."""
    closes = legs.adjusted()
    scales = [1, -1] / legs.bars["factor"]
    variances = rolling_deviation(closes, window) ** 2
    covariance = (rolling_deviation(closes.sum(axis=1), window) ** 2 - variances.sum(axis=1)) / 2
    variance = (variances * scales**2).sum(axis=1) + 2 * covariance * scales.prod(axis=1)
    gap = ((closes - rolling_mean(closes, window)) * scales).sum(axis=1)
    return gap / np.sqrt(np.where(variance <= 1e-12, np.inf, variance))
