"""The small summaries of replays that are kept as JSON, from which their edges are computed."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ..broker.terms import Terms
from ..market.bars import seconds_of
from ..market.panel import Panel
from ..metrics.edge import Edge, edge_of, invested_by_period
from ..metrics.factor_returns import FactorReturns
from ..metrics.performance import NOTABLE_IDLE_DAYS
from ..metrics.returns import is_ruin, period_returns
from ..replay import Replay


class Returns(BaseModel):
    """A series of returns by period, in a form that can be stored as JSON. Times are in Unix seconds."""

    times: list[int] = []
    values: list[float] = []

    @classmethod
    def of(cls, series: pd.Series) -> Self:
        return cls(times=seconds_of(series.index).tolist(), values=series.tolist())

    @property
    def series(self) -> pd.Series:
        times = np.array(self.times, np.int64).view("datetime64[s]")
        return pd.Series(np.array(self.values, float), pd.Index(times, name="time"))


class RunSummary(BaseModel):
    """The returns, invested capital and trading of one replay."""

    returns: Returns
    invested: list[float]  # the share of equity that bears the short rate, for each of the returns
    fills: int
    traded: list[str]  # the symbols

    @classmethod
    def of(cls, replay: Replay, terms: Terms | None = None) -> Self:
        returns = traded_returns(replay.equity, replay.initial_cash)
        invested = invested_by_period(replay.exposure, terms or Terms()).reindex(returns.index).tolist()
        columns = np.unique(replay.journal["column"][replay.journal["quantity"] != 0])
        traded = [replay.panel.symbols[column] for column in columns]
        return cls(returns=Returns.of(returns), invested=invested, fills=replay.performance.fills, traded=traded)

    @classmethod
    def chained(cls, runs: Sequence["RunSummary"]) -> Self:
        times = [time for run in runs for time in run.returns.times]
        return cls(
            returns=Returns(times=times, values=[value for run in runs for value in run.returns.values]),
            invested=[share for run in runs for share in run.invested],
            fills=sum(run.fills for run in runs),
            traded=sorted({symbol for run in runs for symbol in run.traded}),
        )

    @property
    def ruined(self) -> bool:
        return is_ruin(self.returns.values)

    def edge(self, factors: FactorReturns) -> Edge:
        """Return the replay's Edge, which is all zero if it is negligible."""
        returns = self.returns.series
        return edge_of(returns, pd.Series(self.invested, returns.index), factors).rounded()


def returns_after_write_offs(replay: Replay, later: Panel) -> Returns:
    """Return a replay's returns had its vanished holdings been worth nothing. `later` has the bars after the replay.

    They are the long positions that were delisted on unknown terms, or that stopped trading and never trade again.
    """
    payouts, final = replay.assumed_delistings, replay.holdings
    losses = np.bincount(payouts["row"], payouts["cash"], len(replay.curve)).astype(float)
    idle = final[(final["idle_days"] >= NOTABLE_IDLE_DAYS) & (final["quantity"] > 0)]
    gone = idle[~(later.bars["close"][:, idle["column"]] > 0).any(axis=0)]
    losses[-1] += gone["quantity"] * (1 - gone["written_down"]) @ replay.panel.bars["mark"][-1, gone["column"]]
    kept = 1 - np.divide(losses, replay.curve, out=np.zeros(len(losses)), where=replay.curve > 0)
    return Returns.of(traded_returns(replay.equity * kept.clip(0).cumprod(), replay.initial_cash))


def traded_returns(equity: pd.Series, opening: float) -> pd.Series:
    """Return an equity curve's returns by period, without that of the opening bar."""
    return period_returns(equity.iloc[min(len(equity) - 1, 1) :], opening)  # nothing can fill on the opening bar
