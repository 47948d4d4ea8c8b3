"""The small summaries of replays that an evaluation keeps. They are cached as JSON."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ..market.bars import seconds_of
from ..metrics.returns import Edge, is_ruin, least_edge, period_returns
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
        """Join the summaries of consecutive replays into one."""
        times = [time for run in runs for time in run.returns.times]
        returns = Returns(times=times, values=[value for run in runs for value in run.returns.values])
        exposure = np.average([run.exposure for run in runs], weights=[len(run.returns.times) for run in runs])
        return cls(returns=returns, exposure=float(exposure), fills=sum(run.fills for run in runs))

    @property
    def ruined(self) -> bool:
        return is_ruin(self.returns.values)

    def edge(self, markets: Sequence["RunSummary"]) -> Edge:
        return least_edge(self.returns.series, (market.returns.series for market in markets), self.exposure)


class FoldResult(BaseModel):
    """The replays of one fold, or of several in a row: the agent's, the benchmarks' and the stress tests'."""

    own: RunSummary
    markets: list[RunSummary]  # buy-and-hold first
    stressed: dict[str, RunSummary] = {}
    seeds: dict[int, RunSummary] = {}  # each alone
    baselines: dict[str, RunSummary] = {}
    about: str = ""  # the trained agent's `describe()`

    @classmethod
    def chained(cls, results: Sequence["FoldResult"]) -> Self:
        """Join the results of consecutive folds, keeping only the replays that every fold has."""

        def common(groups: list[dict]) -> dict:
            names = [name for name in groups[0] if all(name in group for group in groups)]
            return {name: RunSummary.chained([group[name] for group in groups]) for name in names}

        return cls(
            own=RunSummary.chained([result.own for result in results]),
            markets=[RunSummary.chained(runs) for runs in zip(*(result.markets for result in results), strict=True)],
            stressed=common([result.stressed for result in results]),
            seeds=common([result.seeds for result in results]),
            baselines=common([result.baselines for result in results]),
            about=results[-1].about,
        )

    @property
    def edge(self) -> Edge:
        return self.own.edge(self.markets)
