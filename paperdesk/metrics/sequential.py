"""A test of a positive mean that stays valid however often it is looked at.

It is an e-process: the wealth of a gambler who stakes on each period's gain an amount that earlier periods fixed.
Without an edge that is a fair game, in which wealth ever reaches 1/p with a chance of at most p (Ville's inequality).
"""

import math
from typing import Self

import numpy as np
import pandas as pd

USUAL_SHARPE = 1.0
# The wealth is split among bets that each suit one annual Sharpe ratio. Bold bets get little, since a strategy that
# sells insurance has a high ratio until its first claim.
_SHARPES = np.array([0.25, 0.5, 0.85, USUAL_SHARPE, 16.0, 32.0])
_SHARES = np.array([0.015, 0.03, 0.93, 0.02, 0.001, 0.004])
_MAX_GAIN = 0.95  # in annual deviations; a period counts for no more either way, so the cautious bets survive any loss
_WARM_UP = 5  # periods with a gain or a loss, from which the first stake is sized
_RECENT_YEARS = 1 / 25  # the half-life of recent volatility
_LAG_YEARS = 1 / 50  # how far autocorrelation is allowed for
_MAX_YEARS = 100


class EProcess:
    """The evidence, after each period, that the mean of these `gains` is above zero."""

    def __init__(self, gains: np.ndarray, periods_a_year: float) -> None:
        scores = _in_annual_deviations(gains, periods_a_year)
        with np.errstate(divide="ignore"):  # a bold bet can lose everything
            log_growth = np.log1p(np.outer(scores, _SHARPES).clip(-1)).cumsum(axis=0)
        penalty = np.outer(autocovariances(scores, math.ceil(_LAG_YEARS * periods_a_year)), _SHARPES**2)
        self._log_wealths = np.log(_SHARES) + log_growth - penalty
        self._log_evidence = np.where(gains.cumsum() > 0, np.logaddexp.reduce(self._log_wealths, axis=1), 0.0)
        self._log_odds = log_growth[-1] - penalty[-1]

    @classmethod
    def of(cls, gains: pd.Series, days_a_year: int) -> Self:
        """Build the process of gains that are indexed by period."""
        days = pd.DatetimeIndex(gains.index).floor("D").nunique()
        return cls(gains.to_numpy(), days_a_year * len(gains) / days)

    @property
    def odds_of_usual_edge(self) -> float:
        """The likelihood ratio of an edge with USUAL_SHARPE against none."""
        return float(np.exp(min(self._log_odds[_SHARPES == USUAL_SHARPE].item(), 700)))

    def p_values(self, first_look: int = 0) -> np.ndarray:
        """Return the p-value after each period, which is 1 before the period numbered `first_look`.

        It is one over the highest wealth since the gambler was last behind. So it does not hover about a level, and a
        finding lapses only when all its evidence is gone.
        """
        evidence = self._log_evidence.clip(0)
        evidence[:first_look] = 0
        highest = pd.Series(evidence).groupby((evidence == 0).cumsum()).cummax().to_numpy()
        return np.exp(-highest.clip(max=700))

    def years_to_reach(self, p_value: float, sharpe: float) -> float:
        """Return the years until the p-value falls to `p_value`, if gains have this annual Sharpe ratio from now on."""
        years = np.geomspace(1 / 365, _MAX_YEARS, 1_000)
        growth = np.outer(years, _SHARPES * sharpe - _SHARPES**2 / 2)
        is_reached = np.logaddexp.reduce(self._log_wealths[-1] + growth, axis=1) >= -math.log(p_value)
        return float(years[np.argmax(is_reached)] if np.any(is_reached) else _MAX_YEARS)


def anytime_p_value(gains: pd.Series, days_a_year: int) -> float:
    """Return the p-value of a positive mean for these gains by period, which holds however often it is asked."""
    return float(EProcess.of(gains, days_a_year).p_values()[-1])


def _in_annual_deviations(gains: np.ndarray, periods_a_year: float) -> np.ndarray:
    """Return each gain over the annual deviation of the gains before it: of all of them, or of the recent if higher."""
    moves = np.cumsum(gains != 0)
    squares = pd.Series(gains**2).where(moves > 0)
    recent = squares.ewm(halflife=_RECENT_YEARS * periods_a_year).mean()
    variances = pd.Series(np.maximum(squares.expanding().mean(), recent)).where(moves >= _WARM_UP).shift().to_numpy()
    deviations = np.sqrt(variances * periods_a_year)
    return np.divide(gains, deviations, out=np.zeros(len(gains)), where=deviations > 0).clip(-_MAX_GAIN, _MAX_GAIN)


def autocovariances(scores: np.ndarray, lags: int) -> np.ndarray:
    """Return the running sum of each score's products with the `lags` before it, or zero where that is negative.

    Twice this is what autocorrelation, as from stale prices, has added to the variance of the scores' sum.
    """
    surprises = scores - scores.cumsum() / np.maximum(np.logical_or.accumulate(scores != 0).cumsum(), 1)
    sums = np.asarray(pd.Series(surprises).rolling(lags, min_periods=1).sum())
    earlier = np.append(0.0, sums)[:-1]
    return (surprises * earlier).cumsum().clip(0)
