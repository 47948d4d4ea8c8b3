"""The small summaries of replays that are kept as JSON, and the benchmark replays that an edge is measured against."""

from collections.abc import Sequence
from datetime import date
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ..agent import Agent
from ..broker.terms import Terms
from ..decisions import Decision, Weights
from ..loading import make_benchmark
from ..market.bars import seconds_of
from ..market.panel import Panel
from ..market.view import MarketView
from ..metrics.returns import Edge, is_ruin, least_edge, period_returns
from ..replay import Replay, replay
from ..step import AccountView


class Returns(BaseModel):
    """A series of returns by period, in a form that can be stored as JSON. Times are in Unix seconds."""

    times: list[int] = []
    values: list[float] = []

    @classmethod
    def of(cls, series: pd.Series) -> Self:
        return cls(times=seconds_of(series.index).tolist(), values=series.tolist())

    @property
    def series(self) -> pd.Series:
        return pd.Series(self.values, pd.Index(np.array(self.times, "datetime64[s]"), name="time"), float)


class RunSummary(BaseModel):
    """The returns, mean exposure and number of fills of one replay."""

    returns: Returns
    exposure: float  # the mean of longs less shorts, as a share of equity
    fills: int

    @classmethod
    def of(cls, replay: Replay) -> Self:
        traded = replay.equity.iloc[min(len(replay.curve) - 1, 1) :]  # nothing can fill on the opening bar
        returns = Returns.of(period_returns(traded, replay.initial_cash))
        return cls(returns=returns, exposure=replay.exposure.to_numpy().mean(), fills=replay.performance.fills)

    @classmethod
    def chained(cls, runs: Sequence["RunSummary"]) -> Self:
        times = [time for run in runs for time in run.returns.times]
        returns = Returns(times=times, values=[value for run in runs for value in run.returns.values])
        exposure = np.average([run.exposure for run in runs], weights=[len(run.returns.times) for run in runs])
        return cls(returns=returns, exposure=float(exposure), fills=sum(run.fills for run in runs))

    @property
    def ruined(self) -> bool:
        return is_ruin(self.returns.values)

    def edge(self, markets: Sequence["RunSummary"]) -> Edge:
        return least_edge(self.returns.series, (market.returns.series for market in markets), self.exposure)


def market_runs(panel: Panel, terms: Terms, first: date | None, last: date | None = None) -> list[RunSummary]:
    """Return a RunSummary for each of two benchmarks: buy-and-hold, and an equal-weight index of the universe.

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
