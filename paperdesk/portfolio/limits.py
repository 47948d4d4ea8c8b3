"""The limits of one rebalance: the user's, and defaults that widen as the account can hold fewer stocks."""

import math
from typing import NamedTuple, Self

import numpy as np

from ..errors import InputError
from .equal import CASH_RESERVE
from .forecasts import Forecast
from .params import PortfolioParams
from .stocks import Stocks

_AVERSION_PER_HOLDING = 0.5  # so that a score moves a weight by the same multiple of a typical one in any universe
_MAX_AVERSION = 150.0
_ACTIVE_WEIGHT = 0.03
_INDUSTRY_LIMIT = 0.03
_SIZE_LIMIT = 0.3
_PARTICIPATION = 0.1
_PARTICIPATION_IN_BAR = 0.2  # a little under what the broker fills of one bar's volume
_ROOM_TO_FALL = 1.25  # a small account's holdings begin at this multiple of the smallest
_HOLDINGS_OF_SLACK = 3  # a default limit on weights allows at least this many typical holdings


class Limits(NamedTuple):
    """The limits in force. Weights and trades are shares of equity."""

    invested: float  # the sum of the weights to aim for
    holdings: int  # the most stocks
    smallest: float  # the least weight of a new holding; half of it is the least change to one
    max_weight: float
    max_active_weight: float
    industry: float
    size: float
    participation: float
    turnover: float  # what may be traded now
    risk_aversion: float

    @classmethod
    def of(
        cls,
        params: PortfolioParams,
        stocks: Stocks,
        forecast: Forecast,
        smallest: float,
        bars_a_day: float,
        turnover: float,
    ) -> Self:
        """`smallest` is the market's default for the least value of a holding."""
        # Dividends that are still due count in equity, but buy nothing.
        invested = min(stocks.weights.sum() + stocks.cash, stocks.terms.gross_exposure) - CASH_RESERVE
        max_weight = min(params.max_weight or 1.0, stocks.terms.position_cap)
        if params.smallest:
            least = min(params.smallest / stocks.equity, invested)
        else:
            least = min(smallest / stocks.equity, min(max_weight, params.max_active_weight or 1.0) / 2)
        affordable = int(invested / (_ROOM_TO_FALL * least)) if least > 0 else 1
        is_candidate = (np.isfinite(forecast.returns) & stocks.is_buyable) | (stocks.weights > 0)
        holdings = max(min(params.top or len(stocks), int(is_candidate.sum()), affordable), 1)
        slack = _HOLDINGS_OF_SLACK / holdings
        # Scores for a small part of the benchmark cannot match its industries and size, and nor can cash.
        covers_benchmark = stocks.benchmark[is_candidate].sum() >= 0.5 and not forecast.allows_cash
        industry = max(_INDUSTRY_LIMIT, slack) if covers_benchmark else 2.0
        size = max(_SIZE_LIMIT, math.sqrt(slack)) if covers_benchmark else 100.0
        return cls(
            invested=invested,
            holdings=holdings,
            smallest=least,
            max_weight=max_weight,
            max_active_weight=params.max_active_weight or (1.0 if params.max_weight else max(_ACTIVE_WEIGHT, slack)),
            industry=industry if params.industry_limit is None else params.industry_limit,
            size=size if params.size_limit is None else params.size_limit,
            participation=params.max_participation or min(_PARTICIPATION, _PARTICIPATION_IN_BAR / bars_a_day),
            turnover=turnover,
            risk_aversion=params.risk_aversion or min(_AVERSION_PER_HOLDING * holdings, _MAX_AVERSION),
        )

    def ceilings(self, stocks: Stocks) -> np.ndarray:
        """Return the largest weight that each stock may have."""
        return np.minimum(self.max_weight, stocks.benchmark + self.max_active_weight)


def require_room(params: PortfolioParams, symbols: int) -> None:
    """Raise InputError if the settings alone show that the position limit leaves part of the account uninvested."""
    count = min(params.top or symbols, symbols)
    if params.max_weight and params.max_weight * count < 1 - 2 * CASH_RESERVE:
        stocks, more = (f"top = {count}", "raise top") if count < symbols else (f"{count:,} symbols", "add symbols")
        raise InputError(
            f"max_weight = {params.max_weight:g} and {stocks} cannot both be met: they invest only "
            f"{params.max_weight * count:.1%} of the account. Raise max_weight to {math.ceil(1e4 / count) / 1e4:g} or "
            f"more, or {more}."
        )
