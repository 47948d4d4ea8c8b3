"""Making the runs that a study's folder lacks."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from paperdesk import InputError
from paperdesk.errors import suggest
from paperdesk.evaluation.agent_spec import AgentSpec
from paperdesk.learning.training import Progress

from .context import StudyContext
from .plan import Experiment, Study
from .report import Report


def run_study(
    study: Study, lab: StudyContext, only: Sequence[str], progress: Progress, say: Callable[[str], None]
) -> Report:
    """A run that the data or a missing extra rules out does not stop the others, unless it is the very first."""
    _ = AgentSpec(lab.agent, lab.params).params  # a mistyped --set is refused before the work
    done, due, failures = 0, [], {}

    def within(steps: int, most: int, _: str) -> None:
        progress(done, len(due), f"{due[done].name} {steps / most:.0%}")

    runs = list(study.runs(replace(lab, progress=within)))
    chosen = _chosen(runs, only)
    with lab.shelf.claimed(lab.identity):
        due = [run for run in chosen if not lab.shelf.kept(run)]
        say(f"{lab.split} Runs to make: {len(due)} of {len(runs)}.")
        for done, run in enumerate(due):
            progress(done, len(due), run.name)
            began = time.monotonic()
            try:
                lab.shelf.finish(run)
            except InputError as error:
                if not any(map(lab.shelf.kept, runs)):
                    raise
                failures[run.name] = str(error)
            ending = "failed" if run.name in failures else f"{time.monotonic() - began:.0f} s"
            say(f"{done + 1}/{len(due)} {run.name}: {ending}")
        finished = [(run, result) for run in runs if (result := lab.shelf.kept(run))]
        report = Report(study, lab, finished, len(runs), failures)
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
