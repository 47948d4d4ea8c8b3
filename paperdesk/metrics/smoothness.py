"""The longer record that an edge needs when it may come from a symbol that rises too smoothly to show its risk.

A note that earns a little every day and rarely loses half is a fair bet, and looks like skill until it does so. No test
of its returns can tell, so it has to earn enough that such a loss should have come.
"""

import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from ..errors import join_names
from .edge import Edge
from .factor_returns import FactorReturns

_CASH_VOLATILITY = 0.005  # a year; a symbol as calm as this is smooth whatever it earns
_MAX_VOLATILITY, _MIN_SHARPE = 0.05, 2.5  # so is one that is calmer than the first and earns more than the second
_CRASH = 0.5  # the loss that a smooth symbol may be hiding


class Smoothness(NamedTuple):
    """The smooth symbols that could explain an edge, and how many times as long the record must be to rule that out."""

    symbols: list[str]
    multiple: float


def describe_smoothness(smoothness: Smoothness) -> str:
    """Return a clause that says why the edge is no evidence yet."""
    return f"the returns of {join_names(smoothness.symbols, 3)} are too smooth to show the risk of a rare large loss"


def too_smooth(edge: Edge, factors: FactorReturns, traded: Collection[str], level: float) -> Smoothness | None:
    """Return why a positive edge is no evidence yet at this `level`, or None if it does not rest on smooth symbols."""
    total = float(edge.returns.to_numpy().sum())
    if total <= 0:
        return None
    sums = factors.symbols.loc[factors.symbols.index.isin(list(traded)) & (factors.symbols["years"] > 0)]
    years, gains, squares = sums.to_numpy().T
    # The squares include the mean's own, which is nearly all of them for a symbol that never falls.
    periods = len(factors.table) * years / factors.symbols["years"].max()
    volatility = np.sqrt((squares - gains**2 / periods).clip(0) / years)
    is_steady = (volatility < _MAX_VOLATILITY) & (gains / years > _MIN_SHARPE * volatility)
    stakes = edge.invested.abs().to_numpy()
    could_explain = np.abs(gains) * stakes.max() >= total / 2
    is_suspect = (is_steady | (volatility < _CASH_VOLATILITY)) & could_explain
    # In a fair bet, the chance of earning `total` before the first crash is exp(-total / the crash's cost).
    needed = -math.log(level) * _CRASH * float(stakes.mean())
    return Smoothness(list(sums.index[is_suspect]), needed / total) if is_suspect.any() and total < needed else None
