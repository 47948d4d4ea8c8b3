"""What a study is made of: experiments, tables, dates, stored results, and the shared steps to train and test."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import date, timedelta
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self, TypeVar
from urllib.parse import quote

import pandas as pd
import plotly.graph_objects as go
from pydantic import BaseModel

from paperdesk import InputError, Panel, Terms, research
from paperdesk.errors import join_names
from paperdesk.evaluation.agent_spec import AgentSpec
from paperdesk.evaluation.backtest import BacktestResult
from paperdesk.evaluation.folds import first_test_row
from paperdesk.evaluation.run_summary import Returns, RunSummary, traded_returns
from paperdesk.fileio import locked_folder, write_atomically
from paperdesk.history import History
from paperdesk.learning.model import MANIFEST, Model
from paperdesk.learning.training import CURVES, Progress
from paperdesk.market.times import day_date
from paperdesk.metrics.performance import Metric, Performance
from paperdesk.provenance import agent_fingerprint, release_fingerprint

Choice = TypeVar("Choice")
Settings = Mapping[str, Any]
PAPER: dict[str, Any] = {"preset": "paper"}


class ExperimentResult(BaseModel):
    """The table rows, returns, notes and charts that a finished experiment stores."""

    rows: list[dict[str, Any]]
    returns: dict[str, Returns] = {}  # by period: "own", "held" and perhaps "cost_free"
    notes: list[str] = []
    pictures: dict[str, str] = {}  # plotly figures as JSON, by title

    def with_picture(self, title: str, chart: go.Figure) -> Self:
        """Return a copy that also has this chart, which the report shows below the experiment's table."""
        return self.model_copy(update={"pictures": self.pictures | {title: str(chart.to_json())}})

    @classmethod
    def of(cls, backtest: BacktestResult, **extra: Any) -> Self:
        """Summarise a backtest as one row, with the `extra` columns first, and keep its returns for the charts."""
        row = _figures(backtest.result.performance)
        row |= spread(pd.DataFrame(map(vars, backtest.seeds.values())), "total_return", "sharpe")
        row["without_costs"] = backtest.cost_free and backtest.cost_free.performance.total_return
        row |= _held_figures(backtest) | backtest.excess.figures()
        replays = {"own": backtest.result, "cost_free": backtest.cost_free}
        returns = {name: RunSummary.of(replay).returns for name, replay in replays.items() if replay}
        returns["held"] = Returns.of(traded_returns(backtest.benchmark.equity, backtest.result.initial_cash))
        return cls(rows=[extra | row], returns=returns)

    @classmethod
    def held(cls, backtest: BacktestResult) -> Self:
        """Return one row on a backtest's benchmark, which is not limited to the lots that cash allows."""
        return cls(rows=[_figures(backtest.benchmark.performance) | {"without_costs": None} | _held_figures(backtest)])


def _figures(performance: Performance) -> dict[str, Any]:
    keys = "total_return", "annual_return", "sharpe", "max_drawdown", "turnover", "fills"
    return {key: getattr(performance, key) for key in keys}


def _held_figures(backtest: BacktestResult) -> dict[str, Any]:
    held = backtest.benchmark.performance
    return {"held_total_return": held.total_return, "held_annual_return": held.annual_return}


def spread(seeds: pd.DataFrame, *keys: str) -> dict[str, Any]:
    """Return a dict of the number of seeds (rows), and each key's `_mean` and `_std`, or {} for under two seeds."""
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
    columns: Mapping[str, Metric] = field(default_factory=dict, compare=False)  # headings and formats of its own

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
VERDICT = Table(
    "verdict",
    "The default's verdict",
    "It walks forward over the test span, retraining as a desk would. Buy-and-hold is of every symbol.",
    labels=(),
    brief=("run", "total_return", "sharpe", "max_drawdown", "edge"),
    curves_by=(),
)


@dataclass(frozen=True)
class DateSplit:
    """The dates on which a study trains, validates and tests."""

    first: date | None = None
    validate_from: date | None = None  # without it, each agent validates on its own share
    train_to: date | None = None
    test_from: date | None = None
    last: date | None = None

    def settled(self, panel: Panel, test_share: float) -> Self:
        """Return a copy with missing dates taken from the panel, by default testing on its last `test_share`."""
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


@dataclass(frozen=True)
class ResultStore:
    """Stores a study's trained models and the result of each finished experiment in its output folder."""

    folder: Path

    @contextmanager
    def locked(self, identity: Mapping[str, Any]) -> Iterator[None]:
        """Lock the folder. Raise InputError if it holds other files, or results of other data, settings or code."""
        path = self.folder / "study.json"
        text = json.dumps(identity, indent=2, default=str)
        if not path.exists() and any(self.folder.glob("[!.]*")):
            raise InputError(f"--out {self.folder} holds files that are not a study's. Name a new or empty folder.")
        with locked_folder(self.folder, f"Another study is running in {self.folder}. Wait, or choose another --out."):
            if any(entry.is_file() for entry in self.folder.glob("*/**/*")):
                self._require_same(path, json.loads(text))
            write_atomically(path, text.encode())
            yield

    def model(self, name: str) -> Path:
        return self.folder / "models" / quote(name, safe="")

    def search(self, name: str) -> Path:
        return self.folder / "searches" / quote(name, safe="")

    def stored(self, run: Experiment) -> ExperimentResult | None:
        return self.finish(run) if self._path(run).exists() else None

    def finish(self, run: Experiment) -> ExperimentResult:
        """Return the experiment's result, running it and storing the result first if there is none."""
        path = self._path(run)
        if not path.exists():
            content = run.work().model_dump_json().encode()
            path.parent.mkdir(exist_ok=True)
            write_atomically(path, content)
        try:
            return ExperimentResult.model_validate_json(path.read_bytes())
        except ValueError:
            raise InputError(f"{path} is damaged. Delete it, and that run is made again.") from None

    def _path(self, run: Experiment) -> Path:
        return self.folder / "runs" / f"{quote(run.name.replace('/', ','), safe=',')}.json"

    def _require_same(self, path: Path, identity: dict[str, Any]) -> None:
        try:
            stored_identity = dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise InputError(f"{path} is damaged. Choose another --out.") from None
        if differing := [key for key, value in identity.items() if stored_identity.get(key) != value]:
            raise InputError(
                f"{self.folder} holds a study that differs in its {join_names(differing)}. "
                f"Repeat the command that {path} describes, or choose another --out."
            )


