"""A factor's metrics: how well it ranks later returns, what its deciles earn, and which styles it resembles."""

from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..metrics.returns import drawdowns, sharpe_of
from .ranks import CorrelationTarget, ranks

if TYPE_CHECKING:
    from .evaluator import FactorEvaluator

_DECILES = 10
_MONTHS_A_YEAR = 12


@dataclass(frozen=True)
class FactorMetrics:
    """One factor's daily information coefficients (ICs) and monthly values, and the metrics derived from them."""

    evaluator: "FactorEvaluator"
    name: str
    ics: np.ndarray  # for each day
    rank_ics: np.ndarray
    coverage: float  # the share of tradable stock-days that have a value
    monthly_values: np.ndarray

    @cached_property
    def headline(self) -> dict[str, float]:
        """The mean IC and rank IC, the ICIR of the months' first sessions, and the coverage."""
        return {
            "ic": mean_of_known(self.ics),
            "rank_ic": mean_of_known(self.rank_ics),
            "icir": information_ratio(self.rank_ics[self.evaluator.monthly]),
            "coverage": self.coverage,
        }

    @cached_property
    def deciles(self) -> np.ndarray:
        """Each stock's decile in each month, from 1 (lowest) to 10, or 0 without a value. Ties share a decile."""
        shares = ranks(self.monthly_values[:-1]) / 12**0.5 + 0.5
        return np.nan_to_num(shares.clip(0, 0.99) * _DECILES + 1).astype(int)

    @cached_property
    def decile_returns(self) -> np.ndarray:
        """The equal-weighted return of each decile before costs, as months × deciles."""
        months = len(self.deciles)
        bins = _DECILES + 1  # bin 0 takes the stocks without a value
        groups = (self.deciles + bins * np.arange(months)[:, None]).ravel()
        totals = np.bincount(groups, self.evaluator.month_returns.ravel(), months * bins)
        counts = np.bincount(groups, None, months * bins)
        return (totals / np.where(counts, counts, nan)).reshape(months, bins)[:, 1:]

    @property
    def long_short(self) -> np.ndarray:
        return self.decile_returns[:, -1] - self.decile_returns[:, 0]

    @property
    def excess(self) -> np.ndarray:
        """Each month's return of the top decile, less that of all tradable stocks."""
        return self.decile_returns[:, -1] - self.evaluator.equal_weights

    def by_month(self) -> pd.DataFrame:
        """Return each month's mean rank IC, with the cumulative returns and drawdown up to its first session."""
        starts = self.evaluator.dates[self.evaluator.monthly].astype("datetime64[M]").astype("datetime64[s]")
        long_short, excess = (_growth(returns)[: len(starts)] for returns in (self.long_short, self.excess))
        curves = {"long_short": long_short - 1, "excess": excess - 1, "drawdown": -drawdowns(excess)}
        rank_ics = pd.Series(self.rank_ics, self.evaluator.dates).resample("MS").mean()
        return rank_ics.to_frame("rank_ic").join(pd.DataFrame(curves, starts))

    def figures(self) -> dict[str, Any]:
        """Return all the metrics, as `paperdesk factor --json` prints them."""
        evaluator = self.evaluator
        factor = CorrelationTarget(self.monthly_values)
        top = self.deciles == _DECILES
        top = top[top.any(axis=1)]
        years = evaluator.dates.astype("datetime64[Y]")
        return {
            "formula": self.name,
            **self.headline,
            "long": _annual(self.decile_returns[:, -1]),
            "long_short": _annual(self.long_short),
            "excess": _annual(self.excess),
            "sharpe": information_ratio(self.excess) * _MONTHS_A_YEAR**0.5,
            "max_drawdown": float(drawdowns(_growth(self.excess)).max()) if len(top) else nan,
            "turnover": mean_of_known((top[1:] & ~top[:-1]).sum(axis=1) / top[1:].sum(axis=1)),
            "deciles": list(map(_annual, self.decile_returns.T)),
            "by_year": {str(year): mean_of_known(self.rank_ics[years == year]) for year in np.unique(years)},
            "decay": {
                bars: mean_of_known(later.spearman(self.monthly_values)) for bars, later in evaluator.delayed.items()
            },
            "styles": {
                style.name: {"correlation": mean_of_known(factor.spearman(style.monthly_values)), **style.headline}
                for style in evaluator.styles
            },
        }


def mean_of_known(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(known.mean()) if len(known) else nan


def information_ratio(values: np.ndarray) -> float:
    """Return the mean of the finite values over their standard deviation, or NaN if they do not vary."""
    known = values[np.isfinite(values)]
    return sharpe_of(known) if len(known) > 1 and known.std() > 1e-12 else nan


def _annual(monthly: np.ndarray) -> float:
    """Compound monthly returns to an annual rate. A long-short loss of over 100% counts as a total loss."""
    return float(np.expm1(_MONTHS_A_YEAR * mean_of_known(np.log1p(monthly.clip(min=-1 + 1e-12)))))


def _growth(monthly: np.ndarray) -> np.ndarray:
    return np.nancumprod([1, *1 + monthly])
