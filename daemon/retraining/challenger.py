"""Testing a challenger model against an account's champion, by replay or by the returns that a shadow account made."""

from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from paperdesk.agent import DataNeeds
from paperdesk.evaluation import promotion
from paperdesk.evaluation.promotion import PairedComparison, PromotionDecision, ReturnSeries
from paperdesk.learning.model import Model
from paperdesk.market.times import DAY, midnight
from paperdesk.market.venues import VENUES
from paperdesk.memory import release_memory
from paperdesk.metrics.edge import invested_by_period
from paperdesk.metrics.returns import period_returns

from ...storage.accounts import get_settings
from ...storage.ledger import OrmSession, RawConnection
from ...storage.recorded_factors import recorded_factors
from ...storage.short_rate import recorded_terms
from ...storage.steps import RecordedAccount
from ...storage.tables import Account
from ...storage.track_record import steps_of
from ..accounts.spec import AccountSpec
from ..accounts.training import past_bars, train
from ..data.market_data import MarketData
from ..settings import Config

_DAILY_TEST_DAYS, _INTRADAY_TEST_DAYS = 90, 14
_A_DAY = timedelta(days=1)


def first_unseen(model: Model, selected_until: str | None) -> date:
    """Return the day after the model's training ends, or after `selected_until` (the end of a test it won) if later."""
    return max(model.manifest.last, date.fromisoformat(selected_until or "1900-01-01")) + _A_DAY


class RetrainingResult(NamedTuple):
    """The promotion gate's decision after a retraining, and whether there was enough data to train a model at all."""

    decision: PromotionDecision
    trained: bool


@dataclass(frozen=True)
class ChallengerEvaluator:
    """Replays a challenger and an account's champion on recent bars that neither has seen, and compares the two."""

    config: Config
    champion: AccountSpec
    selected_until: str | None  # the last date of the test that the champion won, if any
    until: float  # only bars that closed by this time are used

    @property
    def last_test_date(self) -> date:
        return datetime.fromtimestamp(self.until - 1, ZoneInfo(VENUES[self.champion.settings.market].zone)).date()

    @property
    def first_test_date(self) -> date:
        """Return the first of the last `retrain.test_days` days, or the champion's first unseen date if later."""
        assert self.champion.model
        default_days = _DAILY_TEST_DAYS if self.champion.interval == DAY else _INTRADAY_TEST_DAYS
        recent = self.last_test_date - _A_DAY * ((self.champion.settings.retrain.test_days or default_days) - 1)
        return max(recent, first_unseen(self.champion.model, self.selected_until))

    @property
    def first_retraining_test_date(self) -> date:
        """Return the first date of a retrained challenger's test period. Its training data ends the day before.

        At least half of the data that is newer than the champion goes to training, or both models would be the same.
        """
        assert self.champion.model
        trained = self.champion.model.manifest.last
        return max(self.first_test_date, trained + (self.last_test_date - trained) // 2)

    @property
    def trains_until(self) -> int:
        return midnight(self.first_retraining_test_date, self.champion.settings.market)

    def retrain(self, folder: Path) -> RetrainingResult:
        """Train a challenger into `folder` unless too few bars could test it. Return the verdict and if it trained."""
        assert self.champion.model
        market_data = MarketData(self.config)
        first = self.first_retraining_test_date
        champion = self.replay(market_data, self.champion.model, first)
        if champion is None or len(champion.returns) < promotion.MIN_PERIODS:
            return RetrainingResult(promotion.too_little_data(len(champion.returns) if champion else 0), trained=False)
        model = train(market_data, self.champion, self.trains_until, self.champion.model.manifest.seeds, folder)
        release_memory()
        decision = self._decide(market_data, model, champion, max(first, first_unseen(model, None)))
        return RetrainingResult(decision, trained=True)

    def evaluate(self, model: Model, selected_until: str | None) -> PromotionDecision:
        """Return the gate's decision on `model` against the champion, on dates after their training and tests won."""
        assert self.champion.model
        market_data = MarketData(self.config)
        first = max(self.first_test_date, first_unseen(model, selected_until))
        return self._decide(market_data, model, self.replay(market_data, self.champion.model, first), first)

    def replay(self, market_data: MarketData, model: Model, first: date) -> ReturnSeries | None:
        """Replay a model from cash on the account's bars from `first` on. Return its returns, or None without bars."""
        spec = replace(self.champion, model=model)
        agent = spec.make_agent()
        start = midnight(first, spec.settings.market)
        if start >= self.until:
            return None
        want = spec.want(DataNeeds.to_trade(agent))
        panel, row = past_bars(market_data, spec, want, start, self.until, agent.history)
        return ReturnSeries.of(agent, panel, spec.settings, first) if row < len(panel) else None

    def _decide(
        self, market_data: MarketData, model: Model, champion: ReturnSeries | None, first: date
    ) -> PromotionDecision:
        if not all(np.isfinite(tensor).any() for tensor in model.tensors.values() if tensor.size):
            return PromotionDecision(promotion.DEGENERATE, "Its weights are not numbers.")
        challenger = champion and self.replay(market_data, model, first)
        if challenger is None or champion is None:
            return promotion.too_little_data(0)
        return PairedComparison(challenger, champion).verdict(self.champion.settings.retrain.level)


def recorded_returns(db: OrmSession, account: Account) -> ReturnSeries:
    """Return an account's recorded returns and edge, except on days in its model's training data."""
    steps, ledger = steps_of(db, account), RawConnection.of(db)
    equity, cash = pd.Series(steps["equity"]), pd.Series(steps["cash"])
    returns = period_returns(equity, account.initial_cash)
    fills = pd.DatetimeIndex(pd.to_datetime(RecordedAccount(ledger, account.id).fill_bars(), unit="s"))
    if steps.empty:
        return ReturnSeries(returns, returns, returns, fills)
    terms = recorded_terms(get_settings(db, int(steps["setting_id"].iloc[-1])).config)
    factors = recorded_factors(ledger, account, steps["bar"].tolist(), terms)
    series = ReturnSeries.hedged(
        returns, invested_by_period(1 - cash / equity.where(equity > 0), terms), factors, fills
    )
    in_sample_days = pd.DatetimeIndex(steps.loc[steps["in_sample"]].index).floor("D")
    return series.during(returns.index[~pd.DatetimeIndex(returns.index).floor("D").isin(in_sample_days)])
