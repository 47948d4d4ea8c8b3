"""Writing a file so that a kill leaves the old one or the new one, never a part."""

import fcntl
import os
from pathlib import Path


def write_atomically(path: Path, content: bytes) -> None:
    """Writers take turns under one temporary name, so the next of them clears away what a kill left."""
    partial, folder = path.with_name(f".{path.name}.partial"), os.open(path.parent, os.O_RDONLY)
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
