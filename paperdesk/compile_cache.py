"""This module makes sure that numba has a writable cache folder, without which it refuses to load cached functions."""

import atexit
import os
from pathlib import Path


def ensure_compile_cache() -> None:
    """Point numba at a temporary cache if neither the source folder nor the user's cache is writable.

    Call this before numba is imported. It respects NUMBA_CACHE_DIR. With a temporary cache, each command compiles anew.
    """
    if "NUMBA_CACHE_DIR" in os.environ or _is_writable(Path(__file__).parent / "__pycache__"):
        return
    if _is_writable(Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "numba"):
        return
    import shutil
    import tempfile

    # The folder must be private, since numba runs what it finds there.
    folder = os.environ["NUMBA_CACHE_DIR"] = tempfile.mkdtemp(prefix="paperdesk-compiled-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)


def _is_writable(folder: Path) -> bool:
    """True if `folder`, or its nearest existing parent, is writable."""
    existing = next(path for path in (folder, *folder.absolute().parents) if os.access(path, os.F_OK))
    return existing.is_dir() and os.access(existing, os.W_OK)
