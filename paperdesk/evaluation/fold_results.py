"""What is kept of a replay in order to judge it. It is small, and stored as JSON."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ..market.bars import seconds_of
from ..metrics.returns import Edge, is_ruin, least_edge, period_returns
from ..replay import Replay


class Returns(BaseModel):
    times: list[int] = []
    values: list[float] = []

    @classmethod
    def of(cls, series: pd.Series) -> Self:
        return cls(times=seconds_of(series.index).tolist(), values=series.tolist())

    @property
    def series(self) -> pd.Series:
        return pd.Series(self.values, pd.Index(np.array(self.times, "datetime64[s]"), name="time"), float)


class RunSummary(BaseModel):
    returns: Returns
    exposure: float  # the mean of what it held, less what it was short, over its equity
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


class FoldResult(BaseModel):
    """Of one fold, or of several in a row."""

    own: RunSummary
    markets: list[RunSummary]  # buy-and-hold first
    stressed: dict[str, RunSummary] = {}
    seeds: dict[int, RunSummary] = {}  # each alone
    baselines: dict[str, RunSummary] = {}
    about: str = ""  # what the model says of itself

    @classmethod
    def chained(cls, outcomes: Sequence["FoldResult"]) -> Self:
        def common(groups: list[dict]) -> dict:
            names = [name for name in groups[0] if all(name in group for group in groups)]
            return {name: RunSummary.chained([group[name] for group in groups]) for name in names}

        return cls(
            own=RunSummary.chained([outcome.own for outcome in outcomes]),
            markets=[RunSummary.chained(runs) for runs in zip(*(outcome.markets for outcome in outcomes), strict=True)],
            stressed=common([outcome.stressed for outcome in outcomes]),
            seeds=common([outcome.seeds for outcome in outcomes]),
            baselines=common([outcome.baselines for outcome in outcomes]),
            about=outcomes[-1].about,
        )

    @property
    def edge(self) -> Edge:
        return self.own.edge(self.markets)
