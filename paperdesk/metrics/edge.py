"""The edge: an account's return beyond the short rate, the market and the tilts that anybody can hold.

Each period is hedged by a regression on the periods before it. So a period's edge is known when the period ends, and
later data never changes it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ..broker.terms import Terms
from ..market.times import HOUR
from .factor_returns import HOLD, INDEX, SHORT_RATE, STYLES, TILTS, FactorReturns

WARM_UP = 6  # periods from an account's first trade, which have no edge since no hedge can be estimated yet
_BETA_DEVIATION, _TILT_DEVIATION = 1.0, 0.5  # how far loadings are expected to lie from their priors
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
    def account_returns(self) -> pd.Series:
        return self.returns + self.parts.to_numpy().sum(axis=1)

    @property
    def is_negligible(self) -> bool:
        """Whether the edge is too small to be more than rounding, as when an account only holds the market."""
        edge = self.returns.to_numpy()
        return not edge.any() or abs(edge.mean()) <= _NEGLIGIBLE * self.account_returns.to_numpy().std()

    def rounded(self) -> Self:
        """Return this Edge, or if it is negligible one that is all zero and credits the market instead."""
        if not self.is_negligible:
            return self
        parts = self.parts.assign(market=self.parts["market"] + self.returns)
        return replace(self, returns=self.returns * 0.0 + 0.0, parts=parts)

    def describe_hedge(self) -> str:
        """Return what the edge is measured against, as in "keeping about 60% of its equity in the market"."""
        share = self.market_share
        market = f"keeping about {abs(share):.0%} of its equity {'short of' if share < 0 else 'in'} the market"
        tilts = " with the same tilts" if self.parts[list(TILTS.values())].to_numpy().any() else ""
        return (market if abs(share) >= 0.05 else "the short rate") + tilts

    def attribution(self, factors: FactorReturns) -> dict[str, float]:
        """Return the sum of the account's returns by source: each of `parts`, each of STYLES, and "other".

        The styles and "other" add up to the edge. They come from one regression over the whole span.
        """
        styles = factors.table[list(STYLES)].reindex(self.returns.index, fill_value=0.0).to_numpy()
        loadings = np.linalg.lstsq(styles - styles.mean(axis=0), self.returns.to_numpy())[0]
        by_style = dict(zip(STYLES, (loadings * styles.sum(axis=0) + 0.0).tolist(), strict=True))
        other = float(self.returns.to_numpy().sum() - sum(by_style.values()))
        return {str(name): float(total) for name, total in self.parts.sum().items()} | by_style | {"other": other}


def yearly_attribution(edge: Edge, factors: FactorReturns, days_a_year: int) -> dict[str, float]:
    """Return `Edge.attribution` as sums for a year of this many sessions."""
    days = pd.DatetimeIndex(edge.returns.index).floor("D").nunique()
    return {source: total * days_a_year / days for source, total in edge.attribution(factors).items()}


def invested_by_period(exposure: pd.Series, terms: Terms) -> pd.Series:
    """Return the share of equity that bears the short rate in each period, from the net `exposure` at each bar's close.

    It is the exposure with which the period began, since cash earns nothing.
    """
    periods = pd.DatetimeIndex(exposure.index).floor(pd.Timedelta(seconds=HOUR))
    opening = pd.Series(exposure.fillna(0.0).groupby(periods).last()).shift(fill_value=0.0)
    return pd.Series(opening.clip(upper=terms.max_invested))


def edge_of(returns: pd.Series, invested: pd.Series, factors: FactorReturns) -> Edge:
    """Return the Edge of an account's `returns` by period. `invested` is what `invested_by_period` gives.

    The market is buy-and-hold or the equal-weight index, whichever has fitted the account better so far. So neither
    holding the first day's symbols nor buying each later listing is an edge. Periods may be left out of `returns`.
    """
    table = factors.table.reindex(returns.index, fill_value=0.0)
    invested = invested.reindex(returns.index, fill_value=0.0)
    rate = table[SHORT_RATE].to_numpy()
    tilts = [name for name in TILTS if table[name].to_numpy().any()]
    interest = invested.to_numpy() * rate
    excess = returns.to_numpy() - interest
    # The wait for the first trade, and that trade's own part of a period, say nothing about the account's beta. After
    # its ruin there is nothing to hedge.
    is_trading = (_sum_before(returns.to_numpy() != 0) > 0) & (_sum_before(returns.to_numpy() <= -1) == 0)

    def hedge_with(market: str) -> _Hedge:
        moves = np.column_stack([table[market].to_numpy() - rate, *(table[name].to_numpy() for name in tilts)])
        return _hedge(excess, invested.to_numpy(), moves, is_trading)

    hold = hedge_with(HOLD)
    index = hold if table[INDEX].equals(table[HOLD]) else hedge_with(INDEX)
    fits_hold = (hold.misfit <= index.misfit)[:, None]
    hedged = np.where(fits_hold, hold.gains, index.gains)
    shares = np.where(fits_hold, hold.loadings, index.loadings)[:, 0]
    kinds = np.array(["market", *(TILTS[name] for name in tilts)])
    by_kind = {kind: hedged[:, kinds == kind].sum(axis=1) for kind in ("market", *TILTS.values())}
    parts = pd.DataFrame({SHORT_RATE: interest} | by_kind, returns.index)
    edge = pd.Series(excess - hedged.sum(axis=1), returns.index)
    return Edge(edge, parts, invested, float(shares.mean()) if len(shares) else 0.0)


class _Hedge(NamedTuple):
    loadings: np.ndarray  # periods × factors, from earlier periods
    gains: np.ndarray  # periods × factors: what is subtracted from the account's return
    misfit: np.ndarray  # the sum of squared residuals of each period's regression


def _hedge(excess: np.ndarray, invested: np.ndarray, factors: np.ndarray, is_trading: np.ndarray) -> _Hedge:
    """Return the hedge of the `excess` returns with the `factors`, of which the first is the market."""
    factors = factors * is_trading[:, None]
    loadings, misfit, noise = _regress_on_past(
        excess * is_trading, invested * is_trading, factors, _sum_before(is_trading)
    )
    is_hedged = (_sum_before(is_trading) >= WARM_UP - 1) & is_trading
    moved = np.count_nonzero(_sum_before(factors**2), axis=1)
    factors = factors * is_hedged[:, None]
    gains = loadings * factors
    # A hedge lags behind a stake that grows, and in a rising market the gap would pass for an edge. So if the present
    # loadings would have earned more over the past than the hedge did, the difference is subtracted as well. One
    # period's noise is let off for each factor, since an estimate of steady loadings errs by that much.
    arrears = loadings * _sum_before(factors) - _sum_before(gains)
    total = arrears.sum(axis=1)
    arrears *= np.divide((total - moved * noise).clip(0), total, out=np.zeros(len(total)), where=total > 0)[:, None]
    gains += np.diff(arrears, axis=0, prepend=0.0)
    gains[~is_hedged] = np.outer(excess[~is_hedged], np.eye(factors.shape[1])[0])  # all is put down to the market
    return _Hedge(loadings, gains, misfit)


def _regress_on_past(
    excess: np.ndarray, invested: np.ndarray, factors: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each period's loadings from the `counts` periods before it, with the residuals' squares and deviation.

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
    prior = np.outer(_sum_before(invested) / np.maximum(counts, 1), identity[0])
    deviations = np.where(identity[0], _BETA_DEVIATION, _TILT_DEVIATION)
    return ridge(noise[:, None] / deviations**2, prior), misfit, np.sqrt(noise)


def _sum_before(values: np.ndarray) -> np.ndarray:
    """Return for each row the sum of the rows before it."""
    sums = np.zeros(values.shape)
    np.cumsum(values[:-1], axis=0, out=sums[1:])
    return sums
