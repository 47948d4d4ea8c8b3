"""The options of an evaluation, and the cutting of a span into folds whose tests are whole sessions."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..broker.terms import Terms
from ..errors import InputError
from ..learning.training import DEFAULT_SEEDS, Progress, TooLittleData
from ..market.panel import Panel
from ..market.times import HOUR, day_date, day_number

MIN_PERIODS, MIN_SESSIONS = 60, 10


@dataclass(frozen=True)
class EvalOptions:
    """The settings of `evaluate` and `tune` other than the agent and the data."""

    first: date | None = None
    last: date | None = None
    test_from: date | None = None
    folds: int | None = None
    gap: int | None = None  # bars between a training and its test; by default, as far as the agent's labels look
    terms: Terms = field(default_factory=Terms)
    seeds: range = range(DEFAULT_SEEDS)
    device: str = "auto"
    deadline: float = math.inf  # on time.monotonic()
    jobs: int = 1
    cluster: str | None = None
    progress: Progress = lambda done, total, remark: None
    say: Callable[[str], None] = lambda text: None


class Fold(NamedTuple):
    """The rows of a panel that one walk-forward step trains on, and the later rows that it is tested on."""

    train: range  # empty for an agent that learns nothing
    test: range
    opens: int  # the row at whose close the account opens: the last of the fold before, so that no bar is left out


def first_test_row(panel: Panel, rows: range, share: float, test_from: date | None = None) -> int:
    """Return the first row to test: that of `test_from`, or of the last `share` of sessions, extended if too few."""
    days = panel.clock["day"]
    if test_from:
        border = int(days.searchsorted(day_number(test_from)))
        if not rows.start < border < rows.stop:
            raise InputError(
                f"--test-from {test_from} lies outside the span. Choose a date after {day_date(days[rows.start])} "
                f"and up to {day_date(days[rows.stop - 1])}."
            )
        return border
    starts = _session_starts(panel, rows)
    tested_sessions = max(round(len(starts) * share), _sessions_needed(panel, rows))
    return int(starts[-min(tested_sessions, len(starts))])


def make_folds(panel: Panel, tested: range, count: int, train_from: int | None = None, gap: int = 0) -> list[Fold]:
    """Cut the `tested` rows into `count` folds. Each trains from row `train_from` to `gap` bars before its test."""
    starts = _session_starts(panel, tested)
    if 2 * count > len(starts):
        raise InputError(f"--folds {count} needs two sessions each, and there are {len(starts)} to test. Give fewer.")
    borders = [*(int(part[0]) for part in np.array_split(starts, count)), tested.stop]
    if train_from is not None and borders[0] - gap <= train_from:
        raise TooLittleData("No bars are left to learn from before those that are tested. Give a longer span.")
    folds = []
    for start, stop in pairwise(borders):
        train = range(0) if train_from is None else range(train_from, start - gap)
        folds.append(Fold(train, test=range(start, stop), opens=max(start - 1, borders[0])))
    return folds


def default_fold_count(panel: Panel, tested: range, max_folds: int) -> int:
    """Return the largest number of folds, up to `max_folds`, that leaves each enough sessions for a verdict."""
    return int(np.clip(len(_session_starts(panel, tested)) // _sessions_needed(panel, tested), 1, max_folds))


def require_enough_sessions(panel: Panel, tested: range) -> None:
    sessions = len(_session_starts(panel, tested))
    needed = _sessions_needed(panel, tested)
    if sessions < needed:
        raise TooLittleData(f"A verdict needs {needed} sessions to test on, and has {sessions}. Give a longer span.")


def _session_starts(panel: Panel, rows: range) -> np.ndarray:
    return rows.start + np.flatnonzero(np.diff(panel.clock["day"][rows.start : rows.stop], prepend=-(2**30)))


def _sessions_needed(panel: Panel, rows: range) -> int:
    """Return how many sessions a verdict needs. Intraday data needs fewer, since each hour counts as a period."""
    periods = len(np.unique(panel.clock["time"][rows.start : rows.stop] // HOUR))
    return max(math.ceil(MIN_PERIODS * len(_session_starts(panel, rows)) / max(periods, 1)), MIN_SESSIONS)
