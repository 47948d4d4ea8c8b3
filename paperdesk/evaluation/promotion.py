"""The gate for promotion: a paired test of whether a challenger's returns justify replacing the champion."""

from dataclasses import asdict, dataclass, replace
from datetime import date
from typing import Any, NamedTuple, Self

import pandas as pd

from ..agent import Agent
from ..broker.terms import Terms
from ..errors import agent_errors
from ..market.panel import Panel
from ..metrics.edge import WARM_UP, edge_of, invested_by_period
from ..metrics.factor_returns import HOLD, FactorReturns, factor_returns
from ..metrics.returns import daily_returns, drawdown_of, is_ruin, period_returns, total_of
from ..metrics.significance import p_value_of
from ..replay import replay

MIN_PERIODS = 20
PASSED, REJECTED, DEGENERATE, TOO_LITTLE = "passed", "rejected", "degenerate", "too little data"
_NEGLIGIBLE_LEAD = 2e-3  # of the returns' deviation; two ways of holding the market differ this much by their costs


@dataclass(frozen=True)
class ReturnSeries:
    """An account's returns after costs and its edge by period, in a form that can be cut to any dates."""

    returns: pd.Series
    edge: pd.Series
    market: pd.Series  # the returns of buy-and-hold, without costs
    fills: pd.DatetimeIndex  # the bar of each fill

    @classmethod
    def of(cls, agent: Agent, panel: Panel, terms: Terms, first: date, last: date | None = None) -> Self:
        with agent_errors(type(agent).__name__):
            run = replay(agent, panel, terms, first, last)
        rows = panel.rows(first, last)
        factors = factor_returns(panel[: rows.stop], terms, [rows.start])
        returns, invested = period_returns(run.equity, run.initial_cash), invested_by_period(run.exposure, terms)
        return cls.hedged(returns, invested, factors, pd.DatetimeIndex(run.fills["time"]))

    @classmethod
    def hedged(cls, returns: pd.Series, invested: pd.Series, factors: FactorReturns, fills: pd.DatetimeIndex) -> Self:
        """Build the series from an account's whole record, so that a later cut keeps the hedges that it had."""
        market = pd.Series(factors.table[HOLD]).reindex(returns.index, fill_value=0.0)
        return cls(returns, edge_of(returns, invested, factors).rounded().returns, market, fills)

    def during(self, periods: pd.Index) -> Self:
        returns, edge, market = (series.reindex(periods) for series in (self.returns, self.edge, self.market))
        fills = self.fills[self.fills.floor("D").isin(pd.DatetimeIndex(periods).floor("D"))]
        return replace(self, returns=returns, edge=edge, market=market, fills=fills)

    def by_day(self) -> Self:
        returns, market = (daily_returns((series + 1).cumprod(), 1.0) for series in (self.returns, self.market))
        edge = pd.Series(self.edge.groupby(pd.DatetimeIndex(self.edge.index).floor("D")).sum())
        return replace(self, returns=returns, edge=edge, market=market)

    def score(self) -> "Score":
        return Score(
            total_return=total_of(self.returns),
            market_return=total_of(self.market),
            edge=float(self.edge.to_numpy().sum()),
            max_drawdown=drawdown_of(self.returns),
            fills=len(self.fills),
        )


@dataclass(frozen=True)
class Score:
    """The totals by which a challenger and a champion are compared."""

    total_return: float
    market_return: float
    edge: float  # the sum of `ReturnSeries.edge` over the periods
    max_drawdown: float
    fills: int


class PromotionDecision(NamedTuple):
    """The gate's outcome for a challenger, with the reason in words and the figures behind it."""

    outcome: str
    reason: str
    figures: dict[str, Any] | None = None


class PairedComparison:
    """A comparison of a challenger with a champion over the periods in which both have returns."""

    def __init__(self, challenger: ReturnSeries, champion: ReturnSeries) -> None:
        self.periods = challenger.returns.index.intersection(champion.returns.index)
        self.challenger, self.champion = challenger.during(self.periods), champion.during(self.periods)
        self.scores = self.challenger.score(), self.champion.score()

    def figures(self) -> dict[str, Any]:
        days = [str(period)[:10] for period in self.periods] or [None]
        challenger, champion = map(asdict, self.scores)
        span = {"first": days[0], "last": days[-1], "periods": len(self.periods)}
        return span | {"challenger": challenger, "champion": champion}

    def shortfall(self) -> str | None:
        """Return why the challenger fails, or None if it leads in return and in a positive edge, by luck or not."""
        new, old = self.scores
        if new.total_return <= old.total_return:
            return f"It made {new.total_return:+.2%} after costs, and the champion {old.total_return:+.2%}."
        if len(self.periods) <= WARM_UP + 1:  # no hedge is known yet, so neither has an edge
            return None
        if new.edge <= 0:
            return f"Its {new.total_return:+.2%} is no more than its share of the market's {new.market_return:+.2%}."
        if new.edge <= old.edge and not is_ruin(self.champion.returns):
            return f"Beyond the market it made {new.edge:+.2%}, and the champion {old.edge:+.2%}."
        return None

    def lead(self) -> str:
        """Return a clause that gives the challenger's return and edge against the champion's."""
        new, old = self.scores
        after_costs = f"It made {new.total_return:+.2%} after costs against {old.total_return:+.2%}"
        return f"{after_costs}, and beyond the market {new.edge:+.2%} against {old.edge:+.2%}"

    def verdict(self, level: float) -> PromotionDecision:
        """Return the gate's decision. To pass, the challenger's edge and its lead in edge need p-values up to `level`.

        A lead alone is not enough, since a coin flip would beat a champion that is always wrong.
        """
        figures = self.figures()
        fills = self.challenger.fills
        if len(self.periods) < MIN_PERIODS:
            return too_little_data(len(self.periods))
        if fills.nunique() < 2:
            habit = "trades once and then only holds" if len(fills) else "never trades"
            return PromotionDecision(DEGENERATE, f"It {habit}.", figures)
        if shortfall := self.shortfall():
            return PromotionDecision(REJECTED, shortfall, figures)
        p_value = max(p_value_of(self.challenger.edge), p_value_of_lead(self.challenger, self.champion))
        figures["p_value"] = p_value
        if p_value > level:
            return PromotionDecision(REJECTED, f"{self.lead()}, which may be luck (p = {p_value:.2f}).", figures)
        return PromotionDecision(PASSED, f"{self.lead()} (p = {p_value:.3f}).", figures)


def too_little_data(periods: int) -> PromotionDecision:
    reason = f"Only {periods} periods are new to both models, and the gate needs {MIN_PERIODS}."
    return PromotionDecision(TOO_LITTLE, reason)


def p_value_of_lead(ahead: ReturnSeries, behind: ReturnSeries) -> float:
    """Return the p-value that `ahead` has more edge, or 1 if it is ruined. A ruined `behind` has an edge of zero."""
    if is_ruin(ahead.returns):
        return 1.0
    lead = ahead.edge if is_ruin(behind.returns) else ahead.edge - behind.edge
    is_negligible = lead.to_numpy().mean() <= _NEGLIGIBLE_LEAD * ahead.returns.to_numpy().std()
    return 1.0 if is_negligible else p_value_of(lead)
