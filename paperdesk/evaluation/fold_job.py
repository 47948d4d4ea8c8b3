"""One fold's work: train, and replay the bars that follow."""

import json
import math
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

from ..agent import Agent, LearningAgent
from ..broker.costs import position_changes
from ..broker.enums import Event
from ..broker.terms import Terms
from ..decisions import Decision, Positions
from ..errors import InputError, agent_errors
from ..learning.model import Model
from ..learning.threads import one_torch_thread
from ..learning.training import Progress, Training, train_into
from ..loading import make_agent
from ..market.panel import Panel
from ..market.times import moment
from ..market.view import MarketView
from ..replay import Replay, replay
from ..step import AccountView
from .agent_spec import AgentSpec
from .benchmarks import market_runs
from .fold_results import FoldResult, RunSummary
from .folds import Fold

DOUBLE_COSTS, DELAYED = "at double costs", "one bar late"


@dataclass(frozen=True)
class FoldJob:
    subject: AgentSpec
    fold: Fold
    terms: Terms
    seeds: range
    device: str = "auto"
    thorough: bool = True  # also under stress, each seed alone, and the baselines
    seconds: float = field(default=math.inf, compare=False)  # for training
    folder: Path | None = None  # where to keep the model

    def key(self, data: str) -> str:
        """`data` is the panel's fingerprint."""
        settings = self.terms, self.seeds, self.device, self.thorough, math.isfinite(self.seconds), self.folder
        work = [data, *self.subject.identity(), self.fold, *settings]
        return sha256(json.dumps(work, default=repr).encode()).hexdigest()[:20]

    def run(self, panel: Panel, progress: Progress) -> FoldResult:
        subject, test = self.subject, self.fold.test
        kind, params = subject.kind, subject.params
        # The order of a sum depends on its threads, and a result must not depend on the machine that it ran on.
        with one_torch_thread(), threadpool_limits(1), agent_errors(subject.name):
            subject.require_judgeable(panel)  # a trial's values may differ from those that were checked
            model = self._train(kind, panel, progress) if issubclass(kind, LearningAgent) else None
            panel, first = panel[: test.stop], moment(panel.clock["time"][self.fold.opens])

            def hired(**changes: int) -> Agent:
                return kind(params.model_copy(update=changes), *[model] if model else [])

            def play(agent: Agent, terms: Terms = self.terms, check: bool = False) -> Replay:
                return replay(agent, panel, terms, first, check=check)

            original = play(agent := hired(), check=True)
            outcome = FoldResult(own=RunSummary.of(original), markets=market_runs(panel, self.terms, first))
            outcome.about = agent.describe() if isinstance(agent, LearningAgent) else ""
            if not self.thorough:
                return outcome
            if self.terms.costs == "market" or self.terms.slippage:
                outcome.stressed[DOUBLE_COSTS] = RunSummary.of(play(hired(), self.terms.with_double_costs()))
            outcome.stressed[DELAYED] = RunSummary.of(play(DelayedReplayAgent(original)))
            if model and len(self.seeds) > 1 and params.seed is None:
                outcome.seeds = {seed: RunSummary.of(play(hired(seed=seed))) for seed in self.seeds}
            for name in kind.baselines:
                with suppress(InputError):  # a baseline that cannot trade this market is left out
                    outcome.baselines |= (
                        {name: RunSummary.of(play(make_agent(name, {})))} if name != subject.name else {}
                    )
            return outcome

    def _train(self, kind: type[LearningAgent], panel: Panel, progress: Progress) -> Model:
        learn, params = self.fold.learn, self.subject.params
        training = Training(
            self.subject.name, panel[: learn.stop], learn.start, None, self.terms, self.seeds, self.device
        )
        deadline = time.monotonic() + self.seconds
        training = replace(training, deadline=deadline, folder=self.folder, progress=progress, resumes=False)
        return train_into(self.folder, kind, params, training)


class DelayedReplayAgent(Agent):
    """At each close it asks for what the original held by then, in the symbols that the original traded."""

    def __init__(self, original: Replay) -> None:
        super().__init__()
        journal, symbols = original.journal, original.panel.symbols
        traded = (journal["event"] == Event.TRADE) & (journal["quantity"] != 0)
        changes = position_changes(journal["quantity"], journal["price"], journal["fee"], original.panel.market)
        held = pd.Series(changes).groupby(journal["column"]).cumsum().to_numpy().round(8)
        self._targets: dict[int, dict[str, float]] = {}
        rows, columns = journal["row"][traded].tolist(), journal["column"][traded].tolist()
        for row, column, quantity in zip(rows, columns, held[traded].tolist(), strict=True):
            self._targets.setdefault(row, {})[symbols[column]] = quantity

    @property
    def history(self) -> int:
        return 1

    def decide(self, market: MarketView, account: AccountView) -> Decision | None:
        targets = self._targets.get(account.age)
        return Positions(targets) if targets else None
