"""Walk-forward evaluation: each fold trains on the past and is tested on the bars that follow."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import cast

from platformdirs import user_cache_path

from ..errors import InputError
from ..learning.model import Model
from ..learning.training import TooLittleData
from ..market.panel import Panel
from ..metrics.factor_returns import factor_returns
from .agent_spec import AgentSpec
from .benchmarks import Benchmark
from .executors import TRAINING_PROGRESS, CachingExecutor, ProgressTracker, Result
from .fold_models import ModelChooser, RoundStart, rounds_before_folds, rounds_on_schedule
from .folds import (
    EvalOptions,
    Fold,
    FoldJob,
    FoldResult,
    TrainedModel,
    TrainingJob,
    default_fold_count,
    first_test_row,
    make_folds,
    require_enough_sessions,
)
from .results import Evaluation
from .retrain_policy import RetrainPolicy
from .trial_log import TrialLog

TRAINING_SHARE = 0.75  # of the budget; the replays take the rest
_TESTED_SHARE = 0.5  # of the sessions
_MAX_FOLDS = 5


def evaluate(spec: AgentSpec, panel: Panel, options: EvalOptions, benchmark: Benchmark | None = None) -> Evaluation:
    spec.require_judgeable(panel)
    _require_consistent(spec, options)
    rows = panel.rows(options.first, options.last)
    panel = replace(panel[: rows.stop], defects=panel.defects)
    try:
        folds = plan_folds(spec, panel, rows, options, _MAX_FOLDS)
        rounds = _plan_rounds(panel, folds, options) if spec.learns else []
    except TooLittleData as error:
        return Evaluation.without_verdict(spec, panel, options.terms.costs, error)
    compared = None
    if benchmark and benchmark.choice:  # before the trainings, since it may be refused
        compared = benchmark.measure(panel, range(folds[0].opens, len(panel)), options.terms)
    span = f"from {panel.label(folds[0].test[0])[:10]} to {panel.label(-1)[:10]}"
    template = FoldJob(spec, folds[0], options.terms, options.seeds, options.device)
    if not spec.learns:
        options.say(f"Testing {span}. {spec.name} learns nothing, so this takes as long as a few replays.")
        evaluation = evaluate_folds([replace(template, fold=fold) for fold in folds], panel, options)
        return replace(evaluation, benchmark=compared)

    with _JobRunner(spec, panel, options, len(rounds)) as runner:
        chooser = ModelChooser(spec, panel, rows.start, options, partial(runner.train, template))
        count = "1 fold" if len(rounds) == 1 else f"{len(rounds)} folds"
        seeds = "1 seed" if len(options.seeds) == 1 else f"{len(options.seeds)} seeds"
        policy = f" {chooser.log.describe_policy()}" if len(rounds) > 1 else ""
        options.say(f"Testing {span} in {count}, training {seeds} for each.{policy}")
        jobs = [replace(template, fold=fold, model=model) for fold, model in chooser.choose(rounds).items()]
        results = runner.run(jobs, 1 - TRAINING_PROGRESS)
    evaluation = runner.conclude(results, chooser.shortfall)
    if benchmark and compared and (first := next(iter(evaluation.fold_results), folds[0])).opens != folds[0].opens:
        compared = benchmark.measure(panel, range(first.opens, len(panel)), options.terms)
    return replace(evaluation, retraining=chooser.log, benchmark=compared)


def plan_folds(spec: AgentSpec, panel: Panel, rows: range, options: EvalOptions, max_folds: int) -> list[Fold]:
    """Return the folds of `rows`. By default a learner is tested on the later half, and any other agent on all."""
    tested = range(first_test_row(panel, rows, _TESTED_SHARE if spec.learns else 1, options.test_from), rows.stop)
    require_enough_sessions(panel, tested)
    if not spec.learns:
        return make_folds(panel, tested, options.folds or 1)
    count = options.folds or default_fold_count(panel, tested, max_folds)
    return make_folds(panel, tested, count, rows.start, spec.gap if options.gap is None else options.gap)


def evaluate_folds(jobs: Sequence[FoldJob], panel: Panel, options: EvalOptions) -> Evaluation:
    """Run one agent's folds and return their Evaluation, which is logged as a trial unless there is too little data."""
    with _JobRunner(jobs[0].spec, panel, options, len(jobs)) as runner:
        results = runner.run(jobs, 1)
    return runner.conclude(results)


