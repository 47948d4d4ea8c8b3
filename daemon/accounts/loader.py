"""Getting an account its agent: from its settings, with a model that may first have to be trained."""

import shutil
from dataclasses import dataclass, replace
from functools import partial

from paperdesk.agent import Agent, DataNeeds
from paperdesk.errors import InputError
from paperdesk.learning.model import Model
from paperdesk.market.times import HOUR

from ...storage.books import held_symbols
from ...storage.state import pack_state
from ...storage.tables import Account, Setting
from ..context import Services
from ..data.panel_cache import Pending, Source
from ..runtime.background import Worker
from ..runtime.guard import HIRING_SECONDS
from ..settings import AccountSettings
from .spec import Engagement
from .training import require_training_bars, train_first_model

_RETRY_TRAINING_AFTER = HOUR


@dataclass(frozen=True)
class Hired:
    engagement: Engagement
    agent: Agent
    source: Source
    symbols: tuple[str, ...]  # those for which the agent was prepared


class Recruiter:
    def __init__(self, services: Services, current: AccountSettings) -> None:
        self._services, self._current = services, current
        self._training: Worker[None] | None = None
        self._unhirable: int | None = None
        self._failure: tuple[int, float, InputError] | None = None

    def hire(self, account: Account, setting: Setting, closed_at: float, now: float) -> Hired:
        services, call = self._services, partial(self._services.guard.call, timeout=HIRING_SECONDS)
        model = services.registry.get(setting.model) if setting.model else None
        engagement = Engagement.recorded(setting, self._current, services.config.folder, model)
        if account.fault and self._unhirable == setting.id:
            agent = Agent()  # a stand-in carries the stored state while the books are kept
        else:
            self._unhirable = setting.id  # until the agent's own code has let these lines finish
            if call(lambda: engagement.awaits_model):
                engagement = replace(engagement, model=self._train(account, engagement, setting, now))
            agent = call(engagement.hire)
            call(lambda: (DataNeeds.to_trade(agent), agent.history, agent.risk, pack_state(agent.state)))
            self._unhirable = None

        def source_with(extras: list[str]) -> Source:
            source = services.sources.of(engagement.settings, engagement.want(DataNeeds.to_trade(agent), extras))
            source.cover_with_warm_up(closed_at, agent.history, now)
            return source

        source = source_with([])
        engagement.require_known_rules(source.panel.securities)
        if dropped := set().union(*held_symbols(services.ledger, account.id)) - set(source.panel.symbols):
            source = source_with(sorted(dropped))
        if symbols := () if account.fault else engagement.own_symbols(source.panel):
            call(lambda: agent.prepare(source.want.market, source.want.interval, symbols))
        return Hired(engagement, agent, source, symbols)

    def close(self) -> None:
        if self._training:
            self._training.cancel()

    def _train(self, account: Account, engagement: Engagement, setting: Setting, now: float) -> Model:
        """Raises Pending until the model is there."""
        services, folder = self._services, self._services.config.state_dir / "training" / str(setting.id)
        if self._failure and self._failure[0] == setting.id and now < self._failure[1]:
            raise self._failure[2].with_traceback(None)
        if self._training is None:
            require_training_bars(services.sources, engagement, setting.since)
            self._training = Worker(partial(train_first_model, services.config, engagement, setting.since, folder))
        if not self._training.has_ended(wait=0 if services.is_live else 0.2):
            raise Pending("its first model is being trained")
        training, self._training = self._training, None
        try:
            training.result()
        except InputError as cause:
            error = InputError(f"Training the first model failed. {cause}")
            self._failure = setting.id, now + _RETRY_TRAINING_AFTER, error
            raise error from None
        model = Model.load(folder)
        setting.model, setting.model_last = services.registry.add(model), str(model.manifest.last)
        with services.ledger.session() as session:
            session.merge(setting)
        shutil.rmtree(folder, ignore_errors=True)
        summary = model.manifest.facts.get("summary", "")
        services.notice(
            account.name, "info", f"trained the model {setting.model} up to {setting.model_last}. {summary}"
        )
        return model
