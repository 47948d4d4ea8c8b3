"""Returns by period, and their Sharpe ratio and drawdown."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ..market.times import HOUR


def periods_of(times: pd.Index) -> pd.DatetimeIndex:
    """Return the period of each bar, which is the bar itself, or its hour if bars are shorter."""
    return pd.DatetimeIndex(times).floor(pd.Timedelta(seconds=HOUR))


def period_returns(equity: pd.Series, opening: float) -> pd.Series:
    """Convert an equity curve to returns by bar, or by hour if bars are shorter, starting from `opening` equity."""
    return _returns(equity, periods_of(equity.index), opening)


def daily_returns(equity: pd.Series, opening: float) -> pd.Series:
    """Return an equity curve's returns by UTC day, from `opening` equity. No session crosses midnight in UTC."""
    return _returns(equity, pd.DatetimeIndex(equity.index).floor("D"), opening)


def monthly_returns(equity: pd.Series, opening: float) -> pd.Series:
    """Convert an equity curve to returns by calendar month, starting from `opening` equity."""
    return _returns(equity, pd.Index(equity.index.to_numpy("datetime64[M]")), opening)


def _returns(equity: pd.Series, periods: pd.Index, opening: float) -> pd.Series:
    closes = pd.Series(equity.groupby(periods).last()).clip(lower=0)
    previous = closes.shift(fill_value=opening)
    return (closes / previous - 1).where(previous > 0, 0.0)


def total_of(returns: pd.Series) -> float:
    return float((1 + returns.to_numpy()).prod() - 1)


def sharpe_of(returns: pd.Series | np.ndarray, periods_a_year: float = 1, short_rate: float = 0.0) -> float:
    """Return the Sharpe ratio net of `short_rate` for each period, or zero if the returns do not vary."""
    values = np.asarray(returns)
    deviation = values.std(ddof=1) if len(values) > 1 else 0.0
    return float((values.mean() - short_rate) / deviation * periods_a_year**0.5) if deviation > 1e-12 else 0.0


def mean_of_known(values: np.ndarray) -> float:
    """Return the mean of the finite values, or NaN if there are none."""
    known = values[np.isfinite(values)]
    return float(known.mean()) if len(known) else np.nan


def information_ratio(values: np.ndarray) -> float:
    """Return the mean of the finite values over their standard deviation, or NaN if they do not vary."""
    known = values[np.isfinite(values)]
    return sharpe_of(known) if len(known) > 1 and known.std() > 1e-12 else np.nan


def drawdowns(equity: np.ndarray) -> np.ndarray:
    """Return each point's loss from the highest equity so far, as a positive fraction."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return 1 - equity / np.fmax.accumulate(equity)


def drawdown_of(returns: pd.Series) -> float:
    return float(drawdowns(np.append(1, (1 + returns.to_numpy()).cumprod())).max())


def is_ruin(returns: Iterable[float]) -> bool:
    """Return whether any of these returns is -100% or worse, which means that the account lost all its equity."""
    return min(returns, default=0) <= -1
