"""States a rebalance as the solver's Problem: the stocks' gains, costs and bounds, and the sums that tie them."""

from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from .equal import CASH_RESERVE
from .forecasts import Forecast
from .limits import Limits
from .solver import Problem
from .stocks import LOADING_UNIT, Stocks

PLANNED_SHARE = 0.9  # of an industry or size limit; the rest is for whole lots and the next day's drift
_TYPICAL_TRADE = 0.002  # of equity, at which a minimum commission is turned into a rate


class Row(IntEnum):
    """The places of a Problem's last sums. Before them come the industries, and then the risk factors."""

    SIZE = -4
    LEAST_INVESTED = -3
    MOST_INVESTED = -2
    TURNOVER = -1


def industry_rows(stocks: Stocks) -> slice:
    return slice(len(stocks.industry_codes))


class LeastTrades(NamedTuple):
    """The least purchase and the least sale of each stock that is allowed and worth its commission."""

    purchases: np.ndarray
    sales: np.ndarray

    @classmethod
    def of(cls, stocks: Stocks, limits: Limits) -> Self:
        change = np.maximum(stocks.smallest_orders, limits.smallest / 2)
        purchases = np.maximum(change, limits.smallest * (stocks.weights == 0))
        return cls(-stocks.floor_to_lots(-purchases), np.minimum(-stocks.floor_to_lots(-change), abs(stocks.weights)))

    def only(self, stocks: np.ndarray) -> Self:
        return type(self)(self.purchases[stocks], self.sales[stocks])


def build_problem(stocks: Stocks, forecast: Forecast, limits: Limits, least_trades: LeastTrades) -> Problem:
    aversion = limits.risk_aversion * forecast.bars
    curvature = aversion * stocks.risk.specific
    lower, upper = _bounds(stocks, forecast, limits, least_trades)
    terms = stocks.terms
    typical_trade = max(limits.smallest, _TYPICAL_TRADE, 0.5 / limits.holdings) * stocks.equity
    extra_commission = max(terms.min_commission / typical_trade - terms.commission, 0)
    gains = forecast.known_returns - curvature * (stocks.weights - stocks.benchmark)

    counts = len(stocks.industry_codes), len(stocks.risk.loadings), 1
    widths = PLANNED_SHARE * np.array([limits.industry, 0, limits.size]).repeat(counts)
    active_industries = np.bincount(stocks.industries, stocks.weights) - stocks.industry_shares * stocks.weights.sum()
    now = np.concatenate([active_industries, (stocks.weights @ stocks.exposures)[:-2]])

    forced = np.minimum(np.maximum(lower, 0), upper)
    turnover = max(limits.turnover, abs(forced).sum())
    # Cash that is within half the reserve of its target is not worth a trade.
    room = limits.invested - stocks.weights.sum()
    most = max(room, min(room + CASH_RESERVE / 2, 0))
    reachable = forced.sum() + 0.99 * min(turnover - abs(forced).sum(), (upper - forced).sum())
    least = -2.0 if forecast.allows_cash else min(room - CASH_RESERVE / 2, reachable)

    # In a conflict, cash comes first, then turnover, then being invested, and last the industries and size.
    unit = abs(gains).max() + 0.01
    max_price = unit * np.array([30, np.inf, 30, 300, 10_000, 3_000]).repeat([*counts, 1, 1, 1])
    return Problem(
        gains=gains,
        curvature=curvature,
        buying=terms.buying + extra_commission,
        selling=terms.selling + extra_commission,
        impact=terms.impact * np.sqrt(stocks.equity),
        lower=lower,
        upper=upper,
        groups=stocks.industries,
        group_shares=stocks.industry_shares,
        exposures=stocks.exposures,
        low=np.append(-widths - now, [least, -1e3, 0]),
        high=np.append(widths - now, [1e3, most, turnover]),
        softness=np.where(np.isinf(max_price), 1 / (aversion * LOADING_UNIT**2), 1e-5 / max_price),
        max_price=max_price,
    )


def _bounds(
    stocks: Stocks, forecast: Forecast, limits: Limits, least_trades: LeastTrades
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lowest and the highest trade of each stock."""
    weights, ceilings, is_scored = stocks.weights, limits.ceilings(stocks), np.isfinite(forecast.returns)
    purchases, sales = least_trades
    largest = limits.participation * stocks.daily_values / stocks.equity
    may_buy = stocks.is_buyable & is_scored & (purchases <= np.minimum(ceilings - weights, largest))
    may_buy &= stocks.smallest_orders <= 1.5 / limits.holdings + stocks.benchmark + 0.01
    must_go = stocks.is_leaving | (weights < 0)
    if forecast.allows_cash:
        may_buy &= forecast.returns > stocks.terms.buying + stocks.terms.selling
        must_go |= forecast.returns < -stocks.terms.selling
    upper = np.where(may_buy, ceilings - weights, 0)
    upper = np.where(weights > ceilings, np.minimum(ceilings - weights, -sales), upper)
    upper = np.where(must_go, -weights, np.maximum(stocks.floor_to_lots(upper), -weights))
    # Missing data is no reason to sell.
    lower = np.where(is_scored | must_go, -weights, np.minimum(upper, 0))
    largest = np.where(stocks.is_trading, np.maximum(stocks.floor_to_lots(largest), stocks.smallest_orders), 0)
    return np.minimum(np.maximum(lower, -largest), largest), np.minimum(np.maximum(upper, -largest), largest)


def without_obstacles(
    problem: Problem, stocks: Stocks, forecast: Forecast, ceilings: np.ndarray, limits: Limits
) -> Problem:
    """Return the problem without what time will cure: the turnover budget, thin trading, suspensions and locks."""
    is_possible = ~stocks.is_leaving & (np.isfinite(forecast.returns) | ~stocks.is_buyable)
    low, high = problem.low.copy(), problem.high.copy()
    low[Row.LEAST_INVESTED] = limits.invested - stocks.weights.sum() - CASH_RESERVE
    high[Row.TURNOVER] = 1e3
    return problem._replace(lower=-stocks.weights, upper=is_possible * ceilings - stocks.weights, low=low, high=high)
