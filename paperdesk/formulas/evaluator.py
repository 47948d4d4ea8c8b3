"""What factors are judged against: a span's tradable stocks, their later returns, and the common styles."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from math import nan

import numpy as np

from ..market.panel import Panel
from .engine import Engine, features_of
from .language import Formula
from .metrics import FactorMetrics, mean_of_known
from .parser import parse
from .ranks import Target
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
    def __init__(self, panel: Panel, span: range, horizon: int = 20) -> None:
        require_daily(panel.interval)
        require_stocks(len(panel.symbols))
        self.panel, self.rows, self.horizon = panel, np.array(span), horizon
        self.dates = panel.clock["day"][self.rows].astype("datetime64[D]")
        self.tradable, self.traded = tradable(panel, self.rows), panel.bars["close"][self.rows] > 0
        self.traded &= panel.bars["member"][self.rows]
        require_tradable(self.tradable)
        self.monthly = month_starts(panel, self.rows)
        self.target = Target(self.returns(slice(None), self.rows, self.rows + horizon))

    def returns(self, days: slice | np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Of the stocks that were tradable on these of the span's days."""
        earned = forward_returns(self.panel, starts.clip(max=len(self.panel) - 1), ends)
        return np.where(self.tradable[days], earned, nan)

    def values(self, formulas: Sequence[Formula], lenient: bool = False) -> Iterator[np.ndarray]:
        """Each formula's, for every member with a bar. Use one before taking the next."""
        engine = Engine(self.panel, self.rows, self.traded, max((formula.reach for formula in formulas), default=0))
        for batch in engine.batches(formulas, lenient):
            yield from batch

    @cached_property
    def styles(self) -> list[FactorMetrics]:
        """Those that the data allows."""
        features = set(features_of(self.panel))
        formulas = {name: formula for name, text in STYLES.items() if (formula := parse(text)).features <= features}
        values = self.values(list(formulas.values()), lenient=True)
        return [self.appraise(name, each) for name, each in zip(formulas, values, strict=True)]

    @cached_property
    def delayed(self) -> dict[int, Target]:
        """From each month's first session, the returns that begin so many bars later."""
        rows = self.rows[self.monthly]
        return {
            bars: Target(self.returns(self.monthly, rows + bars, rows + bars + self.horizon)) for bars in DECAY_BARS
        }

    @cached_property
    def month_returns(self) -> np.ndarray:
        """From each month's first session to the next one's."""
        rows = self.rows[self.monthly]
        return self.returns(np.flatnonzero(self.monthly)[:-1], rows[:-1], rows[1:])

    @cached_property
    def equal_weights(self) -> np.ndarray:
        return np.array(list(map(mean_of_known, self.month_returns)))

    def appraise(self, name: str, values: np.ndarray) -> FactorMetrics:
        coverage = np.count_nonzero(self.tradable & np.isfinite(values)) / np.count_nonzero(self.tradable)
        monthly = np.where(self.tradable[self.monthly], values[self.monthly], nan)
        ics, rank_ics = self.target.correlations(values)
        return FactorMetrics(self, name, ics, rank_ics, coverage, monthly)
