"""The history of the model that each account trades: challenges, promotions, rollbacks and shadow accounts.

Every change is made in the caller's transaction, so a kill leaves all of it or none.
"""

from collections.abc import Collection, Sequence
from itertools import takewhile
from typing import Any

from sqlmodel import Session, col, func, select

from paperdesk.evaluation.retrain_policy import FAILED, PROMOTED

from .accounts import find_account, newest_settings, save
from .ledger import RawConnection
from .tables import Account, Challenge, Notice, SettingsVersion

IN_SHADOW, ADDED = "on trial", "added"
_RETRAINING_ORIGINS = "schedule", "request"


def get_challenge(session: Session, challenge_id: int) -> Challenge:
    return session.get_one(Challenge, challenge_id)


def challenges_of(session: Session, account_id: int) -> Sequence[Challenge]:
    """Return every attempt to replace the account's model, oldest first."""
    return session.exec(select(Challenge).where(Challenge.account_id == account_id).order_by(col(Challenge.id))).all()


def pending_challenges(ledger: RawConnection) -> list[tuple[int, int, float]]:
    """Return (challenge id, account id, time requested) for each retraining that has no verdict yet."""
    return ledger.execute("SELECT id, account_id, asked_at FROM challenge WHERE verdict IS NULL")


def accounts_with_models(session: Session, digests: Collection[str]) -> set[int]:
    """Return the ids of the accounts that have traded any of these models, or been offered one as a challenger."""
    queries = (select(table.account_id).where(col(table.model).in_(digests)) for table in (SettingsVersion, Challenge))
    return {account_id for query in queries for account_id in session.exec(query)}


def selected_until(session: Session, digest: str) -> str | None:
    """Return the last date of any test period on which the model passed the gate, as ISO text, or None if none."""
    won = Challenge.model == digest, col(Challenge.verdict).in_([PROMOTED, IN_SHADOW])
    return session.exec(select(func.max(Challenge.judged_until)).where(*won)).one()


def figures_against(session: Session, account_id: int, champion: str) -> list[dict[str, Any] | None]:
    """Return the figures of the account's challenges since this champion last took over, newest first."""
    decided = (challenge for challenge in reversed(challenges_of(session, account_id)) if challenge.verdict)
    survived = takewhile(lambda challenge: challenge.champion == champion and challenge.verdict != PROMOTED, decided)
    return [challenge.figures for challenge in survived]


def record_verdict(session: Session, account: Account, challenge: Challenge, now: float) -> None:
    """Store and log a decided challenge. If the challenger was promoted, switch the account to it."""
    session.add(challenge)
    if challenge.verdict == PROMOTED:
        _switch_model(session, account, challenge, "promotion", now)
    subject = f"model {challenge.model}" if challenge.model else "retraining"
    level = "warning" if challenge.verdict in (PROMOTED, FAILED) else "info"
    message = f"{subject}: {challenge.verdict}. {challenge.reason}"
    session.add(Notice(at=now, account=account.name, level=level, message=message))


def roll_back(
    session: Session, account: Account, versions: Sequence[SettingsVersion], now: float
) -> SettingsVersion | None:
    """Switch the account one model further back, and return the settings version that had it, or None if none did."""
    lineage: list[SettingsVersion] = []
    for version in versions:
        if version.origin == "rollback":
            lineage.pop()
        elif version.model and not (lineage and lineage[-1].model == version.model):
            lineage.append(version)
    if len(lineage) < 2:
        return None
    previous, current = lineage[-2:]
    _switch_model(session, account, previous, "rollback", now)
    message = f"rolled back from the model {current.model} to {previous.model}"
    session.add(Notice(at=now, account=account.name, level="info", message=message))
    return previous


def open_shadow(
    session: Session, owner: Account, challenge: Challenge, now: float, shadow_until: float | None = None
) -> str:
    """Open an account like `owner`, in cash, that tries the challenger until any `shadow_until`. Return its name."""
    name = f"{owner.name}~{(challenge.model or '')[:4]}"
    if namesake := find_account(session, name):
        namesake.archive_and_rename(now)
        session.flush()
    facts = owner.model_dump(include={"agent", "market", "interval", "currency", "initial_cash"})
    shadow = Account(name=name, started_at=now, shadow_of=owner.id, trial_ends=shadow_until, **facts)
    save(session, shadow)
    current = newest_settings(session, owner.id)
    assert current
    model = challenge.model_dump(include={"model", "model_last"})
    session.add(SettingsVersion(account_id=shadow.id, since=now, config=current.config, **model))
    return name


def archive_shadows(session: Session, owner: Account, now: float, of_model: str | None = None) -> None:
    """Archive all the shadow accounts of `owner`, or only those that trade the model with the digest `of_model`."""
    shadows = select(Account).where(Account.shadow_of == owner.id, col(Account.archived_at).is_(None))
    for shadow in session.exec(shadows).all():
        version = newest_settings(session, shadow.id)
        if of_model is None or (version and version.model == of_model):
            shadow.archived_at = now


def models_to_keep(session: Session, keep_counts: dict[int, int]) -> set[str]:
    """Return the digests of the stored models that must not be deleted.

    These are all that any settings have named or the user has added, and each account's newest other challengers,
    of which `keep_counts` gives the number by account id.
    """
    named = session.exec(select(SettingsVersion.model, SettingsVersion.configured_model))
    kept = {digest for pair in named for digest in pair}
    remaining = dict(keep_counts)
    offered = select(Challenge.account_id, Challenge.origin, Challenge.model).where(col(Challenge.model).is_not(None))
    for account_id, origin, digest in session.exec(offered.order_by(col(Challenge.id).desc())):
        if origin not in _RETRAINING_ORIGINS or account_id not in remaining:
            kept.add(digest)
        elif digest not in kept and remaining[account_id] > 0:
            kept.add(digest)
            remaining[account_id] -= 1
    return set(filter(None, kept))


def _switch_model(session: Session, account: Account, to: Challenge | SettingsVersion, origin: str, now: float) -> None:
    current = newest_settings(session, account.id)
    assert current
    unchanged = current.model_dump(include={"account_id", "config", "configured_model"})
    since = max(now, current.since)
    session.add(SettingsVersion(since=since, model=to.model, model_last=to.model_last, origin=origin, **unchanged))
    archive_shadows(session, account, now, to.model)
