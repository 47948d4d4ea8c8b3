"""The gate for promotion: a paired test of whether a challenger's returns justify replacing the champion."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from datetime import date
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import logsumexp, ndtri

from ..agent import Agent
from ..broker.terms import Terms
from ..errors import agent_errors
from ..market.panel import Panel
from ..metrics.edge import WARM_UP, edge_of, invested_by_period
from ..metrics.factor_returns import HOLD, AddSizes, FactorReturns, factor_returns
from ..metrics.p_values import p_value_text
from ..metrics.returns import daily_returns, drawdown_of, is_ruin, period_returns, total_of
from ..metrics.significance import p_value_of
from ..replay import replay

MIN_PERIODS = 20
PASSED, REJECTED, DEGENERATE, TOO_LITTLE = "passed", "rejected", "degenerate", "too little data"
_SHARPES = np.array([0.05, 0.1, 0.2])  # for one period; the sizes of edge that the pooled evidence bets on
_MAX_SCORE = 4.0  # a p-value is not trusted further into either tail than this many standard errors
_NEGLIGIBLE_LEAD = 2e-3  # of the returns' deviation; two ways of holding the market differ this much by their costs


@dataclass(frozen=True)
class ReturnSeries:
    """An account's returns after costs and its edge by period, in a form that can be cut to any dates."""

    returns: pd.Series
    edge: pd.Series
    market: pd.Series  # the returns of buy-and-hold, without costs
    fills: pd.DatetimeIndex  # the bar of each fill

    @classmethod
    def of(
        cls,
        agent: Agent,
        panel: Panel,
        terms: Terms,
        first: date,
        last: date | None = None,
        add_sizes: AddSizes | None = None,
    ) -> Self:
        with agent_errors(type(agent).__name__):
            run = replay(agent, panel, terms, first, last)
        rows = panel.rows(first, last)
        factors = factor_returns(panel[: rows.stop], terms, [rows.start], add_sizes)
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

    @property
    def judged_until(self) -> date | None:
        return date.fromisoformat(self.figures["last"]) if self.figures and self.figures["last"] else None


@dataclass(frozen=True)
class Evidence:
    """The gate's tests of successive challengers to one champion, pooled so that no period counts twice.

    Each round's p-value becomes a normal score, and the scores a likelihood ratio. Without skill that ratio ever
    reaches 1/p with a chance of at most p (Ville's inequality), however many rounds there are.
    """

    until: str = ""  # the last period that is counted
    periods: int = 0
    edge: float = 0.0  # the sum of the rounds' scores, each times the root of its periods
    lead: float = 0.0  # likewise

    @classmethod
    def in_figures(cls, figures: dict[str, Any] | None) -> Self | None:
        return cls(**figures["evidence"]) if figures and "evidence" in figures else None

    @property
    def p_value(self) -> float:
        """The p-value that the challengers have both an edge and a lead."""
        log_ratios = _SHARPES * min(self.edge, self.lead) - _SHARPES**2 * self.periods / 2
        return math.exp(-max(float(np.asarray(logsumexp(log_ratios, b=1 / len(_SHARPES)))), 0.0))

    def extended(self, comparison: "PairedComparison") -> Self:
        """Return the evidence with a round's periods that it does not count yet, if there are enough to test."""
        periods = comparison.challenger.returns.loc[lambda side: side.index > (self.until or "1900")].index
        if len(periods) < MIN_PERIODS:
            return self
        challenger, champion = comparison.challenger.during(periods), comparison.champion.during(periods)
        lead = _lead(challenger, champion)

        def score(gains: pd.Series) -> float:
            if is_ruin(comparison.challenger.returns):
                return -_MAX_SCORE * len(periods) ** 0.5
            if abs(gains.to_numpy().mean()) <= _NEGLIGIBLE_LEAD * challenger.returns.to_numpy().std():
                return 0.0
            return float(np.clip(-ndtri(p_value_of(gains)), -_MAX_SCORE, _MAX_SCORE) * len(periods) ** 0.5)

        edge, lead = self.edge + score(challenger.edge), self.lead + score(lead)
        return replace(self, until=str(periods[-1]), periods=self.periods + len(periods), edge=edge, lead=lead)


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

    def verdict(self, level: float, earlier: Evidence | None = None) -> PromotionDecision:
        """Return the gate's decision. To pass, the challenger's edge and its lead in edge need p-values up to `level`.

        A lead alone is not enough, since a coin flip would beat a champion that is always wrong. The p-values are
        this test's own or, given the evidence of `earlier` rounds, those of all the rounds together.
        """
        figures = self.figures()
        evidence = earlier and earlier.extended(self)
        if evidence:
            figures |= {"evidence": asdict(evidence), "pooled_p_value": evidence.p_value}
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
        if p_value <= level:
            return PromotionDecision(PASSED, f"{self.lead()} ({p_value_text(p_value)}).", figures)
        if evidence and evidence.p_value <= level:
            pooled = f"the challengers' lead over all {evidence.periods:,} tested periods is more than luck"
            return PromotionDecision(
                PASSED, f"{self.lead()}, and {pooled} ({p_value_text(evidence.p_value)}).", figures
            )
        return PromotionDecision(REJECTED, f"{self.lead()}, which may be luck (p = {p_value:.2f}).", figures)


def too_little_data(periods: int, fix: str = "") -> PromotionDecision:
    reason = f"Only {periods} periods are new to both models, and the gate needs {MIN_PERIODS}. {fix}"
    return PromotionDecision(TOO_LITTLE, reason.rstrip())


def p_value_of_lead(
    ahead: ReturnSeries, behind: ReturnSeries, test: Callable[[pd.Series], float] = p_value_of
) -> float:
    """Return the p-value that `ahead` has more edge, or 1 if it is ruined. A ruined `behind` has an edge of zero."""
    if is_ruin(ahead.returns):
        return 1.0
    lead = _lead(ahead, behind)
    is_negligible = lead.to_numpy().mean() <= _NEGLIGIBLE_LEAD * ahead.returns.to_numpy().std()
    return 1.0 if is_negligible else test(lead)


def _lead(ahead: ReturnSeries, behind: ReturnSeries) -> pd.Series:
    return ahead.edge if is_ruin(behind.returns) else ahead.edge - behind.edge
