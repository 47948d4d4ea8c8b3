"""Choosing the model that each walk-forward fold trades, by the rounds of retraining that a desk would run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import groupby, pairwise
from typing import Any, NamedTuple

import numpy as np

from ..errors import InputError, agent_errors
from ..learning.model import Model
from ..learning.training import TooLittleData
from ..market.calendar import calendar_of
from ..market.panel import Panel
from ..market.times import DAY, HOUR, day_date, day_number, midnight
from .agent_spec import AgentSpec
from .folds import EvalOptions, Fold, TrainingFailed, on_one_thread
from .promotion import PASSED, Evidence, PromotionDecision, ReturnSeries
from .retrain_policy import FAILED, PROMOTED, RetrainPolicy, days_trained
from .retraining import Round, last_whole_date

Trainer = Callable[[Sequence[range]], Mapping[range, Model | InputError]]  # trains a model on each span of rows


class RoundStart(NamedTuple):
    """A moment at which a model may be trained."""

    last: date  # the newest date that it may learn from
    known: int  # the number of the panel's rows that it may read
    border: int  # the first row that it would be tested on


@dataclass(frozen=True)
class RetrainingLog:
    """The policy by which an evaluation replaced its models, and the verdict on each challenger."""

    policy: RetrainPolicy
    train_days: int
    rounds: list[dict[str, Any]] = field(default_factory=list)

    def describe_policy(self) -> str:
        when = f"every {self.policy.every_days} days" if self.policy.every_days else "before each fold"
        if self.policy.policy == "rolling":
            return (
                f"Retraining is rolling, as on a desk by default: {when} a model learns from the last "
                f"{self.train_days:,} days, and takes over unless it is broken or clearly worse."
            )
        return (
            f"Retraining is by the gate: {when} a model learns from {self.train_days:,} days, and takes over only if "
            "it beats the champion on later dates."
        )

    def remarks(self) -> list[str]:
        if not self.rounds:
            return []
        lost = [each for each in self.rounds if each["verdict"] != PROMOTED]
        outcome = f"{len(self.rounds) - len(lost)} of {len(self.rounds)} took over."
        newest = [
            f"The last that did not, of {each['date']}: {each['verdict']}. {each['reason']}" for each in lost[-1:]
        ]
        return [" ".join([self.describe_policy(), outcome, *newest])]

    def summary(self) -> dict[str, Any]:
        return self.policy.model_dump() | {"train_days": self.train_days, "rounds": self.rounds}


def rounds_before_folds(panel: Panel, folds: Sequence[Fold]) -> list[list[RoundStart]]:
    """Return a round for each fold, which reads no further than the fold's training rows."""
    days = panel.clock["day"]
    return [[RoundStart(day_date(days[fold.train[-1]]), fold.train.stop, fold.test.start)] for fold in folds]