def _require_consistent(spec: AgentSpec, options: EvalOptions) -> None:
    if not spec.learns and (options.retrain != RetrainPolicy() or options.train_days):
        raise InputError(f"{spec.name} learns nothing, so it is not retrained. Leave out --retrain and --train-days.")
    if options.folds and options.retrain.every_days:
        raise InputError("--folds and --retrain every_days both say how often to train. Give only one of them.")


def _plan_rounds(panel: Panel, folds: Sequence[Fold], options: EvalOptions) -> list[list[RoundStart]]:
    if not options.retrain.every_days:
        return rounds_before_folds(panel, folds)
    tested = range(folds[0].test.start, len(panel))
    return rounds_on_schedule(panel, tested, options.retrain.every_days, 1 if options.gap is None else options.gap)


class _JobRunner(CachingExecutor):
    """Runs the trainings and tests of one evaluation's folds, and shares the budget among the trainings."""

    def __init__(self, spec: AgentSpec, panel: Panel, options: EvalOptions, folds: int) -> None:
        self._spec, self._panel, self._options = spec, panel, options
        self._trial_log = TrialLog(panel)
        self._tracker = ProgressTracker(folds, options.progress)
        self._unstarted = folds  # of the jobs that may train
        now = time.monotonic()
        self._trainings_end = now + TRAINING_SHARE * (options.deadline - now)
        cache = user_cache_path("paperdesk") / "folds"
        super().__init__(spec, panel, options, folds, cache, self._tracker.report_training)

    def train(self, template: FoldJob, spans: Sequence[range]) -> dict[range, Model | InputError]:
        """Return the model that each span of rows gives, or the error that its training raised."""
        settings = template.terms, template.seeds, template.device
        jobs = [TrainingJob(template.spec, Fold(rows, range(0), 0), *settings) for rows in spans]
        return {
            fold.train: result.load() if isinstance(result, TrainedModel) else cast(InputError, result)
            for fold, result in self.run(jobs, TRAINING_PROGRESS).items()
        }

    def conclude(self, results: dict[Fold, Result], shortfall: str = "") -> Evaluation:
        """Return the Evaluation of the folds' results, and log it as a trial unless there is too little data."""
        spec, panel, terms = self._spec, self._panel, self._options.terms
        for fold in list(results):  # the first folds may have had too little to train on
            if not isinstance(results[fold], TooLittleData):
                break
            shortfall = str(results.pop(fold))
        fold_results = {fold: result for fold, result in results.items() if isinstance(result, FoldResult)}
        for fold, result in results.items():
            if not isinstance(result, FoldResult):
                place = f"In the fold from {panel.label(fold.test.start)}: " if fold_results else ""
                raise InputError(f"{place}{result}")
        self.delete_saved()
        tested = range(next(iter(fold_results)).test.start, len(panel)) if fold_results else range(0)
        try:
            require_enough_sessions(panel, tested)
        except TooLittleData as error:
            return Evaluation.without_verdict(
                spec, panel, terms.costs, TooLittleData(shortfall) if shortfall else error
            )
        factors = factor_returns(panel, terms, [fold.opens for fold in fold_results])
        own = FoldResult.chained(list(fold_results.values())).own
        returns, params = own.returns.series, spec.params.model_dump_json()
        trial = self._trial_log.log("evaluate", spec.name, params, returns, own.edge(factors).returns)
        rivals = self._trial_log.rivals(trial, spec.name, params, returns.index)
        return Evaluation(spec, panel, terms.costs, fold_results, factors, rivals, shortfall)

    def run(self, jobs: Sequence[FoldJob], progress: float) -> dict[Fold, Result]:
        """Return each job's result by its fold. A job counts for this share of one fold's `progress`."""
        waiting = list(jobs)
        at_once = min(self.workers.count, len(jobs))
        results = {}
        while waiting or self.busy:
            while waiting and self.has_room:
                waves = math.ceil((max(self._unstarted, 1) + self.busy) / at_once)
                seconds = max(self._trainings_end - time.monotonic(), 0) / waves
                # The last fold has the most to learn from, so it goes first, and no worker is left with it at the end.
                self.start(replace(waiting.pop(), seconds=seconds))
                self._unstarted -= 1
            job, result = self.finish()
            results[job.fold] = result
            self._tracker.advance(progress)
        return {job.fold: results[job.fold] for job in jobs}
