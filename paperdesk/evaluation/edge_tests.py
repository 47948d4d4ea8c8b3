"""The tests of whether a walk-forward edge is more than luck, alone and among the other trials of its search."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from ..errors import join_names
from ..metrics.edge import Edge
from ..metrics.p_values import p_value_text
from ..metrics.returns import is_ruin, sharpe_of
from ..metrics.significance import TrialBootstrap, deflated_sharpe, p_value_of
from .trial_log import Rival

LEVEL = 0.05  # a p-value below this gives the verdict "skill"


@dataclass(frozen=True)
class SignificanceTests:
    """The tests of whether an agent's edge is more than luck, allowing for the other trials of its search."""

    trials: int  # this one included
    market_share: float  # the mean multiple of the market's returns that was subtracted to give the edge
    edge: float  # the mean edge a year, not compounded
    edge_sharpe: float
    spa: float
    reality_check: float
    deflated_sharpe: float
    p_value_alone: float  # as if this were the only trial
    p_value: float
    stressed_p_values: dict[str, float]  # like `p_value`, by the name of the stress test

    @classmethod
    def of(cls, edge: Edge, stressed: Mapping[str, Edge], rivals: Sequence[Rival], periods_a_year: float) -> Self:
        gains = edge.returns
        bootstrap = TrialBootstrap(gains, [rival.trial.edge() for rival in rivals])
        alone = _p_value_alone(edge)
        return cls(
            trials=len(rivals) + 1,
            market_share=edge.market_share,
            edge=float(gains.to_numpy().mean() * periods_a_year),
            edge_sharpe=sharpe_of(gains, periods_a_year),
            spa=bootstrap.superior_ability(),
            reality_check=bootstrap.reality_check(),
            deflated_sharpe=deflated_sharpe(gains, len(rivals) + 1),
            p_value_alone=alone,
            p_value=bootstrap.corrected(alone),
            stressed_p_values={name: bootstrap.corrected(_p_value_alone(each)) for name, each in stressed.items()},
        )

    def describe(self, rivals: Sequence[Rival]) -> list[str]:
        """Return sentences that give the p-value alone and corrected, and the trials that it was corrected for."""
        others = (
            f"SPA gives {p_value_text(self.spa)} and the Reality Check {p_value_text(self.reality_check)}; "
            f"the deflated Sharpe ratio is {self.deflated_sharpe:.1%}."
        )
        if not rivals:
            return [f"No other trial counts, so {p_value_text(self.p_value)} needs no correction. {others}"]
        groups = Counter((rival.trial.facts.agent.rpartition(":")[2], rival.reason) for rival in rivals)
        named = join_names((f"{count:,} of {agent} {reason}" for (agent, reason), count in groups.most_common()), 6)
        corrected = f"Corrected for {self.trials:,} trials, {p_value_text(self.p_value)}."
        return [
            f"Alone, {p_value_text(self.p_value_alone)}. {corrected} {others}",
            f"The other trials that count: {named}. `paperdesk trials list` shows them.",
        ]


def _p_value_alone(edge: Edge) -> float:
    return 1.0 if is_ruin(edge.account_returns.round(12)) else p_value_of(edge.returns)
