"""Testing a challenger model against an account's champion, by replay or by the returns that a shadow account made."""

from dataclasses import dataclass, replace
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from paperdesk.agent import DataNeeds
from paperdesk.evaluation.promotion import Evidence, PromotionDecision, ReturnSeries
from paperdesk.evaluation.retraining import Round, date_of_close, last_whole_date
from paperdesk.learning.model import Model
from paperdesk.market.times import midnight, parse_interval
from paperdesk.memory import release_memory
from paperdesk.metrics.factor_returns import HOLD

from ...storage.ledger import OrmSession
from ...storage.tables import Account
from ...storage.track_record import evidence_periods, record_of, steps_of
from ..accounts.sizes import SizeReader
from ..accounts.spec import AccountSpec
from ..accounts.training import past_bars, train
from ..data.market_data import MarketData
from ..settings import AccountSettings, Config

_A_DAY = timedelta(days=1)


def first_unseen(model: Model, selected_until: str | None) -> date:
    """Return the day after the model's training ends, or after `selected_until` (the end of a test it won) if later."""
    return max(model.manifest.last, date.fromisoformat(selected_until or "1900-01-01")) + _A_DAY


def round_of(
    settings: AccountSettings, last: date, trained_until: date, selected_until: str | None, evidence: Evidence | None
) -> Round:
    """Return the round of an account with these settings that uses the bars up to the date `last`."""
    selected = date.fromisoformat(selected_until) if selected_until else None
    interval = parse_interval(settings.interval)
    return Round(settings.retrain, settings.market, interval, last, trained_until, selected, evidence)


class RetrainingResult(NamedTuple):
    """The decision after a retraining, and whether there was enough data to train a model at all."""

    decision: PromotionDecision
    trained: bool


@dataclass(frozen=True)
class ChallengerEvaluator:
    """Trains a challenger on an account's bars, and replays it beside the champion for the policy to judge."""

    config: Config
    champion: AccountSpec
    selected_until: str | None  # the last date of the test that the champion won, if any
    until: float  # only bars that closed by this time are used
    evidence: Evidence | None = None  # from the gate's earlier rounds against this champion

    @property
    def last_test_date(self) -> date:
        return date_of_close(self.until, self.champion.settings.market)

    @property
    def trains_until(self) -> float:
        day_after = self._retraining_round.last_training_date + _A_DAY
        return min(midnight(day_after, self.champion.settings.market), self.until)

    def retrain(self, folder: Path) -> RetrainingResult:
        """Train a challenger into `folder` unless it could not be judged. Return the verdict and if it trained."""
        assert self.champion.model
        this_round = self._retraining_round
        if obstacle := this_round.obstacle():
            return RetrainingResult(obstacle, trained=False)
        market_data = MarketData(self.config)
        model = train(market_data, self.champion, self.trains_until, self.champion.model.manifest.seeds, folder)
        decision = this_round.judge(model, self.champion.model, partial(self.replay, market_data))
        return RetrainingResult(decision, trained=True)

    def evaluate(self, model: Model, selected_until: str | None) -> PromotionDecision:
        """Return the gate's decision on `model` against the champion, on dates after their training and tests won."""
        assert self.champion.model
        this_round = self._round(self.last_test_date)
        first = max(this_round.first_unseen_date, first_unseen(model, selected_until))
        return this_round.put_to_gate(model, self.champion.model, partial(self.replay, MarketData(self.config)), first)

    def replay(
        self, market_data: MarketData, model: Model, first: date, last: date | None = None
    ) -> ReturnSeries | None:
        """Replay a model from cash on the account's bars of these dates. Return its returns, or None without bars."""
        release_memory()  # that of a training or another replay
        spec = replace(self.champion, model=model)
        agent = spec.make_agent()
        start = midnight(first, spec.settings.market)
        until = min(midnight(last + _A_DAY, spec.settings.market), self.until) if last else self.until
        if start >= until:
            return None
        want = spec.want(DataNeeds.to_trade(agent))
        panel, row = past_bars(market_data, spec, want, start, until, agent.history)
        if row >= len(panel):
            return None
        return ReturnSeries.of(agent, panel, spec.settings, first, add_sizes=SizeReader(self.config, spec).add_sizes)

    @property
    def _retraining_round(self) -> Round:
        return self._round(last_whole_date(self.until, self.champion.settings.market, self.champion.interval))

    def _round(self, last: date) -> Round:
        assert self.champion.model
        trained_until = self.champion.model.manifest.last
        return round_of(self.champion.settings, last, trained_until, self.selected_until, self.evidence)


def recorded_returns(config: Config, db: OrmSession, account: Account) -> ReturnSeries:
    """Return an account's recorded returns and edge, except where it was in-sample or caught up."""
    steps = steps_of(db, account)
    if steps.empty:
        nothing = pd.Series([], pd.DatetimeIndex([]), float)
        return ReturnSeries(nothing, nothing, nothing, pd.DatetimeIndex([]))
    record = record_of(db, account, steps, SizeReader.of(config, db, account).add_sizes)
    market = pd.Series(record.factors.table[HOLD]).reindex(record.returns.index, fill_value=0.0)
    series = ReturnSeries(record.returns, record.edge.returns, market, pd.DatetimeIndex(record.fills["time"]))
    return series.during(evidence_periods(steps))
