"""From the folds' returns to one verdict."""

from dataclasses import dataclass
from typing import Literal, Self

from ..metrics.returns import sharpe_of
from ..metrics.significance import deflated_sharpe, reality_check, strictest_p_value, superior_ability
from .fold_results import FoldResult
from .trial_log import OtherTrials

LEVEL = 0.05
Verdict = Literal["skill", "no evidence", "too little data"]


@dataclass(frozen=True)
class SignificanceTests:
    """Of the edge: the return beyond its usual share of the market."""

    trials: int  # this one included
    market_share: float
    edge: float  # a year, not compounded
    edge_sharpe: float
    spa: float
    reality_check: float
    deflated_sharpe: float
    p_value: float

    @classmethod
    def of(cls, outcome: FoldResult, others: OtherTrials, periods_a_year: float) -> Self:
        edge, share = outcome.edge
        spa = superior_ability(edge, others.edges)
        worse = [rival for rival in others.edges if rival.reindex(edge.index).sum() <= edge.sum()]
        # White's test is of the best trial, so where that is another, it is made without the better ones too.
        fields = [others.edges] if len(worse) == len(others.edges) else [others.edges, worse]
        return cls(
            trials=others.count + 1,
            market_share=share,
            edge=float(edge.to_numpy().mean() * periods_a_year),
            edge_sharpe=sharpe_of(edge, periods_a_year),
            spa=spa,
            reality_check=max(reality_check(edge, rivals) for rivals in fields),
            deflated_sharpe=deflated_sharpe(edge, others.count + 1),
            p_value=1.0 if outcome.own.ruined else strictest_p_value(edge, spa),
        )

    @property
    def word(self) -> Verdict:
        return "skill" if self.p_value < LEVEL else "no evidence"
