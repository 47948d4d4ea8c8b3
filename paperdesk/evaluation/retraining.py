"""One round of retraining, as both the daemon and `evaluate` run it: its dates, and the decision on its challenger."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from ..errors import InputError
from ..learning.model import Model
from ..market.calendar import calendar_of
from ..market.times import DAY, HOUR, day_number
from ..market.venues import VENUES, Market
from .promotion import (
    DEGENERATE,
    MIN_PERIODS,
    TOO_LITTLE,
    Evidence,
    PairedComparison,
    PromotionDecision,
    ReturnSeries,
    too_little_data,
)
from .retrain_policy import FAILED, RetrainPolicy
from .veto import rolling_decision

_A_DAY = timedelta(days=1)
_NOT_NUMBERS = PromotionDecision(DEGENERATE, "Its weights are not numbers.")

Replayer = Callable[[Model, date, date], ReturnSeries | None]  # from cash, over these dates; None if they have no bars


def date_of_close(close: float, market: Market) -> date:
    """Return the date of the session in which a bar closed at this time."""
    return datetime.fromtimestamp(close - 1, ZoneInfo(VENUES[market].zone)).date()


def last_whole_date(close: float, market: Market, interval: int) -> date:
    """Return the last date that a model may learn from once a bar has closed at this time.

    Every bar of a date that a model has learned from is in-sample, so an intraday model leaves out the present date.
    """
    return date_of_close(close, market) if interval == DAY else date_of_close(close + 1, market) - _A_DAY


@dataclass(frozen=True)
class Round:
    """The dates on which a challenger to a champion is trained and tested, and the policy that decides between them."""

    policy: RetrainPolicy
    market: Market
    interval: int
    last: date  # the newest date whose bars are used
    trained_until: date  # the champion's last date of training
    selected_until: date | None = None  # the last date of the test that the champion won, if any
    evidence: Evidence | None = None  # from the gate's earlier rounds against this champion

    @property
    def first_test_date(self) -> date:
        """The first date on which both models are replayed."""
        if self.policy.policy == "rolling":
            return self._first_recent_date
        # At least half of the data that is newer than the champion goes to training, or both would be the same.
        return max(self.first_unseen_date, self.trained_until + (self.last - self.trained_until) // 2)

    @property
    def first_unseen_date(self) -> date:
        """The first of the last `test_days` on which the champion was neither trained nor selected."""
        return max(self._first_recent_date, max(self.trained_until, self.selected_until or date.min) + _A_DAY)

    @property
    def last_training_date(self) -> date:
        return self.last if self.policy.policy == "rolling" else self.first_test_date - _A_DAY

    @property
    def is_early(self) -> bool:
        """Whether a scheduled round should wait, since it cannot be judged now and can be on a later date."""
        return self.obstacle() is not None and not self._has_too_few_test_days

    def obstacle(self) -> PromotionDecision | None:
        """Return why no challenger could be judged, so that none is worth training, or else None."""
        if self.policy.policy == "rolling":
            return None if self._periods(self.trained_until + _A_DAY, self.last) else self._nothing_new
        periods = self._periods(self.first_test_date, self.last)
        if periods >= MIN_PERIODS:
            return None
        return too_little_data(periods, "Raise retrain.test_days." if self._has_too_few_test_days else "")

    def judge(self, challenger: Model, champion: Model, replay: Replayer) -> PromotionDecision:
        """Return the policy's decision on a challenger that has learned up to `last_training_date`."""
        try:
            if self.policy.policy == "rolling":
                return self._put_to_veto(challenger, champion, replay)
            return self.put_to_gate(challenger, champion, replay, self.first_test_date, self.evidence or Evidence())
        except InputError as error:
            return PromotionDecision(FAILED, str(error))

    def put_to_gate(
        self, challenger: Model, champion: Model, replay: Replayer, first: date, earlier: Evidence | None = None
    ) -> PromotionDecision:
        """Return the gate's decision from the date `first`, or from the end of the challenger's training if later."""
        if not _has_numbers(challenger):
            return _NOT_NUMBERS
        first = max(first, challenger.manifest.last + _A_DAY)
        new, old = (replay(model, first, self.last) for model in (challenger, champion))
        return PairedComparison(new, old).verdict(self.policy.level, earlier) if new and old else too_little_data(0)

    def _put_to_veto(self, challenger: Model, champion: Model, replay: Replayer) -> PromotionDecision:
        if challenger.manifest.last <= self.trained_until:
            return self._nothing_new
        if not _has_numbers(challenger):
            return _NOT_NUMBERS
        # On a date before its training, only the champion might have the advantage of having seen it.
        first = max(self.first_test_date, challenger.manifest.first)
        new = replay(challenger, first, self.last)
        if new is None:
            return PromotionDecision(TOO_LITTLE, f"There are no bars from {first} to {self.last}.")
        try:
            old = replay(champion, first, self.last)
        except InputError:  # that the champion fails is no reason to keep it
            old = None
        return rolling_decision(new, old, challenger.manifest.last)

    @property
    def _nothing_new(self) -> PromotionDecision:
        return PromotionDecision(TOO_LITTLE, f"The champion has learned from every bar up to {self.last}.")

    @property
    def _first_recent_date(self) -> date:
        return self.last - _A_DAY * min(self.policy.days_tested(self.interval) - 1, day_number(self.last))

    @property
    def _has_too_few_test_days(self) -> bool:
        """Whether no span of `test_days` that ends in the coming year has the periods that the gate needs."""
        if self.policy.policy == "rolling":
            return False
        spans = ((self._first_recent_date + _A_DAY * days, self.last + _A_DAY * days) for days in range(365))
        return all(self._periods(*span) < MIN_PERIODS for span in spans)

    def _periods(self, first: date, last: date) -> int:
        labels = calendar_of(self.market).labels(day_number(first), day_number(last), self.interval)
        return len(np.unique(labels // HOUR))


def _has_numbers(model: Model) -> bool:
    return all(np.isfinite(tensor).any() for tensor in model.tensors.values() if tensor.size)
