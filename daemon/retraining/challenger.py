"""Putting a challenger to the gate, on an account's own feeds and terms."""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np

from paperdesk.agent import DataNeeds
from paperdesk.evaluation.promotion import DEGENERATE, FEWEST_PERIODS, Contest, Track, Verdict, too_little_data
from paperdesk.learning.model import Model
from paperdesk.market.times import DAY, midnight
from paperdesk.market.venues import VENUES

from ..accounts.spec import Engagement
from ..accounts.training import past_bars, train
from ..data.market_data import Sources
from ..settings import Config

_DAILY_TEST_DAYS, _INTRADAY_TEST_DAYS = 90, 14
_A_DAY = timedelta(days=1)


def first_unseen(model: Model, selected_until: str | None) -> date:
    """The first date on which the model was neither trained nor selected."""
    return max(model.manifest.last, date.fromisoformat(selected_until or "1900-01-01")) + _A_DAY


@dataclass(frozen=True)
class Arena:
    """An account's champion, and the bars that closed by `until`."""

    config: Config
    champion: Engagement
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

    def retrain(self, folder: Path) -> tuple[Verdict, bool]:
        """Also returns whether a challenger was trained into `folder`."""
        assert self.champion.model
        sources, first = Sources(self.config), self.first_after_retraining
        champion = self.track(sources, self.champion.model, first)
        if champion is None or len(champion.returns) < FEWEST_PERIODS:
            return too_little_data(len(champion.returns) if champion else 0), False
        model = train(sources, self.champion, self.trains_until, self.champion.model.manifest.seeds, folder)
        return self._verdict(sources, model, champion, max(first, first_unseen(model, None))), True

    def judge(self, model: Model, selected_until: str | None) -> Verdict:
        assert self.champion.model
        sources, first = Sources(self.config), max(self.first, first_unseen(model, selected_until))
        return self._verdict(sources, model, self.track(sources, self.champion.model, first), first)

    def track(self, sources: Sources, model: Model, first: date) -> Track | None:
        """From cash. None if there is no bar from `first` on."""
        engagement = replace(self.champion, model=model)
        agent, start = engagement.hire(), midnight(first, engagement.settings.market)
        if start >= self.until:
            return None
        want = engagement.want(DataNeeds.to_trade(agent))
        panel, row = past_bars(sources, engagement, want, start, self.until, agent.history)
        return Track.of(agent, panel, engagement.settings, first) if row < len(panel) else None

    def _verdict(self, sources: Sources, model: Model, champion: Track | None, first: date) -> Verdict:
        if not all(np.isfinite(tensor).any() for tensor in model.tensors.values() if tensor.size):
            return Verdict(DEGENERATE, "Its weights are not numbers.")
        challenger = champion and self.track(sources, model, first)
        if challenger is None or champion is None:
            return too_little_data(0)
        return Contest(challenger, champion).verdict(self.champion.settings.retrain.level)
