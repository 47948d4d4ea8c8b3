"""An account's settings and model, from which its agent and its data request are built."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from paperdesk.agent import Agent, DataNeeds, LearningAgent
from paperdesk.broker.instruments import require_known_rules
from paperdesk.errors import InputError
from paperdesk.feed import Want
from paperdesk.learning.model import Model
from paperdesk.loading import agent_class, make_agent, resolve_trainable, trained_params, with_benchmark
from paperdesk.market.panel import Panel, Security
from paperdesk.market.symbols import canonical_symbol, ticker_of
from paperdesk.market.times import parse_interval
from paperdesk.secrets import HIDDEN, declared_secrets, is_masked, with_secrets, without_secrets

from ...storage.benchmarks import CHOSEN_BENCHMARK, FOUND_KEYS, ChosenBenchmark
from ...storage.tables import SettingsVersion
from ..settings import FEED_KEYS, AccountSettings


@dataclass(frozen=True)
class AccountSpec:
    """One version of an account's settings together with its trained model, if it has one."""

    settings: AccountSettings
    folder: Path  # the config's, against which relative paths are resolved
    model: Model | None
    benchmark: ChosenBenchmark | None = None  # what the settings' `benchmark` means

    @classmethod
    def from_ledger(
        cls, version: SettingsVersion, configured: AccountSettings | None, folder: Path, model: Model | None
    ) -> Self:
        """Build a spec from a stored version, with the secrets (never stored) and feed names of `configured`."""
        config = {key: value for key, value in version.config.items() if key not in FOUND_KEYS}
        if configured:
            current = configured.model_dump(mode="json")
            config = with_secrets(config, current) | {key: current[key] for key in FEED_KEYS}
        return cls(AccountSettings.model_validate(config), folder, model, ChosenBenchmark.stored_in(version.config))

    @property
    def interval(self) -> int:
        return parse_interval(self.settings.interval)

    @property
    def benchmark_symbol(self) -> str | None:
        """The one symbol that the benchmark holds, or None if it is no symbol."""
        if self.benchmark and self.benchmark.kind != "hold":
            return None
        return self.settings.benchmark and canonical_symbol(self.settings.benchmark, self.settings.market)

    @property
    def needs_first_model(self) -> bool:
        return self.model is None and issubclass(agent_class(self.settings.agent, self.folder), LearningAgent)

    def trades_against_benchmark(self) -> bool:
        """Load the agent's class, and return whether the account's benchmark becomes a parameter of the agent."""
        has_model = issubclass(agent_class(self.settings.agent, self.folder), LearningAgent)
        return self._params(has_model) != self.settings.params

    def declared_secrets(self) -> frozenset[str]:
        """Load the agent's class, and return the names of the parameters that it declares as secrets."""
        return declared_secrets(agent_class(self.settings.agent, self.folder).Params)

    def recorded_settings(self, declared: Collection[str] | None, previous: SettingsVersion | None) -> dict[str, Any]:
        """Return the settings as the ledger stores them, with the secrets masked.

        `declared` is None if the agent did not load. Any new text may then be a secret, and is masked.
        """
        config = self.settings.model_dump(mode="json")
        params = config["params"]
        if declared is None:
            stored = previous.config.get("params", {}) if previous else {}
            for name, value in params.items():
                if name in stored and with_secrets(stored[name], value) == value:
                    params[name] = stored[name]
                elif isinstance(value, str | list | dict):
                    params[name] = HIDDEN
        if self.benchmark:
            config[CHOSEN_BENCHMARK] = self.benchmark._asdict()
        return config | {"params": without_secrets(params, declared or ())}

    def make_agent(self) -> Agent:
        agent = make_agent(
            self.settings.agent, self._params(bool(self.model)), self._model_with_secrets(), self.folder, "params"
        )
        _refuse_look_ahead(type(agent), agent.params)
        return agent

    def require_trainable(self) -> tuple[str, type[LearningAgent], Any]:
        """Return the agent's (name, class, parameters) for a training, or raise InputError if it does not learn."""
        values = self._params(has_model=False)
        if model := self._model_with_secrets():
            values = trained_params(agent_class(self.settings.agent, self.folder), model, values, "params") | dict(
                values
            )
        name, agent_cls, params = resolve_trainable(self.settings.agent, values, self.folder, "params")
        _refuse_look_ahead(agent_cls, params)
        return name, agent_cls, params

    def want(self, needs: DataNeeds, held: Sequence[str] = ()) -> Want:
        """Return what the account asks of its feeds: its symbols and benchmark, those `held`, and the `needs`."""
        settings = self.settings
        chosen = settings.chosen_symbols
        symbols = [*chosen, *filter(None, [self.benchmark_symbol]), *held] if chosen or settings.universe else []
        tickers = tuple(dict.fromkeys(map(ticker_of, symbols)))
        index = self.benchmark.name if self.benchmark and self.benchmark.kind == "series" else None
        return Want(settings.market, self.interval, tickers, settings.universe, *needs, benchmark_series=index)

    def require_known_rules(self, securities: Sequence[Security]) -> None:
        """Raise InputError if the account would trade one of `securities` whose trading rules are unknown."""
        chosen = self.settings.chosen_symbols
        if chosen:
            traded = (security for security in securities if security.symbol in chosen)
        else:
            traded = (security for security in securities if security.symbol != self.benchmark_symbol)
        require_known_rules(self.settings.market, traded)

    def traded_symbols(self, panel: Panel) -> tuple[str, ...]:
        """Return the configured symbols and later companies that reuse their tickers; if none is set, the panel's."""
        chosen = self.settings.chosen_symbols
        later = [symbol for symbol in panel.symbols if symbol not in chosen and ticker_of(symbol) in chosen]
        return (*chosen, *later) if chosen else panel.symbols

    def _params(self, has_model: bool) -> Mapping[str, Any]:
        benchmark = self.benchmark and self.benchmark.name
        return with_benchmark(self.settings.agent, self.settings.params, benchmark, has_model, self.folder)

    def _model_with_secrets(self) -> Model | None:
        """Return the model with any secrets that the config's model folder holds, which its stored copy does not."""
        model, path = self.model, self.settings.model
        if model and path and is_masked(model.manifest.params) and not model.secrets:
            with suppress(InputError):
                return replace(model, secrets=Model.load(self.folder / path.expanduser()).secrets)
        return model


def _refuse_look_ahead(agent_cls: type[Agent], params: Any) -> None:
    if agent_cls.reads_future(params):
        raise InputError(
            "With these params or this model the agent reads future prices, as an experiment, so it cannot trade "
            "here. Use it with `paperdesk replay`, and give the account another."
        )
