"""Bayesian search of an agent's parameters on validation folds. It keeps a journal, so it can be resumed."""

import json
import math
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import optuna
from optuna import Trial
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from optuna.trial import FrozenTrial, TrialState

from ..agent import DataNeeds
from ..errors import InputError, suggest
from ..learning.training import TooLittleData
from ..metrics.factor_returns import FactorReturns
from ..metrics.returns import sharpe_of
from ..secrets import declared_secrets, is_masked, without_secrets
from ..settings import Range, Ranges
from .agent_spec import AgentSpec
from .executors import CachingExecutor, ProgressTracker, Result
from .folds import Fold, FoldJob, FoldResult
from .trial_log import TrialLog

JOURNAL = "search.log"
_RANDOM_TRIALS, _UNPRUNED_TRIALS = 8, 4  # at the start of a search
_ENDED = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)


class SearchSpace:
    """The ranges to search: those that the agent declares and the user has not fixed, and the user's own."""

    def __init__(self, spec: AgentSpec, user_ranges: Ranges) -> None:
        fields, renamed = spec.agent_cls.Params.model_fields, spec.agent_cls.Params.renamed
        user_ranges = {renamed.get(name, name): values for name, values in user_ranges.items()}
        for name in user_ranges:
            if name not in fields:
                raise InputError(f"--range: {spec.name} has no parameter {name!r}. {suggest(name, fields)}")
            if is_masked(without_secrets({name: user_ranges[name]}, declared_secrets(spec.agent_cls.Params))):
                raise InputError(f"--range: {name} is a secret, and a search stores its values. Give it with --set.")
            if name in spec.overrides:
                raise InputError(f"{name} is given by both --set and --range. Leave out one of them.")
        declared = {name: values for name, values in spec.agent_cls.Params.ranges.items() if name not in spec.overrides}
        if not (ranges := {**declared, **user_ranges}):
            fix = "Name a parameter with --range NAME=LOW:HIGH, or declare `ranges` in its Params."
            raise InputError(f"{spec.name} has nothing to search. {fix}")
        floats = {name for name in ranges if isinstance(getattr(spec.params, name, None), float)}
        self.distributions = {name: _distribution(name, values, name in floats) for name, values in ranges.items()}
        self._spec = spec
        self._ranges = ranges
        self._defaults = spec.params.model_dump(mode="json")

    @property
    def needs(self) -> DataNeeds:
        """The series, news and fields that the agent needs under any of the choices in the space."""
        needs = [self._spec.needs]
        for name, values in self._ranges.items():
            for choice in () if isinstance(values, Range) else values:
                with suppress(InputError):  # that trial will fail, and say why
                    needs.append(self._spec.with_params({name: choice}).needs)
        series = dict.fromkeys(name for need in needs for name in need.series)
        fields = dict.fromkeys(name for need in needs for name in need.fields)
        optional = [name for need in needs for name in need.optional_fields]
        return DataNeeds(tuple(series), any(need.news for need in needs), tuple(fields)).with_optional(optional)

    def suggest(self, trial: Trial) -> None:
        for name, distribution in self.distributions.items():
            if isinstance(distribution, CategoricalDistribution):
                trial.suggest_categorical(name, distribution.choices)
            elif isinstance(distribution, IntDistribution):
                trial.suggest_int(name, distribution.low, distribution.high, log=distribution.log)
            else:
                trial.suggest_float(name, distribution.low, distribution.high, log=distribution.log)

    def values(self, drawn: Mapping[str, Any]) -> dict[str, Any]:
        values = {name: drawn[name] for name in self.distributions}
        for name, distribution in self.distributions.items():
            if isinstance(distribution, CategoricalDistribution):
                values[name] = json.loads(drawn[name])
            elif isinstance(distribution, FloatDistribution):
                values[name] = float(f"{drawn[name]:.4g}")  # short enough to type again
        return values

    def defaults(self) -> dict[str, Any]:
        """Return, by name, the agent's default values that lie within the searched ranges. A choice is JSON text."""
        drawn = {}
        for name, distribution in self.distributions.items():
            default = self._defaults.get(name)
            if isinstance(distribution, CategoricalDistribution):
                if json.dumps(default) in distribution.choices:
                    drawn[name] = json.dumps(default)
            elif isinstance(default, int | float) and distribution.low <= default <= distribution.high:
                drawn[name] = default
        return drawn


def _distribution(
    name: str, values: Any, is_float: bool
) -> CategoricalDistribution | FloatDistribution | IntDistribution:
    try:
        if not isinstance(values, Range):
            return CategoricalDistribution([json.dumps(choice) for choice in values])
        if not math.isfinite(values.high - values.low):
            raise ValueError("its ends must be finite")
        if isinstance(values.low, int) and isinstance(values.high, int) and not is_float:
            return IntDistribution(values.low, values.high, values.log)
        return FloatDistribution(values.low, values.high, values.log)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"The range of {name}, {values}, cannot be searched ({error}). Correct it.") from None


