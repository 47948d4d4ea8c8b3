"""Lays out a market's dated fees and limits, under an account's terms, for the compiled broker."""

from datetime import date

import numpy as np

from ..market.rules import ALWAYS
from ..market.times import day_number
from ..market.venues import VENUES, Market
from .dtypes import RATES
from .terms import Terms

_UNSCALED_RATES = ("dividend_tax_month", "dividend_tax_year", "short_rate")  # `cost_multiplier` leaves these alone


def rate_periods(market: Market, terms: Terms) -> np.ndarray:
    """Return RATES records by period and board. A period is a span of days in which no rate changes."""
    venue = VENUES[market]
    tables = terms.dated_rates(market)
    starts = sorted({ALWAYS}.union(*tables.values()))
    period_of = {start: period for period, start in enumerate(starts)}
    by_period = {name: np.zeros(len(starts)) for name in tables}
    for name, table in tables.items():
        is_scaled = name in venue.costs and name not in _UNSCALED_RATES
        for start, rate in sorted(table.items()):
            by_period[name][period_of[start] :] = rate * terms.cost_multiplier if is_scaled else rate

    periods = np.zeros((len(starts), len(venue.boards)), RATES)
    periods["since"].T[:] = [day_number(date.fromisoformat(start)) for start in starts]
    if user_taker := terms.rates.get("taker"):
        periods["taker_overrides"] = periods["since"] >= day_number(min(user_taker))
    for board, rates in zip(venue.boards, periods.T, strict=True):
        for name in set(tables).intersection(RATES.names or ()).difference(board.exempt_from):
            rates[name] = by_period[name]
        if board.price_limit:
            rates["limit"] = by_period[board.price_limit.usual]
            rates["st_limit"] = by_period[board.price_limit.special]
    return periods
