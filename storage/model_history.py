"""Which model an account trades. Each change is rows in the caller's transaction, so a kill leaves all or none."""

from collections.abc import Sequence

from sqlmodel import Session, col, func, select

from .tables import Account, Challenge, Notice, SettingsVersion

PROMOTED, IN_SHADOW, ADDED, FAILED = "promoted", "on trial", "added", "failed"
RETRAININGS = "schedule", "request"


def newest_setting(session: Session, account_id: int) -> SettingsVersion | None:
    settings = select(SettingsVersion).where(SettingsVersion.account_id == account_id)
    return session.exec(settings.order_by(col(SettingsVersion.id).desc()).limit(1)).first()


def challenges_of(session: Session, account_id: int) -> Sequence[Challenge]:
    """Oldest first."""
    return session.exec(select(Challenge).where(Challenge.account_id == account_id).order_by(col(Challenge.id))).all()


def selected_until(session: Session, digest: str) -> str | None:
    """The last date on which the model won a contest, for any account."""
    won = Challenge.model == digest, col(Challenge.verdict).in_([PROMOTED, IN_SHADOW])
    return session.exec(select(func.max(Challenge.judged_until)).where(*won)).one()


def record_verdict(session: Session, account: Account, challenge: Challenge, now: float) -> None:
    """A promotion takes effect with it."""
    session.add(challenge)
    if challenge.verdict == PROMOTED:
        _succeed(session, account, challenge.model, challenge.model_last, "promotion", now)
    subject = f"model {challenge.model}" if challenge.model else "retraining"
    level = "warning" if challenge.verdict in (PROMOTED, FAILED) else "info"
    message = f"{subject}: {challenge.verdict}. {challenge.reason}"
    session.add(Notice(at=now, account=account.name, level=level, message=message))


def roll_back(
    session: Session, account: Account, settings: Sequence[SettingsVersion], now: float
) -> SettingsVersion | None:
    """Go back to the model before the newest, if there is one. Another rollback goes further back."""
    line: list[SettingsVersion] = []
    for setting in settings:
        if setting.origin == "rollback":
            line.pop()
        elif setting.model and not (line and line[-1].model == setting.model):
            line.append(setting)
    if len(line) < 2:
        return None
    earlier, message = line[-2], f"rolled back from the model {line[-1].model} to {line[-2].model}"
    _succeed(session, account, earlier.model, earlier.model_last, "rollback", now)
    session.add(Notice(at=now, account=account.name, level="info", message=message))
    return earlier


def open_shadow(session: Session, owner: Account, challenge: Challenge, now: float, ends: float | None = None) -> str:
    """An account like `owner`, which begins in cash and trades the challenger. Returns its name."""
    name = f"{owner.name}~{(challenge.model or '')[:4]}"
    if namesake := session.exec(select(Account).where(Account.name == name)).first():
        namesake.archive_and_rename(now)
        session.flush()
    facts = owner.model_dump(include={"agent", "market", "interval", "currency", "initial_cash"})
    session.add(shadow := Account(name=name, started_at=now, shadow_of=owner.id, trial_ends=ends, **facts))
    session.flush()
    last = newest_setting(session, owner.id)
    assert last
    model = challenge.model_dump(include={"model", "model_last"})
    session.add(SettingsVersion(account_id=shadow.id, since=now, config=last.config, **model))
    return name


def archive_shadows(session: Session, owner: Account, now: float, of_model: str | None = None) -> None:
    shadows = select(Account).where(Account.shadow_of == owner.id, col(Account.archived_at).is_(None))
    for shadow in session.exec(shadows).all():
        setting = newest_setting(session, shadow.id)
        if of_model is None or (setting and setting.model == of_model):
            shadow.archived_at = now


def models_to_keep(session: Session, spare: dict[int, int]) -> set[str]:
    """All that any settings have named or the user has added, and each account's `spare` newest challengers."""
    kept = {
        digest
        for pair in session.exec(select(SettingsVersion.model, SettingsVersion.configured_model))
        for digest in pair
    }
    left = dict(spare)
    offered = select(Challenge.account_id, Challenge.origin, Challenge.model).where(col(Challenge.model).is_not(None))
    for account_id, origin, digest in session.exec(offered.order_by(col(Challenge.id).desc())):
        if origin not in RETRAININGS or account_id not in left:
            kept.add(digest)
        elif digest not in kept and left[account_id] > 0:
            kept.add(digest)
            left[account_id] -= 1
    return set(filter(None, kept))


def _succeed(session: Session, account: Account, model: str | None, last: str | None, origin: str, now: float) -> None:
    before = newest_setting(session, account.id)
    assert before
    kept = before.model_dump(include={"account_id", "config", "configured_model"})
    session.add(SettingsVersion(since=max(now, before.since), model=model, model_last=last, origin=origin, **kept))
    archive_shadows(session, account, now, model)