@dataclass
class _RunningTrial:
    trial: optuna.Trial
    values: dict[str, Any]
    fold_results: list[FoldResult] = field(default_factory=list)


class _Unlocked:
    """A lock that does nothing. The whole folder is locked already, and optuna's lock file would outlive a kill."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


class Search:
    """An optuna search that maximises the Sharpe ratio of the edge, and prunes trials that trail the median."""

    def __init__(
        self, folder: Path, identity: str, space: SearchSpace, seed: int, factors: FactorReturns, periods_a_year: float
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        unlocked: Any = _Unlocked()
        self._space = space
        self._seed = seed
        self._factors = factors
        self._periods_a_year = periods_a_year
        self._storage = JournalStorage(JournalFileBackend(str(folder / JOURNAL), unlocked))
        self._study = optuna.create_study(
            storage=self._storage,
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
        template: FoldJob,
        folds: list[Fold],
        trials: int,
        deadline: float,
        executor: CachingExecutor,
        trial_log: TrialLog,
        tracker: ProgressTracker,
    ) -> None:
        """Run trials until `trials` have ended. After the deadline, one starts only if none is running or complete.

        Each job is a copy of `template` with one of the folds and a trial's parameter values.
        """
        stopped = self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING])
        resumed = [self._reopen(trial.number) for trial in stopped]
        running: dict[int, _RunningTrial] = {}
        tracker.advance(len(self.trials) * len(folds))

        def start_next_fold(running_trial: _RunningTrial) -> None:
            spec = template.spec.with_params(running_trial.values)
            job = replace(template, spec=spec, fold=folds[len(running_trial.fold_results)])
            try:
                executor.start(job)
                running[id(job)] = running_trial
            except InputError as error:  # the values do not fit together
                handle_result(running_trial, error)

        def handle_result(running_trial: _RunningTrial, result: Result) -> None:
            left = len(folds) - len(running_trial.fold_results)
            if self._record(running_trial, result, len(folds), template.spec.name, trial_log):
                tracker.advance(left, self._describe())
            else:
                tracker.advance(1, self._describe())
                start_next_fold(running_trial)

        def wants_more() -> bool:
            begun = len(self.trials) + len(running)
            return begun < trials and (time.monotonic() < deadline or not (running or self.best))

        while True:
            while executor.has_room and wants_more():
                trial = resumed.pop(0) if resumed else self._ask()
                self._space.suggest(trial)  # a resumed trial draws the values that a kill left undrawn
                start_next_fold(_RunningTrial(trial, self._space.values(trial.params)))
            if not running:
                return
            job, result = executor.finish()
            handle_result(running.pop(id(job)), result)

    @property
    def best(self) -> FrozenTrial | None:
        complete = [trial for trial in self.trials if trial.state == TrialState.COMPLETE]
        return max(complete, key=lambda trial: trial.value or 0.0, default=None)

    def _reopen(self, number: int) -> optuna.Trial:
        study_id = self._storage.get_study_id_from_name(self._study.study_name)
        return optuna.Trial(self._study, self._storage.get_trial_id_from_study_id_trial_number(study_id, number))

    def _ask(self) -> optuna.Trial:
        # Seeded by the trial's number, so that a search that was stopped draws as an unbroken one does.
        number = len(self._study.get_trials(deepcopy=False, states=[*_ENDED, TrialState.RUNNING]))
        seed = (self._seed * 100_003 + number) % 2**32
        self._study.sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
        return self._study.ask()

    def _record(
        self, running_trial: _RunningTrial, result: Result, folds: int, agent: str, trial_log: TrialLog
    ) -> bool:
        """Record one fold's result for a trial, and return whether the trial has failed, finished or been pruned."""
        trial = running_trial.trial
        values = json.dumps(running_trial.values)
        if not isinstance(result, FoldResult):
            trial_log.log_failure(agent, values, str(result))
            trial.set_user_attr("failure", str(result))
            trial.set_user_attr("too little data", isinstance(result, TooLittleData))
            self._study.tell(trial, state=TrialState.FAIL)
            return True
        running_trial.fold_results.append(result)
        own = FoldResult.chained(running_trial.fold_results).own
        edge = own.edge(self._factors).returns
        score = sharpe_of(edge, self._periods_a_year)
        complete = len(running_trial.fold_results) == folds
        with warnings.catch_warnings(action="ignore"):  # a resumed trial reports its finished folds again
            trial.report(score, len(running_trial.fold_results))
        if not complete and not trial.should_prune():
            return False
        trial_log.log("tune", agent, values, own.returns.series, edge)
        if complete:
            self._study.tell(trial, score)
        else:
            self._study.tell(trial, state=TrialState.PRUNED)
        return True

    def _describe(self) -> str:
        text = f"after trial {len(self.trials)}"
        return f"{text}, the best {best.value:.2f}" if (best := self.best) else text
