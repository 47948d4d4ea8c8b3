"""The risk model and the benchmark's weights, which are renewed every 28 bar lengths and carried forward in between."""

from typing import NamedTuple, Self

import numpy as np

from ..market.panel import Panel
from ..market.sizes import SIZE_FIELDS, log_sizes, market_values
from ..market.view import MarketView
from .benchmark import infer_weights
from .features import INDEX_RETURNS, INDUSTRIES, PERIODS, RENEWAL_BARS, RETURNS, bars_a_day
from .risk import MIN_BARS, RISK_BARS, RiskModel, estimate_risk

_YOUNG_BARS = 3 * MIN_BARS  # while the data is shorter than this, the estimates are renewed at each decision
_USUAL_VOLATILITY = 0.02  # daily, for want of any returns


class Estimates(NamedTuple):
    """What was estimated at the first bar of a renewal period, for the members that had traded by then.

    That bar is fixed by the clock and lies in the trailing window, so a restarted daemon estimates the same again.
    """

    period: int | None  # None while the data is too young for the estimates to last
    columns: np.ndarray  # of the market view, in the alphabetical order of their symbols
    risk: RiskModel  # of those columns, and last of the typical stock
    index_weights: np.ndarray | None  # None without an index that has returns

    @classmethod
    def of(cls, market: MarketView, alphabetical: np.ndarray) -> Self:
        returns, age = market.recent(RETURNS, RISK_BARS + RENEWAL_BARS), _bars_since_renewal(market)
        is_young = len(returns) - age < _YOUNG_BARS
        age = 0 if is_young else age
        rows = slice(max(len(returns) - age - RISK_BARS, 0), len(returns) - age)
        then, has_close = market.latest(age + 1)[:1], np.isfinite(returns[rows])
        columns = alphabetical[(then.bars["member"][0] & has_close.any(axis=0))[alphabetical]]
        returns = returns[rows, columns].astype(float)
        # A first return may begin before the window, at a close that a replay knows and the daemon does not.
        returns[has_close.argmax(axis=0)[columns], np.arange(len(columns))] = np.nan

        industries = market.recent(INDUSTRIES, age + 1)[0, columns]
        sizes = log_sizes(then, slice(None))[0, columns]
        risk = estimate_risk(returns, sizes, industries, _USUAL_VOLATILITY**2 / bars_a_day(then))
        index_returns = market.recent(INDEX_RETURNS, RISK_BARS + RENEWAL_BARS)[rows].astype(float)
        has_index = len(columns) and np.isfinite(index_returns).any()
        index_weights = infer_weights(returns, index_returns, _floating_values(then, columns)) if has_index else None
        return cls(
            None if is_young else int(market.feature(PERIODS)), columns, _with_typical_stock(risk), index_weights
        )

    def is_current(self, market: MarketView) -> bool:
        return self.period == int(market.feature(PERIODS))

    def risk_of(self, columns: np.ndarray, market: MarketView) -> RiskModel:
        """Return the RiskModel of these columns. A stock that has joined since gets the typical one's risk."""
        loadings, specific = self.risk
        places = self._places(columns, market)
        return RiskModel(loadings.T.take(places, axis=0).T, specific[places])

    def index_weights_of(self, columns: np.ndarray, market: MarketView) -> np.ndarray | None:
        """Return the index's weights in these columns after their drift, in any scale, or None without an index."""
        weights = self.index_weights
        if weights is None:
            return None
        if self.period is not None and (age := _bars_since_renewal(market)):
            weights = weights * np.nanprod(1 + market.recent(RETURNS, age)[:, self.columns].astype(float), axis=0)
        return np.append(weights, np.median(weights))[self._places(columns, market)]

    def _places(self, columns: np.ndarray, market: MarketView) -> np.ndarray:
        """Return where each of these columns is among the estimated ones, or -1."""
        places = np.full(len(market.symbols), -1)
        places[self.columns] = np.arange(len(self.columns))
        return places[columns]


def _with_typical_stock(risk: RiskModel) -> RiskModel:
    """Return the model with one more stock. Each stock's loadings lie together in memory, to be read faster."""
    loadings, specific = risk
    if not len(specific):
        return RiskModel(np.zeros((0, 1)), np.array([_USUAL_VOLATILITY**2]))
    loadings = np.column_stack([loadings, loadings.mean(axis=1)])
    return RiskModel(np.asfortranarray(loadings), np.append(specific, np.median(specific)))


def _bars_since_renewal(market: MarketView) -> int:
    periods = market.recent(PERIODS, RENEWAL_BARS)
    return int((periods == periods[-1]).sum()) - 1


def _floating_values(then: Panel, columns: np.ndarray) -> np.ndarray:
    """Return the best guide to an index's weights that the data has: floating value, market value or traded value."""
    for values in (market_values(then, slice(None), SIZE_FIELDS[::-1])[0], then.bars["daily_value"][0].astype(float)):
        if (known := values[columns] > 0).any():
            return np.where(known, values[columns], np.median(values[columns][known]))
    return np.ones(len(columns))
