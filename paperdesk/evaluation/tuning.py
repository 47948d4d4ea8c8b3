"""Tuning: a search of parameters on the earlier bars, and a verdict on the best trial from the later bars."""

import json
import math
import shlex
import time
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ..display import Displayed, TextTable
from ..errors import InputError
from ..fileio import locked_folder
from ..learning.model import MANIFEST
from ..learning.training import TooLittleData
from ..market.panel import Panel
from ..market.times import HOUR
from ..market.venues import VENUES
from ..metrics.factor_returns import factor_returns
from .agent_spec import AgentSpec
from .executors import CachingExecutor, ProgressTracker
from .folds import EvalOptions, FoldJob, first_test_row, make_folds, require_enough_sessions
from .results import Evaluation
from .search import JOURNAL, Search, SearchSpace
from .trial_log import TrialLog
from .walk_forward import TRAINING_SHARE, evaluate_folds, plan_folds

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_HELD_BACK = 0.25  # of the sessions
_MAX_FOLDS = 3
_SEARCH_SHARE = 0.8  # of a budget
_COLUMNS = ("trial", "state", "score", "failure")


@dataclass(frozen=True, repr=False)
class Tuning(Displayed):
    """The result of tuning: every trial, the best parameters, and their evaluation on the held-back dates."""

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
        if self.best:
            settings = (shlex.join(["--set", f"{name}={_as_typed(value)}"]) for name, value in self.best.items())
            remarks.append(f"The best: {' '.join(settings)}")
        return remarks

    @property
    def title(self) -> str:
        return f"The best of {len(self.trials):,} trials of {self.evaluation.title}"

    def plot(self) -> "Figure":
        """Return the chart of the best trial on the dates that were held back."""
        return self.evaluation.plot()

    def _headline(self) -> str:
        return self.evaluation._outcome()

    def _tables(self) -> list[TextTable]:
        return self.evaluation._tables()

    def summary(self) -> dict[str, Any]:
        search = {"best": self.best, "search": self.trials.reset_index().to_dict("records")}
        return self.evaluation.summary() | search | {"out": self.folder, "model": self.model}


def tune(
    spec: AgentSpec, panel: Panel, options: EvalOptions, space: SearchSpace, trials: int, folder: Path | None = None
) -> Tuning:
    """Search the space on the earlier bars, and evaluate the best trial on the bars that were held back.

    The default `folder` is named after the data and settings, so that the same call resumes the search.
    """
    spec.require_judgeable(panel)
    rows = panel.rows(options.first, options.last)
    panel = replace(panel[: rows.stop], defects=panel.defects)
    border = first_test_row(panel, rows, _HELD_BACK, options.test_from)
    seen = panel[:border]
    try:
        require_enough_sessions(panel, range(border, rows.stop))
        if border == rows.start:
            raise TooLittleData("No bars are left to search on before those that are tested. Give a longer span.")
        folds = plan_folds(spec, seen, range(rows.start, border), replace(options, test_from=None), _MAX_FOLDS)
    except TooLittleData as error:
        return Tuning(Evaluation.without_verdict(spec, panel, options.terms.costs, error), pd.DataFrame(), {})

    work = [seen.fingerprint(), spec.identity(), space.distributions, folds, options.terms, options.seeds]
    identity = sha256(json.dumps(work, default=repr).encode()).hexdigest()
    folder = folder or Path("tuning", f"{spec.name}-{identity[:8]}")
    if (folder / "model").exists() and not (folder / JOURNAL).exists():
        raise InputError(f"{folder / 'model'} is no search's, and would be replaced. Choose another --out.")
    options.say(
        f"Searching {trials} trials of {', '.join(space.distributions)} up to {seen.label(-1)[:10]}, in {folder}. "
        "Later dates are held back for the verdict."
    )
    periods, days = (len(np.unique(values)) for values in (seen.clock["time"] // HOUR, seen.clock["day"]))
    periods_a_year = VENUES[seen.market].days_a_year * periods / days
    with locked_folder(folder, f"Another search is running in {folder}. Wait for it, or choose another --out."):
        factors = factor_returns(seen, options.terms, [fold.opens for fold in folds])
        search = Search(folder, identity, space, options.seeds[0], factors, periods_a_year)
        template = FoldJob(spec, folds[0], options.terms, options.seeds, options.device, thorough=False)
        tracker = ProgressTracker(trials * len(folds) + 1, options.progress)
        with CachingExecutor(spec, seen, options, trials, folder / "folds", tracker.report_training) as executor:
            seconds = _SEARCH_SHARE * max(options.deadline - time.monotonic(), 0)
            waves = math.ceil(max(trials - len(search.trials), 1) / executor.workers.count) * len(folds)
            template = replace(template, seconds=TRAINING_SHARE * seconds / waves)
            search.run(template, folds, trials, time.monotonic() + seconds, executor, TrialLog(seen), tracker)
        executor.delete_saved()
        return _evaluate_best(search, space, template, panel, range(rows.start, border), options, folder)


def _evaluate_best(
    search: Search, space: SearchSpace, template: FoldJob, panel: Panel, seen: range, options: EvalOptions, folder: Path
) -> Tuning:
    """Test the best trial on the rows after `seen`, trained on `seen` if it learns, and return the whole Tuning."""
    table = _table(search, space)
    if search.best is None:
        failure = search.trials[0].user_attrs
        if not failure["too little data"]:
            raise InputError(f"All {len(table)} trials failed. The first: {failure['failure']}")
        return Tuning(Evaluation(template.spec, panel, options.terms.costs, shortfall=failure["failure"]), table, {})
    best = space.values(search.best.params)
    spec = template.spec.with_params(best)
    gap = spec.gap if options.gap is None else options.gap
    (fold,) = make_folds(panel, range(seen.stop, len(panel)), 1, seen.start if spec.learns else None, gap)
    final = replace(template, spec=spec, fold=fold, thorough=True, folder=folder / "model")
    in_process = replace(options, jobs=1, cluster=None, progress=lambda done, total, remark: None)
    options.say("Training and testing the best trial." if spec.learns else "Testing the best trial.")
    return Tuning(evaluate_folds([final], panel, in_process), table, best, folder)


def _table(search: Search, space: SearchSpace) -> pd.DataFrame:
    words = {"COMPLETE": "complete", "PRUNED": "pruned", "FAIL": "failed"}
    rows = {
        trial.number: {"state": words[trial.state.name], "score": trial.value}
        | {f"{name} (set)" if name in _COLUMNS else name: value for name, value in space.values(trial.params).items()}
        | {"failure": trial.user_attrs.get("failure", "")}
        for trial in search.trials
    }
    return pd.DataFrame.from_dict(rows, "index").astype({"score": float}).rename_axis("trial")


def _as_typed(value: Any) -> str:
    if value is None:
        return "none"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
