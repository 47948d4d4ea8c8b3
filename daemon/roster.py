"""From the config's accounts to the ledger's."""

from dataclasses import replace
from typing import Any

from sqlmodel import Session, col, select

from paperdesk.errors import InputError
from paperdesk.learning.model import Model
from paperdesk.secrets import without_secrets

from ..storage.ledger import Ledger
from ..storage.registry import Registry
from ..storage.tables import Account, Desk, Setting, Step
from .settings import Config
from .vetting import Applicant, Span


def claim(session: Session, config: Config, span: Span | None) -> None:
    """A folder holds a live desk or one rehearsal, never both."""
    desk, first = session.get(Desk, 1), str(span.first) if span else None
    if desk and desk.rehearsal_from != first:
        holds = f"a rehearsal from {desk.rehearsal_from}" if desk.rehearsal_from else "a live desk"
        way = f"Give --from {desk.rehearsal_from} to go on with it, or choose" if desk.rehearsal_from else "Choose"
        raise InputError(
            f"{config.state_dir} holds {holds}. {way} another state_dir, for example by setting "
            "PAPERDESK_STATE_DIR=other."
        )
    last = span and max(str(span.last), (desk and desk.rehearsal_to) or "")
    session.merge(Desk(rehearsal_from=first, rehearsal_to=last))


def rehearsed_until(ledger: Ledger, applicants: list[Applicant]) -> float:
    """The time of the account that is furthest behind, so that none has to catch up."""
    newest = "SELECT closed_at FROM step WHERE account_id = (SELECT id FROM account WHERE name = ?) ORDER BY bar DESC"
    return min((ledger.execute(f"{newest} LIMIT 1", each.name) or [[each.start]])[0][0] for each in applicants)


def refuse_falsified_history(session: Session, config: Config, applicants: list[Applicant]) -> None:
    """An account that has not yet stepped has no history, so it makes way for a new one."""
    known = {account.name: account for account in session.exec(select(Account)) if account.archived_at is None}
    for applicant in (applicant for applicant in applicants if applicant.name in known):
        account = known[applicant.name]
        for field, value in _fixed_facts(applicant).items():
            if getattr(account, field) == value:
                continue
            if session.exec(select(Step.bar).where(Step.account_id == account.id).limit(1)).first() is None:
                account.make_way(account.started_at)
                break
            raise InputError(
                f"{config.path}: accounts.{account.name}: its {field.replace('_', ' ')} was {getattr(account, field)}, "
                f"and changing it to {value} would falsify its history. Put it back, or start afresh with "
                f"`paperdesk accounts reset {account.name}` or a new name; the old record stays."
            )


def _fixed_facts(applicant: Applicant) -> dict[str, Any]:
    settings, currency = applicant.engagement.settings, applicant.currency
    return {
        "agent": settings.agent,
        "market": settings.market,
        "interval": settings.interval,
        "currency": currency.name,
        "initial_cash": settings.opening_cash(currency),
    }


def enrol(
    session: Session, registry: Registry, applicant: Applicant, start: float, now: float
) -> tuple[Account, str | None]:
    """Open the account at `start`, or record its new settings. Also returns what changed."""
    account = session.exec(select(Account).where(Account.name == applicant.name)).first()
    account = account or Account(name=applicant.name, started_at=start, **_fixed_facts(applicant))
    if account.archived_at is not None:
        return account, None
    account.configured = True
    session.add(account)
    session.flush()
    settings = select(Setting).where(Setting.account_id == account.id)
    last = session.exec(settings.order_by(col(Setting.id).desc()).limit(1)).first()

    model = applicant.engagement.model or _own_model(last, registry, applicant)
    config, digest = without_secrets(applicant.engagement.settings.model_dump(mode="json")), model and model.digest
    if last and (last.config, last.model) == (config, digest):
        return account, None
    session.add(
        Setting(
            account_id=account.id,
            since=max(now, account.started_at) if last else account.started_at,
            config=config,
            model=model and registry.add(model),
            model_last=model and str(model.manifest.last),
        )
    )
    if last is None:
        return account, f"opened with {account.initial_cash:,.12g} {account.currency}"
    changed = [key for key in config if config[key] != last.config.get(key) and key != "model"]
    return account, f"settings changed: {', '.join(changed + ['model'] * (digest != last.model)) or 'model path'}"


def _own_model(last: Setting | None, registry: Registry, applicant: Applicant) -> Model | None:
    """The model that the account has been trading, unless the new settings need another."""
    if not (last and last.model):
        return None
    engagement = replace(applicant.engagement, model=registry.get(last.model))
    try:
        agent = engagement.hire()
        if applicant.symbols:
            agent.prepare(engagement.settings.market, engagement.interval, applicant.symbols)
    except InputError:
        return None
    return engagement.model
