"""Bayesian search on validation folds. Its journal is written as it goes, so it can be stopped at any time."""

import json
import time
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, TrialState

from ..errors import InputError
from ..learning.training import TooLittleData
from ..metrics.returns import sharpe_of
from .executors import CachingExecutor, ProgressTracker, Result
from .fold_job import FoldJob
from .fold_results import FoldResult
from .folds import Fold
from .search_space import SearchSpace
from .trial_log import TrialLog

JOURNAL = "search.log"
_RANDOM_TRIALS, _UNPRUNED_TRIALS = 8, 4
_ENDED = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)


@dataclass
class _Attempt:
    trial: optuna.Trial
    values: dict[str, Any]
    outcomes: list[FoldResult] = field(default_factory=list)


class _Unlocked:
    """The whole folder is locked already. Optuna's own lock file would outlive a kill."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class Search:
    """A trial's score is the Sharpe ratio of its edge. One that trails the median after a fold is pruned."""

    def __init__(self, folder: Path, identity: str, space: SearchSpace, seed: int, periods_a_year: float) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        unlocked: Any = _Unlocked()
        self._space, self._seed, self._a_year = space, seed, periods_a_year
        self._study = optuna.create_study(
            storage=JournalStorage(JournalFileBackend(str(folder / JOURNAL), unlocked)),
            pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS),
            study_name="paperdesk",
            direction="maximize",
            load_if_exists=True,
        )
        if self._study.user_attrs.get("identity", identity) != identity:
            raise InputError(f"{folder} holds a search with other data, settings or code. Choose another --out.")
        self._study.set_user_attr("identity", identity)
        if not self._study.trials:
            self._study.enqueue_trial(space.defaults())

    @property
    def trials(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False, states=_ENDED)

    def run(
        self,
        pattern: FoldJob,
        folds: list[Fold],
        trials: int,
        deadline: float,
        crew: CachingExecutor,
        trial_log: TrialLog,
        meter: ProgressTracker,
    ) -> None:
        """Each job is `pattern` with a fold and a trial's values. No trial begins after the deadline, bar the first."""
        stopped = self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING])
        resumed = [optuna.Trial(self._study, trial._trial_id) for trial in stopped]
        running: dict[int, _Attempt] = {}
        meter.advance(len(self.trials) * len(folds))

        def go_on(attempt: _Attempt) -> None:
            job = replace(pattern, subject=pattern.subject.varied(attempt.values), fold=folds[len(attempt.outcomes)])
            try:
                crew.start(job)
                running[id(job)] = attempt
            except InputError as error:  # the values do not fit together
                take(attempt, error)

        def take(attempt: _Attempt, result: Result) -> None:
            left = len(folds) - len(attempt.outcomes)
            if self._record(attempt, result, len(folds), pattern.subject.name, trial_log):
                meter.advance(left, self._describe())
            else:
                meter.advance(1, self._describe())
                go_on(attempt)

        def wants_more() -> bool:
            begun = len(self.trials) + len(running)
            return begun < trials and (time.monotonic() < deadline or not (running or self.best))

        while True:
            while crew.has_room and wants_more():
                trial = resumed.pop(0) if resumed else self._ask()
                for name, distribution in self._space.distributions.items():
                    trial._suggest(name, distribution)  # a kill may have come between two of them
                go_on(_Attempt(trial, self._space.values(trial.params)))
            if not running:
                return
            job, result = crew.finish()
            take(running.pop(id(job)), result)

    @property
    def best(self) -> FrozenTrial | None:
        complete = [trial for trial in self.trials if trial.state == TrialState.COMPLETE]
        return max(complete, key=lambda trial: trial.value or 0.0, default=None)

    def _ask(self) -> optuna.Trial:
        # Seeded by the trial's number, so that a search that was stopped draws as an unbroken one does.
        number = len(self._study.get_trials(deepcopy=False, states=[*_ENDED, TrialState.RUNNING]))
        seed = (self._seed * 100_003 + number) % 2**32
        self._study.sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
        return self._study.ask(dict(self._space.distributions))

    def _record(self, attempt: _Attempt, result: Result, folds: int, agent: str, trial_log: TrialLog) -> bool:
        """Whether the trial has ended."""
        trial, values = attempt.trial, json.dumps(attempt.values)
        if not isinstance(result, FoldResult):
            trial_log.log_failure(agent, values, str(result))
            trial.set_user_attr("failure", str(result))
            trial.set_user_attr("too little data", isinstance(result, TooLittleData))
            self._study.tell(trial, state=TrialState.FAIL)
            return True
        attempt.outcomes.append(result)
        edge = FoldResult.chained(attempt.outcomes).edge.returns
        score, complete = sharpe_of(edge, self._a_year), len(attempt.outcomes) == folds
        with warnings.catch_warnings(action="ignore"):  # a resumed trial reports its finished folds again
            trial.report(score, len(attempt.outcomes))
        if not complete and not trial.should_prune():
            return False
        trial_log.log(agent, values, edge)
        self._study.tell(trial, score) if complete else self._study.tell(trial, state=TrialState.PRUNED)
        return True

    def _describe(self) -> str:
        return f"after trial {len(self.trials)}" + (f", the best {best.value:.2f}" if (best := self.best) else "")
