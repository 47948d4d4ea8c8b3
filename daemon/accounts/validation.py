"""Checking the config's accounts before anything is written, and without contacting any data service."""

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
    """The first and last date of a rehearsal, which is a run of the daemon over past data on a faster clock."""

    first: date
    last: date

    def start(self, market: Market) -> int:
        return midnight(self.first, market)

    def end(self, market: Market) -> int:
        return midnight(self.last + timedelta(days=1), market)


@dataclass(frozen=True)
class ValidatedAccount:
    """An account of the config file that has passed the start-up checks, with what they found out about it."""

    name: str
    spec: AccountSpec
    symbols: tuple[str, ...]  # empty if only a remote data service knows them
    currency: Currency
    start: float


def validate_accounts(
    config: Config, market_data: MarketData, guard: AgentTimeoutGuard, period: RehearsalPeriod | None, now: float
) -> list[ValidatedAccount]:
    if not config.settings.accounts:
        raise InputError(f"{config.path} has no accounts. Add a table such as [accounts.first].")
    validated_accounts = []
    for name in config.settings.accounts:
        try:
            validated_accounts.append(validate_account(config, name, market_data, guard, period, now))
        except InputError as error:
            raise InputError(f"{config.path}: accounts.{name}: {error}") from None
    return validated_accounts


def validate_account(
    config: Config,
    name: str,
    market_data: MarketData,
    guard: AgentTimeoutGuard,
    period: RehearsalPeriod | None,
    now: float,
) -> ValidatedAccount:
    """Raise InputError if the account's config is wrong. An agent with a bug passes, and later halts only itself."""
    settings = config.settings.accounts[name]
    settings.dated_rates(settings.market)  # refuses bad rates
    model = Model.load(config.folder / settings.model.expanduser()) if settings.model else None
    spec = AccountSpec(settings, config.folder, model)
    agent = untrained_cls = params = None
    needs = DataNeeds()
    history = 1
    with _only_input_errors():
        if guard.call(lambda: spec.needs_first_model, LOAD_TIMEOUT_SECONDS):
            _, untrained_cls, params = spec.require_trainable()
            needs = DataNeeds.to_train(untrained_cls, params)
        else:
            loaded = agent = guard.call(spec.make_agent, LOAD_TIMEOUT_SECONDS)
            needs, history = guard.call(lambda: (DataNeeds.to_trade(loaded), loaded.history), LOAD_TIMEOUT_SECONDS)

    if settings.retrain.every_days and agent and not isinstance(agent, LearningAgent):
        raise InputError(f"{settings.agent} learns nothing, so it cannot be retrained. Remove retrain.every_days.")

    want = spec.want(needs)
    symbols = settings.chosen_symbols
    labels = None
    start = period.start(settings.market) if period else now
    market_data.adapters_of(settings).check(want)
    market_data.check_fields(settings, want)
    securities = [Security(symbol) for symbol in symbols]
    if market_data.is_direct(settings):
        cache = market_data.cache_for(settings, want)
        cache.load_with_warm_up(start, history, start)
        symbols, securities = spec.traded_symbols(cache.panel), cache.panel.securities
        if period:
            cache.ensure_loaded(start, start)
            cache.panel.rows(period.first, period.last)  # refuses a period without bars
            labels = cache.panel.clock["time"] if market_data.adapters[settings.feed[0]].feed.version() else None
        if spec.benchmark:
            cache.panel.column(spec.benchmark)  # refuses an unknown symbol

    def try_agent() -> None:
        if untrained_cls:
            untrained_cls.check_training(params, settings.market, symbols)
            untrained_cls.check_interval(settings.market, want.interval)
        elif agent and symbols:
            agent.prepare(settings.market, want.interval, symbols)
            if labels is not None:
                agent.check_times(labels, want.interval)

    with _only_input_errors():
        guard.call(try_agent, LOAD_TIMEOUT_SECONDS)
    spec.require_known_rules(securities)
    currency = currency_of(settings.market, [*want.symbols, *symbols])
    settings.opening_cash(currency)  # refuses a bad amount
    return ValidatedAccount(name, spec, symbols, currency, start)


@contextmanager
def _only_input_errors() -> Iterator[None]:
    """Let an InputError from guarded agent code through, and ignore the agent's other faults."""
    try:
        yield
    except AgentFault as fault:
        if isinstance(fault.__cause__, InputError):
            raise fault.__cause__ from None
