"""The `optimized` portfolio: the trades whose expected gain is worth their cost and risk, within the limits."""

from typing import NamedTuple

import numpy as np

from .forecasts import Forecast
from .limits import Limits
from .lots import whole_lots
from .params import PortfolioParams
from .problem import PLANNED_SHARE, LeastTrades, Row, build_problem, industry_rows, without_obstacles
from .selection import select
from .solver import Problem, solve
from .stocks import Stocks

NOTABLE = 0.001  # a smaller breach of a limit on a sum of weights, or on size, is rounding
_UNINVESTED = 0.01  # of equity; an account that lacks more is not fully invested


class Plan(NamedTuple):
    """The orders of one rebalance, with the optimisation problem that they solve and its dual variables, `prices`."""

    orders: np.ndarray  # quantities
    trades: np.ndarray  # the same as shares of equity
    problem: Problem
    prices: np.ndarray
    ideal_weights: np.ndarray  # were there no lots and no limit on the number of holdings


class ConflictError(Exception):
    """The user's limits cannot all be met. The message names them and gives the fix."""


def plan_trades(stocks: Stocks, forecast: Forecast, limits: Limits, params: PortfolioParams) -> Plan:
    """Return the best Plan. Raise ConflictError if the limits exclude every portfolio, or else SolveError."""
    if not forecast.allows_cash:
        _require_enough_holdings(stocks, limits, params)
    least_trades = LeastTrades.of(stocks, limits)
    problem = build_problem(stocks, forecast, limits, least_trades)
    solution = solve(problem)
    is_breached = abs(problem.excess(solution.trades)) > NOTABLE
    is_short = stocks.weights.sum() + solution.trades.sum() < limits.invested - _UNINVESTED
    if (is_breached[industry_rows(stocks)].any() or is_breached[Row.SIZE] or is_short) and not forecast.allows_cash:
        _require_no_conflict(stocks, forecast, limits, params)

    # From here on stocks are only dropped, so those that are neither held nor bought can be left out.
    chosen = np.flatnonzero((stocks.weights != 0) | (solution.trades != 0))
    least_trades, start = least_trades.only(chosen), solution._replace(trades=solution.trades[chosen])
    narrowed, selected = select(problem.only(chosen), start, stocks.weights[chosen], least_trades, limits)
    orders = np.zeros(len(stocks))
    orders[chosen] = whole_lots(selected.trades, narrowed, least_trades, stocks, chosen)
    return Plan(
        orders, orders * stocks.prices / stocks.equity, problem, solution.prices, stocks.weights + solution.trades
    )


def _require_enough_holdings(stocks: Stocks, limits: Limits, params: PortfolioParams) -> None:
    """Raise ConflictError if `top` or `smallest`, of which the solver knows nothing, excludes another limit."""
    if not (params.smallest or params.top):
        return
    ceilings = np.minimum(params.max_weight or 1.0, stocks.benchmark + (params.max_active_weight or 1.0))
    if params.smallest and limits.smallest > ceilings.max():
        key = "max_weight" if ceilings.max() == params.max_weight else "max_active_weight"
        raise ConflictError(
            f"smallest = {params.smallest:,.12g} and {key} = {getattr(params, key):g} cannot both be met: no holding "
            f"may be worth over {ceilings.max() * stocks.equity:,.2f}. Lower smallest, or raise {key}."
        )
    if not params.top or params.top >= len(stocks):
        return
    most = np.sort(ceilings)[-params.top :].sum()
    if params.max_active_weight and most < limits.invested - _UNINVESTED:
        raise ConflictError(
            f"top = {params.top:,} and max_active_weight = {params.max_active_weight:g} cannot both be met: they "
            f"invest only {most:.1%} of the account. Raise top or max_active_weight."
        )
    if params.industry_limit is not None:
        shares = stocks.industry_shares
        if (needed := np.count_nonzero(limits.invested * shares > params.industry_limit + NOTABLE)) > params.top:
            raise ConflictError(
                f"top = {params.top:,} and industry_limit = {params.industry_limit:g} cannot both be met: "
                f"{needed:,} industries each need a holding. Raise top or industry_limit."
            )


def _require_no_conflict(stocks: Stocks, forecast: Forecast, limits: Limits, params: PortfolioParams) -> None:
    """Raise ConflictError unless some portfolio meets the limits that the user set, given time to trade into it."""
    keys = [
        key
        for key in ("max_weight", "max_active_weight", "industry_limit", "size_limit")
        if getattr(params, key) is not None
    ]
    if not keys or _can_be_met(keys, stocks, forecast, limits, params):
        return
    for key in tuple(keys):
        fewer = [other for other in keys if other != key]
        if fewer and not _can_be_met(fewer, stocks, forecast, limits, params):
            keys = fewer
    named = " and ".join(f"{key} = {getattr(params, key):g}" for key in keys)
    scored = np.count_nonzero(np.isfinite(forecast.returns) & stocks.is_buyable)
    raise ConflictError(
        f"{named} cannot {'all ' * (len(keys) > 1)}be met by a fully invested account with the {scored:,} scored "
        f"stocks that it may buy. Raise {' or '.join(keys)}, or score more stocks."
    )


def _can_be_met(keys: list[str], stocks: Stocks, forecast: Forecast, limits: Limits, params: PortfolioParams) -> bool:
    chosen = {key: getattr(params, key) for key in keys}
    limits = limits._replace(
        max_weight=chosen.get("max_weight", 1.0),
        max_active_weight=chosen.get("max_active_weight", 1.0),
        industry=chosen.get("industry_limit", 1.0) / PLANNED_SHARE,
        size=chosen.get("size_limit", 100.0) / PLANNED_SHARE,
    )
    problem = build_problem(stocks, forecast, limits, LeastTrades.of(stocks, limits))
    problem = without_obstacles(problem, stocks, forecast, limits.ceilings(stocks), limits)
    is_breached = abs(problem.excess(solve(problem).trades)) > NOTABLE
    return not (is_breached[industry_rows(stocks)].any() or is_breached[Row.SIZE :].any())
