"""From the config's accounts to the ledger's."""

from dataclasses import replace
from shlex import quote
from typing import Any

from sqlmodel import Session, select

from paperdesk.errors import InputError
from paperdesk.secrets import without_secrets

from ...storage.ledger import Ledger
from ...storage.model_history import newest_setting
from ...storage.registry import Registry
from ...storage.tables import Account, DeskInfo, SettingsVersion, Step
from ..settings import Config, plugin_name
from .validation import RehearsalPeriod, ValidatedAccount


def bind_state_dir(session: Session, config: Config, span: RehearsalPeriod | None) -> None:
    """A folder holds a live desk or one rehearsal, never both."""
    desk, first = session.get(DeskInfo, 1), str(span.first) if span else None
    if desk and desk.rehearsal_from != first:
        holds = f"a rehearsal from {desk.rehearsal_from}" if desk.rehearsal_from else "a live desk"
        way = f"Give --from {desk.rehearsal_from} to go on with it, or choose" if desk.rehearsal_from else "Choose"
        raise InputError(
            f"{config.state_dir} holds {holds}. {way} another state_dir, for example by setting "
            "PAPERDESK_STATE_DIR=other."
        )
    last = span and max(str(span.last), (desk and desk.rehearsal_to) or "")
    session.merge(DeskInfo(rehearsal_from=first, rehearsal_to=last))


def rehearsed_until(ledger: Ledger, validated_accounts: list[ValidatedAccount]) -> float:
    """The time of the account that is furthest behind, so that none has to catch up."""
    newest = "SELECT closed_at FROM step WHERE account_id = (SELECT id FROM account WHERE name = ?) ORDER BY bar DESC"
    return min((ledger.execute(f"{newest} LIMIT 1", each.name) or [[each.start]])[0][0] for each in validated_accounts)


def refuse_falsified_history(session: Session, config: Config, validated_accounts: list[ValidatedAccount]) -> None:
    """An account that has not yet stepped has no history, so it makes way for a new one."""
    known = {account.name: account for account in session.exec(select(Account)) if account.archived_at is None}
    for validated_account in (
        validated_account for validated_account in validated_accounts if validated_account.name in known
    ):
        account = known[validated_account.name]
        if account.shadow_of is not None:
            raise InputError(f"{config.path}: accounts.{account.name} is a shadow account's name. Choose another.")
        account.agent = plugin_name(account.agent)
        for field, value in _fixed_facts(validated_account).items():
            if getattr(account, field) == value:
                continue
            if session.exec(select(Step.bar).where(Step.account_id == account.id).limit(1)).first() is None:
                account.archive_and_rename(account.started_at)
                break
            raise InputError(
                f"{config.path}: accounts.{account.name}: its {field.replace('_', ' ')} was {getattr(account, field)}, "
                f"and changing it to {value} would falsify its history. Put it back, or start afresh with "
                f"`paperdesk accounts reset {quote(account.name)}` or a new name; the old record stays."
            )


def _fixed_facts(validated_account: ValidatedAccount) -> dict[str, Any]:
    settings, currency = validated_account.spec.settings, validated_account.currency
    return {
        "agent": settings.agent,
        "market": settings.market,
        "interval": settings.interval,
        "currency": currency.name,
        "initial_cash": settings.opening_cash(currency),
    }


def upsert_account(
    session: Session, registry: Registry, validated_account: ValidatedAccount, start: float, now: float
) -> tuple[Account, str | None]:
    """Open the account at `start`, or record its new settings. Also returns what changed."""
    account = session.exec(select(Account).where(Account.name == validated_account.name)).first()
    account = account or Account(name=validated_account.name, started_at=start, **_fixed_facts(validated_account))
    if account.archived_at is not None:
        return account, None
    account.configured = True
    session.add(account)
    session.flush()
    last = newest_setting(session, account.id)
    config, configured = (
        without_secrets(validated_account.spec.settings.model_dump(mode="json")),
        validated_account.spec.model,
    )
    setting = SettingsVersion(
        account_id=account.id,
        since=max(now, account.started_at) if last else account.started_at,
        config=config,
        configured_model=configured and registry.add(configured),
    )
    names_another = configured and not (last and last.configured_model == setting.configured_model)
    if last and not names_another and _still_fits(last.model, registry, validated_account):
        setting.model, setting.model_last = last.model, last.model_last
    elif configured:
        setting.model, setting.model_last = setting.configured_model, str(configured.manifest.last)
    if last is None:
        session.add(setting)
        return account, f"opened with {account.initial_cash:,.12g} {account.currency}"

    # A key that is new to this release changes nothing until the config sets it.
    defaults = {key: config[key] for key in config.keys() - validated_account.spec.settings.model_fields_set}
    before = defaults | last.config
    if (before, last.model, last.configured_model) == (config, setting.model, setting.configured_model):
        return account, None
    session.add(setting)
    changed = [key for key in config if config[key] != before.get(key) and key != "model"]
    changed += ["model"] * (setting.model != last.model)
    if changed and setting.model == last.model and defaults.keys() >= set(changed):
        return account, f"now at the default: {', '.join(changed)}"
    return account, f"settings changed: {', '.join(changed) or 'model path'}"


def _still_fits(digest: str | None, registry: Registry, validated_account: ValidatedAccount) -> bool:
    """Whether the model that the account has been trading suits the new settings."""
    if digest is None:
        return False
    try:
        spec = replace(validated_account.spec, model=registry.get(digest))
    except InputError:
        return True  # a damaged one holds up its account until it is mended, and is not quietly replaced
    try:
        agent = spec.make_agent()
        if validated_account.symbols:
            agent.prepare(spec.settings.market, spec.interval, validated_account.symbols)
    except InputError:
        return False
    return True
