"""Opening a desk's ledger for a command, whatever its format and whether or not the command may write there."""

import atexit
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from pathlib import Path

from sqlmodel import Session

from paperdesk.errors import InputError
from paperdesk.fileio import scratch_folder

from .backup import upgrade
from .database import (
    DATABASE,
    copy_ledger,
    engine_for,
    file_version,
    is_writable,
    migrate,
    reading,
    revision_of,
    wal_of,
)
from .scrubbing.folders import scrub_copy
from .tables import REVISION

_newest_copy = ExitStack()
atexit.register(_newest_copy.close)


def current_folder(state_dir: Path) -> Path:
    """Return the folder that has a desk's ledger and models in the current format, upgrading an older format first.

    That is the state folder itself, unless it is read-only and had to be upgraded in a temporary copy.
    """
    path = state_dir / DATABASE
    if (revision := revision_of(path)) is None:
        raise InputError(f"The ledger {path} does not exist yet. Start the daemon with `paperdesk run` first.")
    if revision != REVISION:
        if not is_writable(path):
            return _upgraded_copy(state_dir, (file_version(path), file_version(wal_of(path))))
        upgrade(state_dir)
    return state_dir


@contextmanager
def open_session(folder: Path, writes: bool) -> Iterator[Session]:
    """Open one transaction on the ledger in a folder that `current_folder` returned."""
    path = folder / DATABASE
    with reading(path), Session(engine_for(path, writes), expire_on_commit=False) as session, session.begin():
        yield session


@lru_cache(maxsize=1)
def _upgraded_copy(state_dir: Path, _version: object) -> Path:
    """Return a folder with an upgraded copy of the ledger and models, which lasts until the ledger changes."""
    with ExitStack() as stack:
        copy = stack.enter_context(scratch_folder(Path(tempfile.gettempdir())))
        copy_ledger(state_dir / DATABASE, copy / DATABASE)
        for file in state_dir.glob("models/*/*"):
            target = copy / file.relative_to(state_dir)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)  # without its permissions, since the upgrade may edit it
        scrub_copy(copy, state_dir)
        migrate(copy / DATABASE)
        _newest_copy.close()
        _newest_copy.push(stack.pop_all())
    return copy
