"""Says why a rebalance trades what it does, in the few figures that the ledger keeps for `why`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..errors import join_names
from ..market.industries import NO_INDUSTRY
from .forecasts import Forecast
from .limits import Limits
from .optimized import NOTABLE, Plan
from .params import PortfolioParams
from .problem import Row, industry_rows
from .stocks import Stocks

_IDLE_CASH = 0.05  # more of the equity than this in cash is worth a remark


def describe_orders(plan: Plan, stocks: Stocks, unmet: Sequence[str]) -> str:
    """Return the decision's note, given the phrases for the limits that it does not meet."""
    holdings = _count_holdings(plan, stocks)
    purchases, sales = np.count_nonzero(plan.orders > 0), np.count_nonzero(plan.orders < 0)
    if purchases or sales:
        note = f"buy {purchases:,} and sell {sales:,}, to hold {holdings:,}"
    elif not holdings and unmet:
        note = "the account is too small for a lot of any scored symbol, within the limits"
    elif plan.prices[Row.TURNOVER] > 0:
        note = "the turnover budget allows no trade yet"
    else:
        note = "no trade is worth its cost"
    return f"{note}. Not met: {'; '.join(unmet)}" if unmet else note


def _count_holdings(plan: Plan, stocks: Stocks) -> int:
    return int(np.count_nonzero(stocks.quantities + plan.orders != 0))


def describe_trades(
    plan: Plan, stocks: Stocks, forecast: Forecast, limits: Limits, symbols: Mapping[int, str]
) -> dict[str, dict[str, Any]]:
    """Return the figures of the trades in `symbols`, which names places in `stocks`. Gain and cost are rates."""
    trades, targets, ceilings = plan.trades, stocks.weights + plan.trades, limits.ceilings(stocks)
    lots = stocks.smallest_orders
    largest = limits.participation * stocks.daily_values / stocks.equity
    is_at_ceiling = np.where(trades > 0, targets + lots, stocks.weights) > ceilings
    bounds = {
        "must be sold": stocks.is_leaving,
        "max_weight": is_at_ceiling & (ceilings == limits.max_weight),
        "max_active_weight": is_at_ceiling,
        "max_participation": abs(trades) + lots > largest,
        "industry_limit": plan.prices[industry_rows(stocks)][stocks.industries] != 0,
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
        symbol: {name: round(values.item(n), 6) + 0.0 for name, values in figures.items()}
        | {"bound_by": next((name for name, binds in bounds.items() if binds[n]), "")}
        for n, symbol in symbols.items()
    }


def describe_portfolio(
    plan: Plan, stocks: Stocks, forecast: Forecast, limits: Limits, bars_a_year: float
) -> dict[str, Any]:
    """Return the figures of the whole rebalance, and the limits that bind it."""
    targets, ceilings = stocks.weights + plan.trades, limits.ceilings(stocks)
    is_at_ceiling = (targets > 0) & (targets + stocks.smallest_orders > ceilings)
    binds = {
        "max_turnover": plan.prices[Row.TURNOVER] > 0,
        "max_weight": (is_at_ceiling & (ceilings == limits.max_weight) & (ceilings < 1)).any(),
        "max_active_weight": (is_at_ceiling & (ceilings < limits.max_weight)).any(),
        "industry_limit": plan.prices[industry_rows(stocks)].any(),
        "size_limit": plan.prices[Row.SIZE] != 0,
        "the number of holdings": np.count_nonzero(plan.ideal_weights > 1e-9) > limits.holdings,
    }
    return {
        "holdings": _count_holdings(plan, stocks),
        "expected_gain": round(float(forecast.known_returns @ plan.trades), 8),
        "cost": round(float(plan.problem.costs(plan.trades).sum()), 8),
        "turnover": round(float(abs(plan.trades).sum()), 6),
        "turnover_budget": round(limits.turnover, 6),
        "tracking_error": round(math.sqrt(bars_a_year * stocks.risk.variance(targets - stocks.benchmark)), 6),
        "binding": [name for name, is_binding in binds.items() if is_binding],
    }


def unmet_limits(
    plan: Plan, stocks: Stocks, forecast: Forecast, limits: Limits, params: PortfolioParams, industries: Sequence[str]
) -> list[str]:
    """Return a phrase for each of the user's limits that the target weights break, and one for much idle cash."""
    targets, unmet = stocks.weights + plan.trades, []
    active = targets - targets.sum() * stocks.benchmark
    if params.industry_limit is not None:
        codes = stocks.industry_codes
        is_off = (abs(np.bincount(stocks.industries, active)) > params.industry_limit + NOTABLE) & (
            codes != NO_INDUSTRY
        )
        if is_off.any():
            names = join_names((industries[code] for code in codes[is_off]), 3)
            unmet.append(f"industry_limit = {params.industry_limit:g} in {names}")
    if params.size_limit is not None and abs(size := stocks.sizes @ active) > params.size_limit + NOTABLE:
        unmet.append(f"size_limit = {params.size_limit:g}, at {size:+.2f}")
    for key, weights in ("max_weight", targets), ("max_active_weight", targets - stocks.benchmark):
        if (limit := getattr(params, key)) and (count := np.count_nonzero(weights > limit + NOTABLE / 10)):
            unmet.append(f"{key} = {limit:g} in {count:,} of the holdings")
    if params.top and (count := _count_holdings(plan, stocks)) > params.top:
        unmet.append(f"top = {params.top:,}, with {count:,} holdings")
    if (idle := limits.invested - targets.sum()) > max(_IDLE_CASH, limits.smallest) and not forecast.allows_cash:
        unmet.append(f"full investment, as {idle:.0%} of the equity stays in cash")
    return unmet
