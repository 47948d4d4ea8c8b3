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

from ..data.market_data import Sources
from ..runtime.guard import HIRING_SECONDS, AgentFault, Guard
from ..settings import Config
from .spec import Engagement


@dataclass(frozen=True)
class Span:
    """The sessions that a rehearsal covers."""

    first: date
    last: date

    def start(self, market: Market) -> int:
        return midnight(self.first, market)

    def end(self, market: Market) -> int:
        return midnight(self.last + timedelta(days=1), market)


@dataclass(frozen=True)
class Applicant:
    """An account of the config that has passed its checks."""

    name: str
    engagement: Engagement
    symbols: tuple[str, ...]  # none where only a service can tell
    currency: Currency
    start: float


def vet(config: Config, sources: Sources, guard: Guard, span: Span | None, now: float) -> list[Applicant]:
    if not config.settings.accounts:
        raise InputError(f"{config.path} has no accounts. Add a table such as [accounts.first].")
    applicants = []
    for name in config.settings.accounts:
        try:
            applicants.append(vet_account(config, name, sources, guard, span, now))
        except InputError as error:
            raise InputError(f"{config.path}: accounts.{name}: {error}") from None
    return applicants


def vet_account(config: Config, name: str, sources: Sources, guard: Guard, span: Span | None, now: float) -> Applicant:
    """A mistake in the config is refused. A faulty agent passes, and halts its own account later."""
    settings = config.settings.accounts[name]
    settings.dated_rates(settings.market)
    model = Model.load(config.folder / settings.model.expanduser()) if settings.model else None
    engagement = Engagement(settings, config.folder, model)
    agent = learner = None
    needs, history = DataNeeds(), 1
    with _only_input_errors():
        if guard.call(lambda: engagement.awaits_model, HIRING_SECONDS):
            learner = engagement.learner()[1:]
            needs = DataNeeds.to_train(*learner)
        else:
            hired = agent = guard.call(engagement.hire, HIRING_SECONDS)
            needs, history = guard.call(lambda: (DataNeeds.to_trade(hired), hired.history), HIRING_SECONDS)

    if settings.retrain.every_days and agent and not isinstance(agent, LearningAgent):
        raise InputError(f"{settings.agent} learns nothing, so it cannot be retrained. Remove retrain.every_days.")

    want, symbols, labels = engagement.want(needs), settings.chosen_symbols, None
    start = span.start(settings.market) if span else now
    sources.suppliers_of(settings).check(want)
    sources.check_fields(settings, want)
    securities = [Security(symbol) for symbol in symbols]
    if sources.is_direct(settings):
        source = sources.of(settings, want)
        source.cover_with_warm_up(start, history, start)
        symbols, securities = engagement.own_symbols(source.panel), source.panel.securities
        if span:
            source.cover(start, start)
            source.panel.rows(span.first, span.last)
            labels = source.panel.clock["time"] if sources.suppliers[settings.feed[0]].feed.version() else None
        if engagement.benchmark:
            source.panel.column(engagement.benchmark)

    def try_agent() -> None:
        if learner:
            learner[0].check_training(learner[1], settings.market, symbols)
            learner[0].check_interval(settings.market, want.interval)
        elif agent and symbols:
            agent.prepare(settings.market, want.interval, symbols)
            if labels is not None:
                agent.check_times(labels, want.interval)

    with _only_input_errors():
        guard.call(try_agent, HIRING_SECONDS)
    engagement.require_known_rules(securities)
    currency = currency_of(settings.market, [*want.symbols, *symbols])
    settings.opening_cash(currency)
    return Applicant(name, engagement, symbols, currency, start)


@contextmanager
def _only_input_errors() -> Iterator[None]:
    try:
        yield
    except AgentFault as fault:
        if isinstance(fault.__cause__, InputError):
            raise fault.__cause__ from None
