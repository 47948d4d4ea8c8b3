"""Checking the config's accounts before anything is written, and without asking any service."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, timedelta

from paperdesk.agent import DataNeeds, LearningAgent
from paperdesk.errors import InputError
from paperdesk.learning.model import Model
from paperdesk.market.panel import Security
from paperdesk.market.rules import Currency
from paperdesk.market.times import midnight
from paperdesk.market.venues import Market, currency_of

from ..data.market_data import MarketData
from ..runtime.guard import LOAD_TIMEOUT_SECONDS, AgentFault, AgentTimeoutGuard
from ..settings import Config
from .spec import AccountSpec


@dataclass(frozen=True)
class RehearsalPeriod:
    """The sessions that a rehearsal covers."""

    first: date
    last: date

    def start(self, market: Market) -> int:
        return midnight(self.first, market)

    def end(self, market: Market) -> int:
        return midnight(self.last + timedelta(days=1), market)


@dataclass(frozen=True)
class ValidatedAccount:
    """An account of the config that has passed its checks."""

    name: str
    spec: AccountSpec
    symbols: tuple[str, ...]  # none where only a service can tell
    currency: Currency
    start: float


def validate_accounts(
    config: Config, sources: MarketData, guard: AgentTimeoutGuard, span: RehearsalPeriod | None, now: float
) -> list[ValidatedAccount]:
    if not config.settings.accounts:
        raise InputError(f"{config.path} has no accounts. Add a table such as [accounts.first].")
    validated_accounts = []
    for name in config.settings.accounts:
        try:
            validated_accounts.append(validate_account(config, name, sources, guard, span, now))
        except InputError as error:
            raise InputError(f"{config.path}: accounts.{name}: {error}") from None
    return validated_accounts


def validate_account(
    config: Config, name: str, sources: MarketData, guard: AgentTimeoutGuard, span: RehearsalPeriod | None, now: float
) -> ValidatedAccount:
    """A mistake in the config is refused. A faulty agent passes, and halts its own account later."""
    settings = config.settings.accounts[name]
    settings.dated_rates(settings.market)
    model = Model.load(config.folder / settings.model.expanduser()) if settings.model else None
    spec = AccountSpec(settings, config.folder, model)
    agent = learner = None
    needs, history = DataNeeds(), 1
    with _only_input_errors():
        if guard.call(lambda: spec.awaits_model, LOAD_TIMEOUT_SECONDS):
            learner = spec.learner()[1:]
            needs = DataNeeds.to_train(*learner)
        else:
            loaded = agent = guard.call(spec.make_agent, LOAD_TIMEOUT_SECONDS)
            needs, history = guard.call(lambda: (DataNeeds.to_trade(loaded), loaded.history), LOAD_TIMEOUT_SECONDS)

    if settings.retrain.every_days and agent and not isinstance(agent, LearningAgent):
        raise InputError(f"{settings.agent} learns nothing, so it cannot be retrained. Remove retrain.every_days.")

    want, symbols, labels = spec.want(needs), settings.chosen_symbols, None
    start = span.start(settings.market) if span else now
    sources.adapters_of(settings).check(want)
    sources.check_fields(settings, want)
    securities = [Security(symbol) for symbol in symbols]
    if sources.is_direct(settings):
        source = sources.of(settings, want)
        source.load_with_warm_up(start, history, start)
        symbols, securities = spec.own_symbols(source.panel), source.panel.securities
        if span:
            source.ensure_loaded(start, start)
            source.panel.rows(span.first, span.last)
            labels = source.panel.clock["time"] if sources.adapters[settings.feed[0]].feed.version() else None
        if spec.benchmark:
            source.panel.column(spec.benchmark)

    def try_agent() -> None:
        if learner:
            learner[0].check_training(learner[1], settings.market, symbols)
            learner[0].check_interval(settings.market, want.interval)
        elif agent and symbols:
            agent.prepare(settings.market, want.interval, symbols)
            if labels is not None:
                agent.check_times(labels, want.interval)

    with _only_input_errors():
        guard.call(try_agent, LOAD_TIMEOUT_SECONDS)
    spec.require_known_rules(securities)
    currency = currency_of(settings.market, [*want.symbols, *symbols])
    settings.opening_cash(currency)
    return ValidatedAccount(name, spec, symbols, currency, start)


@contextmanager
def _only_input_errors() -> Iterator[None]:
    try:
        yield
    except AgentFault as fault:
        if isinstance(fault.__cause__, InputError):
            raise fault.__cause__ from None
