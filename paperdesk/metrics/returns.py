"""Returns by period, and the part of them that the market does not explain."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..market.times import HOUR

_JUST_THE_MARKET = 0.05  # of an account's deviation; what is left below this is lots and rounding
_MIN_MOVES = 10  # to take a beta from


def period_returns(equity: pd.Series, opening: float) -> pd.Series:
    """By bar, or by hour where bars are shorter. `equity` is indexed by bars' labels."""
    return _returns(equity, pd.DatetimeIndex(equity.index).floor(pd.Timedelta(seconds=HOUR)), opening)


def daily_returns(equity: pd.Series, opening: float) -> pd.Series:
    """No market's session crosses midnight in UTC."""
    return _returns(equity, pd.DatetimeIndex(equity.index).floor("D"), opening)


def _returns(equity: pd.Series, periods: pd.Index, opening: float) -> pd.Series:
    closes = pd.Series(equity.groupby(periods).last()).clip(lower=0)
    return (closes / closes.shift(fill_value=opening) - 1).where(closes.shift(fill_value=opening) > 0, 0.0)


def total_of(returns: pd.Series) -> float:
    return float((1 + returns.to_numpy()).prod() - 1)


def drawdown_of(returns: pd.Series) -> float:
    growth = np.append(1, (1 + returns.to_numpy()).cumprod())
    return float((1 - growth / np.maximum.accumulate(growth)).max())


def is_ruin(returns: Iterable[float]) -> bool:
    """Such returns leave out whatever was lost beyond the equity."""
    return min(returns, default=0) <= -1


class Edge(NamedTuple):
    returns: pd.Series  # the account's, less a share of the market's
    market_share: float  # its mean


def edge_over(returns: pd.Series, market: pd.Series, exposure: float | None = None) -> Edge:
    """What an account earned beyond its usual share of the market, which anybody could have held.

    The share is the account's beta, its mean net `exposure` or its beta so far, whichever would have earned most. So
    neither being long in a rising market counts, nor staying out of a falling one, nor holding its calmer stocks.
    Nor does buying dips, which beats the first two by hindsight: its share is high just where the market has fallen.
    """
    own, held = returns.to_numpy(), market.to_numpy()
    # Through the origin: an intercept would take a steady rise for skill.
    beta = float(own @ held / (held @ held)) if held.any() else 0.0
    if np.linalg.norm(own - beta * held) <= _JUST_THE_MARKET * np.linalg.norm(own):
        return Edge(returns * 0.0, beta)
    shares = beta, beta if exposure is None else exposure, _beta_so_far(own, held, beta)
    share = max(shares, key=lambda share: np.sum(share * held))
    return Edge(returns - share * held, float(np.mean(share)))


def least_edge(returns: pd.Series, markets: Iterable[pd.Series], exposure: float) -> Edge:
    """Over the market that leaves the least."""
    edges = (edge_over(returns, market, exposure) for market in markets)
    return min(edges, key=lambda edge: edge.returns.to_numpy().sum())


def _beta_so_far(own: np.ndarray, held: np.ndarray, at_first: float) -> np.ndarray:
    """Of the periods before each."""
    products, squares, moves = (np.append(0, values.cumsum()[:-1]) for values in (own * held, held**2, held != 0))
    return np.divide(products, squares, out=np.full(len(own), at_first), where=moves >= _MIN_MOVES)


def sharpe_of(returns: pd.Series | np.ndarray, a_year: float = 1) -> float:
    """With no risk-free rate; zero if the returns do not vary."""
    values = np.asarray(returns)
    deviation = values.std(ddof=1) if len(values) > 1 else 0.0
    return float(values.mean() / deviation * a_year**0.5) if deviation > 1e-12 else 0.0
