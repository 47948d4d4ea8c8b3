"""Walk-forward folds: an evaluation's options, the cutting of a span, and the training and testing of one fold."""

import json
import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import date
from hashlib import sha256
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict
from threadpoolctl import threadpool_limits

from ..agent import Agent, LearningAgent
from ..broker.costs import position_changes
from ..broker.enums import Event
from ..broker.terms import Terms
from ..decisions import Decision, Positions
from ..errors import InputError, agent_errors
from ..learning.model import MANIFEST, WEIGHTS, Model
from ..learning.training import DEFAULT_SEEDS, Progress, TooLittleData, Training, one_torch_thread, train_into
from ..loading import make_agent, make_benchmark
from ..market.panel import Panel
from ..market.times import HOUR, day_date, day_number, utc_datetime
from ..market.view import MarketView
from ..metrics.forbidden import Forbidden
from ..replay import Replay, replay
from ..replay_together import replay_together
from ..step import AccountView
from .agent_spec import AgentSpec
from .retrain_policy import RetrainPolicy
from .run_summary import RunSummary, returns_after_write_offs

MIN_PERIODS, MIN_SESSIONS = 60, 10  # the fewest tested periods and sessions that a verdict needs

MARKET = "buy and hold"
DOUBLE_COSTS, DELAYED, WRITTEN_OFF = "at double costs", "one bar late", "after write-offs"  # the stress tests


class TooFewSessions(TooLittleData):
    """A span is too short for a verdict, by `days_needed` sessions."""

    days_needed: int


class TrainingFailed(InputError):
    """An agent's training raised an error, as opposed to the process or machine that ran it."""


@dataclass(frozen=True)
class EvalOptions:
    """The settings of `evaluate` and `tune` other than the agent and the data."""

    first: date | None = None
    last: date | None = None
    test_from: date | None = None
    folds: int | None = None
    gap: int | None = None  # bars between a training and its test; by default, as far as the agent's labels look
    terms: Terms = field(default_factory=Terms)
    seeds: range = range(DEFAULT_SEEDS)
    device: str = "auto"
    deadline: float = math.inf  # on time.monotonic()
    jobs: int = 1
    cluster: str | None = None
    progress: Progress = lambda done, total, remark: None
    say: Callable[[str], None] = lambda text: None
    retrain: RetrainPolicy = field(default_factory=RetrainPolicy)
    train_days: int | None = None


class Fold(NamedTuple):
    """The rows of a panel that one walk-forward step trains on, and the later rows that it is tested on."""

    train: range  # empty for an agent that learns nothing
    test: range
    opens: int  # the row at whose close the account opens: the last of the fold before, so that no bar is left out


def first_test_row(panel: Panel, rows: range, share: float, test_from: date | None = None) -> int:
    """Return the row of `test_from`, or else where the last `share` of sessions begins (more if a verdict needs it)."""
    days = panel.clock["day"]
    if test_from:
        border = int(days.searchsorted(day_number(test_from)))
        if not rows.start < border < rows.stop:
            raise InputError(
                f"--test-from {test_from} lies outside the span. Choose a date after {day_date(days[rows.start])} "
                f"and up to {day_date(days[rows.stop - 1])}."
            )
        return border
    starts = _session_starts(panel, rows)
    tested_sessions = max(round(len(starts) * share), _sessions_needed(panel, rows))
    return int(starts[-min(tested_sessions, len(starts))])


def make_folds(panel: Panel, tested: range, count: int, train_from: int | None = None, gap: int = 0) -> list[Fold]:
    """Cut `tested` into `count` folds. Each trains from row `train_from`, if any, to `gap` bars before its test."""
    starts = _session_starts(panel, tested)
    if 2 * count > len(starts):
        raise InputError(f"--folds {count} needs two sessions each, and there are {len(starts)} to test. Give fewer.")
    borders = [*(int(part[0]) for part in np.array_split(starts, count)), tested.stop]
    if train_from is not None and borders[0] - gap <= train_from:
        raise TooLittleData("No bars are left to learn from before those that are tested. Give a longer span.")
    folds = []
    for start, stop in pairwise(borders):
        train = range(0) if train_from is None else range(train_from, start - gap)
        folds.append(Fold(train, test=range(start, stop), opens=max(start - 1, borders[0])))
    return folds


