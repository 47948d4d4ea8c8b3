"""The data, dates and size of one study, and the steps that all five share."""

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
from paperdesk.evaluation.fold_results import Returns
from paperdesk.history import History
from paperdesk.learning.model import MANIFEST, Model
from paperdesk.learning.training import Progress
from paperdesk.provenance import agent_fingerprint, release_fingerprint

from .plan import Experiment, ExperimentResult, Table
from .result_store import ResultStore
from .split import Split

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
    agent: str
    history: History
    split: Split
    size: Literal["quick", "full"]
    shelf: ResultStore
    seeds: int | None = None  # these three are the user's, and overrule the size
    folds: int | None = None
    params: Settings = field(default_factory=dict)
    benchmark: str | None = None
    progress: Progress = lambda done, most, remark: None

    def sized(self, quick: Choice, full: Choice) -> Choice:
        return quick if self.size == "quick" else full

    def only(self, symbols: Sequence[str]) -> "StudyContext":
        return replace(self, history=api.load(self.history.path, self.history.market, symbols))

    @cached_property
    def lacks_series(self) -> bool:
        """Whether the data is without a macro series that `preset=paper` reads."""
        with suppress(InputError):
            return not self.history.panel(*AgentSpec(self.agent, PAPER).needs)
        return True

    @property
    def identity(self) -> dict[str, Any]:
        subject = AgentSpec(self.agent, {} if self.lacks_series else PAPER)
        return {
            "source": self.agent,
            "data": self.history.panel(*subject.needs).fingerprint(),
            "universe": self.history.universe,
            "dates": asdict(self.split),
            **{key: getattr(self, key) for key in ("size", "seeds", "folds", "params", "benchmark")},
            "code": [release_fingerprint(), agent_fingerprint(subject.kind)],
        }

    def train(
        self, name: str, variant: Settings, effort: Settings, costly: bool = False, terms: Terms | None = None
    ) -> Model:
        """The user's settings overrule the size's `effort`, but not what makes the `variant`."""
        folder, split = self.shelf.model(name), self.split
        if (folder / MANIFEST).exists():
            return Model.load(folder)
        seeds = self.seeds or (self.sized(1, 3) if costly else self.sized(2, 5))
        return api.train(
            self.agent, self.history, split.first, split.train_to, params={**effort, **self.params, **variant},
            terms=terms, validate_from=split.validate_from, seeds=seeds, out=folder, progress=self.progress,
        )  # fmt: skip

    def test(self, subject: Model | str, span: tuple[date, date] | None = None, **options: Any) -> BacktestResult:
        """A model, or a baseline by its name."""
        agent, model = (subject, None) if isinstance(subject, str) else (self.agent, subject)
        first, last = span or (self.split.test_from, self.split.last)
        return api.replay(agent, self.history, first, last, model=model, benchmark=self.benchmark, **options)

    def verdict(self, effort: Settings) -> Experiment:
        """It comes last, so that it allows for the study's other trials."""

        def work() -> ExperimentResult:
            split, seeds = self.split, self.seeds or self.sized(1, 5)
            judged = api.evaluate(
                self.agent, self.history, split.first, split.last, params={**effort, **self.params},
                test_from=split.test_from, folds=self.folds or self.sized(2, None), seeds=seeds, progress=self.progress,
            )  # fmt: skip
            verdict = {"verdict": judged.verdict, "p_value": judged.p_value, "folds": len(judged.folds), "seeds": seeds}
            own, *others = judged.table.reset_index(names="run").to_dict("records") or [{}]
            curves = zip(("own", "held"), (self.agent, "buy and hold"), strict=True) if others else ()
            returns = {key: Returns.of(pd.Series(judged.returns[name])) for key, name in curves}
            return ExperimentResult(
                rows=[own | verdict, *others], returns=returns, notes=[*judged.remarks(), judged.sentence]
            )

        return VERDICT.run(work=work)
