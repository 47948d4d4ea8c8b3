"""Safe writing to disk: files that a kill cannot leave half written, and folders that one process fills at a time."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import InputError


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
