"""Getting an account its agent: from its settings, with a model that may first have to be trained."""

import shutil
from dataclasses import dataclass, replace
from functools import partial

from paperdesk.agent import Agent, DataNeeds
from paperdesk.errors import InputError
from paperdesk.learning.model import Model
from paperdesk.market.times import HOUR
from paperdesk.processes import BackgroundProcess

from ...storage.books import held_symbols
from ...storage.state import pack_state
from ...storage.tables import Account, SettingsVersion
from ..context import DaemonContext
from ..data.panel_cache import PanelCache, Pending
from ..runtime.guard import LOAD_TIMEOUT_SECONDS
from ..settings import AccountSettings
from .spec import AccountSpec
from .training import require_training_bars, train_first_model

_RETRY_TRAINING_AFTER = HOUR


@dataclass(frozen=True)
class LoadedAgent:
    spec: AccountSpec
    agent: Agent
    source: PanelCache
    symbols: tuple[str, ...]  # those for which the agent was prepared


class AgentLoader:
    def __init__(self, context: DaemonContext, current: AccountSettings) -> None:
        self._context, self._current = context, current
        self._training: BackgroundProcess[None] | None = None
        self._failed_setting_id: int | None = None
        self._failure: tuple[int, float, InputError] | None = None

    def make_agent(self, account: Account, setting: SettingsVersion, closed_at: float, now: float) -> LoadedAgent:
        context, call = self._context, partial(self._context.guard.call, timeout=LOAD_TIMEOUT_SECONDS)
        model = context.registry.get(setting.model) if setting.model else None
        spec = AccountSpec.recorded(setting, self._current, context.config.folder, model)
        if account.fault and self._failed_setting_id == setting.id:
            agent = Agent()  # a stand-in carries the stored state while the books are kept
        else:
            self._failed_setting_id = setting.id  # until the agent's own code has let these lines finish
            if call(lambda: spec.awaits_model):
                spec = replace(spec, model=self._train(account, spec, setting, now))
            agent = call(spec.make_agent)
            call(lambda: (DataNeeds.to_trade(agent), agent.history, agent.risk, pack_state(agent.state)))
            self._failed_setting_id = None

        def source_with(extras: list[str]) -> PanelCache:
            source = context.sources.of(spec.settings, spec.want(DataNeeds.to_trade(agent), extras))
            source.load_with_warm_up(closed_at, agent.history, now)
            return source

        source = source_with([])
        spec.require_known_rules(source.panel.securities)
        if dropped := set().union(*held_symbols(context.ledger, account.id)) - set(source.panel.symbols):
            source = source_with(sorted(dropped))
        if symbols := () if account.fault else spec.own_symbols(source.panel):
            call(lambda: agent.prepare(source.want.market, source.want.interval, symbols))
        return LoadedAgent(spec, agent, source, symbols)

    def close(self) -> None:
        if self._training:
            self._training.cancel()

    def _train(self, account: Account, spec: AccountSpec, setting: SettingsVersion, now: float) -> Model:
        """Raises Pending until the model is there."""
        context, folder = self._context, self._context.config.state_dir / "training" / str(setting.id)
        if self._failure and self._failure[0] == setting.id and now < self._failure[1]:
            raise self._failure[2].with_traceback(None)
        if self._training is None:
            require_training_bars(context.sources, spec, setting.since)
            self._training = BackgroundProcess(partial(train_first_model, context.config, spec, setting.since, folder))
        if not self._training.has_ended(wait=0 if context.is_live else 0.2):
            raise Pending("its first model is being trained")
        training, self._training = self._training, None
        try:
            training.result()
        except InputError as cause:
            error = InputError(f"Training the first model failed. {cause}")
            self._failure = setting.id, now + _RETRY_TRAINING_AFTER, error
            raise error from None
        model = Model.load(folder)
        setting.model, setting.model_last = context.registry.add(model), str(model.manifest.last)
        with context.ledger.session() as session:
            session.merge(setting)
        shutil.rmtree(folder, ignore_errors=True)
        summary = model.manifest.facts.get("summary", "")
        context.notice(account.name, "info", f"trained the model {setting.model} up to {setting.model_last}. {summary}")
        return model