@dataclass(frozen=True)
class StudyContext:
    """The data, dates and settings of one study, with methods that train and test its agent under them."""

    agent: str
    history: History
    split: DateSplit
    size: Literal["quick", "full"]
    store: ResultStore
    seeds: int | None = None  # seeds, folds, trials and params are set by the user, and overrule the size
    folds: int | None = None
    trials: int | None = None
    params: Settings = field(default_factory=dict)
    benchmark: str | None = None
    progress: Progress = lambda done, total, remark: None

    def sized(self, quick: Choice, full: Choice) -> Choice:
        return quick if self.size == "quick" else full

    def only(self, symbols: Sequence[str]) -> "StudyContext":
        return replace(self, history=research.load(self.history.path, self.history.market, symbols))

    @cached_property
    def lacks_series(self) -> bool:
        """Whether the data lacks a macro series that `preset=paper` reads."""
        with suppress(InputError):
            self.history.panel(*AgentSpec(self.agent, PAPER).needs)
            return False
        return True

    @property
    def identity(self) -> dict[str, Any]:
        """The data, settings and code that the results depend on, which must match for a study to be resumed."""
        spec = AgentSpec(self.agent, {} if self.lacks_series else PAPER)
        return {
            "source": self.agent,
            "data": self.history.panel(*spec.needs).fingerprint(),
            "universe": self.history.universe,
            "dates": asdict(self.split),
            **{key: getattr(self, key) for key in ("size", "seeds", "folds", "trials", "params", "benchmark")},
            "code": [release_fingerprint(), agent_fingerprint(spec.agent_cls)],
        }

    def train(
        self, name: str, variant: Settings, effort: Settings, costly: bool = False, terms: Terms | None = None
    ) -> Model:
        """Train the model called `name`, or load it if it was trained before. A `costly` one gets fewer seeds.

        The user's parameters overrule `effort`, which sets the length of training, but not those of the `variant`.
        """
        folder = self.store.model(name)
        split = self.split
        if (folder / MANIFEST).exists():
            return Model.load(folder)
        seeds = self.seeds or (self.sized(1, 3) if costly else self.sized(2, 5))
        validate_from = None if variant.get("validation_share") == 0 else split.validate_from
        return research.train(
            self.agent, self.history, split.first, split.train_to, params={**effort, **self.params, **variant},
            terms=terms, validate_from=validate_from, seeds=seeds, out=folder, progress=self.progress,
        )  # fmt: skip

    def search(self, name: str, variant: Settings, effort: Settings, trials: int, terms: Terms | None) -> pd.DataFrame:
        """Run or resume a Bayesian search of the agent's ranges on the dates before the test, and return its trials."""
        split = self.split
        tuning = research.tune(
            self.agent, self.history, split.first, split.last, params={**effort, **self.params, **variant},
            trials=trials, out=self.store.search(name), test_from=split.test_from, folds=1, seeds=1, terms=terms,
            progress=self.progress,
        )  # fmt: skip
        if not tuning.best:
            raise InputError(tuning.evaluation.shortfall)
        return tuning.trials

    def curves(self, name: str) -> pd.DataFrame:
        """Return the training curves of the model called `name`, with a row for each step and seed."""
        return pd.read_csv(self.store.model(name) / CURVES)

    def test(self, tested: Model | str, span: tuple[date, date] | None = None, **options: Any) -> BacktestResult:
        """Backtest a trained model, or a baseline given by its name, on the test dates or on `span`."""
        agent, model = (tested, None) if isinstance(tested, str) else (self.agent, tested)
        first, last = span or (self.split.test_from, self.split.last)
        return research.replay(agent, self.history, first, last, model=model, benchmark=self.benchmark, **options)

    def verdict(self, effort: Settings) -> Experiment:
        """Return an experiment that evaluates the default agent walk-forward. Run it last, so it counts all trials."""

        def work() -> ExperimentResult:
            seeds = self.seeds or self.sized(1, 5)
            evaluation = research.evaluate(
                self.agent, self.history, self.split.first, self.split.last, params={**effort, **self.params},
                test_from=self.split.test_from, folds=self.folds or self.sized(2, None), seeds=seeds,
                benchmark=self.benchmark, progress=self.progress,
            )  # fmt: skip
            rows = evaluation.table.reset_index(names="run").to_dict("records") or [{}]
            rows[0].update(
                verdict=evaluation.verdict, p_value=evaluation.p_value, folds=len(evaluation.folds), seeds=seeds
            )
            curves = {"own": self.agent, "held": "buy and hold"} if len(rows) > 1 else {}
            returns = {key: Returns.of(pd.Series(evaluation.returns[name])) for key, name in curves.items()}
            return ExperimentResult(rows=rows, returns=returns, notes=[*evaluation.remarks(), evaluation.sentence])

        return VERDICT.run(work=work)
