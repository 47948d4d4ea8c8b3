"""A factor's figures: how well it ranks later returns, what its deciles earn, and which styles it resembles."""

from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .ranks import CorrelationTarget, ranks

if TYPE_CHECKING:
    from .evaluator import FactorEvaluator

_DECILES, _MONTHS = 10, 12


@dataclass(frozen=True)
class FactorMetrics:
    judge: "FactorEvaluator"
    name: str
    ics: np.ndarray  # for each day
    rank_ics: np.ndarray
    coverage: float  # the share of tradable stock-days that have a value
    monthly_values: np.ndarray

    @cached_property
    def headline(self) -> dict[str, float]:
        return {
            "ic": mean_of_known(self.ics),
            "rank_ic": mean_of_known(self.rank_ics),
            "icir": information_ratio(self.rank_ics[self.judge.monthly]),
            "coverage": self.coverage,
        }

    @cached_property
    def deciles(self) -> np.ndarray:
        """Months × stocks: from 1 for the lowest values to 10, and 0 without a value. Ties stay together."""
        shares = ranks(self.monthly_values[:-1]) / 12**0.5 + 0.5
        return np.nan_to_num(shares.clip(0, 0.99) * _DECILES + 1).astype(int)

    @cached_property
    def decile_returns(self) -> np.ndarray:
        """Months × deciles, in equal weights and before costs."""
        months, kinds, earned = len(self.deciles), _DECILES + 1, self.judge.month_returns.ravel()
        groups = (self.deciles + kinds * np.arange(months)[:, None]).ravel()
        totals, counts = np.bincount(groups, earned, months * kinds), np.bincount(groups, None, months * kinds)
        return (totals / np.where(counts, counts, nan)).reshape(months, kinds)[:, 1:]

    @property
    def long_short(self) -> np.ndarray:
        return self.decile_returns[:, -1] - self.decile_returns[:, 0]

    @property
    def excess(self) -> np.ndarray:
        """Each month's return of the top decile, less that of all tradable stocks."""
        return self.decile_returns[:, -1] - self.judge.equal_weights

    def by_month(self) -> pd.DataFrame:
        """The month's mean rank IC, and the returns up to its first session."""
        starts = self.judge.dates[self.judge.monthly].astype("datetime64[M]").astype("datetime64[s]")
        long_short, excess = (_growth(returns)[: len(starts)] for returns in (self.long_short, self.excess))
        curves = pd.DataFrame(
            {"long_short": long_short - 1, "excess": excess - 1, "drawdown": -_drawdowns(excess)}, starts
        )
        return pd.Series(self.rank_ics, self.judge.dates).resample("MS").mean().to_frame("rank_ic").join(curves)

    def figures(self) -> dict[str, Any]:
        judge, own, top = self.judge, CorrelationTarget(self.monthly_values), self.deciles == _DECILES
        top, years = top[top.any(axis=1)], judge.dates.astype("datetime64[Y]")
        return {
            "formula": self.name,
            **self.headline,
            "long": _annual(self.decile_returns[:, -1]),
            "long_short": _annual(self.long_short),
            "excess": _annual(self.excess),
            "sharpe": information_ratio(self.excess) * _MONTHS**0.5,
            "max_drawdown": float(_drawdowns(_growth(self.excess)).max()) if len(top) else nan,
            "turnover": mean_of_known((top[1:] & ~top[:-1]).sum(axis=1) / top[1:].sum(axis=1)),
            "deciles": list(map(_annual, self.decile_returns.T)),
            "by_year": {str(year): mean_of_known(self.rank_ics[years == year]) for year in np.unique(years)},
            "decay": {
                bars: mean_of_known(later.spearman(self.monthly_values)) for bars, later in judge.delayed.items()
            },
            "styles": {
                style.name: {"correlation": mean_of_known(own.spearman(style.monthly_values)), **style.headline}
                for style in judge.styles
            },
        }


def mean_of_known(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(known.mean()) if len(known) else nan


def information_ratio(values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(known.mean() / known.std(ddof=1)) if len(known) > 1 and known.std() > 1e-12 else nan


def _annual(monthly: np.ndarray) -> float:
    """Compounded. A long-short book can lose more than all it has, and then counts as lost."""
    return float(np.expm1(_MONTHS * mean_of_known(np.log1p(monthly.clip(min=-1 + 1e-12)))))


def _growth(monthly: np.ndarray) -> np.ndarray:
    return np.nancumprod([1, *1 + monthly])


def _drawdowns(growth: np.ndarray) -> np.ndarray:
    return 1 - growth / np.maximum.accumulate(growth)
