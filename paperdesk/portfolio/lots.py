"""Rounds trades to whole lots, so that the errors cancel in cash and within each industry."""

import math

import numpy as np

from .equal import CASH_RESERVE
from .problem import LeastTrades, Row
from .solver import Problem
from .stocks import Stocks

_SLACK = 1e-9  # so that the error of a float never costs a lot


def whole_lots(
    trades: np.ndarray, problem: Problem, least_trades: LeastTrades, stocks: Stocks, places: np.ndarray
) -> np.ndarray:
    """Return the quantities to buy or, if negative, to sell. They are near the `trades` and within their bounds.

    The arguments before `stocks`, like the result, cover only these `places` of it.
    """
    units = stocks.prices[places] / stocks.equity  # the weight of one share
    steps, held = stocks.terms.step[places], stocks.quantities[places]
    lots, orders = units * steps, np.zeros(len(places))
    traded = np.flatnonzero((abs(trades) > _SLACK) & (units > 0))
    traded = traded[np.argsort(-lots[traded], kind="stable")]  # finer lots make up for the errors of coarser ones
    least = np.where(trades > 0, *least_trades)
    options = _options(*(each[traded] for each in (trades, least, problem.lower, problem.upper, units, steps, held)))

    chosen, error, industry_errors = [], 0.0, [0.0] * len(problem.group_shares)
    columns = (each[traded].tolist() for each in (trades, units, lots, problem.groups))
    for quantities, trade, unit, lot, industry in zip(options.T.tolist(), *columns, strict=True):
        wanted = trade + min(max((error + industry_errors[industry]) / 2, -lot), lot)
        chosen.append(_nearest(quantities, wanted / unit))
        missed = trade - chosen[-1] * unit
        error += missed
        industry_errors[industry] += missed
    orders[traded] = chosen

    # Cash must cover the purchases, and what is left buys a further lot where one fits.
    spare = problem.high[Row.MOST_INVESTED] - orders @ units + CASH_RESERVE / 10
    bought = traded[orders[traded] > 0]
    for n in bought[np.argsort(-(orders * units - trades)[bought], kind="stable")].tolist():
        if spare >= -_SLACK:
            break
        smaller = orders[n] - math.ceil(-spare / lots[n]) * steps[n]
        is_enough = smaller * units[n] >= least[n] * 0.8 and smaller >= stocks.terms.min_buy[places[n]]
        smaller = smaller if is_enough else 0.0
        spare += (orders[n] - smaller) * units[n]
        orders[n] = smaller
    missing = problem.low[Row.LEAST_INVESTED] - orders @ units
    for n in bought[np.argsort((orders * units - trades)[bought], kind="stable")].tolist():
        if missing <= 0:
            break
        if orders[n]:
            room = min(spare, problem.upper[n] - orders[n] * units[n])
            count = max(min(math.ceil(missing / lots[n]), math.floor(room / lots[n])), 0)
            orders[n] += count * steps[n]
            spare, missing = spare - count * lots[n], missing - count * lots[n]
    return np.where(orders == -held, orders, orders.round(10))


def _options(
    trades: np.ndarray,
    least: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    units: np.ndarray,
    steps: np.ndarray,
    held: np.ndarray,
) -> np.ndarray:
    """Return 3 × stocks of quantities: none, and each trade rounded down and up. One that is ruled out is infinite."""
    lots = steps * units
    counts = np.maximum([np.floor(abs(trades) / lots), np.ceil(abs(trades) / lots)], np.ceil(least / lots - _SLACK))
    options = np.zeros((3, len(trades)))
    options[1:] = np.maximum(np.sign(trades) * counts * steps, -held)
    # A limit on the weight or on the trade's size comes before nearness. A sale that a limit demands must reach it.
    has_floor = (lower < 0) & (lower != upper)
    breaches = np.maximum(np.maximum(options * units - upper, has_floor * (lower - options * units)), _SLACK)
    options[breaches > breaches.min(axis=0)] = np.inf
    return np.where(abs(trades + held * units) <= _SLACK, -held, options)


def _nearest(options: list[float], wanted: float) -> float:
    """Return the option that is nearest to the wanted quantity, and of two such the lower."""
    best = math.inf
    for option in options:
        if (abs(option - wanted), option) < (abs(best - wanted), best):
            best = option
    return best
