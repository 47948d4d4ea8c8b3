"""Rounds trades to whole lots, so that the errors cancel in cash and within each industry."""

import math
from collections import defaultdict

import numpy as np

from .equal import CASH_RESERVE
from .limits import Limits
from .problem import Row, least_trades
from .solver import Problem
from .stocks import Stocks

_SLACK = 1e-9  # so that the error of a float never costs a lot


def whole_lots(trades: np.ndarray, problem: Problem, stocks: Stocks, limits: Limits) -> np.ndarray:
    """Return the quantities to buy or, if negative, to sell. They are near the `trades` and within their bounds."""
    orders = np.zeros(len(stocks))
    units = stocks.prices / stocks.equity  # the weight of one share
    lots = units * stocks.terms.step
    purchases, sales = least_trades(stocks, limits)
    traded = np.flatnonzero((abs(trades) > _SLACK) & (units > 0))
    traded = traded[np.argsort(-lots[traded], kind="stable")]  # finer lots make up for the errors of coarser ones

    error, industry_errors = 0.0, defaultdict[int, float](float)
    for n in traded.tolist():
        industry, lot = stocks.industries.item(n), lots.item(n)
        correction = min(max((error + industry_errors[industry]) / 2, -lot), lot)
        least = purchases.item(n) if trades[n] > 0 else sales.item(n)
        orders[n] = _nearest(trades.item(n), correction, least, n, problem, stocks)
        missed = trades.item(n) - orders.item(n) * units.item(n)
        error += missed
        industry_errors[industry] += missed

    # Cash must cover the purchases, and what is left buys a further lot where one fits.
    spare = problem.high[Row.MOST_INVESTED] - orders @ units + CASH_RESERVE / 10
    bought = traded[orders[traded] > 0]
    for n in bought[np.argsort(-(orders * units - trades)[bought], kind="stable")].tolist():
        if spare >= -_SLACK:
            break
        smaller = orders[n] - math.ceil(-spare / lots[n]) * stocks.terms.step[n]
        smaller = smaller if smaller * units[n] >= purchases[n] * 0.8 and smaller >= stocks.terms.min_buy[n] else 0.0
        spare += (orders[n] - smaller) * units[n]
        orders[n] = smaller
    missing = problem.low[Row.LEAST_INVESTED] - orders @ units
    for n in bought[np.argsort((orders * units - trades)[bought], kind="stable")].tolist():
        if missing > 0 and orders[n]:
            room = min(spare, problem.upper[n] - orders[n] * units[n])
            count = max(min(math.ceil(missing / lots[n]), math.floor(room / lots[n])), 0)
            orders[n] += count * stocks.terms.step[n]
            spare, missing = spare - count * lots[n], missing - count * lots[n]
    return np.where(orders == -stocks.quantities, orders, orders.round(10))


def _nearest(trade: float, correction: float, least: float, n: int, problem: Problem, stocks: Stocks) -> float:
    """Return the allowed quantity of stock `n` that is nearest to a trade plus a correction, all else as weights."""
    unit, step, held = stocks.prices.item(n) / stocks.equity, stocks.terms.step.item(n), stocks.quantities.item(n)
    lower, upper = problem.lower.item(n), problem.upper.item(n)
    if abs(trade + held * unit) <= _SLACK:
        return -held
    sign, lot = math.copysign(1, trade), step * unit
    fewest = math.ceil(least / lot - _SLACK)
    counts = {max(rounded(abs(trade) / lot), fewest) for rounded in (math.floor, math.ceil)}
    options = [0.0, *(max(sign * count * step, -held) for count in sorted(counts))]
    # A limit on the weight or on the trade's size comes first, then nearness.
    breaches = [max(option * unit - upper, lower - option * unit if lower < 0 else 0, _SLACK) for option in options]
    if upper < 0 and lower == upper:  # a sale that a limit demands must reach it
        breaches = [max(option * unit - upper, _SLACK) for option in options]
    misses = [abs(option * unit - trade - correction) for option in options]
    return min(zip(breaches, misses, options, strict=True))[2]
