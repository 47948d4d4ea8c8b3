"""Opening and migrating the SQLite file in a state folder, and the lock that allows only one daemon there."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import Connection, Engine, NullPool, create_engine, event, exc

from paperdesk.errors import InputError

from .tables import REVISION

DATABASE = "desk.sqlite"
_BUSY_SECONDS = 30
_LOCK = "daemon.lock"


def connect(path: Path) -> sqlite3.Connection:
    """Open a SQLite connection on which transactions are explicit and a commit survives a power cut."""
    connection = sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    connection.executescript("PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;")
    return connection


def engine_for(path: Path, writes: bool) -> Engine:
    """Return an SQLAlchemy engine for the ledger. With `writes`, each transaction takes the write lock at its start."""
    engine = create_engine("sqlite://", creator=lambda: connect(path), poolclass=NullPool)

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        # A plain BEGIN that reads and then writes fails at once if another writer came between.
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine


def revision_of(path: Path) -> str | None:
    """Return the ledger's schema revision, or None without a ledger. Raise InputError for a newer or foreign file."""
    if not path.exists():
        return None
    with translate_errors(path), engine_for(path, writes=False).connect() as connection:
        tables = set(connection.exec_driver_sql("SELECT name FROM sqlite_master").scalars())
        if not tables:
            return None
        if "alembic_version" not in tables:
            raise InputError(f"{path} is not a paperdesk ledger. Move it away, or choose another state_dir.")
        revision: Any = connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
    if revision > REVISION:
        raise InputError(f"{path} has format {revision}, and this release reads up to {REVISION}. Upgrade paperdesk.")
    return revision


def migrate(path: Path) -> None:
    """Create the ledger or bring it up to date, in one transaction, and then give back the space that this freed."""
    from alembic import command
    from alembic.config import Config

    with translate_errors(path):
        setup = connect(path)
        setup.execute("PRAGMA journal_mode = WAL")
        setup.close()
        with engine_for(path, writes=True).begin() as connection:
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", "paperdesk.storage:migrations")
            command.upgrade(config, "head")
        with closing(connect(path)) as connection, suppress(sqlite3.OperationalError):  # free pages are also reused
            connection.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")


def check_integrity(path: Path) -> None:
    with translate_errors(path), closing(connect(path)) as connection:
        (result,) = connection.execute("PRAGMA quick_check(1)").fetchone()
        if result != "ok":
            raise sqlite3.DatabaseError(result)


@contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    """Turn SQLite's errors about a locked, full or damaged ledger into an InputError that says what to do."""
    try:
        yield
    except (sqlite3.DatabaseError, exc.DatabaseError) as error:
        cause = getattr(error, "orig", error)
        if isinstance(cause, sqlite3.OperationalError):
            fix = "Check the folder's permissions and free space, and that no other program holds it."
            raise InputError(f"{path} cannot be used ({cause}). {fix}") from None
        if type(cause) is sqlite3.DatabaseError:
            raise damaged(path, cause) from None
        raise


def damaged(path: Path, cause: Exception) -> InputError:
    fix = "Restore it from a backup, or choose another state_dir to start afresh."
    return InputError(f"{path} is damaged ({cause}). {fix}")


@contextmanager
def daemon_lock(state_dir: Path) -> Iterator[None]:
    """Create the private state folder and hold its lock, which a crash frees. Raise InputError if it is taken."""
    state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    state_dir.chmod(0o700)
    lock = FileLock(state_dir / _LOCK)
    try:
        lock.acquire(timeout=0.5)  # `status` takes it for an instant
    except Timeout:
        raise already_running(state_dir) from None
    try:
        yield
    finally:
        lock.release()


def daemon_is_up(state_dir: Path) -> bool:
    if not (state_dir / _LOCK).exists():
        return False
    try:
        with FileLock(state_dir / _LOCK, timeout=0.02, poll_interval=0.01):
            return False
    except Timeout:
        return True


def already_running(state_dir: Path) -> InputError:
    return InputError(f"Another daemon is running on {state_dir}. Stop it first, or choose another state_dir.")