def default_fold_count(panel: Panel, tested: range, max_folds: int) -> int:
    """Return the most folds, from 1 to `max_folds`, that leave each enough of the `tested` sessions for a verdict."""
    return int(np.clip(len(_session_starts(panel, tested)) // _sessions_needed(panel, tested), 1, max_folds))


def require_enough_sessions(panel: Panel, tested: range) -> None:
    sessions = len(_session_starts(panel, tested))
    needed = _sessions_needed(panel, tested)
    if sessions < needed:
        error = TooFewSessions(f"A verdict needs {needed} sessions to test on, and has {sessions}. Give a longer span.")
        error.days_needed = needed - sessions
        raise error


def _session_starts(panel: Panel, rows: range) -> np.ndarray:
    return rows.start + np.flatnonzero(np.diff(panel.clock["day"][rows.start : rows.stop], prepend=-(2**30)))


def _sessions_needed(panel: Panel, rows: range) -> int:
    """Return how many sessions a verdict needs: enough for MIN_PERIODS days (hours if intraday), and MIN_SESSIONS."""
    periods = len(np.unique(panel.clock["time"][rows.start : rows.stop] // HOUR))
    return max(math.ceil(MIN_PERIODS * len(_session_starts(panel, rows)) / max(periods, 1)), MIN_SESSIONS)


class FoldResult(BaseModel):
    """The replays of one fold, or of several in a row: the agent's, the baselines' and the stress tests'."""

    own: RunSummary
    stressed: dict[str, RunSummary] = {}
    seeds: dict[int, RunSummary] = {}  # each alone
    baselines: dict[str, RunSummary] = {}
    about: str = ""  # the trained agent's `describe()`
    forbidden: list[Forbidden] = []  # what the market refused the agent

    @classmethod
    def chained(cls, results: Sequence["FoldResult"]) -> Self:
        """Join the results of consecutive folds, keeping only the replays that every fold has."""

        def common(groups: list[dict]) -> dict:
            names = [name for name in groups[0] if all(name in group for group in groups)]
            return {name: RunSummary.chained([group[name] for group in groups]) for name in names}

        return cls(
            own=RunSummary.chained([result.own for result in results]),
            stressed=common([result.stressed for result in results]),
            seeds=common([result.seeds for result in results]),
            baselines=common([result.baselines for result in results]),
            about=results[-1].about,
            forbidden=sorted({name for result in results for name in result.forbidden}, reverse=True),
        )


class TrainedModel(BaseModel):
    """The files of a model's folder, in a form that can be stored as JSON."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    files: dict[str, bytes]

    @classmethod
    def of(cls, model: Model) -> Self:
        with TemporaryDirectory() as folder:
            model.save(Path(folder))
            return cls(files={path.name: path.read_bytes() for path in Path(folder).iterdir()})

    def load(self) -> Model:
        with TemporaryDirectory() as folder:
            for name in (MANIFEST, WEIGHTS):
                Path(folder, name).write_bytes(self.files[name])
            return Model.load(Path(folder))


@contextmanager
def on_one_thread() -> Iterator[None]:
    """Compute on one thread, since the order of a sum depends on its threads and a result must not."""
    with one_torch_thread(), threadpool_limits(1):
        yield


@dataclass(frozen=True)
class FoldJob:
    """One fold's training and testing of one agent, in a form that can be sent to a worker."""

    result_type: ClassVar[type[FoldResult | TrainedModel]] = FoldResult
    spec: AgentSpec
    fold: Fold
    terms: Terms
    seeds: range
    device: str = "auto"
    thorough: bool = True  # whether to replay the stress tests, each seed alone and the baselines too
    seconds: float = field(default=math.inf, compare=False)  # for training
    folder: Path | None = None  # where to keep the model
    model: Model | None = field(default=None, compare=False)  # to test, in place of training one

    def key(self, data: str) -> str:
        """Return the hash under which the job's result is cached. `data` is the panel's fingerprint."""
        settings = self.terms, self.seeds, self.device, self.thorough, math.isfinite(self.seconds), self.folder
        work = [data, *self.spec.identity(), self.fold, *settings, self.model and self.model.digest]
        return sha256(json.dumps(work, default=repr).encode()).hexdigest()[:20]

    def run(self, panel: Panel, progress: Progress) -> FoldResult | TrainedModel:
        spec, agent_cls, params = self.spec, self.spec.agent_cls, self.spec.params
        with on_one_thread(), agent_errors(spec.name):
            spec.require_judgeable(panel)  # a trial's values may differ from those that were checked
            model = self.model or (self._train(panel, progress) if spec.learns else None)
            first = utc_datetime(panel.clock["time"][self.fold.opens])
            panel, later = panel[: self.fold.test.stop], panel[self.fold.test.stop :]

            def summarise(agent: Agent, terms: Terms = self.terms) -> RunSummary:
                return RunSummary.of(replay(agent, panel, terms, first, check=False), terms)

            agent = spec.with_model(model)
            has_costs = self.thorough and (self.terms.costs == "market" or self.terms.slippage)
            seeds = self.seeds if self.thorough and model and len(self.seeds) > 1 and params.seed is None else ()
            runs = [(agent, self.terms), *((spec.with_model(model, seed=seed), self.terms) for seed in seeds)]
            runs += [(spec.with_model(model), self.terms.with_double_costs())] if has_costs else []
            original, *others = replay_together(runs, panel, first)
            result = FoldResult(own=RunSummary.of(original, self.terms), forbidden=original.forbidden)
            result.about = agent.describe() if isinstance(agent, LearningAgent) else ""
            if not self.thorough:
                return result
            if has_costs:
                result.stressed[DOUBLE_COSTS] = RunSummary.of(others.pop(), self.terms.with_double_costs())
            result.stressed[DELAYED] = summarise(DelayedReplayAgent(original))
            written_off = returns_after_write_offs(original, later)
            result.stressed[WRITTEN_OFF] = result.own.model_copy(update={"returns": written_off})
            result.baselines[MARKET] = summarise(make_benchmark(), self.terms.for_benchmark(panel))
            result.seeds = {seed: RunSummary.of(run, self.terms) for seed, run in zip(seeds, others, strict=True)}
            for name in agent_cls.baselines:
                if name != spec.name:
                    with suppress(InputError):  # a baseline that cannot trade this market is left out
                        matched = agent.baseline_params(name, panel[: self.fold.opens + 1])
                        result.baselines[name] = summarise(make_agent(name, matched))
            return result

    def _train(self, panel: Panel, progress: Progress) -> Model:
        agent_cls, rows = self.spec.agent_cls, self.fold.train
        assert issubclass(agent_cls, LearningAgent)
        training = Training(self.spec.name, panel[: rows.stop], rows.start, None, self.terms, self.seeds, self.device)
        deadline = time.monotonic() + self.seconds
        training = replace(training, deadline=deadline, folder=self.folder, progress=progress, resumes=False)
        return train_into(self.folder, agent_cls, self.spec.params, training)


@dataclass(frozen=True)
class TrainingJob(FoldJob):
    """A fold's training alone, whose result is the model."""

    result_type: ClassVar[type[FoldResult | TrainedModel]] = TrainedModel

    def run(self, panel: Panel, progress: Progress) -> TrainedModel:
        try:
            with on_one_thread(), agent_errors(self.spec.name):
                return TrainedModel.of(self._train(panel, progress))
        except TooLittleData:
            raise
        except InputError as error:
            raise TrainingFailed(str(error)) from error


class DelayedReplayAgent(Agent):
    """Repeats the trades of a finished replay one bar later, to test whether its edge survives a delay."""

    def __init__(self, original: Replay) -> None:
        super().__init__()
        journal = original.journal
        traded = (journal["event"] == Event.TRADE) & (journal["quantity"] != 0)
        changes = position_changes(journal["quantity"], journal["price"], journal["fee"], original.panel.market)
        held = pd.Series(changes).groupby(journal["column"]).cumsum().to_numpy().round(8)
        self._targets: dict[int, dict[str, float]] = {}
        rows, columns = journal["row"][traded].tolist(), journal["column"][traded].tolist()
        for row, column, quantity in zip(rows, columns, held[traded].tolist(), strict=True):
            self._targets.setdefault(row, {})[original.panel.symbols[column]] = quantity

    @property
    def history(self) -> int:
        return 1

    def decide(self, market: MarketView, account: AccountView) -> Decision | None:
        targets = self._targets.get(account.age)
        return Positions(targets) if targets else None
