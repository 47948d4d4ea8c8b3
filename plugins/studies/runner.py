"""The loop that runs those of a study's experiments that its folder does not hold yet."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from paperdesk import InputError
from paperdesk.errors import suggest
from paperdesk.evaluation.agent_spec import AgentSpec
from paperdesk.history import History
from paperdesk.learning.training import Progress
from paperdesk.loading import require_market

from .framework import DateSplit, Experiment, ResultStore, Study, StudyContext
from .report import Report

STUDIED_AGENTS = ("istg", "minute", "pairs", "factors", "sarl")


def run_study(
    study: Study, context: StudyContext, only: Sequence[str], progress: Progress, say: Callable[[str], None]
) -> Report:
    """Run the unfinished experiments that match `only`, or all of them, and write the report.

    An experiment that the data or a missing extra rules out is listed as failed, unless none has finished yet: then its
    error is raised.
    """
    _ = AgentSpec(context.agent, context.params).params  # a mistyped --set is refused before the work
    done = 0
    due: list[Experiment] = []
    failures = {}

    def report_training(steps: int, total: int, _: str) -> None:
        progress(done, len(due), f"{due[done].name} {steps / total:.0%}")

    runs = list(study.runs(replace(context, progress=report_training)))
    chosen = _chosen(runs, only)
    with context.store.locked(context.identity):
        due = [run for run in chosen if not context.store.stored(run)]
        say(f"{context.split} Runs to make: {len(due)} of {len(runs)}.")
        for done, run in enumerate(due):
            progress(done, len(due), run.name)
            began = time.monotonic()
            try:
                context.store.finish(run)
            except InputError as error:
                if not any(map(context.store.stored, runs)):
                    raise
                failures[run.name] = str(error)
            ending = "failed" if run.name in failures else f"{time.monotonic() - began:.0f} s"
            say(f"{done + 1}/{len(due)} {run.name}: {ending}")
        finished = [(run, result) for run in runs if (result := context.store.stored(run))]
        report = Report(study, context, finished, len(runs), failures)
        report.write()
    return report


def _chosen(runs: list[Experiment], patterns: Sequence[str]) -> list[Experiment]:
    def matches(run: Experiment, pattern: str) -> bool:
        return fnmatchcase(f"{run.name}/", f"{pattern}/*")

    for pattern in patterns:
        if not any(matches(run, pattern) for run in runs):
            names = {name for run in runs for name in (run.table.name, run.name)}
            raise InputError(f"--only {pattern!r} names no run of this study. {suggest(pattern, names)}")
    return [run for run in runs if not patterns or any(matches(run, pattern) for pattern in patterns)]


def prepare_study(
    agent: str, history: History, split: DateSplit, size: Literal["quick", "full"], out: Path, **overrides: Any
) -> tuple[Study, StudyContext]:
    """Return a built-in agent's study and the context to run it in, for `run_study`.

    Dates that `split` leaves open come from the data. The `overrides` are the optional fields of StudyContext.
    """
    require_market(agent, history.market)
    study = import_module(f".{agent}", __package__).STUDY
    split = split.settled(history.panel(), study.test_share)
    return study, StudyContext(agent, history, split, size, ResultStore(out), **overrides)
