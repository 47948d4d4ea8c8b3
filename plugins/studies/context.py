"""The data, dates and size of one study, and the training and testing steps that all studies share."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import date
from functools import cached_property
from typing import Any, Literal, TypeVar

import pandas as pd

from paperdesk import InputError, Terms, api
from paperdesk.evaluation.agent_spec import AgentSpec
from paperdesk.evaluation.backtest import BacktestResult
from paperdesk.evaluation.run_summary import Returns
from paperdesk.history import History
from paperdesk.learning.model import MANIFEST, Model
from paperdesk.learning.training import Progress
from paperdesk.provenance import agent_fingerprint, release_fingerprint

from .plan import Experiment, ExperimentResult, Split, Table
from .result_store import ResultStore

Choice = TypeVar("Choice")
Settings = Mapping[str, Any]
PAPER: dict[str, Any] = {"preset": "paper"}

VERDICT = Table(
    "verdict",
    "The default's verdict",
    "It walks forward over the test span, training afresh for each fold. Buy-and-hold is of every symbol.",
    labels=(),
    brief=("run", "total_return", "sharpe", "max_drawdown", "edge"),
    curves_by=(),
)


@dataclass(frozen=True)
class StudyContext:
    """The data, dates and settings of one study, with methods that train and test its agent under them."""

    agent: str
    history: History
    split: Split
    size: Literal["quick", "full"]
    store: ResultStore
    seeds: int | None = None  # seeds, folds and params are set by the user, and overrule the size
    folds: int | None = None
    params: Settings = field(default_factory=dict)
    benchmark: str | None = None
    progress: Progress = lambda done, total, remark: None

    def sized(self, quick: Choice, full: Choice) -> Choice:
        """Return the first value in a quick study, and the second in a full one."""
        return quick if self.size == "quick" else full

    def only(self, symbols: Sequence[str]) -> "StudyContext":
        return replace(self, history=api.load(self.history.path, self.history.market, symbols))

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
            **{key: getattr(self, key) for key in ("size", "seeds", "folds", "params", "benchmark")},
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
        return api.train(
            self.agent, self.history, split.first, split.train_to, params={**effort, **self.params, **variant},
            terms=terms, validate_from=split.validate_from, seeds=seeds, out=folder, progress=self.progress,
        )  # fmt: skip

    def test(self, tested: Model | str, span: tuple[date, date] | None = None, **options: Any) -> BacktestResult:
        """Backtest a trained model, or a baseline given by its name, on the test dates or on `span`."""
        agent, model = (tested, None) if isinstance(tested, str) else (self.agent, tested)
        first, last = span or (self.split.test_from, self.split.last)
        return api.replay(agent, self.history, first, last, model=model, benchmark=self.benchmark, **options)

    def verdict(self, effort: Settings) -> Experiment:
        """Return the walk-forward evaluation of the default agent. Run it last, so that it counts the other trials."""

        def work() -> ExperimentResult:
            seeds = self.seeds or self.sized(1, 5)
            evaluation = api.evaluate(
                self.agent, self.history, self.split.first, self.split.last, params={**effort, **self.params},
                test_from=self.split.test_from, folds=self.folds or self.sized(2, None), seeds=seeds,
                progress=self.progress,
            )  # fmt: skip
            rows = evaluation.table.reset_index(names="run").to_dict("records") or [{}]
            rows[0].update(
                verdict=evaluation.verdict, p_value=evaluation.p_value, folds=len(evaluation.folds), seeds=seeds
            )
            curves = {"own": self.agent, "held": "buy and hold"} if len(rows) > 1 else {}
            returns = {key: Returns.of(pd.Series(evaluation.returns[name])) for key, name in curves.items()}
            return ExperimentResult(rows=rows, returns=returns, notes=[*evaluation.remarks(), evaluation.sentence])

        return VERDICT.run(work=work)
