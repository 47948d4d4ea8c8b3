"""Putting a challenger to the gate, on an account's own feeds and terms."""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from paperdesk.agent import DataNeeds
from paperdesk.evaluation.promotion import (
    DEGENERATE,
    MIN_PERIODS,
    PairedComparison,
    PromotionDecision,
    ReturnSeries,
    too_little_data,
)
from paperdesk.learning.model import Model
from paperdesk.market.times import DAY, midnight
from paperdesk.market.venues import VENUES

from ..accounts.spec import AccountSpec
from ..accounts.training import past_bars, train
from ..data.market_data import MarketData
from ..settings import Config

_DAILY_TEST_DAYS, _INTRADAY_TEST_DAYS = 90, 14
_A_DAY = timedelta(days=1)


def first_unseen(model: Model, selected_until: str | None) -> date:
    """The first date on which the model was neither trained nor selected."""
    return max(model.manifest.last, date.fromisoformat(selected_until or "1900-01-01")) + _A_DAY


@dataclass(frozen=True)
class ChallengerEvaluator:
    """An account's champion, and the bars that closed by `until`."""

    config: Config
    champion: AccountSpec
    selected_until: str | None
    until: float

    @property
    def last(self) -> date:
        return datetime.fromtimestamp(self.until - 1, ZoneInfo(VENUES[self.champion.settings.market].zone)).date()

    @property
    def first(self) -> date:
        """Of the recent dates that the champion has not seen."""
        assert self.champion.model
        usual = _DAILY_TEST_DAYS if self.champion.interval == DAY else _INTRADAY_TEST_DAYS
        recent = self.last - _A_DAY * ((self.champion.settings.retrain.test_days or usual) - 1)
        return max(recent, first_unseen(self.champion.model, self.selected_until))

    @property
    def first_after_retraining(self) -> date:
        """Half of what is new since the champion's training is left to learn from, or both would be the same."""
        assert self.champion.model
        trained = self.champion.model.manifest.last
        return max(self.first, trained + (self.last - trained) // 2)

    @property
    def trains_until(self) -> int:
        return midnight(self.first_after_retraining, self.champion.settings.market)

    def retrain(self, folder: Path) -> tuple[PromotionDecision, bool]:
        """Also returns whether a challenger was trained into `folder`."""
        assert self.champion.model
        sources, first = MarketData(self.config), self.first_after_retraining
        champion = self.track(sources, self.champion.model, first)
        if champion is None or len(champion.returns) < MIN_PERIODS:
            return too_little_data(len(champion.returns) if champion else 0), False
        model = train(sources, self.champion, self.trains_until, self.champion.model.manifest.seeds, folder)
        return self._verdict(sources, model, champion, max(first, first_unseen(model, None))), True

    def judge(self, model: Model, selected_until: str | None) -> PromotionDecision:
        assert self.champion.model
        sources, first = MarketData(self.config), max(self.first, first_unseen(model, selected_until))
        return self._verdict(sources, model, self.track(sources, self.champion.model, first), first)

    def track(self, sources: MarketData, model: Model, first: date) -> ReturnSeries | None:
        """From cash. None if there is no bar from `first` on."""
        spec = replace(self.champion, model=model)
        agent, start = spec.make_agent(), midnight(first, spec.settings.market)
        if start >= self.until:
            return None
        want = spec.want(DataNeeds.to_trade(agent))
        panel, row = past_bars(sources, spec, want, start, self.until, agent.history)
        return ReturnSeries.of(agent, panel, spec.settings, first) if row < len(panel) else None

    def _verdict(
        self, sources: MarketData, model: Model, champion: ReturnSeries | None, first: date
    ) -> PromotionDecision:
        if not all(np.isfinite(tensor).any() for tensor in model.tensors.values() if tensor.size):
            return PromotionDecision(DEGENERATE, "Its weights are not numbers.")
        challenger = champion and self.track(sources, model, first)
        if challenger is None or champion is None:
            return too_little_data(0)
        return PairedComparison(challenger, champion).verdict(self.champion.settings.retrain.level)
