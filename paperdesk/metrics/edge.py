"""The edge: an account's return beyond the short rate, the market and the tilts that anybody can hold.

Each period is hedged by a regression on the periods before it. So a period's edge is known when the period ends, and
later data never changes it.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..broker.terms import Terms
from ..market.times import HOUR
from .factor_returns import MARKETS, SHORT_RATE, STYLES, TILTS, FactorReturns

WARM_UP = 6  # periods from an account's first trade, which have no edge since no hedge can be estimated yet
_PRIOR_DEVIATIONS = np.array([1.0] + [0.5] * len(TILTS))  # of the loadings on the market and on each tilt
_NEGLIGIBLE = 2e-4  # a mean edge below this multiple of the returns' deviation comes from lot sizes and rounding


@dataclass(frozen=True)
class Edge:
    """An account's returns by period, split into the edge and the `parts` that anybody could have had."""

    returns: pd.Series  # the edge itself
    parts: (
        pd.DataFrame
    )  # SHORT_RATE, "market", "size" and "liquidity"; with the edge they add up to the account's returns
    invested: pd.Series  # the share of equity that was charged the short rate
    market_share: float  # the mean multiple of the market that was subtracted

    @property
    def is_negligible(self) -> bool:
        """Whether the edge is too small to be more than rounding, as when an account only holds the market."""
        edge = self.returns.to_numpy()
        return not edge.any() or abs(edge.mean()) <= _NEGLIGIBLE * (edge + self.parts.to_numpy().sum(axis=1)).std()

    def attribution(self, factors: FactorReturns) -> dict[str, float]:
        """Return the sum of the account's returns by source: each of `parts`, each of STYLES, and "other".

        The styles and "other" add up to the edge. They come from one regression over the whole span.
        """
        styles = factors.table[list(STYLES)].reindex(self.returns.index, fill_value=0.0).to_numpy()
        loadings = np.linalg.lstsq(styles - styles.mean(axis=0), self.returns.to_numpy())[0]
        by_style = dict(zip(STYLES, (loadings * styles.sum(axis=0) + 0.0).tolist(), strict=True))
        other = float(self.returns.to_numpy().sum() - sum(by_style.values()))
        return {str(name): float(total) for name, total in self.parts.sum().items()} | by_style | {"other": other}


def invested_by_period(exposure: pd.Series, terms: Terms) -> pd.Series:
    """Return the share of equity that bears the short rate in each period, from the net `exposure` at each bar's close.

    It is the exposure with which the period began, since cash earns nothing. A margin loan is left out if the account
    pays interest on it already.
    """
    periods = pd.DatetimeIndex(exposure.index).floor(pd.Timedelta(seconds=HOUR))
    opening = pd.Series(exposure.fillna(0.0).groupby(periods).last()).shift(fill_value=0.0)
    return opening.clip(upper=1.0) if terms.costs == "market" else opening


def edge_of(returns: pd.Series, invested: pd.Series, factors: FactorReturns) -> Edge:
    """Return the Edge of an account's `returns` by period. `invested` is what `invested_by_period` gives.

    The market is buy-and-hold or the equal-weight index, whichever has fitted the account better so far. So neither
    holding the first day's symbols nor buying each later listing is an edge. Periods may be left out of `returns`.
    """
    table = factors.table.reindex(returns.index, fill_value=0.0)
    invested = invested.reindex(returns.index, fill_value=0.0)
    rate, tilts = table[SHORT_RATE].to_numpy(), table[list(TILTS)].to_numpy()
    interest = invested.to_numpy() * rate
    excess = returns.to_numpy() - interest
    has_begun = np.logical_or.accumulate(returns.to_numpy() != 0)
    hold, index = (
        _hedge(excess, invested.to_numpy(), np.column_stack([table[market].to_numpy() - rate, tilts]), has_begun)
        for market in MARKETS
    )
    fits_hold = (hold.misfit <= index.misfit)[:, None]
    hedged = np.where(fits_hold, hold.gains, index.gains)
    shares = np.where(fits_hold, hold.loadings, index.loadings)[:, 0]
    kinds = np.array(["market", *TILTS.values()])
    by_kind = {kind: hedged[:, kinds == kind].sum(axis=1) for kind in kinds.tolist()}
    parts = pd.DataFrame({SHORT_RATE: interest} | by_kind, returns.index)
    edge = pd.Series(excess - hedged.sum(axis=1), returns.index)
    return Edge(edge, parts, invested, float(shares.mean()) if len(shares) else 0.0)


class _Hedge(NamedTuple):
    loadings: np.ndarray  # periods × factors, from earlier periods
    gains: np.ndarray  # periods × factors: what is subtracted from the account's return
    misfit: np.ndarray  # the sum of squared residuals of each period's regression


def _hedge(excess: np.ndarray, invested: np.ndarray, factors: np.ndarray, has_begun: np.ndarray) -> _Hedge:
    """Return the hedge of the `excess` returns with the `factors`, of which the first is the market."""
    factors = factors * has_begun[:, None]  # a wait before the first trade says nothing about the account's beta
    loadings, misfit = _regress_on_past(excess, invested, factors, _sum_before(has_begun))
    is_hedged = _sum_before(has_begun) >= WARM_UP
    factors = factors * is_hedged[:, None]
    gains = loadings * factors
    # A hedge lags behind a stake that grows, and in a rising market the gap would pass for an edge. So if the present
    # loadings would have earned more over the past than the hedge did, the difference is subtracted as well.
    arrears = loadings * _sum_before(factors) - _sum_before(gains)
    arrears *= arrears.sum(axis=1, keepdims=True) > 0
    gains += np.diff(arrears, axis=0, prepend=0.0)
    gains[~is_hedged, 0] = excess[~is_hedged]
    return _Hedge(loadings, gains, misfit)


def _regress_on_past(
    excess: np.ndarray, invested: np.ndarray, factors: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each period's loadings from the `counts` periods before it, and that regression's squared residuals.

    It goes through the origin, since an intercept would take a market's steady rise for skill. While there is little
    to go by, the loadings lean to a beta that equals the mean exposure, and to no tilt.
    """
    squares = _sum_before(factors[:, :, None] * factors[:, None, :])
    products = _sum_before(factors * excess[:, None])
    identity = np.eye(factors.shape[1])
    diagonals = np.diagonal(squares, axis1=1, axis2=2)

    def ridge(penalties: np.ndarray | float, prior: np.ndarray | float) -> np.ndarray:
        penalties = penalties + 1e-10 * diagonals + 1e-18  # solvable even if a factor is still, or repeats another
        sums = products + penalties * prior
        return np.linalg.solve(squares + penalties[..., None] * identity, sums[..., None])[..., 0]

    misfit = (_sum_before(excess**2) - (ridge(0.0, 0.0) * products).sum(axis=1)).clip(0)
    noise = misfit / np.maximum(counts - np.count_nonzero(diagonals, axis=1), 1)
    prior = np.outer(invested.cumsum() / np.maximum(counts, 1), identity[0])
    return ridge(noise[:, None] / _PRIOR_DEVIATIONS**2, prior), misfit


def _sum_before(values: np.ndarray) -> np.ndarray:
    """Return for each row the sum of the rows before it."""
    sums = np.zeros(values.shape)
    np.cumsum(values[:-1], axis=0, out=sums[1:])
    return sums
