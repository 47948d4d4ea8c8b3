"""Walk-forward evaluation: each fold trains on the past and is tested on the bars that follow."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from platformdirs import user_cache_path

from ..errors import InputError
from ..learning.training import TooLittleData
from ..market.panel import Panel
from ..metrics.factor_returns import factor_returns
from .agent_spec import AgentSpec
from .executors import CachingExecutor, ProgressTracker, Result
from .folds import (
    EvalOptions,
    Fold,
    FoldJob,
    FoldResult,
    default_fold_count,
    first_test_row,
    make_folds,
    require_enough_sessions,
)
from .results import Evaluation
from .trial_log import TrialLog

TRAINING_SHARE = 0.75  # of a job's time; the replays take the rest
_TESTED_SHARE = 0.5  # of the sessions
_MAX_FOLDS = 5


def evaluate(spec: AgentSpec, panel: Panel, options: EvalOptions) -> Evaluation:
    spec.require_judgeable(panel)
    rows = panel.rows(options.first, options.last)
    panel = replace(panel[: rows.stop], defects=panel.defects)
    try:
        folds = plan_folds(spec, panel, rows, options, _MAX_FOLDS)
    except TooLittleData as error:
        return Evaluation.without_verdict(spec, panel, options.terms.costs, error)
    options.say(_describe(spec, panel, folds, options))
    jobs = [FoldJob(spec, fold, options.terms, options.seeds, options.device) for fold in folds]
    return evaluate_folds(jobs, panel, options)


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
    spec = jobs[0].spec
    trial_log = TrialLog(panel)
    tracker = ProgressTracker(len(jobs), options.progress)
    cache = user_cache_path("paperdesk") / "folds"
    with CachingExecutor(spec, panel, options, len(jobs), cache, tracker.report_training) as executor:
        results = _run(jobs, executor, options.deadline, tracker)
    shortfall = ""
    for fold in list(results):  # the first folds may have had too little to train on
        if not isinstance(results[fold], TooLittleData):
            break
        shortfall = str(results.pop(fold))
    fold_results = {fold: result for fold, result in results.items() if isinstance(result, FoldResult)}
    for fold, result in results.items():
        if not isinstance(result, FoldResult):
            place = f"In the fold from {panel.label(fold.test.start)}: " if fold_results else ""
            raise InputError(f"{place}{result}")
    executor.delete_saved()
    tested = range(next(iter(fold_results)).test.start, len(panel)) if fold_results else range(0)
    try:
        require_enough_sessions(panel, tested)
    except TooLittleData as error:
        return Evaluation.without_verdict(
            spec, panel, options.terms.costs, TooLittleData(shortfall) if shortfall else error
        )
    factors = factor_returns(panel, options.terms, [fold.opens for fold in fold_results])
    own = FoldResult.chained(list(fold_results.values())).own
    returns, params = own.returns.series, spec.params.model_dump_json()
    trial = trial_log.log("evaluate", spec.name, params, returns, own.edge(factors).returns)
    rivals = trial_log.rivals(trial, spec.name, params, returns.index)
    return Evaluation(spec, panel, options.terms.costs, fold_results, factors, rivals, shortfall)


def _run(
    jobs: Sequence[FoldJob], executor: CachingExecutor, deadline: float, tracker: ProgressTracker
) -> dict[Fold, Result]:
    waiting = list(jobs)
    results = {}
    while waiting or executor.busy:
        while waiting and executor.has_room:
            waves = math.ceil((len(waiting) + executor.busy) / executor.workers.count)
            seconds = TRAINING_SHARE * max(deadline - time.monotonic(), 0) / waves
            # The last fold has the most to learn from, so it goes first, and no worker is left with it at the end.
            executor.start(replace(waiting.pop(), seconds=seconds))
        job, result = executor.finish()
        results[job.fold] = result
        tracker.advance()
    return {job.fold: results[job.fold] for job in jobs}


def _describe(spec: AgentSpec, panel: Panel, folds: list[Fold], options: EvalOptions) -> str:
    span = f"from {panel.label(folds[0].test[0])[:10]} to {panel.label(-1)[:10]}"
    if not spec.learns:
        return f"Testing {span}. {spec.name} learns nothing, so this takes as long as a few replays."
    count = "1 fold" if len(folds) == 1 else f"{len(folds)} folds"
    seeds = "1 seed" if len(options.seeds) == 1 else f"{len(options.seeds)} seeds"
    return f"Testing {span} in {count}, training {seeds} on all that went before each."
