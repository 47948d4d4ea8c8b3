"""The benchmarks that an agent's edge is measured against: buy-and-hold, and an equal-weight index."""

from datetime import date

import numpy as np

from ..agent import Agent
from ..broker.terms import Terms
from ..decisions import Decision, Weights
from ..loading import make_benchmark
from ..market.panel import Panel
from ..market.view import MarketView
from ..replay import replay
from ..step import AccountView
from .fold_results import RunSummary


def market_runs(panel: Panel, terms: Terms, first: date | None, last: date | None = None) -> list[RunSummary]:
    """Replay the two benchmarks: buy-and-hold, and an equal-weight index of the changing universe.

    Against buy-and-hold alone, being long in any symbol that joined after the first day would count as an edge.
    """
    rows = panel.rows(first, last)
    agents = make_benchmark(), EqualWeightIndex(panel[rows.start : rows.stop])
    return [RunSummary.of(replay(agent, panel, terms.for_benchmark(panel), first, last)) for agent in agents]


class EqualWeightIndex(Agent):
    """A benchmark agent that holds the universe, and resets to equal weights when a symbol joins or leaves."""

    def __init__(self, span: Panel) -> None:
        super().__init__()
        # With hindsight, a symbol whose prices end is sold on its last bar, so that the index stays fully invested.
        days = span.clock["day"]
        priced = span.bars["close"] > 0
        last = np.where(priced.any(axis=0), len(span) - 1 - priced[::-1].argmax(axis=0), -1)
        ends = np.where((last >= 0) & (days[last] == days[-1]), len(span), last - 1)
        self._held = span.bars["member"] & (np.arange(len(span))[:, None] < ends)
        self._changes = {0, *(np.flatnonzero(np.diff(self._held, axis=0).any(axis=1)) + 1).tolist()}

    @property
    def history(self) -> int:
        return 1

    def decide(self, market: MarketView, account: AccountView) -> Decision | None:
        if account.age not in self._changes:
            return None
        return Weights.equal(market.symbols[column] for column in np.flatnonzero(self._held[account.age]))
