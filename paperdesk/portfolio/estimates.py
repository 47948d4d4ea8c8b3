"""The risk model and the benchmark's weights, which are renewed every four weeks and carried forward in between."""

from typing import NamedTuple, Self

import numpy as np

from ..market.panel import Panel
from ..market.sizes import SIZE_FIELDS, log_sizes, market_values
from ..market.venues import VENUES
from ..market.view import MarketView
from .benchmark import infer_weights
from .risk import MIN_BARS, RISK_BARS, RiskModel, estimate_risk

RETURNS, INDUSTRIES, TRADABLE, INDEX_RETURNS = "_returns", "_industries", "_tradable", "_index_returns"  # features
RENEWAL_BARS = 28
_YOUNG_BARS = 3 * MIN_BARS  # while the data is shorter than this, the estimates are renewed at each decision
_USUAL_VOLATILITY = 0.02  # daily, for want of any returns


def bars_a_day(panel: Panel) -> float:
    return max(VENUES[panel.market].session_seconds / panel.interval, 1.0)


def renewal_period(label: int | np.ndarray, interval: int) -> int | np.ndarray:
    return label // (RENEWAL_BARS * interval)


class Estimates(NamedTuple):
    """What was estimated at the first bar of a renewal period, for the members that had traded by then.

    That bar is fixed by the clock and lies in the trailing window, so a restarted daemon estimates the same again.
    """

    period: int | None  # None while the data is too young for the estimates to last
    columns: np.ndarray  # of the market view, in the alphabetical order of their symbols
    risk: RiskModel
    index_weights: np.ndarray | None  # None without an index that has returns

    @classmethod
    def of(cls, market: MarketView, alphabetical: np.ndarray) -> Self:
        recent = market.latest(RENEWAL_BARS)
        periods = np.asarray(renewal_period(recent.clock["time"], recent.interval))
        returns = market.recent(RETURNS, RISK_BARS + RENEWAL_BARS)
        age = int((periods == periods[-1]).sum()) - 1
        is_young = len(returns) - age < _YOUNG_BARS
        age = 0 if is_young else age
        rows = slice(max(len(returns) - age - RISK_BARS, 0), len(returns) - age)
        then, returns = recent[len(recent) - 1 - age :][:1], returns[rows]
        has_traded = np.isfinite(returns).any(axis=0) | (then.bars["close"][0] > 0)
        columns = alphabetical[(then.bars["member"][0] & has_traded)[alphabetical]]
        returns = returns[:, columns].astype(float)

        industries = market.recent(INDUSTRIES, age + 1)[0, columns]
        sizes = log_sizes(then, slice(None))[0, columns]
        risk = estimate_risk(returns, sizes, industries, _USUAL_VOLATILITY**2 / bars_a_day(then))
        values = _floating_values(then, columns)
        index_returns = market.recent(INDEX_RETURNS, RISK_BARS + RENEWAL_BARS)[rows].astype(float)
        has_index = len(columns) and np.isfinite(index_returns).any()
        index_weights = infer_weights(returns, index_returns, values) if has_index else None
        return cls(None if is_young else int(periods[-1]), columns, risk, index_weights)

    def risk_of(self, columns: np.ndarray, today: Panel) -> RiskModel:
        """Return the RiskModel of these columns. A stock that has joined since gets the typical one's risk."""
        loadings, specific = self.risk
        if not len(specific):
            return RiskModel(np.zeros((0, len(columns))), np.full(len(columns), _USUAL_VOLATILITY**2))
        places = self._places(columns, today)
        loadings = np.column_stack([loadings, loadings.mean(axis=1)])
        return RiskModel(loadings[:, places], np.append(specific, np.median(specific))[places])

    def index_weights_of(self, columns: np.ndarray, today: Panel) -> np.ndarray | None:
        """Return the index's weights in these columns, not yet scaled to a sum of 1, or None without an index."""
        if self.index_weights is None:
            return None
        return np.append(self.index_weights, np.median(self.index_weights))[self._places(columns, today)]

    def _places(self, columns: np.ndarray, today: Panel) -> np.ndarray:
        places = np.full(len(today.securities), -1)
        places[self.columns] = np.arange(len(self.columns))
        return places[columns]


def _floating_values(then: Panel, columns: np.ndarray) -> np.ndarray:
    """Return the best guide to an index's weights that the data has: floating value, market value or traded value."""
    for values in (market_values(then, slice(None), SIZE_FIELDS[::-1])[0], then.bars["daily_value"][0].astype(float)):
        if (known := values[columns] > 0).any():
            return np.where(known, values[columns], np.median(values[columns][known]))
    return np.ones(len(columns))
