"""Getting an account its agent: from its settings, with a model that may first have to be trained."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass

from paperdesk.agent import Agent
from paperdesk.errors import InputError
from paperdesk.market.times import HOUR

from ..storage.books import held_symbols
from ..storage.tables import Account, Setting
from .engagement import Engagement
from .first_model import FirstModel
from .guard import AgentFault
from .services import Services
from .settings import AccountSettings
from .source import Source

HIRING_SECONDS = 120.0  # imports are slow, so hiring is not held to the account's own timeout
_RETRY_TRAINING_AFTER = HOUR


@dataclass(frozen=True)
class Hired:
    engagement: Engagement
    agent: Agent
    source: Source


class Recruiter:
    def __init__(self, services: Services, feeds: Sequence[str]) -> None:
        self._services, self._feeds = services, tuple(feeds)
        self._training: FirstModel | None = None
        self._failure: tuple[int, float, InputError] | None = None

    def hire(self, account: Account, setting: Setting, closed_at: float, now: float) -> Hired | None:
        """None while the first model is being trained."""
        services, guard = self._services, self._services.guard
        model = services.registry.get(setting.model) if setting.model else None
        settings = AccountSettings.model_validate(setting.config | {"feed": self._feeds})
        engagement = Engagement(settings, services.config.folder, model)
        try:
            if guard.call(lambda: engagement.awaits_model, HIRING_SECONDS):
                return self.hire(account, setting, closed_at, now) if self._train(engagement, setting, now) else None
            agent = guard.call(engagement.hire, HIRING_SECONDS)
            series, history = guard.call(lambda: (agent.series, agent.history), HIRING_SECONDS)
        except AgentFault:
            if not account.fault:
                raise
            # A stand-in carries the stored state while the books are kept.
            agent, series, history = Agent(), (), 1

        held = [symbol for symbols in held_symbols(services.ledger, account.id) for symbol in symbols]
        source = services.sources.of(self._feeds, engagement.want(series, held))
        source.cover(source.calendar.back(closed_at, history, engagement.interval), now)
        if not account.fault:
            guard.call(lambda: engagement.prepare(agent, source.panel), HIRING_SECONDS)
        return Hired(engagement, agent, source)

    def close(self) -> None:
        if self._training:
            self._training.cancel()

    def _train(self, engagement: Engagement, setting: Setting, now: float) -> bool:
        """Whether the setting now has its model."""
        services = self._services
        if self._failure and self._failure[0] == setting.id and now < self._failure[1]:
            raise self._failure[2].with_traceback(None)
        folder = services.config.state_dir / "training" / str(setting.id)
        self._training = self._training or FirstModel(engagement, services.config, setting.since, folder)
        try:
            model = self._training.result(wait=0 if services.is_live else 0.2)
        except InputError as error:
            self._training, self._failure = None, (setting.id, now + _RETRY_TRAINING_AFTER, error)
            raise
        if model is None:
            return False
        self._training = None
        setting.model, setting.model_last = services.registry.add(model), str(model.manifest.last)
        with services.ledger.session() as session:
            session.merge(setting)
        shutil.rmtree(folder, ignore_errors=True)
        summary = model.manifest.facts.get("summary", "")
        services.notice(None, "info", f"trained the model {setting.model} up to {setting.model_last}. {summary}")
        return True
