"""Scores factors against the later returns of a span's tradable stocks: by IC, by decile and against common styles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import nan
from typing import Any

import numpy as np
import pandas as pd

from ..market.panel import Panel
from ..market.tradability import forward_returns, month_starts, tradable
from ..metrics.returns import drawdowns, information_ratio, mean_of_known
from .engine import Engine, features_of
from .language import Formula
from .parser import parse
from .ranks import CorrelationTarget, ranks
from .requirements import require_daily, require_stocks, require_tradable

# Value, size and profitability need accounts and share counts, which bars do not have.
STYLES = {
    "momentum": "Ref(close, 20) / Ref(close, 240)",
    "reversal": "Ref(close, 20) / close",
    "volatility": "Std(close / Ref(close, 1), 20)",
    "liquidity": "Mean(close * volume, 20)",
    "activity": "Mean(volume, 20) / Mean(volume, 240)",
    "price": "close",
}
DECAY_BARS = (0, 5, 10, 20, 40, 60)

_DECILES = 10
_MONTHS_A_YEAR = 12


class FactorEvaluator:
    """Scores factors over one span of a daily panel, by how well they predict the next `horizon` bars' returns."""

    def __init__(self, panel: Panel, span: range, horizon: int = 20) -> None:
        require_daily(panel.interval)
        require_stocks(len(panel.symbols))
        self.panel, self.rows, self.horizon = panel, np.array(span), horizon
        self.dates = panel.clock["day"][self.rows].astype("datetime64[D]")
        self.tradable = tradable(panel, self.rows)
        self.traded = (panel.bars["close"][self.rows] > 0) & panel.bars["member"][self.rows]
        require_tradable(self.tradable)
        self.monthly = month_starts(panel, self.rows)
        self.target = CorrelationTarget(self.returns(slice(None), self.rows, self.rows + horizon))

    def returns(self, days: slice | np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Return an array of days × symbols: the returns from each panel row in `starts` to its partner in `ends`.

        `days` selects the matching days of the span. A stock that is untradable on its day gets NaN.
        """
        earned = forward_returns(self.panel, starts.clip(max=len(self.panel) - 1), ends)
        return np.where(self.tradable[days], earned, nan)

    def values(self, formulas: Sequence[Formula], lenient: bool = False) -> Iterator[np.ndarray]:
        """Yield each formula's values as days × symbols. The memory is reused, so use one before taking the next."""
        lookback = max((formula.lookback for formula in formulas), default=0)
        for batch in Engine(self.panel, self.rows, self.traded, lookback).batches(formulas, lenient):
            yield from batch

    @cached_property
    def styles(self) -> "list[FactorMetrics]":
        """The metrics of each style factor, such as momentum, that the data has the features for."""
        features = set(features_of(self.panel))
        formulas = {name: formula for name, text in STYLES.items() if (formula := parse(text)).features <= features}
        values = self.values(list(formulas.values()), lenient=True)
        return [self.evaluate(name, style_values) for name, style_values in zip(formulas, values, strict=True)]

    @cached_property
    def delayed(self) -> dict[int, CorrelationTarget]:
        """For each delay in DECAY_BARS, the forward returns that begin that long after each month's first session."""
        rows = self.rows[self.monthly]
        later = {bars: self.returns(self.monthly, rows + bars, rows + bars + self.horizon) for bars in DECAY_BARS}
        return {bars: CorrelationTarget(returns) for bars, returns in later.items()}

    @cached_property
    def month_returns(self) -> np.ndarray:
        """Each tradable stock's return from one month's first session to the next month's, as months × symbols."""
        rows = self.rows[self.monthly]
        return self.returns(np.flatnonzero(self.monthly)[:-1], rows[:-1], rows[1:])

    @cached_property
    def equal_weights(self) -> np.ndarray:
        """The monthly returns of a portfolio that holds all tradable stocks in equal parts."""
        return np.array(list(map(mean_of_known, self.month_returns)))

    def evaluate(self, name: str, values: np.ndarray) -> "FactorMetrics":
        """Return the information coefficients and other metrics of a factor's values, which are days × symbols."""
        coverage = np.count_nonzero(self.tradable & np.isfinite(values)) / np.count_nonzero(self.tradable)
        monthly = np.where(self.tradable[self.monthly], values[self.monthly], nan)
        ics, rank_ics = self.target.correlations(values)
        return FactorMetrics(self, name, ics, rank_ics, coverage, monthly)


@dataclass(frozen=True)
class FactorMetrics:
    """One factor's daily information coefficients (ICs) and monthly values, and the metrics derived from them."""

    evaluator: FactorEvaluator
    name: str
    ics: np.ndarray  # for each day
    rank_ics: np.ndarray
    coverage: float  # the share of tradable stock-days that have a value
    monthly_values: np.ndarray

    @cached_property
    def headline(self) -> dict[str, float]:
        """A dict of the mean IC and rank IC, the coverage, and `icir`: the monthly rank ICs' mean over deviation."""
        return {
            "ic": mean_of_known(self.ics),
            "rank_ic": mean_of_known(self.rank_ics),
            "icir": information_ratio(self.rank_ics[self.evaluator.monthly]),
            "coverage": self.coverage,
        }

    @cached_property
    def deciles(self) -> np.ndarray:
        """Each stock's decile, 1 (lowest) to 10 or 0 without a value, as months × symbols without the last month."""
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
        """Return a table by month of its mean rank IC, and the cumulative returns and drawdown at its first session."""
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


def _annual(monthly: np.ndarray) -> float:
    """Return the annual rate that the known monthly returns compound to. A loss of over 100% counts as a total loss."""
    return float(np.expm1(_MONTHS_A_YEAR * mean_of_known(np.log1p(monthly.clip(min=-1 + 1e-12)))))


def _growth(monthly: np.ndarray) -> np.ndarray:
    return np.nancumprod([1, *1 + monthly])
