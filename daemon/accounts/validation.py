"""Validating the config's accounts at start-up, offline and without writing, and deciding which findings refuse it.

A mistake in an account's table is refused while the table is new or edited, since its author is there to mend it. Any
other failure, and any failure of a table that the desk has run before, holds up only that account.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any, TypeVar

from paperdesk.agent import Agent, DataNeeds, LearningAgent
from paperdesk.errors import InputError
from paperdesk.hooks import HookError, checked_history
from paperdesk.learning.model import Model
from paperdesk.loading import agent_class
from paperdesk.market.calendar import calendar_of
from paperdesk.market.panel import Panel, Security
from paperdesk.market.rules import Currency
from paperdesk.market.scores import ScoreFile
from paperdesk.market.times import day_number, midnight
from paperdesk.market.venues import Market, currency_of

from ..data.feed_pool import Outage
from ..data.market_data import MarketData
from ..runtime.guard import AgentFault, PluginGuard, describe_failure, load_call
from ..settings import Config
from .benchmark import choose_benchmark, guess_benchmark
from .spec import AccountSpec

Result = TypeVar("Result")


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
    """An account of the config file, with what the start-up checks found out about it."""

    name: str
    spec: AccountSpec
    symbols: tuple[str, ...]  # empty if only a remote data service knows them
    currency: Currency
    start: float
    problem: InputError | AgentFault | None = None  # it ended the checks early, so the rest follows from the config
    declared_secrets: frozenset[str] | None = None  # unknown if the agent did not load
    trades_against_benchmark: bool = False


def validate_accounts(
    config: Config, market_data: MarketData, guard: PluginGuard, period: RehearsalPeriod | None, now: float
) -> list[ValidatedAccount]:
    """Check every feed and account. Raise InputError only for a mistake that needs no plugin or data to be seen."""
    if not config.settings.accounts:
        raise InputError(f"{config.path} has no accounts. Add a table such as [accounts.first].")
    for name in market_data.adapters:
        market_data.adapters.check_keys(name)
    validated_accounts = []
    for name in config.settings.accounts:
        try:
            validated_accounts.append(validate_account(config, name, market_data, guard, period, now))
        except InputError as error:
            raise _refusal(config, name, error) from None
    return validated_accounts


def refuse_mistakes(config: Config, validated_accounts: list[ValidatedAccount], unedited: Collection[str]) -> None:
    """Raise InputError for a mistake in an account other than the `unedited`, or if a new desk has nothing to run."""
    all_fail = not unedited and all(isinstance(account.problem, InputError) for account in validated_accounts)
    for account in validated_accounts:
        is_mistake = isinstance(account.problem, InputError) and not isinstance(account.problem, Outage)
        if all_fail or (is_mistake and account.name not in unedited):
            raise _refusal(config, account.name, account.problem)


def _refusal(config: Config, name: str, problem: Exception | None) -> InputError:
    return InputError(f"{config.path}: accounts.{name}: {str(problem).removeprefix(f'{config.path}: ')}")


def validate_account(
    config: Config, name: str, market_data: MarketData, guard: PluginGuard, period: RehearsalPeriod | None, now: float
) -> ValidatedAccount:
    """Return the findings on one account. Raise InputError for bad terms, and record any other problem in them."""
    settings = config.settings.accounts[name]
    settings.dated_rates(settings.market)  # refuses bad rates
    spec = AccountSpec(settings, config.folder, None, guess_benchmark(settings))
    currency = currency_of(settings.market, spec.want(DataNeeds()).symbols)
    start = period.start(settings.market) if period else now
    found = ValidatedAccount(name, spec, settings.chosen_symbols, currency, start)
    try:
        first_checks = _AccountCheck(found, market_data, guard, period)
        found = replace(found, declared_secrets=first_checks.declared_secrets())  # kept even if a later check fails
        first_checks.check_market()
        if settings.model:
            found = replace(found, spec=replace(spec, model=Model.load(config.folder / settings.model.expanduser())))
        if settings.benchmark:
            benchmark = choose_benchmark(spec, market_data.adapters_of(settings), int(start))
            found = replace(found, spec=replace(found.spec, benchmark=benchmark))
            trades_against = _AccountCheck(found, market_data, guard, period).trades_against_benchmark()
            found = replace(found, trades_against_benchmark=trades_against)
        symbols, currency = _AccountCheck(found, market_data, guard, period).run()
        found = replace(found, symbols=symbols, currency=currency)
    except (InputError, AgentFault) as problem:
        found = replace(found, problem=_without_frames(problem))
    settings.opening_cash(found.currency)  # refuses a bad amount
    return found


def _without_frames(problem: InputError | AgentFault) -> InputError | AgentFault:
    """Return a copy of the error that keeps neither the agent nor its data alive."""
    kind = next(kind for kind in (Outage, InputError, AgentFault) if isinstance(problem, kind))
    return kind(describe_failure(problem) if isinstance(problem, InputError) else str(problem))


class _AccountCheck:
    """Tries an account's agent on its feeds. It raises Outage, AgentFault, or InputError for a likely mistake."""

    def __init__(
        self, account: ValidatedAccount, market_data: MarketData, guard: PluginGuard, period: RehearsalPeriod | None
    ) -> None:
        self._account, self._spec, self._settings = account, account.spec, account.spec.settings
        self._market_data, self._guard, self._period = market_data, guard, period

    def run(self) -> tuple[tuple[str, ...], Currency]:
        """Return the symbols that the account will trade, and their currency."""
        spec, settings, market_data = self._spec, self._settings, self._market_data
        agent = None if self._call(lambda: spec.needs_first_model) else self._call(spec.make_agent)
        if settings.retrain.every_days and agent and not isinstance(agent, LearningAgent):
            raise InputError(f"{settings.agent} learns nothing, so it cannot be retrained. Remove retrain.every_days.")
        if agent:
            needs, history = self._call(lambda: (DataNeeds.to_trade(agent), checked_history(agent.history)))
        else:
            needs, history = self._call(lambda: DataNeeds.to_train(*spec.require_trainable()[1:])), 1

        want = spec.want(needs)
        market_data.adapters_of(settings).check(want)
        market_data.check_fields(settings, want)
        symbols, panel, labels = settings.chosen_symbols, None, None
        securities = [Security(symbol) for symbol in symbols]
        if market_data.is_direct(settings):
            panel, labels = self._read_bars(needs, history)
            symbols, securities = spec.traded_symbols(panel), panel.securities
            if spec.benchmark_symbol:
                panel.column(spec.benchmark_symbol)  # refuses an unknown symbol
        self._call(lambda: self._try_agent(agent, symbols, panel, labels))
        if score_file := self._call(lambda: agent and agent.score_file):
            self._try_scores(score_file, symbols)
        spec.require_known_rules(securities)
        return symbols, currency_of(settings.market, [*want.symbols, *symbols])

    def declared_secrets(self) -> frozenset[str]:
        """Import the agent, and return the parameters that it declares as secrets."""
        try:
            return self._call(self._spec.declared_secrets)
        except InputError as error:
            if error.__cause__:  # the file's own code raised
                raise Outage(str(error)) from None
            raise

    def check_market(self) -> None:
        settings = self._settings
        self._call(lambda: agent_class(settings.agent, self._spec.folder).check_market(settings.market))

    def trades_against_benchmark(self) -> bool:
        return self._call(self._spec.trades_against_benchmark)

    def _read_bars(self, needs: DataNeeds, history: int) -> tuple[Panel, Any]:
        """Return a local feed's panel, and its labels if a rehearsal already has all of them, or else None."""
        settings, start, period = self._settings, self._account.start, self._period
        try:
            cache = self._market_data.cache_for(settings, self._spec.want(needs))
            cache.load_with_warm_up(start, history, start)
            if not period:
                return cache.panel, None
            cache.require_bars(period.first, period.last)
            labels = cache.all_labels()
            return cache.panel, labels
        except Exception as error:  # what a feed returns is not to be trusted
            raise Outage(describe_failure(error)) from None

    def _try_agent(self, agent: Agent | None, symbols: tuple[str, ...], panel: Panel | None, labels: Any) -> None:
        market, interval = self._settings.market, self._spec.interval
        if agent is None:
            _, agent_cls, params = self._spec.require_trainable()
            agent_cls.check_training(params, market, symbols)
            agent_cls.check_interval(market, interval)
        elif symbols:
            agent.prepare(market, interval, symbols)
            if panel is not None:
                agent.check_data(panel.read_only())
            if labels is not None:
                agent.check_times(labels, interval)

    def _try_scores(self, file: ScoreFile, symbols: tuple[str, ...]) -> None:
        table = file.read(self._settings.market, self._spec.interval)
        if symbols:
            table.require_symbols(symbols)
        if self._period:
            days = day_number(self._period.first), day_number(self._period.last)
            labels = calendar_of(self._settings.market).labels(*days, self._spec.interval)
            table.require_scores(labels)

    def _call(self, agent_code: Callable[[], Result]) -> Result:
        """Return the result of an agent's code. Raise its InputError, which refuses the config, or else AgentFault."""
        try:
            return self._guard.call(agent_code, load_call(self._account.name, self._settings))
        except AgentFault as fault:
            refusal = fault.__cause__
            if isinstance(refusal, InputError) and not isinstance(refusal, HookError):
                raise refusal from refusal.__cause__
            raise
