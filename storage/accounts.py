"""Queries on a desk's accounts, the versions of their settings, and the user's commands.

Those that take a `RawConnection` skip the ORM, since the daemon runs most of them whenever it wakes.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from sqlalchemy.exc import NoResultFound
from sqlmodel import Session, col, select, update

from .ledger import RawConnection
from .tables import Account, Challenge, Command, DeskInfo, SessionStart, SettingsVersion, Step


def desk_info(session: Session) -> DeskInfo | None:
    return session.get(DeskInfo, 1)


def save(session: Session, row: DeskInfo | Account | SettingsVersion | Challenge | Command) -> None:
    """Write a new or changed row in the session's transaction, which gives a new row its id."""
    session.add(row)
    session.flush()


def get_account(session: Session, account_id: int | None) -> Account:
    return session.get_one(Account, account_id)


def find_account(session: Session, name: str) -> Account | None:
    return session.exec(select(Account).where(Account.name == name)).first()


def unarchived_accounts(session: Session) -> Sequence[Account]:
    return session.exec(select(Account).where(col(Account.archived_at).is_(None))).all()


def set_configured(session: Session, names: Collection[str]) -> None:
    """Mark the named accounts as present in the config file, and all others as absent from it."""
    session.exec(update(Account).values(configured=col(Account.name).in_(names)))


def get_settings(session: Session, version_id: int) -> SettingsVersion:
    if version := session.get(SettingsVersion, version_id):
        return version
    raise NoResultFound(f"version {version_id} of an account's settings is missing")


def settings_versions(session: Session, account_id: int, first_id: int = 0) -> list[SettingsVersion]:
    """Return the versions of an account's settings from the id `first_id` on, oldest first."""
    versions = select(SettingsVersion).where(SettingsVersion.account_id == account_id, SettingsVersion.id >= first_id)
    return list(session.exec(versions.order_by(col(SettingsVersion.id))))


def newest_settings(session: Session, account_id: int) -> SettingsVersion | None:
    versions = select(SettingsVersion).where(SettingsVersion.account_id == account_id)
    return session.exec(versions.order_by(col(SettingsVersion.id).desc()).limit(1)).first()


def newest_step(session: Session, account_id: int, until: int | None = None) -> Step | None:
    """Return an account's newest step, or its newest whose bar is labelled `until` or earlier, or None if none is."""
    steps = select(Step).where(Step.account_id == account_id)
    steps = steps if until is None else steps.where(Step.bar <= until)
    return session.exec(steps.order_by(col(Step.bar).desc()).limit(1)).first()


def session_start_bars(session: Session, account_id: int, after_bar: float) -> Sequence[int]:
    """Return the first bar of each recorded set-up of the account in memory after `after_bar`, oldest first."""
    bars = select(SessionStart.bar).where(SessionStart.account_id == account_id, SessionStart.bar > after_bar)
    return session.exec(bars.order_by(col(SessionStart.bar))).all()


def get_session_start(session: Session, account_id: int, bar: int) -> SessionStart:
    return session.get_one(SessionStart, (account_id, bar))


def last_stepped_close(ledger: RawConnection, name: str, default: float) -> float:
    """Return the closing time of the last bar that the named account stepped, or `default` if it has stepped none."""
    closes = "SELECT closed_at FROM step WHERE account_id = (SELECT id FROM account WHERE name = ?) ORDER BY bar DESC"
    return next((closed_at for (closed_at,) in ledger.execute(f"{closes} LIMIT 1", name)), default)


def newest_settings_id(ledger: RawConnection) -> int:
    """Return the highest id among all accounts' settings versions, which changes whenever one is added."""
    return ledger.execute("SELECT max(id) FROM setting")[0][0]


def archived_ids(ledger: RawConnection) -> list[int]:
    return [account_id for (account_id,) in ledger.execute("SELECT id FROM account WHERE archived_at NOTNULL")]


def running_ids(ledger: RawConnection) -> list[int]:
    """Return the ids of the accounts that the daemon trades: those that are configured and not archived."""
    rows = ledger.execute("SELECT id FROM account WHERE configured AND archived_at IS NULL")
    return [account_id for (account_id,) in rows]


def shadow_owners(ledger: RawConnection) -> dict[int, int]:
    """Map the id of each unarchived shadow account to the id of the account for which it tests a model."""
    shadows = "SELECT id, shadow_of FROM account WHERE shadow_of NOTNULL AND archived_at IS NULL ORDER BY id"
    return dict(ledger.execute(shadows))


def mark_running(ledger: RawConnection, shadow_id: int) -> None:
    """Set a shadow account's `configured` flag, which each start of the daemon clears, as no config names a shadow."""
    ledger.execute("UPDATE account SET configured = 1 WHERE id = ?", shadow_id)


def pending_commands(ledger: RawConnection) -> defaultdict[int, list[Command]]:
    """Return the user's commands that have not yet taken effect, by account id and oldest first."""
    commands = defaultdict(list)
    pending = "SELECT id, account_id, action, given_at FROM command WHERE applied_before IS NULL ORDER BY id"
    for command_id, account_id, action, given_at in ledger.execute(pending):
        commands[account_id].append(Command(id=command_id, account_id=account_id, action=action, given_at=given_at))
    return commands
