"""Temporary folders for large files, which the next user of the same place clears away if a kill left them."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = ".paperdesk-partial-"
_SECONDS_TO_LOCK = 60


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Yield a new private folder in `parent`, and delete it afterwards."""
    remove_abandoned(parent)
    folder = tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent, ignore_cleanup_errors=True)
    with folder as name, _locked(Path(name), fcntl.LOCK_EX):
        yield Path(name)


def remove_abandoned(parent: Path) -> None:
    """Delete the scratch folders in `parent` that no process uses any more."""
    for folder in parent.glob(f"{_PREFIX}*"):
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
