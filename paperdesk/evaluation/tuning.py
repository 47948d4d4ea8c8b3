"""Tuning: search the earlier bars, then train the winner once and judge it on the later ones."""

import json
import math
import shlex
import time
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout

from ..errors import InputError
from ..learning.model import MANIFEST
from ..learning.training import TooLittleData
from ..market.panel import Panel
from ..market.times import HOUR
from ..market.venues import VENUES
from .agent_spec import AgentSpec
from .executors import CachingExecutor, ProgressTracker
from .fold_job import FoldJob
from .folds import EvalOptions, first_tested, require_enough, walk_forward
from .results import Evaluation
from .search import JOURNAL, Search
from .search_space import SearchSpace
from .trial_log import TrialLog
from .walk_forward import TRAINING_SHARE, judge, plan_folds

_HELD_BACK, _MAX_FOLDS = 0.25, 3
_SEARCH_SHARE = 0.8  # of a budget
_COLUMNS = ("trial", "state", "score", "failure")


@dataclass(frozen=True)
class Tuning:
    evaluation: Evaluation  # of the best trial, on the bars that were held back
    trials: pd.DataFrame  # by number: state, score, failure, and a column for each parameter
    best: dict[str, Any]
    folder: Path | None = None

    @property
    def model(self) -> Path | None:
        return self.folder / "model" if self.folder and (self.folder / "model" / MANIFEST).exists() else None

    def remarks(self) -> list[str]:
        if not len(self.trials):
            return []
        states = ", ".join(f"{count} {state}" for state, count in self.trials["state"].value_counts().items())
        remarks = [f"The search ran {len(self.trials)} trials ({states}), and never saw the tested dates."]
        failures = self.trials.loc[self.trials["failure"] != "", "failure"]
        remarks += [f"Trial {number} failed: {failure}" for number, failure in failures.head(3).items()]
        settings = (shlex.join(["--set", f"{name}={_typed(value)}"]) for name, value in self.best.items())
        return remarks + [f"The best: {' '.join(settings)}"] * bool(self.best)

    def summary(self) -> dict[str, Any]:
        search = self.trials.reset_index().to_dict("records")
        return self.evaluation.summary() | {
            "best": self.best,
            "search": search,
            "out": self.folder,
            "model": self.model,
        }


def tune(
    subject: AgentSpec, panel: Panel, options: EvalOptions, space: SearchSpace, trials: int, folder: Path | None = None
) -> Tuning:
    """Without a `folder`, one is named after the search, so that the same call resumes it."""
    subject.require_judgeable(panel)
    rows = panel.rows(options.first, options.last)
    panel = replace(panel[: rows.stop], defects=panel.defects)
    border = first_tested(panel, rows, _HELD_BACK, options.test_from)
    seen = panel[:border]
    try:
        require_enough(panel, range(border, rows.stop))
        if border == rows.start:
            raise TooLittleData("No bars are left to search on before those that are tested. Give a longer span.")
        folds = plan_folds(subject, seen, range(rows.start, border), replace(options, test_from=None), _MAX_FOLDS)
    except TooLittleData as error:
        return Tuning(Evaluation(subject, panel, options.terms.costs, shortfall=str(error)), pd.DataFrame(), {})

    work = [seen.fingerprint(), subject.identity(), space.distributions, folds, options.terms, options.seeds]
    identity = sha256(json.dumps(work, default=repr).encode()).hexdigest()
    folder = folder or Path("tuning", f"{subject.name}-{identity[:8]}")
    if (folder / "model").exists() and not (folder / JOURNAL).exists():
        raise InputError(f"{folder / 'model'} is no search's, and would be replaced. Choose another --out.")
    folder.mkdir(parents=True, exist_ok=True)
    options.say(
        f"Searching {trials} trials of {', '.join(space.distributions)} up to {seen.label(-1)[:10]}, in {folder}. "
        "Later dates are held back for the verdict."
    )
    try:
        with FileLock(folder / ".lock", timeout=0):
            search = Search(folder, identity, space, options.seeds[0], _periods_a_year(seen))
            pattern = FoldJob(subject, folds[0], options.terms, options.seeds, options.device, thorough=False)
            meter = ProgressTracker(trials * len(folds) + 1, options.progress)
            with CachingExecutor(subject, seen, options, trials, folder / "folds", meter.within) as crew:
                seconds = _SEARCH_SHARE * max(options.deadline - time.monotonic(), 0)
                turns = math.ceil(max(trials - len(search.trials), 1) / crew.workers.count) * len(folds)
                pattern = replace(pattern, seconds=TRAINING_SHARE * seconds / turns)
                search.run(pattern, folds, trials, time.monotonic() + seconds, crew, TrialLog(seen), meter)
            crew.forget()
            return _conclude(search, space, pattern, panel, range(rows.start, border), options, folder)
    except Timeout:
        raise InputError(f"Another search is running in {folder}. Wait for it, or choose another --out.") from None


def _conclude(
    search: Search, space: SearchSpace, pattern: FoldJob, panel: Panel, seen: range, options: EvalOptions, folder: Path
) -> Tuning:
    table = _table(search, space)
    if search.best is None:
        failure = search.trials[0].user_attrs
        if not failure["too little data"]:
            raise InputError(f"All {len(table)} trials failed. The first: {failure['failure']}")
        return Tuning(Evaluation(pattern.subject, panel, options.terms.costs, shortfall=failure["failure"]), table, {})
    best = space.values(search.best.params)
    subject = pattern.subject.varied(best)
    gap = subject.gap if options.gap is None else options.gap
    (fold,) = walk_forward(panel, range(seen.stop, len(panel)), 1, seen.start if subject.learns else None, gap)
    final = replace(pattern, subject=subject, fold=fold, thorough=True, folder=folder / "model")
    here = replace(options, jobs=1, cluster=None, progress=lambda done, most, remark: None)
    options.say("Training and testing the best trial." if subject.learns else "Testing the best trial.")
    return Tuning(judge([final], panel, here), table, best, folder)


def _table(search: Search, space: SearchSpace) -> pd.DataFrame:
    words = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}
    rows = {
        trial.number: {"state": words[trial.state.name], "score": trial.value}
        | {f"{name} (set)" if name in _COLUMNS else name: value for name, value in space.values(trial.params).items()}
        | {"failure": trial.user_attrs.get("failure", "")}
        for trial in search.trials
    }
    return pd.DataFrame.from_dict(rows, "index").astype({"score": float}).rename_axis("trial")


def _periods_a_year(panel: Panel) -> float:
    periods, days = (len(np.unique(values)) for values in (panel.clock["time"] // HOUR, panel.clock["day"]))
    return VENUES[panel.market].days_a_year * periods / days


def _typed(value: Any) -> str:
    return "none" if value is None else value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
