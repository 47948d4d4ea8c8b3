"""Opening and migrating the SQLite file in a state folder, and the lock that allows only one daemon there."""

import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterator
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
_PAGES_AT_ONCE = 1_024


def connect(path: Path) -> sqlite3.Connection:
    """Open a SQLite connection on which transactions are explicit and a commit survives a power cut.

    A ledger that cannot be written is opened for reading, in a way that creates no file beside it.
    """
    options, locking = "", "NORMAL"
    if path.exists() and not is_writable(path):
        if _has_wal_index(path):  # a daemon is running or was killed, and SQLite's own locking works
            options = "mode=ro"
        elif wal_of(path).exists():  # only an exclusive connection can index the WAL in its own memory
            options, locking = "mode=ro&vfs=unix-none", "EXCLUSIVE"
        else:
            options = "immutable=1"
    uri = f"{path.absolute().as_uri()}?{options}"
    connection = sqlite3.connect(uri, uri=True, timeout=_BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    connection.executescript(f"PRAGMA locking_mode = {locking}; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;")
    return connection


def is_writable(path: Path) -> bool:
    """True if this process may write the ledger, if there is one, and the folder in which SQLite keeps its WAL."""
    return all(os.access(each, os.W_OK, effective_ids=True) for each in (path.parent, path) if each.exists())


def require_writable(state_dir: Path) -> None:
    if not is_writable(state_dir / DATABASE):
        fix = "Run it as the folder's owner, on a disk that can be written."
        raise InputError(f"The state folder {state_dir} is read-only, and this command must write to it. {fix}")


def wal_of(path: Path) -> Path:
    """Return the path of the ledger's write-ahead log, which holds its newest commits."""
    return Path(f"{path.resolve()}-wal")


def _has_wal_index(path: Path) -> bool:
    return wal_of(path).exists() and Path(f"{path.resolve()}-shm").exists()


def file_version(path: Path) -> tuple[int, int, int] | None:
    """Return a value that changes whenever the file does, or None if there is no file."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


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
    with reading(path), engine_for(path, writes=False).connect() as connection:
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


def copy_ledger(path: Path, copy: Path, on_progress: Callable[[], None] = lambda: None) -> None:
    """Copy the ledger as of one moment, even while the daemon writes. An error from `on_progress` ends the copying."""
    with reading(path), closing(connect(path)) as source:
        # Within one read transaction the copying need not begin again after each of the daemon's commits.
        source.execute("BEGIN")
        source.execute("SELECT count(*) FROM sqlite_master").fetchall()
        try:
            with closing(sqlite3.connect(copy)) as target:
                target.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF;")
                source.backup(target, pages=_PAGES_AT_ONCE, progress=lambda *_: on_progress())
        except sqlite3.OperationalError as error:
            raise InputError(f"{path} cannot be copied to {copy.parent} ({error}). Check the free space.") from None


def check_integrity(path: Path, original: Path | None = None) -> None:
    """Raise InputError if the ledger is damaged. If it is a copy, the message names its `original`."""
    with reading(path), translate_errors(original or path), closing(connect(path)) as connection:
        (result,) = connection.execute("PRAGMA quick_check(1)").fetchone()
        if result != "ok":
            raise sqlite3.DatabaseError(result)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Translate SQLite's errors, and raise InputError if a ledger that cannot be locked is changed in this block."""
    version = None if is_writable(path) or _has_wal_index(path) else file_version(path)
    try:
        with translate_errors(path):
            yield
    finally:  # also after an error, which the change may have caused
        if version and version != file_version(path):
            raise InputError(f"{path} was changed by another user while it was being read. Try again.")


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
    require_writable(state_dir)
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
    """True if a daemon holds the folder's lock. This writes nothing, so it works in a read-only folder too."""
    try:
        with (state_dir / _LOCK).open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False


def already_running(state_dir: Path) -> InputError:
    return InputError(f"Another daemon is running on {state_dir}. Stop it first, or choose another state_dir.")
