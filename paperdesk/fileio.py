"""Safe writing to disk: files that a kill cannot leave half written, and folders that one process fills at a time."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .errors import InputError

_SCRATCH_PREFIX = ".paperdesk-partial-"
_SECONDS_TO_LOCK = 60


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that a kill leaves the old content or the new, never a part."""
    # Writers take turns under one temporary name, so the next of them clears away what a kill left.
    partial = path.with_name(f".{path.name}.partial")
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        # The ledger may name this file next, so its new name must survive a power cut too.
        os.fsync(folder)
    finally:
        os.close(folder)


@contextmanager
def locked_folder(folder: Path, busy_message: str, lock_name: str = ".lock") -> Iterator[None]:
    """Create an output folder if need be, and lock it. Raise InputError(busy_message) if another process has it."""
    from filelock import FileLock, Timeout  # slow to import, and most users of this module take no lock

    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / lock_name).acquire(timeout=0)
    except Timeout:
        raise InputError(busy_message) from None
    with lock:
        yield


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a new private folder in `parent`, and delete it afterwards. After a kill, the next call deletes it."""
    remove_abandoned(parent)
    folder = tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=parent, ignore_cleanup_errors=True)
    with folder as name, _locked(Path(name), fcntl.LOCK_EX):
        yield Path(name)


def remove_abandoned(parent: Path) -> None:
    """Delete the scratch folders in `parent` that no process uses any more."""
    for folder in parent.glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError), _locked(folder, fcntl.LOCK_EX | fcntl.LOCK_NB):
            # An empty one may be so new that its owner has not locked it yet.
            if any(folder.iterdir()) or abs(time.time() - folder.stat().st_mtime) > _SECONDS_TO_LOCK:
                shutil.rmtree(folder)


@contextmanager
def _locked(folder: Path, operation: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)