def rounds_on_schedule(panel: Panel, tested: range, every_days: int, gap: int) -> list[list[RoundStart]]:
    """Return the rounds of a desk that starts with the `tested` rows, each as the moments at which it may begin.

    A new model first decides `gap` bars after its round begins, which on a desk is one.
    """
    days, times = panel.clock["day"], panel.clock["time"]
    closes = calendar_of(panel.market).closes(times, panel.interval)
    numbers = (closes - midnight(day_date(days[tested.start]), panel.market)) // min(every_days * DAY, 2**62)
    # A fold begins with a period, so that no period has the returns of two accounts.
    borders = np.flatnonzero(np.diff(times // HOUR, prepend=-(2**30)))
    # The dates that a model may learn from change only with a session's first or last bar.
    is_first = np.diff(days, prepend=-(2**30)) > 0
    rows = np.flatnonzero(is_first | np.roll(is_first, -1) | (np.diff(numbers, prepend=0) > 0))

    def starts(rows: Iterator[int]) -> Iterator[RoundStart]:
        for row in rows:
            if (index := borders.searchsorted(max(row + 1 + gap, tested.start + 2))) < len(borders):
                last = last_whole_date(closes.item(row), panel.market, panel.interval)
                yield RoundStart(last, row + 1, borders.item(index))

    known = tested.start - max(gap - 1, 0)
    if known <= 0:
        raise TooLittleData("No bars are left to learn from before those that are tested. Give a longer span.")
    first = RoundStart(day_date(days[known]) - timedelta(days=1), known, tested.start)
    later = (list(starts(group)) for number, group in groupby(rows.tolist(), numbers.item) if number > 0)
    return [[first], *filter(None, later)]


@dataclass
class _Champion:
    model: Model
    rows: range  # that it learned from
    selected_until: date | None = None
    evidence: Evidence | None = None


class ModelChooser:
    """Goes through the rounds of retraining in order, and gives each fold the model that a desk would trade in it."""

    def __init__(self, spec: AgentSpec, panel: Panel, first_row: int, options: EvalOptions, train: Trainer) -> None:
        self._spec, self._panel, self._first_row, self._options, self._train = spec, panel, first_row, options, train
        self._trained: dict[range, Model | InputError] = {}
        self.log = RetrainingLog(options.retrain, days_trained(options.train_days, panel.interval))
        self.shortfall = ""  # why the first rounds gave no model

    def choose(self, rounds: Sequence[Sequence[RoundStart]]) -> dict[Fold, Model]:
        """Return the folds, one for each round that was run since the first model, with the model of each."""
        if self._options.retrain.policy == "rolling":  # no training depends on another, so all can run at once
            self._train_missing([self._rows_up_to(starts[0].last, starts[0]) for starts in rounds])
        champion, by_border = None, {}
        for starts in rounds:
            if champion is None:
                start, champion = starts[0], self._first_champion(starts[0])
            elif start := next((each for each in starts if not self._round(champion, each).is_early), None):
                champion = self._challenge(champion, start)
            if start and champion:
                by_border[start.border] = champion
        first = min(by_border, default=0)
        return {
            Fold(by_border[border].rows, range(border, stop), max(border - 1, first)): by_border[border].model
            for border, stop in pairwise([*by_border, len(self._panel)])
        }

    def _first_champion(self, start: RoundStart) -> _Champion | None:
        rows = self._rows_up_to(start.last, start)
        model = self._model_of(rows)
        if isinstance(model, TooLittleData):
            self.shortfall = str(model)
            return None
        if isinstance(model, InputError):
            raise model
        return _Champion(model, rows)

    def _challenge(self, champion: _Champion, start: RoundStart) -> _Champion:
        """Run one round and log it. Return the champion after it."""
        this_round = self._round(champion, start)
        rows = self._rows_up_to(this_round.last_training_date, start)
        decision = this_round.obstacle()
        model = None if decision else self._model_of(rows)
        if isinstance(model, Model):
            decision = this_round.judge(model, champion.model, lambda *span: self._replay(start.known, *span))
        elif isinstance(model, TrainingFailed | TooLittleData):
            decision = PromotionDecision(FAILED, str(model))
        elif model:  # such as a lost worker, which says nothing about the agent
            raise model
        assert decision
        verdict = PROMOTED if decision.outcome == PASSED else decision.outcome
        trained_to = model.manifest.last if isinstance(model, Model) else None
        self.log.rounds.append(
            {"date": start.last, "trained_to": trained_to, "verdict": verdict, "reason": decision.reason}
        )
        if isinstance(model, Model) and decision.outcome == PASSED:
            return _Champion(model, rows, decision.judged_until)
        champion.evidence = Evidence.in_figures(decision.figures) or champion.evidence
        return champion

    def _round(self, champion: _Champion, start: RoundStart) -> Round:
        panel, history = self._panel, (champion.model.manifest.last, champion.selected_until, champion.evidence)
        return Round(self._options.retrain, panel.market, panel.interval, start.last, *history)

    def _rows_up_to(self, last: date, start: RoundStart) -> range:
        """Return the rows of the `train_days` that end with the date `last`."""
        bounds = [max(day_number(last) - self.log.train_days, -(2**30)), day_number(last)]
        first, stop = self._panel.clock["day"].searchsorted(bounds, "right").tolist()
        return range(max(first, self._first_row), min(stop, start.known))

    def _model_of(self, rows: range) -> Model | InputError:
        self._train_missing([rows])
        return self._trained[rows] if rows else TooLittleData("There are no bars to learn from. Raise --train-days.")

    def _train_missing(self, spans: Sequence[range]) -> None:
        self._trained |= self._train([rows for rows in dict.fromkeys(spans) if rows and rows not in self._trained])

    def _replay(self, known: int, model: Model, first: date, last: date) -> ReturnSeries | None:
        panel = self._panel[:known]
        days = panel.clock["day"]
        if days.searchsorted(day_number(first)) >= days.searchsorted(day_number(last), "right"):
            return None
        with on_one_thread(), agent_errors(self._spec.name):
            return ReturnSeries.of(self._spec.with_model(model), panel, self._options.terms, first, last)
