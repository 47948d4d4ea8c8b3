"""Returns by period, their Sharpe ratio and drawdown, and the edge: the part that the market does not explain."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..market.times import HOUR

_NEGLIGIBLE_RESIDUAL = 0.05  # as a fraction of the returns' norm; this much comes from lot sizes and rounding
_MIN_MOVES = 10  # market moves needed to estimate a beta


def period_returns(equity: pd.Series, opening: float) -> pd.Series:
    """Convert an equity curve to returns by bar, or by hour if bars are shorter, starting from `opening` equity."""
    return _returns(equity, pd.DatetimeIndex(equity.index).floor(pd.Timedelta(seconds=HOUR)), opening)


def daily_returns(equity: pd.Series, opening: float) -> pd.Series:
    """Return an equity curve's returns by UTC day, from `opening` equity. No session crosses midnight in UTC."""
    return _returns(equity, pd.DatetimeIndex(equity.index).floor("D"), opening)


def monthly_returns(equity: pd.Series, opening: float) -> pd.Series:
    """Convert an equity curve to returns by calendar month, starting from `opening` equity."""
    closes = pd.Series(equity.groupby(equity.index.to_numpy("datetime64[M]")).last())
    return closes / closes.shift(fill_value=opening) - 1


def _returns(equity: pd.Series, periods: pd.Index, opening: float) -> pd.Series:
    closes = pd.Series(equity.groupby(periods).last()).clip(lower=0)
    previous = closes.shift(fill_value=opening)
    return (closes / previous - 1).where(previous > 0, 0.0)


def total_of(returns: pd.Series) -> float:
    return float((1 + returns.to_numpy()).prod() - 1)


def sharpe_of(returns: pd.Series | np.ndarray, periods_a_year: float = 1) -> float:
    """Return the Sharpe ratio with no risk-free rate, or zero if the returns do not vary."""
    values = np.asarray(returns)
    deviation = values.std(ddof=1) if len(values) > 1 else 0.0
    return float(values.mean() / deviation * periods_a_year**0.5) if deviation > 1e-12 else 0.0


def drawdowns(equity: np.ndarray) -> np.ndarray:
    """Return each point's loss from the highest equity so far, as a positive fraction."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return 1 - equity / np.fmax.accumulate(equity)


def drawdown_of(returns: pd.Series) -> float:
    return float(drawdowns(np.append(1, (1 + returns.to_numpy()).cumprod())).max())


def is_ruin(returns: Iterable[float]) -> bool:
    """Return whether any of these returns is -100% or worse, which means that the account lost all its equity."""
    return min(returns, default=0) <= -1


class Edge(NamedTuple):
    """An account's returns less a multiple of the market's (see `edge_over`), and that multiple's mean over time."""

    returns: pd.Series
    market_share: float


def edge_over(returns: pd.Series, market: pd.Series, exposure: float | None = None) -> Edge:
    """Return an Edge: each period's return less a multiple of the `market` return, which anybody could have held.

    The multiple is the account's beta, its mean net `exposure` or its beta so far, whichever earns most. So there is no
    edge in being long in a rising market, staying out of a falling one, or holding its calmer stocks. The beta so far
    removes the edge that hindsight in the other two gives to buying dips. Tracking the market closely gives all zeros.
    """
    account_moves, market_moves = returns.to_numpy(), market.to_numpy()
    # The regression goes through the origin, since an intercept would take a steady rise for skill.
    beta = float(account_moves @ market_moves / (market_moves @ market_moves)) if market_moves.any() else 0.0
    if np.linalg.norm(account_moves - beta * market_moves) <= _NEGLIGIBLE_RESIDUAL * np.linalg.norm(account_moves):
        return Edge(returns * 0.0, beta)
    shares = beta, beta if exposure is None else exposure, _beta_so_far(account_moves, market_moves, beta)
    share = max(shares, key=lambda share: np.sum(share * market_moves))
    return Edge(returns - share * market_moves, float(np.mean(share)))


def least_edge(returns: pd.Series, markets: Iterable[pd.Series], exposure: float) -> Edge:
    """Return the Edge (see `edge_over`) against whichever of the benchmarks' returns, `markets`, leaves the least."""
    edges = (edge_over(returns, market, exposure) for market in markets)
    return min(edges, key=lambda edge: edge.returns.to_numpy().sum())


def _beta_so_far(account: np.ndarray, market: np.ndarray, default: float) -> np.ndarray:
    """Return for each period the beta estimated from earlier periods only, or `default` while those are too few."""
    terms = account * market, market**2, market != 0
    products, squares, moves = (np.append(0, term.cumsum()[:-1]) for term in terms)
    return np.divide(products, squares, out=np.full(len(account), default), where=moves >= _MIN_MOVES)
