"""An account under one version of its settings: its agent, and the data that it needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from paperdesk.agent import Agent, DataNeeds, LearningAgent
from paperdesk.broker.instruments import require_known_rules
from paperdesk.errors import InputError
from paperdesk.feed import Want
from paperdesk.learning.model import Model
from paperdesk.loading import agent_class, make_agent, resolve_trainable
from paperdesk.market.panel import Panel, Security
from paperdesk.market.symbols import canonical_symbol, ticker_of
from paperdesk.market.times import parse_interval
from paperdesk.secrets import with_secrets

from ...storage.tables import SettingsVersion
from ..settings import FEED_KEYS, AccountSettings


@dataclass(frozen=True)
class AccountSpec:
    settings: AccountSettings
    folder: Path  # the config's
    model: Model | None

    @classmethod
    def recorded(
        cls, setting: SettingsVersion, current: AccountSettings | None, folder: Path, model: Model | None
    ) -> Self:
        """Older settings get today's secrets, which the ledger lacks, and today's feeds, since theirs may be gone."""
        config = setting.config
        if current:
            today = current.model_dump(mode="json")
            config = with_secrets(config, today) | {key: today[key] for key in FEED_KEYS}
        return cls(AccountSettings.model_validate(config), folder, model)

    @property
    def interval(self) -> int:
        return parse_interval(self.settings.interval)

    @property
    def benchmark(self) -> str | None:
        return self.settings.benchmark and canonical_symbol(self.settings.benchmark, self.settings.market)

    @property
    def awaits_model(self) -> bool:
        return self.model is None and issubclass(agent_class(self.settings.agent, self.folder), LearningAgent)

    def make_agent(self) -> Agent:
        agent = make_agent(self.settings.agent, self.settings.params, self.model, self.folder, "params")
        _refuse_foresight(type(agent), agent.params)
        return agent

    def learner(self) -> tuple[str, type[LearningAgent], Any]:
        """The agent's name for a manifest, its class and its parameters, which start from its model's."""
        given = (self.model.manifest.params if self.model else {}) | self.settings.params
        name, kind, params = resolve_trainable(self.settings.agent, given, self.folder, "params")
        _refuse_foresight(kind, params)
        return name, kind, params

    def want(self, needs: DataNeeds, held: Sequence[str] = ()) -> Want:
        """Symbols that are still held need prices, even if the settings have dropped them."""
        settings, chosen = self.settings, self.settings.chosen_symbols
        symbols = [*chosen, *filter(None, [self.benchmark]), *held] if chosen or settings.universe else []
        tickers = tuple(dict.fromkeys(map(ticker_of, symbols)))
        return Want(settings.market, self.interval, tickers, settings.universe, *needs)

    def require_known_rules(self, securities: Sequence[Security]) -> None:
        """Refuse an instrument that the account would trade and whose rules are unknown. Its benchmark needs none."""
        chosen = self.settings.chosen_symbols
        traded = (each for each in securities if (each.symbol in chosen if chosen else each.symbol != self.benchmark))
        require_known_rules(self.settings.market, traded)

    def own_symbols(self, panel: Panel) -> tuple[str, ...]:
        """Return the configured symbols, with later companies that reuse their tickers, or all if none is set."""
        chosen = self.settings.chosen_symbols
        later = [symbol for symbol in panel.symbols if symbol not in chosen and ticker_of(symbol) in chosen]
        return (*chosen, *later) if chosen else panel.symbols


def _refuse_foresight(kind: type[Agent], params: Any) -> None:
    if kind.reads_future(params):
        raise InputError(
            "With these params or this model the agent reads future prices, as an experiment, so it cannot trade "
            "here. Use it with `paperdesk replay`, and give the account another."
        )
