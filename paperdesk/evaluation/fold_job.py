"""The work of one walk-forward fold: training the agent, and replaying the bars that follow."""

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
    """One fold's training and testing of one agent, in a form that can be sent to a worker."""

    spec: AgentSpec
    fold: Fold
    terms: Terms
    seeds: range
    device: str = "auto"
    thorough: bool = True  # whether to replay the stress tests, each seed alone and the baselines too
    seconds: float = field(default=math.inf, compare=False)  # for training
    folder: Path | None = None  # where to keep the model

    def key(self, data: str) -> str:
        """Return the hash under which the job's result is cached. `data` is the panel's fingerprint."""
        settings = self.terms, self.seeds, self.device, self.thorough, math.isfinite(self.seconds), self.folder
        work = [data, *self.spec.identity(), self.fold, *settings]
        return sha256(json.dumps(work, default=repr).encode()).hexdigest()[:20]

    def run(self, panel: Panel, progress: Progress) -> FoldResult:
        spec, agent_cls, params = self.spec, self.spec.agent_cls, self.spec.params
        # The order of a sum depends on its threads, and a result must not depend on the machine that it ran on.
        with one_torch_thread(), threadpool_limits(1), agent_errors(spec.name):
            spec.require_judgeable(panel)  # a trial's values may differ from those that were checked
            model = self._train(agent_cls, panel, progress) if issubclass(agent_cls, LearningAgent) else None
            first = moment(panel.clock["time"][self.fold.opens])
            panel = panel[: self.fold.test.stop]

            def new_agent(**changes: int) -> Agent:
                return agent_cls(params.model_copy(update=changes), *[model] if model else [])

            def summarise(agent: Agent, terms: Terms = self.terms) -> RunSummary:
                return RunSummary.of(replay(agent, panel, terms, first, check=False))

            agent = new_agent()
            original = replay(agent, panel, self.terms, first, check=True)
            result = FoldResult(own=RunSummary.of(original), markets=market_runs(panel, self.terms, first))
            result.about = agent.describe() if isinstance(agent, LearningAgent) else ""
            if not self.thorough:
                return result
            if self.terms.costs == "market" or self.terms.slippage:
                result.stressed[DOUBLE_COSTS] = summarise(new_agent(), self.terms.with_double_costs())
            result.stressed[DELAYED] = summarise(DelayedReplayAgent(original))
            if model and len(self.seeds) > 1 and params.seed is None:
                result.seeds = {seed: summarise(new_agent(seed=seed)) for seed in self.seeds}
            for name in agent_cls.baselines:
                if name != spec.name:
                    with suppress(InputError):  # a baseline that cannot trade this market is left out
                        result.baselines[name] = summarise(make_agent(name, {}))
            return result

    def _train(self, agent_cls: type[LearningAgent], panel: Panel, progress: Progress) -> Model:
        rows = self.fold.train
        training = Training(self.spec.name, panel[: rows.stop], rows.start, None, self.terms, self.seeds, self.device)
        deadline = time.monotonic() + self.seconds
        training = replace(training, deadline=deadline, folder=self.folder, progress=progress, resumes=False)
        return train_into(self.folder, agent_cls, self.spec.params, training)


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
