"""Returns by period, and the part of them that the market does not explain."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..market.times import HOUR

_JUST_THE_MARKET = 0.05  # of an account's deviation; what is left below this is lots and rounding


def period_returns(equity: pd.Series, opening: float) -> pd.Series:
    """By bar, or by hour where bars are shorter. `equity` is indexed by bars' labels."""
    return _returns(equity, pd.DatetimeIndex(equity.index).floor(pd.Timedelta(seconds=HOUR)), opening)


def daily_returns(equity: pd.Series, opening: float) -> pd.Series:
    """No market's session crosses midnight in UTC."""
    return _returns(equity, pd.DatetimeIndex(equity.index).floor("D"), opening)


def _returns(equity: pd.Series, periods: pd.Index, opening: float) -> pd.Series:
    closes = pd.Series(equity.groupby(periods).last()).clip(lower=0)
    return (closes / closes.shift(fill_value=opening) - 1).where(closes.shift(fill_value=opening) > 0, 0.0)


class Edge(NamedTuple):
    returns: pd.Series  # the account's, less `market_share` times the market's
    market_share: float


def edge_over(returns: pd.Series, market: pd.Series, exposure: float | None = None) -> Edge:
    """What an account earned beyond a fixed share of the market, which anybody could have held.

    The share is the account's beta or its mean net `exposure`, whichever would have earned more. So neither
    being long in a rising market counts, nor staying out of a falling one, nor holding its calmer stocks.
    """
    own, held = returns.to_numpy(), market.to_numpy()
    # Through the origin: an intercept would take a steady rise for skill.
    beta = float(own @ held / (held @ held)) if held.any() else 0.0
    if np.linalg.norm(own - beta * held) <= _JUST_THE_MARKET * np.linalg.norm(own):
        return Edge(returns * 0.0, beta)
    share = max(beta, beta if exposure is None else exposure, key=lambda share: share * held.sum())
    return Edge(returns - share * held, share)


def sharpe_of(returns: pd.Series | np.ndarray, a_year: float = 1) -> float:
    """With no risk-free rate; zero if the returns do not vary."""
    values = np.asarray(returns)
    deviation = values.std(ddof=1) if len(values) > 1 else 0.0
    return float(values.mean() / deviation * a_year**0.5) if deviation > 1e-12 else 0.0
