"""Building an account's agent from its settings and its model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from pydantic import BaseModel

from paperdesk.agent import Agent, DataNeeds
from paperdesk.errors import InputError
from paperdesk.hooks import HookError, checked_history
from paperdesk.market.venues import currency_of

from ...storage import accounts
from ...storage.books import held_symbols, pack_state
from ...storage.tables import Account, SettingsVersion
from ..context import DaemonContext
from ..data.panel_cache import PanelCache
from ..runtime.guard import load_call, step_call
from ..settings import AccountSettings
from .scores import ScoreFollower
from .spec import AccountSpec
from .training import FirstTraining

Result = TypeVar("Result")


@dataclass(frozen=True)
class LoadedAgent:
    """An agent that is ready to trade, with the spec that it was built from and the cache of its market data."""

    spec: AccountSpec
    agent: Agent
    cache: PanelCache
    symbols: tuple[str, ...]  # those for which the agent was prepared
    ask: Callable[[int, Callable[[], Any]], Any]  # runs the step of the bar with this label under the guard
    scores: ScoreFollower | None = None  # if the agent reads a file of scores


class AgentLoader:
    """Loads one account's agent under a time limit, and trains its first model in the background if it has none."""

    def __init__(self, context: DaemonContext, configured: AccountSettings) -> None:
        self._context, self._configured = context, configured
        self._first_training = FirstTraining(context)
        self._failed_version_id: int | None = None

    def load(self, account: Account, version: SettingsVersion, closed_at: float, now: float) -> LoadedAgent:
        """Return the agent with its spec and bars, ready to step after `closed_at`, or raise Pending until it is."""
        context = self._context
        guarded = partial(context.guard.call, call=load_call(account.name, self._configured))
        model = context.registry.get(version.model) if version.model else None
        spec = AccountSpec.from_ledger(version, self._configured, context.config.folder, model)
        if not account.fault:  # it has been resumed, or has new settings
            context.guard.forget_faults(account.name)
        if account.fault and (self._failed_version_id == version.id or context.guard.fails_to_load(account.name)):
            agent = Agent()  # a stand-in carries the stored state while the books are kept
            needs, history = DataNeeds(), agent.history
        else:
            self._failed_version_id = version.id  # stays set if the agent's code below fails
            if guarded(lambda: spec.needs_first_model):
                guarded(lambda: DataNeeds.to_train(*spec.require_trainable()[1:]))  # the training reads them unguarded
                spec = replace(spec, model=self._first_training.poll(account, spec, version, now))
            agent = guarded(spec.make_agent)
            needs, history = guarded(lambda: (DataNeeds.to_trade(agent), checked_history(agent.history)))
            self._failed_version_id = None

        def load_bars(extra_symbols: list[str]) -> PanelCache:
            cache = context.market_data.cache_for(spec.settings, spec.want(needs, extra_symbols))
            cache.load_with_warm_up(closed_at, history, now)
            return cache

        cache = load_bars([])
        spec.require_known_rules(cache.panel.securities)
        held = held_symbols(context.ledger, account.id, with_benchmark=True)
        if dropped := set(held) - set(cache.panel.symbols):
            cache = load_bars(sorted(dropped))
        self._require_currency(account, spec, cache)
        symbols = () if account.fault else spec.traded_symbols(cache.panel)
        score_file = None
        if type(agent) is not Agent:
            if symbols:
                guarded(lambda: agent.prepare(cache.want.market, cache.want.interval, symbols))
            self._failed_version_id = version.id
            guarded(partial(_try_attributes, agent))
            score_file = guarded(lambda: agent.score_file)
            self._failed_version_id = None
        scores = None
        if score_file:
            scores = ScoreFollower(score_file, cache.want)
            scores.refresh(cache.panel)
        return LoadedAgent(spec, agent, cache, symbols, self._asker(account, agent), scores)

    def _asker(self, account: Account, agent: Agent) -> Callable[[int, Callable[[], Any]], Any]:
        guard, call = self._context.guard, step_call(account.name, self._configured)

        def checked(decide: Callable[[], Result]) -> Result:
            result = decide()
            agent.declared.require_same_history(agent)
            return result

        return lambda label, decide: guard.call(partial(checked, decide), call, label)

    def _require_currency(self, account: Account, spec: AccountSpec, cache: PanelCache) -> None:
        """Raise InputError if the feed's symbols are quoted in another currency than the account has traded in.

        An account that was opened while its feed was unreadable takes the feed's currency before its first step.
        """
        currency = currency_of(spec.settings.market, spec.traded_symbols(cache.panel))
        if currency.name == account.currency or not cache.panel.symbols:
            return
        with self._context.ledger.session() as db:
            has_steps = accounts.newest_step(db, account.id) is not None
        if has_steps:
            raise InputError(f"The feed's symbols are quoted in {currency.name}, not {account.currency}. Put it back.")
        self._context.ledger.update(account, currency=currency.name, initial_cash=spec.settings.opening_cash(currency))

    def close(self) -> None:
        self._first_training.close()


def _try_attributes(agent: Agent) -> None:
    """Use each attribute that a trading session uses outside the guard, so that a fault in it shows now."""
    agent.declared.require_same_history(agent)
    pack_state(agent.state)
    agent.state = agent.state
    if not isinstance(agent.params, BaseModel):
        raise HookError("`params`", agent.params, "Keep the Params that `__init__` was given.")
