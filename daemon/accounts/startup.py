"""Updating the ledger at start-up to match the config's validated accounts."""

from collections.abc import Collection
from dataclasses import replace
from shlex import quote
from typing import Any

from paperdesk.errors import InputError, MissingSecret

from ...storage import accounts
from ...storage.benchmarks import CHOSEN_BENCHMARK, FOUND_KEYS, TRADES_AGAINST, changed_keys
from ...storage.ledger import OrmSession
from ...storage.registry import Registry
from ...storage.tables import Account, DeskInfo, SettingsVersion
from ..runtime.guard import AgentFault, PluginGuard, load_call
from ..settings import FEED_KEYS, AccountSettings, Config, plugin_name
from .spec import AccountSpec
from .validation import RehearsalPeriod, ValidatedAccount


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


def unedited_accounts(db: OrmSession, config: Config) -> set[str]:
    """Return the names of the accounts whose tables in the config are as the ledger last recorded them."""

    def comparable(settings: AccountSettings) -> dict[str, Any]:
        # No version records a change in the limits, and an upgrade may change the policy.
        return settings.model_dump(exclude={"retrain": {"memory_gb", "hours", "policy"}})

    unedited = set()
    for name, settings in config.settings.accounts.items():
        account = accounts.find_account(db, name)
        if account and account.shadow_of is None and (version := accounts.newest_settings(db, account.id)):
            recorded = AccountSpec.from_ledger(version, settings, config.folder, None).settings
            has_same_feeds = all(tuple(version.config.get(key, ())) == getattr(settings, key) for key in FEED_KEYS)
            if has_same_feeds and comparable(recorded) == comparable(settings):
                unedited.add(name)
    return unedited


def refuse_changed_account(
    db: OrmSession, config: Config, validated_accounts: list[ValidatedAccount], unedited: Collection[str]
) -> None:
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
        if validated.name in unedited:  # if its feed now has another currency, only this account waits
            continue
        if validated.problem and not validated.symbols:  # only its feed could have told the currency
            validated = replace(validated, currency=account.currency_rules())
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
    db: OrmSession, registry: Registry, guard: PluginGuard, validated: ValidatedAccount, start: float, now: float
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
    if config["benchmark"]:
        config[TRADES_AGAINST] = validated.trades_against_benchmark
    if validated.problem and old and old.config.get("benchmark") == config["benchmark"]:
        # The checks may have ended before they found what the benchmark's name means.
        config = {key: value for key, value in config.items() if key not in FOUND_KEYS}
        config |= {key: value for key, value in old.config.items() if key in FOUND_KEYS}
    configured_model = validated.spec.model
    new = SettingsVersion(
        account_id=account.id,
        since=max(now, account.started_at) if old else account.started_at,
        config=config,
        configured_model=configured_model and registry.add(configured_model),
    )
    names_new_model = configured_model and not (old and old.configured_model == new.configured_model)
    if old and not names_new_model and _model_still_fits(old.model, registry, guard, validated):
        new.model, new.model_last = old.model, old.model_last
    elif configured_model:
        new.model, new.model_last = new.configured_model, str(configured_model.manifest.last)
    if old is None:
        accounts.save(db, new)
        return account, f"opened with {account.initial_cash:,.12g} {account.currency}"

    # A key that is new to this release changes nothing until the config sets it.
    defaults = {
        key: config[key] for key in config.keys() - {*validated.spec.settings.model_fields_set, CHOSEN_BENCHMARK}
    }
    old_config = defaults | old.config
    # A training's limits always come from the config, so a change in them needs no version, which would end a trial.
    limits = {key: config["retrain"][key] for key in ("memory_gb", "hours")}
    # Settings that name no policy had the gate, which makes a difference only to an account with a model.
    policy = "gate" if old.model else config["retrain"]["policy"]
    old_config["retrain"] = {"policy": policy} | old_config.get("retrain", {}) | limits
    if (old_config, old.model, old.configured_model) == (config, new.model, new.configured_model):
        return account, None
    accounts.save(db, new)
    changed = changed_keys(old_config, config)
    retrain = validated.spec.settings.retrain
    if "retrain" in changed and old_config["retrain"] | {"policy": retrain.policy} == config["retrain"]:
        changed[changed.index("retrain")] = key = f"retrain.policy ({retrain.policy})"
        defaults |= {} if "policy" in retrain.model_fields_set else {key: retrain.policy}
    if new.model != old.model:
        changed.append("model")
    elif changed and defaults.keys() >= set(changed):
        return account, f"now at the default: {', '.join(changed)}"
    return account, f"settings changed: {', '.join(changed) or 'model path'}"


def _model_still_fits(digest: str | None, registry: Registry, guard: PluginGuard, validated: ValidatedAccount) -> bool:
    """Return whether the stored model `digest` works with the account's new settings, and True if that is unknown."""
    if digest is None:
        return False
    if validated.problem:
        return True
    try:
        spec = replace(validated.spec, model=registry.get(digest))
    except InputError:
        return True  # a damaged model holds up its account until it is restored, and is not quietly replaced

    def try_model() -> None:
        agent = spec.make_agent()
        if validated.symbols:
            agent.prepare(spec.settings.market, spec.interval, validated.symbols)

    try:
        guard.call(try_model, load_call(validated.name, spec.settings))
    except AgentFault as fault:
        # An account that lacks a secret asks for it, and keeps its model.
        return isinstance(fault.__cause__, MissingSecret) or not isinstance(fault.__cause__, InputError)
    return True
