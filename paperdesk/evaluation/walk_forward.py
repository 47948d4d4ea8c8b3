"""Walk forward: train on the past, test on what follows, and move on."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from platformdirs import user_cache_path

from ..errors import InputError
from ..learning.training import TooLittleData
from ..market.panel import Panel
from .agent_spec import AgentSpec
from .executors import CachingExecutor, ProgressTracker, Result
from .fold_job import FoldJob
from .fold_results import FoldResult
from .folds import EvalOptions, Fold, first_tested, require_enough, sensible_count, walk_forward
from .results import Evaluation
from .trial_log import TrialLog

TRAINING_SHARE = 0.75  # of a job's time; the replays take the rest
_TESTED_SHARE, _MAX_FOLDS = 0.5, 5


def evaluate(subject: AgentSpec, panel: Panel, options: EvalOptions) -> Evaluation:
    subject.require_judgeable(panel)
    rows = panel.rows(options.first, options.last)
    panel = replace(panel[: rows.stop], defects=panel.defects)
    try:
        folds = plan_folds(subject, panel, rows, options, _MAX_FOLDS)
    except TooLittleData as error:
        return Evaluation(subject, panel, options.terms.costs, shortfall=str(error))
    options.say(_describe(subject, panel, folds, options))
    jobs = [FoldJob(subject, fold, options.terms, options.seeds, options.device) for fold in folds]
    return judge(jobs, panel, options)


def plan_folds(subject: AgentSpec, panel: Panel, rows: range, options: EvalOptions, most: int) -> list[Fold]:
    """An agent that learns nothing is tested on the whole span, in one account."""
    tested = range(first_tested(panel, rows, _TESTED_SHARE if subject.learns else 1, options.test_from), rows.stop)
    require_enough(panel, tested)
    if not subject.learns:
        return walk_forward(panel, tested, options.folds or 1)
    count = options.folds or sensible_count(panel, tested, most)
    return walk_forward(panel, tested, count, rows.start, subject.gap if options.gap is None else options.gap)


def judge(jobs: Sequence[FoldJob], panel: Panel, options: EvalOptions) -> Evaluation:
    """Run one subject's folds, log it as a trial, and weigh it against the others."""
    subject, trial_log, meter = jobs[0].subject, TrialLog(panel), ProgressTracker(len(jobs), options.progress)
    with CachingExecutor(
        subject, panel, options, len(jobs), user_cache_path("paperdesk") / "folds", meter.within
    ) as crew:
        results = _run(jobs, crew, options.deadline, meter)
    shortfall = ""
    while results and isinstance(results[fold := next(iter(results))], TooLittleData):
        shortfall = str(results.pop(fold))
    outcomes = {fold: result for fold, result in results.items() if isinstance(result, FoldResult)}
    for fold, result in results.items():
        if not isinstance(result, FoldResult):
            place = f"In the fold from {panel.label(fold.test.start)}: " * bool(outcomes)
            raise InputError(f"{place}{result}")
    crew.forget()
    try:
        require_enough(panel, range(next(iter(outcomes)).test.start, len(panel)) if outcomes else range(0))
    except TooLittleData as error:
        return Evaluation(subject, panel, options.terms.costs, shortfall=shortfall or str(error))
    edge = FoldResult.chained(list(outcomes.values())).edge.returns
    own = trial_log.log(subject.name, subject.params.model_dump_json(), edge)
    return Evaluation(subject, panel, options.terms.costs, outcomes, trial_log.others(own, edge.index), shortfall)


def _run(jobs: Sequence[FoldJob], crew: CachingExecutor, deadline: float, meter: ProgressTracker) -> dict[Fold, Result]:
    waiting, results = list(jobs), {}
    while waiting or crew.busy:
        while waiting and crew.has_room:
            turns = math.ceil((len(waiting) + crew.busy) / crew.workers.count)
            seconds = TRAINING_SHARE * max(deadline - time.monotonic(), 0) / turns
            # The last fold has the most to learn from, so it goes first, and no worker is left with it at the end.
            crew.start(replace(waiting.pop(), seconds=seconds))
        job, results[job.fold] = crew.finish()
        meter.advance()
    return {job.fold: results[job.fold] for job in jobs}


def _describe(subject: AgentSpec, panel: Panel, folds: list[Fold], options: EvalOptions) -> str:
    span = f"from {panel.label(folds[0].test[0])[:10]} to {panel.label(-1)[:10]}"
    if not subject.learns:
        return f"Testing {span}. {subject.name} learns nothing, so this takes as long as a few replays."
    count, seeds = (
        f"{len(each)} {name}{'s' * (len(each) > 1)}" for name, each in (("fold", folds), ("seed", options.seeds))
    )
    return f"Testing {span} in {count}, training {seeds} on all that went before each."
