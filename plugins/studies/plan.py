"""What a study is made of: runs, each of which adds rows to a table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
import plotly.graph_objects as go
from pydantic import BaseModel

from paperdesk.evaluation import fold_results
from paperdesk.evaluation.backtest import BacktestResult
from paperdesk.evaluation.fold_results import Returns

if TYPE_CHECKING:
    from .context import StudyContext


class ExperimentResult(BaseModel):
    """What is kept of a finished run."""

    rows: list[dict[str, Any]]
    returns: dict[str, Returns] = {}  # by period: "own", "held" and perhaps "cost_free"
    notes: list[str] = []
    picture: str = ""  # a plotly figure, as JSON

    @classmethod
    def of(cls, trial: BacktestResult, **more: Any) -> Self:
        own, seeds = trial.result.performance, pd.DataFrame(map(vars, trial.seeds.values()))
        row = {key: getattr(own, key) for key in ("total_return", "annual_return", "sharpe", "max_drawdown")}
        row |= {"turnover": own.turnover, "fills": own.fills} | spread(seeds, "total_return", "sharpe")
        row["without_costs"] = trial.cost_free and trial.cost_free.performance.total_return
        row |= {f"held_{key}": getattr(trial.benchmark.performance, key) for key in ("total_return", "annual_return")}
        replays = {"own": trial.result, "held": trial.benchmark, "cost_free": trial.cost_free}
        returns = {name: fold_results.RunSummary.of(replay).returns for name, replay in replays.items() if replay}
        return cls(rows=[more | row], returns=returns)

    @classmethod
    def held(cls, trial: BacktestResult) -> Self:
        """Its benchmark, which can hold equal parts of more stocks than the account could buy a lot of."""
        return cls(rows=cls.of(replace(trial, result=trial.benchmark, cost_free=None, seeds={})).rows)


def spread(seeds: pd.DataFrame, *keys: str) -> dict[str, Any]:
    """The mean and the deviation over the seeds alone, if there are several."""
    if len(seeds) < 2:
        return {}
    return {"seeds": len(seeds)} | {f"{key}_{how}": seeds[key].agg(how) for key in keys for how in ("mean", "std")}


@dataclass(frozen=True)
class Table:
    name: str  # of its CSV file
    title: str
    text: str
    labels: tuple[str, ...]  # the columns that tell its runs apart
    brief: tuple[str, ...]  # the further columns that a terminal has room for
    curves_by: tuple[str, ...] | None = None  # the labels by which its runs' equity is parted into charts
    chart: Callable[[pd.DataFrame], go.Figure] | None = None

    def run(self, *labels: object, work: Callable[[], ExperimentResult]) -> "Experiment":
        return Experiment(self, dict(zip(self.labels, labels, strict=True)), work)


@dataclass(frozen=True)
class Experiment:
    table: Table
    labels: dict[str, Any]
    work: Callable[[], ExperimentResult]

    @property
    def name(self) -> str:
        return "/".join(map(str, (self.table.name, *self.labels.values())))


@dataclass(frozen=True)
class Study:
    title: str
    test_share: float  # of the sessions, as in the source
    runs: Callable[["StudyContext"], Iterator[Experiment]]


TRADING = ("total_return", "total_return_mean", "sharpe", "max_drawdown")
