"""Says why a rebalance trades what it does, in the few figures that the ledger keeps for `why`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import join_names
from ..market.industries import NO_INDUSTRY
from .forecasts import Forecast
from .limits import Limits
from .optimized import NOTABLE, Plan
from .problem import Row, industry_rows
from .stocks import Stocks

_IDLE_CASH = 0.05  # more of the equity than this in cash is worth a remark


def describe_trades(
    plan: Plan, stocks: Stocks, forecast: Forecast, limits: Limits, symbols: Sequence[str], named: np.ndarray
) -> dict[str, dict[str, Any]]:
    """Return the figures behind each of the `named` stocks' trades, by symbol. Gains and costs are per unit traded."""
    trades, targets, ceilings = plan.trades, stocks.weights + plan.trades, limits.ceilings(stocks)
    lots = stocks.smallest_orders
    largest = limits.participation * stocks.daily_values / stocks.equity
    is_at_ceiling = np.where(trades > 0, targets + lots, stocks.weights) > ceilings
    industries = np.unique(stocks.industries, return_inverse=True)[1]
    bounds = {
        "it is ST, has left the universe or has lost its score": stocks.is_leaving,
        "max_weight": is_at_ceiling & (ceilings == limits.max_weight),
        "max_active_weight": is_at_ceiling,
        "max_participation": abs(trades) + lots > largest,
        "industry_limit": plan.prices[industry_rows(stocks)][industries] != 0,
        "max_turnover": np.full(len(stocks), plan.prices[Row.TURNOVER] > 0),
    }
    figures = {
        "expected_gain": forecast.returns,
        "cost": plan.problem.costs(trades) / np.maximum(abs(trades), 1e-300),
        "benchmark_weight": stocks.benchmark,
        "weight": stocks.weights,
        "target_weight": targets,
    }
    return {
        symbols[stocks.columns[n]]: {name: round(values.item(n), 6) + 0.0 for name, values in figures.items()}
        | {"bound_by": next((name for name, binds in bounds.items() if binds[n]), "")}
        for n in named.tolist()
    }


def describe_portfolio(
    plan: Plan, stocks: Stocks, forecast: Forecast, limits: Limits, bars_a_year: float, industry_names: Sequence[str]
) -> dict[str, Any]:
    """Return the figures of the whole rebalance, with the limits that bind it and those that it does not meet."""
    targets, ceilings = stocks.weights + plan.trades, limits.ceilings(stocks)
    holdings = int(np.count_nonzero(stocks.quantities + plan.orders))
    binds = {
        "max_turnover": plan.prices[Row.TURNOVER] > 0,
        "industry_limit": plan.prices[industry_rows(stocks)].any(),
        "size_limit": plan.prices[Row.SIZE] != 0,
        "the position limit": ((targets > 0) & (targets + stocks.smallest_orders > ceilings)).any(),
        "the number of holdings": limits.holdings <= holdings < len(stocks),
    }
    return {
        "holdings": holdings,
        "expected_gain": round(float(np.nan_to_num(forecast.returns) @ plan.trades), 8),
        "cost": round(float(plan.problem.costs(plan.trades).sum()), 8),
        "turnover": round(float(abs(plan.trades).sum()), 6),
        "turnover_budget": round(limits.turnover, 6),
        "tracking_error": round(math.sqrt(bars_a_year * stocks.risk.variance(targets - stocks.benchmark)), 6),
        "binding": [name for name, is_binding in binds.items() if is_binding],
        "unmet": _unmet(targets, stocks, forecast, limits, industry_names),
    }


def _unmet(
    targets: np.ndarray, stocks: Stocks, forecast: Forecast, limits: Limits, industry_names: Sequence[str]
) -> list[str]:
    """Return a phrase for each limit that the target weights break."""
    unmet = []
    active = targets - targets.sum() * stocks.benchmark
    codes, groups = np.unique(stocks.industries, return_inverse=True)
    is_off = (abs(np.bincount(groups, active)) > limits.industry + NOTABLE) & (codes != NO_INDUSTRY)
    if is_off.any():
        names = join_names((industry_names[code] for code in codes[is_off]), 3)
        unmet.append(f"industry_limit = {limits.industry:.3g} in {names}")
    if abs(size := stocks.sizes @ active) > limits.size + NOTABLE:
        unmet.append(f"size_limit = {limits.size:.3g}, at {size:+.2f}")
    if count := np.count_nonzero(targets > limits.ceilings(stocks) + NOTABLE / 10):
        unmet.append(f"the position limit in {count:,} of the holdings")
    if (idle := limits.invested - targets.sum()) > _IDLE_CASH and not forecast.allows_cash:
        unmet.append(f"full investment, by {idle:.0%}")
    return unmet
