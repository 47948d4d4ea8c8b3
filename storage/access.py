"""Opening a desk's ledger for a command, whatever its format and whether or not the command may write there."""

import atexit
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path

from sqlmodel import Session

from paperdesk.errors import InputError

from .backup import upgrade
from .database import (
    DATABASE,
    copy_ledger,
    engine_for,
    file_version,
    is_writable,
    migrate,
    reading,
    require_writable,
    revision_of,
    wal_of,
)
from .scratch import scratch_folder
from .tables import REVISION

_newest_copy = ExitStack()
atexit.register(_newest_copy.close)


@contextmanager
def open_session(state_dir: Path, writes: bool) -> Iterator[Session]:
    """Open one transaction on the ledger. An older format is upgraded first: in a temporary copy if it is read-only."""
    path = state_dir / DATABASE
    if (revision := revision_of(path)) is None:
        raise InputError(f"The ledger {path} does not exist yet. Start the daemon with `paperdesk run` first.")
    if writes:
        require_writable(state_dir)
    if revision != REVISION:
        if is_writable(path):
            upgrade(state_dir)
        else:
            path = _upgraded_copy(path, (file_version(path), file_version(wal_of(path))))
    with reading(path), Session(engine_for(path, writes), expire_on_commit=False) as session, session.begin():
        yield session


@lru_cache(maxsize=1)
def _upgraded_copy(path: Path, _version: object) -> Path:
    """Return a migrated copy of the ledger, which lasts until the ledger's version changes or the process ends."""
    with ExitStack() as stack:
        copy = stack.enter_context(scratch_folder(Path(tempfile.gettempdir()))) / DATABASE
        copy_ledger(path, copy)
        migrate(copy)
        _newest_copy.close()
        _newest_copy.push(stack.pop_all())
    return copy
