"""Building an account's agent from its settings and its model."""

from dataclasses import dataclass, replace
from functools import partial

from paperdesk.agent import Agent, DataNeeds

from ...storage.books import held_symbols, pack_state
from ...storage.tables import Account, SettingsVersion
from ..context import DaemonContext
from ..data.panel_cache import PanelCache
from ..runtime.guard import LOAD_TIMEOUT_SECONDS
from ..settings import AccountSettings
from .spec import AccountSpec
from .training import FirstTraining


@dataclass(frozen=True)
class LoadedAgent:
    """An agent that is ready to trade, with the spec that it was built from and the cache of its market data."""

    spec: AccountSpec
    agent: Agent
    cache: PanelCache
    symbols: tuple[str, ...]  # those for which the agent was prepared


class AgentLoader:
    """Loads one account's agent under a time limit, and trains its first model in the background if it has none."""

    def __init__(self, context: DaemonContext, configured: AccountSettings) -> None:
        self._context, self._configured = context, configured
        self._first_training = FirstTraining(context)
        self._failed_version_id: int | None = None

    def load(self, account: Account, version: SettingsVersion, closed_at: float, now: float) -> LoadedAgent:
        """Return the agent with its spec and bars, ready to step after `closed_at`, or raise Pending until it is."""
        context = self._context
        guarded = partial(context.guard.call, timeout=LOAD_TIMEOUT_SECONDS)
        model = context.registry.get(version.model) if version.model else None
        spec = AccountSpec.from_ledger(version, self._configured, context.config.folder, model)
        if account.fault and self._failed_version_id == version.id:
            agent = Agent()  # a stand-in carries the stored state while the books are kept
        else:
            self._failed_version_id = version.id  # stays set if the agent's code below fails or hangs
            if guarded(lambda: spec.needs_first_model):
                spec = replace(spec, model=self._first_training.poll(account, spec, version, now))
            agent = guarded(spec.make_agent)
            # These are used without the guard from here on, so a fault in them has to show now.
            guarded(lambda: (DataNeeds.to_trade(agent), agent.history, agent.risk, pack_state(agent.state)))
            self._failed_version_id = None

        def load_bars(extra_symbols: list[str]) -> PanelCache:
            cache = context.market_data.cache_for(spec.settings, spec.want(DataNeeds.to_trade(agent), extra_symbols))
            cache.load_with_warm_up(closed_at, agent.history, now)
            return cache

        cache = load_bars([])
        spec.require_known_rules(cache.panel.securities)
        held = held_symbols(context.ledger, account.id, with_benchmark=True)
        if dropped := set(held) - set(cache.panel.symbols):
            cache = load_bars(sorted(dropped))
        symbols = () if account.fault else spec.traded_symbols(cache.panel)
        if symbols:
            guarded(lambda: agent.prepare(cache.want.market, cache.want.interval, symbols))
        return LoadedAgent(spec, agent, cache, symbols)

    def close(self) -> None:
        self._first_training.close()
