"""Scores factors against the later returns of a span's tradable stocks, and against the common styles."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import nan

import numpy as np

from ..market.panel import Panel
from .engine import Engine, features_of
from .language import Formula
from .metrics import FactorMetrics, mean_of_known
from .parser import parse
from .ranks import CorrelationTarget
from .universe import forward_returns, month_starts, require_daily, require_stocks, require_tradable, tradable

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
        """Return each stock's return from rows `starts` to `ends`, or NaN if it was untradable on the span's `days`."""
        earned = forward_returns(self.panel, starts.clip(max=len(self.panel) - 1), ends)
        return np.where(self.tradable[days], earned, nan)

    def values(self, formulas: Sequence[Formula], lenient: bool = False) -> Iterator[np.ndarray]:
        """Yield each formula's values as days × symbols. The memory is reused, so use one before taking the next."""
        lookback = max((formula.lookback for formula in formulas), default=0)
        for batch in Engine(self.panel, self.rows, self.traded, lookback).batches(formulas, lenient):
            yield from batch

    @cached_property
    def styles(self) -> list[FactorMetrics]:
        """The metrics of each style factor, such as momentum, that the data has the features for."""
        features = set(features_of(self.panel))
        formulas = {name: formula for name, text in STYLES.items() if (formula := parse(text)).features <= features}
        values = self.values(list(formulas.values()), lenient=True)
        return [self.evaluate(name, style_values) for name, style_values in zip(formulas, values, strict=True)]

    @cached_property
    def delayed(self) -> dict[int, CorrelationTarget]:
        """For each delay in DECAY_BARS, the forward returns that begin that long after each month's first session."""
        rows = self.rows[self.monthly]
        return {
            bars: CorrelationTarget(self.returns(self.monthly, rows + bars, rows + bars + self.horizon))
            for bars in DECAY_BARS
        }

    @cached_property
    def month_returns(self) -> np.ndarray:
        """Each tradable stock's return from one month's first session to the next month's, as months × symbols."""
        rows = self.rows[self.monthly]
        return self.returns(np.flatnonzero(self.monthly)[:-1], rows[:-1], rows[1:])

    @cached_property
    def equal_weights(self) -> np.ndarray:
        """The monthly returns of a portfolio that holds all tradable stocks in equal parts."""
        return np.array(list(map(mean_of_known, self.month_returns)))

    def evaluate(self, name: str, values: np.ndarray) -> FactorMetrics:
        """Return the information coefficients and other metrics of a factor's values, which are days × symbols."""
        coverage = np.count_nonzero(self.tradable & np.isfinite(values)) / np.count_nonzero(self.tradable)
        monthly = np.where(self.tradable[self.monthly], values[self.monthly], nan)
        ics, rank_ics = self.target.correlations(values)
        return FactorMetrics(self, name, ics, rank_ics, coverage, monthly)
