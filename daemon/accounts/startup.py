"""Validating the config's accounts at start-up, offline and without writing, and then updating the ledger to match."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import date, timedelta
from shlex import quote
from typing import Any

from paperdesk.agent import DataNeeds, LearningAgent
from paperdesk.errors import InputError, MissingSecret
from paperdesk.learning.model import Model
from paperdesk.market.panel import Security
from paperdesk.market.rules import Currency
from paperdesk.market.times import midnight
from paperdesk.market.venues import Market, currency_of

from ...storage import accounts
from ...storage.ledger import OrmSession
from ...storage.registry import Registry
from ...storage.tables import Account, DeskInfo, SettingsVersion
from ..data.market_data import MarketData
from ..runtime.guard import LOAD_TIMEOUT_SECONDS, AgentFault, AgentTimeoutGuard
from ..settings import Config, plugin_name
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
    declared_secrets: frozenset[str] | None = None  # unknown if the agent did not load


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
    """Check the named account's config and return the findings, or raise InputError. An agent with a bug passes."""
    settings = config.settings.accounts[name]
    settings.dated_rates(settings.market)  # refuses bad rates
    model = Model.load(config.folder / settings.model.expanduser()) if settings.model else None
    spec = AccountSpec(settings, config.folder, model)
    agent = untrained_cls = params = declared_secrets = None
    needs = DataNeeds()
    history = 1
    with _only_input_errors():
        declared_secrets = guard.call(spec.declared_secrets, LOAD_TIMEOUT_SECONDS)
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
            cache.require_bars(period.first, period.last)
            labels = cache.all_labels()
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
    return ValidatedAccount(name, spec, symbols, currency, start, declared_secrets)


@contextmanager
def _only_input_errors() -> Iterator[None]:
    """Suppress an AgentFault in the block, unless an InputError caused it, which is then raised in its place."""
    try:
        yield
    except AgentFault as fault:
        if isinstance(fault.__cause__, InputError):
            raise fault.__cause__ from None


def bind_state_dir(db: OrmSession, config: Config, period: RehearsalPeriod | None) -> None:
    """Record that the desk rehearses `period`, or is live if that is None. Raise InputError if it began otherwise."""
    first = str(period.first) if period else None
    desk = accounts.desk_info(db) or DeskInfo(rehearsal_from=first)
    if desk.rehearsal_from != first:
        holds = f"a rehearsal from {desk.rehearsal_from}" if desk.rehearsal_from else "a live desk"
        fix = f"Give --from {desk.rehearsal_from} to go on with it, or choose" if desk.rehearsal_from else "Choose"
        example = "for example by setting PAPERDESK_STATE_DIR=other"
        raise InputError(f"{config.state_dir} holds {holds}. {fix} another state_dir, {example}.")
    desk.rehearsal_to = period and max(str(period.last), desk.rehearsal_to or "")
    accounts.save(db, desk)


def refuse_changed_account(db: OrmSession, config: Config, validated_accounts: list[ValidatedAccount]) -> None:
    """Raise InputError if the config changes the agent, market, interval, currency or cash of an account with steps.

    An account without steps has no history to falsify, so it is archived to make way for a new one.
    """
    stored = {account.name: account for account in accounts.unarchived_accounts(db)}
    for validated in validated_accounts:
        account = stored.get(validated.name)
        if account is None:
            continue
        if account.shadow_of is not None:
            raise InputError(f"{config.path}: accounts.{account.name} is a shadow account's name. Choose another.")
        account.agent = plugin_name(account.agent)  # earlier releases stored the name as it was typed
        for field, value in _fixed_facts(validated).items():
            if getattr(account, field) == value:
                continue
            if accounts.newest_step(db, account.id) is None:
                account.archive_and_rename(account.started_at)
                break
            raise InputError(
                f"{config.path}: accounts.{account.name}: its {field.replace('_', ' ')} was {getattr(account, field)}, "
                f"and changing it to {value} would falsify its history. Put it back, or start afresh with "
                f"`paperdesk accounts reset {quote(account.name)}` or a new name; the old record stays."
            )


def _fixed_facts(validated: ValidatedAccount) -> dict[str, Any]:
    settings = validated.spec.settings
    return {
        "agent": settings.agent,
        "market": settings.market,
        "interval": settings.interval,
        "currency": validated.currency.name,
        "initial_cash": settings.opening_cash(validated.currency),
    }


def upsert_account(
    db: OrmSession, registry: Registry, validated: ValidatedAccount, start: float, now: float
) -> tuple[Account, str | None]:
    """Open the account at `start`, or record its changed settings. Return it, and a log line or None if unchanged."""
    account = accounts.find_account(db, validated.name)
    account = account or Account(name=validated.name, started_at=start, **_fixed_facts(validated))
    if account.archived_at is not None:
        return account, None
    account.configured = True
    accounts.save(db, account)
    old = accounts.newest_settings(db, account.id)
    config = validated.spec.recorded_settings(validated.declared_secrets, old)
    configured_model = validated.spec.model
    new = SettingsVersion(
        account_id=account.id,
        since=max(now, account.started_at) if old else account.started_at,
        config=config,
        configured_model=configured_model and registry.add(configured_model),
    )
    names_new_model = configured_model and not (old and old.configured_model == new.configured_model)
    if old and not names_new_model and _model_still_fits(old.model, registry, validated):
        new.model, new.model_last = old.model, old.model_last
    elif configured_model:
        new.model, new.model_last = new.configured_model, str(configured_model.manifest.last)
    if old is None:
        accounts.save(db, new)
        return account, f"opened with {account.initial_cash:,.12g} {account.currency}"

    # A key that is new to this release changes nothing until the config sets it.
    defaults = {key: config[key] for key in config.keys() - validated.spec.settings.model_fields_set}
    old_config = defaults | old.config
    # A training's limits always come from the config, so a change in them needs no version, which would end a trial.
    limits = {key: config["retrain"][key] for key in ("memory_gb", "hours")}
    old_config["retrain"] = old_config.get("retrain", {}) | limits
    if (old_config, old.model, old.configured_model) == (config, new.model, new.configured_model):
        return account, None
    accounts.save(db, new)
    changed = [key for key in config if config[key] != old_config.get(key) and key != "model"]
    if new.model != old.model:
        changed.append("model")
    elif changed and defaults.keys() >= set(changed):
        return account, f"now at the default: {', '.join(changed)}"
    return account, f"settings changed: {', '.join(changed) or 'model path'}"


def _model_still_fits(digest: str | None, registry: Registry, validated: ValidatedAccount) -> bool:
    """Return whether the stored model `digest` works with the account's new settings, and True if it is damaged."""
    if digest is None:
        return False
    try:
        spec = replace(validated.spec, model=registry.get(digest))
    except InputError:
        return True  # a damaged model holds up its account until it is restored, and is not quietly replaced
    try:
        agent = spec.make_agent()
        if validated.symbols:
            agent.prepare(spec.settings.market, spec.interval, validated.symbols)
    except InputError as error:
        return isinstance(error, MissingSecret)  # the account asks for the secret, and keeps its model
    return True
