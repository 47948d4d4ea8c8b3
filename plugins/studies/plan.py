"""The parts of a study: experiments, their results, and the tables to which they add rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import TYPE_CHECKING, Any, Self

import pandas as pd
import plotly.graph_objects as go
from pydantic import BaseModel

from paperdesk import InputError, Panel
from paperdesk.evaluation.backtest import BacktestResult
from paperdesk.evaluation.folds import first_test_row
from paperdesk.evaluation.run_summary import Returns, RunSummary
from paperdesk.market.times import day_date

if TYPE_CHECKING:
    from .context import StudyContext


class ExperimentResult(BaseModel):
    """The table rows, returns, notes and chart that a finished experiment stores."""

    rows: list[dict[str, Any]]
    returns: dict[str, Returns] = {}  # by period: "own", "held" and perhaps "cost_free"
    notes: list[str] = []
    picture: str = ""  # a plotly figure, as JSON

    @classmethod
    def of(cls, backtest: BacktestResult, **extra: Any) -> Self:
        """Summarise a backtest as one row, with the `extra` columns first, and keep its returns for the charts."""
        keys = "total_return", "annual_return", "sharpe", "max_drawdown", "turnover", "fills"
        row = {key: getattr(backtest.result.performance, key) for key in keys}
        row |= spread(pd.DataFrame(map(vars, backtest.seeds.values())), "total_return", "sharpe")
        row["without_costs"] = backtest.cost_free and backtest.cost_free.performance.total_return
        held = backtest.benchmark.performance
        row |= {"held_total_return": held.total_return, "held_annual_return": held.annual_return}
        replays = {"own": backtest.result, "held": backtest.benchmark, "cost_free": backtest.cost_free}
        returns = {name: RunSummary.of(replay).returns for name, replay in replays.items() if replay}
        return cls(rows=[extra | row], returns=returns)

    @classmethod
    def held(cls, backtest: BacktestResult) -> Self:
        """Summarise a backtest's benchmark, which can hold more stocks than the account could buy whole lots of."""
        return cls(rows=cls.of(replace(backtest, result=backtest.benchmark, cost_free=None, seeds={})).rows)


def spread(seeds: pd.DataFrame, *keys: str) -> dict[str, Any]:
    """Return the mean and standard deviation of each of the `keys` over the seeds, or nothing for a single seed."""
    if len(seeds) < 2:
        return {}
    return {"seeds": len(seeds)} | {f"{key}_{how}": seeds[key].agg(how) for key in keys for how in ("mean", "std")}


@dataclass(frozen=True)
class Table:
    """One table of a study's report: its title, its explanation, its columns and its charts."""

    name: str  # of its CSV file
    title: str
    text: str
    labels: tuple[str, ...]  # the columns that tell its runs apart
    brief: tuple[str, ...]  # the further columns that a terminal has room for
    curves_by: tuple[str, ...] | None = None  # the labels whose values each get an equity chart; None draws none
    chart: Callable[[pd.DataFrame], go.Figure] | None = None

    def run(self, *labels: object, work: Callable[[], ExperimentResult]) -> "Experiment":
        """Return an experiment that adds the rows from `work` to this table, under the given label values."""
        return Experiment(self, dict(zip(self.labels, labels, strict=True)), work)


@dataclass(frozen=True)
class Experiment:
    """One unit of a study's work, which is stored when it finishes. The command line calls it a run."""

    table: Table
    labels: dict[str, Any]
    work: Callable[[], ExperimentResult]

    @property
    def name(self) -> str:
        return "/".join(map(str, (self.table.name, *self.labels.values())))


@dataclass(frozen=True)
class Study:
    """The plan for reproducing one paper: its title, its share of test sessions, and its experiments."""

    title: str
    test_share: float  # of the sessions, as in the source
    runs: Callable[["StudyContext"], Iterator[Experiment]]


TRADING = ("total_return", "total_return_mean", "sharpe", "max_drawdown")


@dataclass(frozen=True)
class Split:
    """The dates on which a study trains, validates and tests."""

    first: date | None = None
    validate_from: date | None = None  # without it, each agent validates on its own share
    train_to: date | None = None
    test_from: date | None = None
    last: date | None = None

    def settled(self, panel: Panel, test_share: float) -> Self:
        """Return a copy whose missing dates are filled in from the panel, testing on its last `test_share`."""
        rows = panel.rows(self.first, self.last)
        days = panel.clock["day"]
        after_training = self.train_to and self.train_to + timedelta(days=1)
        border = first_test_row(panel, rows, test_share, self.test_from or after_training)
        if border == rows.start:
            raise InputError(f"{len(rows):,} bars are too few to train on some and test on others. Give a longer span.")
        first, before, test_from, last = (day_date(days[row]) for row in (rows[0], border - 1, border, rows[-1]))
        if self.train_to and self.train_to >= test_from:
            raise InputError(f"--train-to {self.train_to} reaches into the test from {test_from}. Give an earlier one.")
        return replace(self, first=first, train_to=self.train_to or before, test_from=test_from, last=last)

    def __str__(self) -> str:
        validated = f", validated from {self.validate_from}" if self.validate_from else ""
        return f"Trained on {self.first} to {self.train_to}{validated}, and tested on {self.test_from} to {self.last}."
